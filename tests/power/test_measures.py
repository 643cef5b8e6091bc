"""Measures of findings that are written down, so that every answer is known."""

from dataclasses import dataclass

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from sklearn.metrics import roc_auc_score

import epibeam as eb
from epibeam import power
from epibeam.power.intervals import mean, share

TRUTH = [("a0",), ("b0", "b5")]


@dataclass
class Lined:
    """Ten variants on each of two chromosomes, at these gaps from the first."""

    def draw(self, seed):
        random = np.random.default_rng(seed)
        calls = random.binomial(2, 0.3, (300, 20))
        trait = random.random(300) < 0.2 + 0.15 * calls[:, 0] + 0.12 * calls[:, 10] * calls[:, 15]
        pos = 1 + np.array([0, 5000, 5001, 50_000, 50_001, 10**6, 10**6 + 10, 2 * 10**6, 3 * 10**6, 4 * 10**6] * 2)
        ids = [f"{chrom}{j}" for chrom in "ab" for j in range(10)]
        return eb.Study.from_arrays(calls, trait.astype(int), variants=ids, chrom=np.repeat([1, 2], 10), pos=pos), TRUTH


def measured(replicates=2, **found):
    result = power.run({"d": Lined()}, {"m": lambda study, seed: power.Findings(**found)}, replicates=replicates)
    return result.sel(design="d", analysis="m", stat="estimate")


def test_a_causal_variant_is_captured_within_5_kb_by_rank_in_its_region():
    captured = measured(ranking=["b2", "a2", "b6", "a1"])["rank_power"].sel(rank=[1, 2, 3, 4, 50])
    np.testing.assert_allclose(captured.sel(kind="all"), [0, 0, 1 / 3, 2 / 3, 2 / 3])
    np.testing.assert_allclose(captured.sel(kind="marginal"), [0, 1, 1, 1, 1])
    np.testing.assert_allclose(captured.sel(kind="pair"), [0, 0.5, 0.5, 0.5, 0.5])
    assert captured.sel(kind="higher").isnull().all()


def test_the_number_of_snps_sums_the_chances_in_each_region():
    numbers = measured(marginal={"a3": 0.5, "a9": 0.25, "b1": 0.125}, joint={"b7": 1})["n_snps"]
    assert numbers.sel(kind=["all", "marginal", "joint"]).to_numpy().tolist() == [[0.875, 1], [0.75, 0], [0.125, 1]]


def test_the_heat_map_sums_pairs_within_50_kb_in_either_order():
    pairs = {("b3", "b5"): 0.3, ("b6", "b0"): 0.3, ("a4", "b0"): 1, ("a0", "b5"): 0.4, ("a1", "a2"): 0.3}
    assert measured(pairs=pairs, marginal={"a3": 0.3})["heat_map"].to_numpy().tolist() == [
        [1, 0, 0],
        [0, 0, 1],
        [0, 1, 0],
    ]


def test_the_best_bic_is_that_of_statsmodels():
    result = power.run({"d": Lined()}, {"m": lambda *_: power.Findings(terms=[*TRUTH, ("a7",)])}, replicates=1)
    study, _ = Lined().draw(result["seed"].item())
    x = study.genotypes().to_numpy()
    design = np.column_stack([np.ones(300), x[:, 0], x[:, 10] * x[:, 15], x[:, 7]])
    bic = [sm.Logit(study.trait, design[:, :k]).fit(disp=0).bic for k in range(1, 5)]
    assert result["best_bic"].sel(stat="estimate").item() == pytest.approx(min(bic) - bic[0])
    assert min(bic) < bic[0]


@pytest.mark.parametrize(("p", "expected"), [((0.05, 0.01), [1, 1]), ((0.051, 0.01), [0, 1]), ((0.2, 7), [0, 0])])
def test_power_needs_every_causal_variant_to_be_significant(p, expected):
    result = measured(p_adjusted=dict(zip(TRUTH, p, strict=True)))
    assert [result["power"], result["rejection"]] == expected


def test_the_area_under_the_roc_curve_is_that_of_scikit_learn_with_ties():
    tested, pairs = [], [("b5", "b0"), ("a0", "b0"), ("a1", "a2"), ("a3", "b5")]

    def method(study, seed):
        tested.append(p := np.random.default_rng(seed).integers(4, size=4) + np.array([0, 1, 1, 1]))
        return power.Findings(p_adjusted=dict(zip(pairs, p, strict=True)))

    result = power.run({"d": Lined()}, {"m": method}, replicates=20).squeeze()
    area, low, high = result["auc"].to_numpy()
    assert area == pytest.approx(roc_auc_score([1, 0, 0, 0] * 20, -np.ravel(tested)))
    assert low < area < high
    assert np.trapezoid(result["roc"].sel(stat="estimate"), result["false_rate"]) == pytest.approx(area, abs=0.01)


def test_a_locus_is_true_if_it_holds_a_causal_variant():
    result = measured(loci={("a1", "a0"): (1, 0.15), ("b1",): (0.95, 0), ("b5",): (0.5, 0.5)})
    assert result["n_loci"].to_numpy().tolist() == [[0, 0, 2, 0, 4], [2, 0, 2, 0, 0]]
    np.testing.assert_allclose(result["claimed"].sel(claim="pip"), [np.nan, np.nan, 0.5, np.nan, 0.975])
    np.testing.assert_allclose(
        result["calibration"], [[np.nan, np.nan, 1, np.nan, 0.5], [0, np.nan, 1, np.nan, np.nan]]
    )


def test_a_measure_is_nan_where_a_method_says_nothing():
    result = measured()
    for name in ("rank_power", "n_snps", "heat_map", "best_bic", "power", "rejection", "roc", "calibration"):
        assert result[name].isnull().all()


@pytest.mark.parametrize("hits", [0, 3, 20])
def test_independent_tries_get_wilsons_interval(hits):
    expected = stats.binomtest(hits, 20).proportion_ci(method="wilson")
    np.testing.assert_allclose(share((np.arange(20) < hits).astype(float)), [hits / 20, *expected], atol=1e-12)


def test_the_interval_covers_when_the_tries_of_a_replicate_go_together():
    random = np.random.default_rng(0)
    _, low, high = share(random.binomial(10, random.beta(0.6, 1.4, (30, 2000))).astype(float), 10).T
    assert 0.92 < np.mean((low < 0.3) & (high > 0.3)) < 0.975


def test_a_mean_gets_students_interval():
    values = np.random.default_rng(0).normal(size=8)
    interval, sd = mean(np.append(values, np.nan))
    np.testing.assert_allclose(interval[1:], stats.ttest_1samp(values, 0).confidence_interval())
    assert sd == pytest.approx(values.std(ddof=1))
