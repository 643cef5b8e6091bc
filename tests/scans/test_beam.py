from itertools import combinations
from math import lgamma, log, pi

import numpy as np
import pytest
from plain import log_m
from scipy.stats import chi2

import epibeam as eb
from epibeam.scans import b_statistic


def plain_b(calls, trait, strata):
    """B, and whether the variants count as independent."""
    k = calls.shape[1]

    def scores(people):
        tables = [calls[people & (strata == stratum)] for stratum in set(strata)]
        joint = sum(log_m(table, 0.5 * 3**k, 1.5) for table in tables)
        return sum(log_m(table[:, [j]], 1.5) for table in tables for j in range(k)), joint

    pooled = scores(trait >= 0)
    return scores(trait == 1)[1] + np.logaddexp(*scores(trait == 0)) - np.logaddexp(*pooled), pooled[0] > pooled[1]


def plain_statistic(calls, trait):
    (b, independent), k, d = plain_b(calls, trait, np.zeros(len(trait))), calls.shape[1], 3 ** calls.shape[1]
    cases, controls = trait.sum(), (1 - trait).sum()
    c = (d - 1) / 2 * log(cases * controls / (2 * pi * len(trait))) - lgamma(d / 2) + d * lgamma(0.5)
    return 2 * (b + c - independent * (d - 2 * k - 1) / 2 * log(controls / len(trait)))


def draw(random, people, k, copy=0.0, frequency=0.45):
    calls = random.binomial(2, frequency, (people, k))
    calls[:, -1] = np.where(random.random(people) < copy, calls[:, 0], calls[:, -1])
    return calls, (random.random(people) < 0.4) * 1


@pytest.mark.parametrize(("k", "copy"), [(1, 0), (2, 0), (2, 0.5), (3, 0), (3, 0.5)])
def test_the_statistic_and_its_conditional_form_follow_the_formulas(k, copy):
    calls, trait = draw(np.random.default_rng(k), 3000, k, copy)
    study = eb.Study.from_arrays(calls, trait)
    result, expected = b_statistic(study, study.variants, method="asymptotic"), plain_statistic(calls, trait)
    assert (result.statistic, result.df) == pytest.approx((expected, 3**k - 1))
    assert result.p_value == pytest.approx(chi2.sf(expected, 3**k - 1))
    if k > 1:
        result = b_statistic(study, study.variants, given=study.variants[1:])
        assert result.statistic == pytest.approx(expected - plain_statistic(calls[:, 1:], trait))
        assert result.df == 3**k - 3 ** (k - 1)


def test_b_multiplies_over_strata_and_scores_each_snp_on_everyone_with_its_call():
    random = np.random.default_rng(0)
    (calls, trait), strata = draw(random, 500, 3, 0.3), random.integers(3, size=500)
    calls[random.random(calls.shape) < 0.1] = -1
    result = b_statistic(eb.Study.from_arrays(calls, trait, strata=strata), ["snp0", "snp1", "snp2"], permutations=9)
    assert result.b == pytest.approx(plain_b(calls, trait, strata)[0])
    assert (result.df, result.people, result.method) == (3 * 26, (calls >= 0).all(axis=1).sum(), "permutation")


@pytest.mark.parametrize("given", [[], ["snp0"]])
def test_permutations_agree_with_trying_every_trait(given):
    calls = np.array([[0, 0, 0, 1, 1, 0, 0, 0, 1, 1, 1], [0, 1, 1, 2, 0, 0, 0, 1, 1, 2, 2]]).T
    trait, strata = np.array([1, 0, 0, 0, 1, 1, 1, 0, 1, 0, 0]), np.repeat([0, 1], [5, 6])
    group = 3 * strata + calls[:, 0] * len(given)
    traits = [np.isin(np.arange(11), cases) * 1 for cases in combinations(range(11), 5)]
    traits = [other for other in traits if (np.bincount(group, other) == np.bincount(group, trait)).all()]
    observed = plain_b(calls, trait, strata)[0]
    expected = np.mean([plain_b(calls, other, strata)[0] >= observed - 1e-9 for other in traits])
    result = b_statistic(eb.Study.from_arrays(calls, trait, strata=strata), ["snp0", "snp1"], given=given)
    assert result.method == "permutation"
    assert 0 < abs(result.p_value - expected) < 4 * result.p_error


@pytest.mark.parametrize(
    ("copy", "frequency", "method"),
    [(0, 0.45, "asymptotic"), (0.5, 0.45, "asymptotic"), (0.08, 0.45, "permutation"), (0, 0.05, "permutation")],
)
def test_sparse_tables_and_weak_ld_fall_back_on_permutations(copy, frequency, method):
    study = eb.Study.from_arrays(*draw(np.random.default_rng(1), 2000, 2, copy, frequency))
    assert b_statistic(study, study.variants).method == method


@pytest.mark.parametrize("method", ["auto", "permutation"])
def test_a_set_with_nothing_to_compare_has_a_p_value_of_one(method):
    calls, trait = draw(np.random.default_rng(0), 100, 2)
    calls[trait == 1, 0] = -1
    assert b_statistic(eb.Study.from_arrays(calls, trait), ["snp0", "snp1"], method=method).p_value == 1


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ({"covariates": {"age": np.arange(100.0)}}, {}, "cannot adjust"),
        ({}, {"given": ["snp0"]}, "not given"),
        ({}, {"given": ["rs1"]}, "no variant"),
        ({}, {"method": "exact"}, "method must"),
        ({}, {"permutations": 0}, "permutations must"),
    ],
)
def test_bad_input_is_refused(labels, options, message):
    study = eb.Study.from_arrays(*draw(np.random.default_rng(0), 100, 2), **labels)
    with pytest.raises(eb.InputError, match=message):
        b_statistic(study, ["snp0"], **options)
