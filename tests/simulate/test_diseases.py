import itertools
import pickle

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binom

from epibeam import InputError
from epibeam.simulate import Linear, Logistic, Penetrance, paper_design


def population(disease):
    cells = np.array(list(itertools.product(range(3), repeat=len(disease.maf)))).T
    return cells, binom.pmf(cells, 2, np.array(disease.maf)[:, None]).prod(axis=0), disease.risk(cells)


def marginal_odds(disease, snp):
    cells, shares, risk = population(disease)
    mean = np.array([np.average(risk[cells[snp] == g], weights=shares[cells[snp] == g]) for g in range(3)])
    return mean / (1 - mean)


@pytest.mark.parametrize(
    ("maf", "additive", "multiplicative"),
    [
        (0.1, (2.027585, 0.759446), (1.676259, 5.028776, 0.789107)),
        (0.25, (2.066604, 0.488647), (1.171736, 3.515207, 0.666848)),
        (0.4, (2.089433, 0.309114), (0.913327, 2.739981, 0.639209)),
    ],
)
def test_the_odds_of_malaspinas_and_uhler_are_solved(maf, additive, multiplicative):
    for name, (alpha, delta, epsilon) in (
        ("additive", (additive[0], 1, additive[1])),
        ("multiplicative", multiplicative),
    ):
        (i, j), _, risk = population(paper_design(name, maf=maf).disease)
        assert risk / (1 - risk) == pytest.approx(epsilon * alpha ** (i + j) * delta ** (i * j), rel=1e-5)


@pytest.mark.parametrize("maf", [0.05, 0.1, 0.2, 0.5])
@pytest.mark.parametrize(
    ("model", "size", "prevalence"),
    [(1, 0.3, 0.1), (2, 0.5, 0.01), (3, 1, 0.1), (4, None, 0.01), (5, 0.5, 0.005), (6, None, 0.01), (7, 0.5, 0.005)],
)
def test_epimodes_models_have_their_stated_effect_and_prevalence(model, size, prevalence, maf):
    disease = paper_design(f"epimode{model}", maf=maf).disease
    _, shares, risk = population(disease)
    assert shares @ risk == pytest.approx(prevalence)
    odds, table = marginal_odds(disease, 0), disease.solved.reshape(3, 3, -1)[..., 0]
    if size is None:
        assert table[1] / table[0] == pytest.approx([3, 1 / 3, 1 / 3])
    else:
        assert odds[1] / odds[0] - 1 == pytest.approx(size, abs=1e-6)
    if model in (5, 7):
        assert marginal_odds(disease, 1) == pytest.approx(np.full(3, prevalence / (1 - prevalence)))
    assert len(disease.terms) == (2 if model in (1, 6, 7) else 1)


def test_a_formula_gives_its_arithmetic_and_its_terms():
    disease = Logistic("0.5*(X10 - X2) + X2 × (X3 > 0) * 2 - X4**2/4\n + (X5 + X3 == 2)", prevalence=0.2)
    (x2, x3, x4, x5, x10), shares, risk = population(disease)
    logit = 0.5 * (x10 - x2) + 2 * x2 * (x3 > 0) - x4**2 / 4 + (x5 + x3 == 2)
    assert risk == pytest.approx(expit(disease.intercept + logit))
    assert shares @ risk == pytest.approx(0.2)
    assert disease.names == ("X2", "X3", "X4", "X5", "X10")
    assert disease.terms == ((0,), (0, 1), (1, 3), (2,), (4,))
    assert repr(pickle.loads(pickle.dumps(disease))) == repr(disease)


def test_the_prevalence_of_many_snps_is_near_the_one_asked_for():
    disease = paper_design("beam3-large").disease
    assert disease.risk(np.random.default_rng(5).binomial(2, 0.1, (20, 200_000))).mean() == pytest.approx(
        0.05, rel=0.03
    )


@pytest.mark.parametrize(
    "formula",
    [
        *("abs(X1)", "X1.real", "X1X2", "0.5X1", "0,5*X1", "X1^2", "X1:X2", "", "'X1'", "X1 if X2 else 0", "X1 in X2"),
        *("0 < X1 < 2", "1/X1", "9**9**9*X1", "theta*X1", "1" + "0" * 400 + "*X1"),
        pytest.param("+".join(f"X{j}" for j in range(5000)), id="long"),
        pytest.param("*".join(f"(A{j} + B{j})" for j in range(40)), id="wide"),
    ],
    ids=lambda text: text[:20],
)
def test_a_formula_that_is_not_plain_arithmetic_is_refused(formula):
    with pytest.raises(InputError, match="formula"):
        assert Logistic(formula).intercept


def test_a_table_is_read_by_axis_and_scaled_to_a_prevalence():
    table = np.arange(1, 10).reshape(3, 3) / 10
    assert Penetrance(table).risk(np.array([[0, 2], [2, 1]])).tolist() == [0.3, 0.8]
    _, shares, risk = population(Penetrance(table * 20, maf=(0.1, 0.4), prevalence=0.05))
    assert shares @ risk == pytest.approx(0.05)
    assert risk / risk[0] == pytest.approx(np.arange(1, 10))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Penetrance([[0.1, 0.2], [0.1, 0.2]]), "three entries"),
        (lambda: Penetrance([1, 2, 4]), "need a prevalence"),
        (lambda: Penetrance([0.1, np.nan, 0.2]), "finite"),
        (lambda: Penetrance([0, 0, 1], prevalence=0.5).solved, "too few genotypes"),
        (lambda: Penetrance(np.ones((3, 3)), groups=[[0], [0]]), "each of the table's 2 axes once"),
        (lambda: Logistic("X1*X2", maf=(0.1, 0.2, 0.3)), "one number or 2"),
        (lambda: Logistic("X1", maf=20), "maf must be a number from"),
        (lambda: Logistic("X1", effect_size=1), "theta"),
        (lambda: Logistic("X1 + theta*X2", effect_size=50).theta, "cannot give"),
        (lambda: Linear("theta*X1"), "heritability"),
        (lambda: paper_design("beam4"), "there are beam3"),
    ],
)
def test_an_impossible_model_is_refused(make, cause):
    with pytest.raises(InputError, match=cause):
        make()
