import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import binomtest, nchypergeom_fisher

import epibeam as eb
from epibeam.significance import exact_tests, genotype_effects, odds_ratio_table, penetrance_table, replicate

PAIR = ["snp0", "snp1"]
COUNTS = np.array([[[90, 40], [60, 70], [10, 30]], [[50, 80], [70, 40], [30, 0]], [[0, 3], [26, 10], [0, 0]]])


def study_of(counts):
    *calls, trait = np.repeat(np.indices(counts.shape).reshape(counts.ndim, -1), counts.ravel(), axis=1)
    return eb.Study.from_arrays(np.transpose(calls), trait)


def test_penetrance_has_exact_intervals_and_follows_the_prevalence():
    table = penetrance_table(study_of(COUNTS), PAIR, level=0.9)
    for cell, (_, _, *found) in table.drop((2, 2)).iterrows():
        expected = binomtest(COUNTS[cell][1], COUNTS[cell].sum())
        assert found == pytest.approx([expected.statistic, *expected.proportion_ci(0.9)])
    assert np.isnan(table.loc[(2, 2), "penetrance"])
    population = COUNTS / COUNTS.sum(axis=(0, 1)) * [0.95, 0.05]
    rescaled = penetrance_table(study_of(COUNTS), PAIR, prevalence=0.05)
    assert rescaled.loc[(1, 0), "penetrance"] == pytest.approx(population[1, 0, 1] / population[1, 0].sum())


def test_odds_ratios_have_exact_intervals_against_the_commoner_homozygotes():
    table = odds_ratio_table(study_of(COUNTS[::-1]), PAIR)
    assert table.index[table["baseline"]].tolist() == [(2, 0)]
    row = table.loc[(2, 2)]
    assert row["odds_ratio"] == pytest.approx(30 / 10 / (40 / 90))
    assert nchypergeom_fisher.sf(29, 170, 70, 40, row["low"]) == pytest.approx(0.025)
    assert nchypergeom_fisher.cdf(30, 170, 70, 40, row["high"]) == pytest.approx(0.025)
    assert table["odds_ratio"][[(1, 2), (0, 0), (0, 2)]].tolist() == pytest.approx([0, np.inf, np.nan], nan_ok=True)


def test_effects_without_covariates_are_woolfs():
    table = genotype_effects(study_of(COUNTS), PAIR)
    assert table.loc[(0, 0), ["effect", "se"]].tolist() == pytest.approx([np.log(4 / 9), (1 / 40 + 1 / 90) ** 0.5])
    se = (1 / 40 + 1 / 90 + 1 / 10 + 1 / 26) ** 0.5
    assert table.loc[(2, 1), ["effect", "se"]].tolist() == pytest.approx([np.log(10 / 26 * 9 / 4), se], rel=1e-4)
    assert table["effect"][[(1, 2), (2, 0), (2, 2)]].tolist() == pytest.approx([-np.inf, np.inf, np.nan], nan_ok=True)


def test_effects_are_adjusted_for_covariates_and_strata():
    random = np.random.default_rng(0)
    site = random.integers(3, size=1500)
    calls = random.binomial(2, 0.25 + 0.1 * site[:, None], (1500, 2))
    age = random.normal(calls[:, 0])
    trait = (random.random(1500) < expit(age + site - 2 + 0.4 * calls.prod(axis=1))).astype(int)
    calls[:40, 1] = -1
    study = eb.Study.from_arrays(calls, trait, covariates={"age": age}, strata=site)
    found = genotype_effects(study, PAIR, baseline=(0, 0))

    x, y = np.column_stack([np.eye(9)[calls @ [3, 1], 1:], np.eye(3)[site], age])[40:], trait[40:]
    loss = lambda b: (np.logaddexp(0, x @ b).sum() - y @ x @ b, x.T @ (expit(x @ b) - y))  # noqa: E731
    beta = minimize(loss, np.zeros(12), jac=True, tol=1e-8).x
    se = np.sqrt(np.diag(np.linalg.inv(x.T * (expit(x @ beta) * expit(-x @ beta)) @ x)))
    assert pytest.approx(np.array([beta[:8], se[:8]]), abs=1e-4) == found[["effect", "se"]].to_numpy()[1:].T
    with pytest.raises(eb.InputError, match="covariates"):
        odds_ratio_table(study, PAIR)
    by_site = penetrance_table(eb.Study.from_arrays(calls, trait, strata=site), "snp0")
    assert by_site.loc[("2", 1), "penetrance"] == pytest.approx(trait[(site == 2) & (calls[:, 0] == 1)].mean())


def test_a_stratum_of_controls_alone_changes_no_effect():
    plain = study_of(COUNTS)
    calls = plain.genotypes().to_numpy()
    strata = np.repeat(["mixed", "controls"], [len(calls), 50])
    wider = eb.Study.from_arrays(np.vstack([calls, calls[::10][:50]]), [*plain.trait, *[0] * 50], strata=strata)
    one, other = (genotype_effects(study, PAIR)[["effect", "se"]].to_numpy()[1:5] for study in (plain, wider))
    assert one == pytest.approx(other, abs=1e-4)


def linked(seed):
    """Each causal SNP, a proxy, a proxy that counts the other allele, a distant proxy and an unlinked neighbour."""
    random = np.random.default_rng(seed)
    causal = random.binomial(2, 0.3, (2, 1500))
    kept = random.random((2, 5, 1500)) < np.array([1, 0.9, 0.6, 0.9, 0])[:, None]
    calls = np.where(kept, causal[:, None], random.binomial(2, 0.3, kept.shape))
    calls[:, 2] = 2 - calls[:, 2]
    return eb.Study.from_arrays(
        calls.reshape(10, -1).T,
        (random.random(1500) < expit(1.5 * (causal - 0.6).prod(axis=0))).astype(int),
        variants=[f"{gene}{j}" for gene in "ab" for j in range(5)],
        chrom=np.repeat(["1", "2"], 5),
        pos=np.tile([1000, 2000, 90_000, 200_000, 3000], 2),
    )


def test_a_pair_replicates_through_its_near_and_linked_proxies():
    first, second = linked(0), linked(1).select(["a1", "a2", "a3", "a4", "b0", "b2", "b4"])
    tests = replicate(second, ("a0", "b0"), reference=first)
    pairs = [("a1", "b0"), ("a1", "b2"), ("a2", "b0"), ("a2", "b2")]
    assert tests.iloc[:, :-2].equals(exact_tests(second, pairs))
    assert tests["p_adjusted"][0] < 1e-6
    r = np.corrcoef(first.genotypes().T)
    assert tests.set_index(["id1", "id2"]).loc[("a1", "b2")].iloc[-2:].tolist() == pytest.approx([r[0, 1], -r[5, 7]])
    with pytest.raises(eb.InputError, match="no proxy for a0"):
        replicate(second, ("a0", "b0"), reference=first, window=10)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (penetrance_table, {"prevalence": 5}, "prevalence"),
        (penetrance_table, {"level": 95}, "level"),
        (odds_ratio_table, {"baseline": (0, 3)}, "0, 1 or 2"),
        (genotype_effects, {"baseline": (2, 0)}, "both cases and controls"),
    ],
)
def test_bad_options_are_refused(function, options, message):
    with pytest.raises(eb.InputError, match=message):
        function(study_of(COUNTS), PAIR, **options)
