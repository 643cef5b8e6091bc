import json

import arviz as az
import numpy as np
import pytest
from scipy.stats import binom, chi2, hypergeom
from significance.fibres import PAIR_NULLS, TRIPLE_NULL, design, distribution, fibre, plain_test, small_table

from epibeam import InputError
from epibeam.significance import exact_test, walk

SMALL = [(null, (3, 3, 2), 13 if null.count(",") and len(null) < 6 else 36) for null in PAIR_NULLS]
SMALL += [(null, (3, 3, 3), 10 if len(null) < 6 else 24) for null in PAIR_NULLS]
SMALL += [("XY,XD,YD", (3, 3, 3), 40), ("XY,XD,YD", (3, 3, 4), 30), (TRIPLE_NULL, (3, 3, 3, 2), 130)]
SMALL += [("additive", (3, 3, 3, 2), 16), ("multiplicative", (3, 3, 3, 2), 18), ("XYZ,XD,YD,ZD", (3, 3, 3, 2), 20)]
STRONG = np.array([[[90, 40], [60, 70], [10, 30]], [[50, 80], [70, 40], [30, 8]], [[12, 28], [26, 10], [4, 9]]])


@pytest.mark.parametrize(("null", "shape", "people"), SMALL)
def test_enumeration_and_sampling_match_a_plain_list_of_the_fibre(null, shape, people):
    for seed in range(3):
        table = small_table(seed, shape, people)
        statistic, p = plain_test(table, null)
        exact, sampled = (exact_test(table, null=null, method=method) for method in ("auto", "sample"))
        assert exact.method == ("enumerate" if len(fibre(table, null)) > 1 else "none")
        assert (exact.chi2, exact.p_value, exact.p_error) == pytest.approx((statistic, p, 0), rel=1e-8, abs=1e-12)
        assert abs(sampled.p_value - p) <= 4 * sampled.p_error + 1e-9


def test_the_reference_tables_are_matched_by_every_method(shared):
    for case in json.loads((shared / "reference/exact_tests.json").read_text()):
        exact, sampled = (exact_test(case["table"], null=case["null"], method=m) for m in ("enumerate", "sample"))
        assert (exact.chi2, exact.p_value) == pytest.approx((case["chi2"], case["p_value"]), rel=1e-8, abs=0)
        assert abs(sampled.p_value - case["p_value"]) <= min(3 * sampled.p_error, 0.2 * case["p_value"])
        walked = exact_test(case["table"], null=case["null"], method="walk")
        assert abs(walked.p_value - case["p_value"]) <= 3 * walked.p_error


def test_the_sampler_resolves_the_far_tail():
    exact = exact_test(STRONG, method="enumerate").p_value
    sampled = [exact_test(STRONG, method="sample", seed=seed) for seed in range(20)]
    scores = np.array([(result.p_value - exact) / result.p_error for result in sampled])
    assert exact < 1e-12
    assert max(abs(result.p_value / exact - 1) for result in sampled) < 0.1
    assert 0.4 < np.sqrt((scores**2).mean()) < 1.6
    assert exact_test(STRONG, method="sample", seed=3) == sampled[3]


def test_a_huge_table_is_sampled_and_nears_the_asymptotic_p_value():
    result = exact_test(100_000 + STRONG * 40)
    assert (result.method, result.df) == ("sample", 4)
    assert result.p_value == pytest.approx(chi2.sf(result.chi2, 4), rel=0.05, abs=0)
    assert result.p_value < 1e-4
    with pytest.raises(InputError, match="too large to enumerate"):
        exact_test(100_000 + STRONG * 40, method="enumerate")


def test_a_p_value_is_never_zero():
    result = exact_test(np.stack([np.eye(3), 1 - np.eye(3)], axis=-1) * 900, null="XY,D")
    assert (result.p_value, result.note) == (1e-300, "p is below 1e-300")


@pytest.mark.parametrize(
    ("keep", "reason"),
    [
        (np.s_[:0], "nobody has every call"),
        (np.s_[:, 1], "SNP 2 has one genotype"),
        (np.s_[..., 0], "the trait has one state"),
        (np.eye(3, dtype=bool), "no other table has these margins"),
    ],
)
def test_a_table_with_nothing_to_test_says_why(keep, reason):
    table = np.zeros_like(STRONG)
    table[keep] = STRONG[keep]
    for method in ("auto", "sample", "walk"):
        result = exact_test(table, method=method)
        assert (result.chi2, result.p_value, result.p_error, result.method, result.note) == (0, 1, 0, "none", reason)


def test_strata_have_their_own_margins_and_add_their_statistics():
    tables = np.array([small_table(seed, (3, 3, 2), 45) for seed in range(3)] + [np.zeros((3, 3, 2), int)])
    observed, total, chance = 0, np.zeros(1), np.ones(1)
    for statistic, values, weights in (distribution(table, "XY,XD,YD") for table in tables[:3]):
        observed, total, chance = observed + statistic, np.add.outer(total, values), np.multiply.outer(chance, weights)
    p = chance[total >= observed * (1 - 1e-9)].sum()
    for method in ("enumerate", "sample", "walk"):
        result = exact_test(tables, stratified=True, method=method)
        assert result.chi2 == pytest.approx(observed)
        assert abs(result.p_value - p) <= 3 * result.p_error + 1e-9


