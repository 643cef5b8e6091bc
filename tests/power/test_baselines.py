import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, special, stats

import epibeam as eb
from epibeam import power
from epibeam.power.terms import columns, dosages
from epibeam.simulate import Design, Logistic, Unlinked


@pytest.fixture(scope="module")
def drawn():
    study, truth = Design(Unlinked(120), Logistic("0.8*A + 1.2*B*C", maf=0.3), missing=0.01).draw(1)
    return study, *truth.groups


def test_chi_square_is_scipys_with_bonferronis_correction(drawn):
    study, alone, pair = drawn
    calls, found = study.genotypes().to_pandas(), power.chi_square(study, 0)
    p = {
        snp: stats.chi2_contingency(pd.crosstab(study.trait, x.where(x >= 0).to_numpy())).pvalue
        for snp, x in calls[list({*calls.columns[:20], *alone})].items()
    }
    assert [snp for snp in found.ranking if snp in p] == sorted(p, key=p.get)
    assert found.p_adjusted[alone] == pytest.approx(120 * p[alone[0]], rel=1e-9, abs=0)
    assert set(found.marginal) == {*alone, *pair}


def test_stepwise_tests_the_pairs_of_the_best_tenth_as_statsmodels_would(drawn):
    study, _, pair = drawn
    found = power.stepwise(study, 0)
    table = study.select(pair).genotypes().to_pandas().set_axis(["b", "c"], axis=1).assign(y=study.trait)
    table = table.query("b >= 0 and c >= 0")
    full, main = (sm.GLM.from_formula(f"y ~ C(b) {o} C(c)", table, family=sm.families.Binomial()).fit() for o in "*+")
    ((best, _),) = found.pairs.items()
    assert set(best) == set(pair)
    assert found.p_adjusted[best] == pytest.approx(66 * stats.chi2.sf(main.deviance - full.deviance, 4), 1e-3, 0)


def test_the_lasso_keeps_the_terms_of_a_plain_fit_and_ranks_the_causal_first(drawn):
    study, alone, pair = drawn
    found, terms = power.lasso(study, 0), [(snp,) for snp in study.variants]
    assert set(found.ranking[:3]) == {*alone, *pair} <= set(found.marginal)
    design = np.column_stack([np.ones(2000), columns(study, terms)])
    design, penalty = np.hstack([design, -design]), np.tile(np.append(0, np.full(120, 25.0)), 2)

    def loss(beta):
        eta = design @ beta
        value = np.logaddexp(0, eta).sum() - study.trait @ eta + penalty @ beta
        return value, (special.expit(eta) - study.trait) @ design + penalty

    plain = abs(np.subtract(*np.split(optimize.minimize(loss, np.zeros(242), jac=True, bounds=[(0, None)] * 242).x, 2)))
    plain = pd.Series(plain[1:], study.variants).loc[lambda size: size > 0.005].sort_values(ascending=False)
    assert 10 < len(plain) < len(found.terms) == 50
    assert set(plain.index) <= set(found.ranking)
    assert list(plain.index[:3]) == found.ranking[:3]


def test_the_pairwise_lasso_selects_the_pair(drawn):
    study, _, pair = drawn
    assert set(next(iter(power.lasso(study, 0, pairwise=True).pairs))) == set(pair)


def test_the_forest_ranks_the_causal_first(drawn):
    study, alone, pair = drawn
    assert set(power.forest(study, 0, trees=30).ranking[:3]) == {*alone, *pair}


@pytest.mark.skipif(
    not shutil.which("Rscript") or subprocess.run(["Rscript", "-e", "find.package('susieR')"]).returncode != 0,
    reason="needs susieR",
)
def test_susie_finds_the_main_effects(drawn):
    study, alone, pair = drawn
    assert {snp for snp, pip in power.susie(study, 0).marginal.items() if pip > 0.9} == {*alone, *pair}


@pytest.mark.skipif(not shutil.which("plink1.9"), reason="needs PLINK 1.9")
def test_boost_agrees_with_the_scan(drawn):
    study, _, pair = drawn
    found = power.boost(study, 0)
    assert list(found.pairs) == [tuple(sorted(pair, key=lambda snp: study.index([snp])))]
    best = eb.scan(study, top=1)["p_adjusted"].item()
    assert np.log(min(found.p_adjusted.values())) == pytest.approx(np.log(best), abs=0.1)


def test_a_missing_program_is_named(drawn, tmp_path):
    with pytest.raises(eb.InputError, match="absent: no such program"):
        power.boost(drawn[0], 0, program=str(tmp_path / "absent"))


def test_dosages_count_the_minor_allele_and_fill_gaps_with_the_mean():
    study = eb.Study.from_arrays([[2, 0], [2, -1], [1, 1], [-1, 0], [2, 0]], [0, 1, 0, 1, 0])
    assert dosages(study, ["snp0", "snp1"]).T.tolist() == [[0, 0, 1, 0.25, 0], [0, 0.25, 1, 0, 0]]


@pytest.mark.parametrize("method", [power.chi_square, power.stepwise, power.lasso, power.forest, power.boost])
def test_a_quantitative_trait_is_refused(drawn, method):
    with pytest.raises(eb.InputError, match="quantitative"):
        method(drawn[0].with_trait(np.random.default_rng(0).normal(size=2000)), 0)