def test_many_strata_are_sampled_rightly():
    """Each stratum's χ² takes two values, so their sum follows a binomial count."""
    mild, wild = np.zeros((2, 3, 3, 2), int)
    mild[0, :2], wild[0, :2] = [[1, 1], [1, 1]], [[2, 0], [0, 2]]
    result = exact_test([wild] * 40 + [mild] * 10, null="XY,D", stratified=True)
    assert result.method == "sample"
    assert result.p_value == pytest.approx(binom.sf(39, 50, 1 / 3), abs=min(3 * result.p_error, 0.2 * result.p_value))


def test_a_design_matrix_serves_as_the_null():
    assert exact_test(STRONG, null=-design((3, 3, 2), "XY,XD,YD")).p_value == pytest.approx(exact_test(STRONG).p_value)
    margins = [[1, 1, 0, 0], [0, 0, 1, 1], [1, 0, 1, 0]]
    assert exact_test([[9, 1], [1, 9]], null=margins).p_value == pytest.approx(2 * hypergeom.sf(8, 20, 10, 10))


def test_the_spelling_of_a_null_and_the_coding_of_alleles_do_not_matter():
    table = small_table(5, (3, 3, 2), 90)
    assert exact_test(table, null="(dy, yx, DX, x)") == exact_test(table)
    for null in ("XY,XD,YD", "additive", "multiplicative"):
        one, other = (exact_test(t, null=null).p_value for t in (table, table[::-1, :, ::-1].swapaxes(0, 1)))
        assert one == pytest.approx(other)


def test_two_proxies_of_a_causal_snp_interact_but_it_and_one_proxy_do_not():
    alleles = 0.6 * np.eye(2) + 0.4 * np.array([0.75, 0.25])
    proxy = np.array([np.convolve(alleles[a], alleles[b]) for a, b in ((0, 0), (0, 1), (1, 1))])
    causal = 20_000 * np.array([[0.37, 0.19], [0.25, 0.13], [0.005, 0.055]])
    assert exact_test(np.einsum("ck,ci,cj->ijk", causal, proxy, proxy).round()).p_value < 1e-6
    assert exact_test(np.einsum("ik,ij->ijk", causal, proxy).round()).p_value > 0.9


def test_r2_is_that_of_the_genotypes():
    x, y, _ = np.repeat(np.indices(STRONG.shape).reshape(3, -1), (STRONG**2).ravel() // 50, axis=1)
    assert exact_test(STRONG**2 // 50).r2 == pytest.approx(np.corrcoef(x, y)[0, 1] ** 2)


@pytest.mark.parametrize(("null", "shape", "people"), [SMALL[0], SMALL[2], SMALL[8], *SMALL[20:23:2]])
def test_the_walk_draws_the_fibres_distribution(null, shape, people):
    tables = [small_table(seed, shape, people) for seed in range(2)]
    idata = walk(tables, null=null, draws=60_000 if len(shape) == 4 else 20_000, warmup=2000)
    assert (az.rhat(idata)["chi2"] < 1.1).all()
    for index, table in enumerate(tables):
        observed, values, chance = distribution(table, null)
        found, draws = (idata[group]["chi2"].sel(table=index) for group in ("tests", "posterior"))
        p, error = (float(idata["tests"][name][index]) for name in ("p_value", "p_error"))
        assert (float(found), draws.dims) == (pytest.approx(observed), ("chain", "draw"))
        assert float(draws.mean()) == pytest.approx(values @ chance, rel=0.05)
        assert abs(p - plain_test(table, null)[1]) <= 3 * error < 0.1


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (-STRONG, {}, "whole numbers"),
        (STRONG / 7, {}, "whole numbers"),
        (STRONG * np.nan, {}, "whole numbers"),
        ([[1, 2], [3]], {}, "rectangular"),
        (STRONG[0], {}, "an axis for each"),
        (STRONG * 100_000, {}, "the limit is 10,000,000"),
        (STRONG, {"null": "XY"}, "name X, Y, D"),
        (STRONG, {"null": TRIPLE_NULL}, "such as XY,XD,YD"),
        (STRONG, {"null": np.ones((2, 17))}, "each of the 18 cells"),
        (STRONG, {"null": np.eye(18)[:3]}, "row of ones"),
        (STRONG, {"null": np.full((1, 18), 0.5)}, "whole numbers"),
        (STRONG, {"method": "best"}, "not one of auto"),
        (STRONG, {"seed": -1}, "seed"),
    ],
)
def test_bad_input_is_refused(table, options, message):
    with pytest.raises(InputError, match=message):
        exact_test(table, **options)
