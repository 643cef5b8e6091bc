from dataclasses import replace

import arviz as az
import matplotlib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import expit

import epibeam as eb
from epibeam.diagnostics.export import as_tree

matplotlib.use("Agg")


def people(seed, n):
    """Calls, whose variant 1 counts the major allele; covariates and strata; and the true linear predictor."""
    random = np.random.default_rng(seed)
    calls, covariates = random.binomial(2, 0.35, (n, 12)), pd.DataFrame({"age": random.normal(50, 10, n)})
    strata = random.choice(["north", "south"], n)
    truth = (
        -1 + 0.6 * calls[:, 5] + 0.8 * calls[:, 0] * calls[:, 1] + (covariates["age"] - 50) / 20 - (strata == "north")
    )
    calls[:, 1] = 2 - calls[:, 1]
    return calls, covariates, strata, truth.to_numpy()


@pytest.fixture(scope="module", params=["binary", "quantitative"])
def fitted(request):
    (calls, covariates, strata, truth), random = people(0, 2000), np.random.default_rng(1)
    trait = (random.random(2000) < expit(truth)).astype(int) if request.param == "binary" else random.normal(truth, 1.5)
    study = eb.Study.from_arrays(calls, trait, covariates=covariates, strata=strata)
    alleles = {"allele": ("variant", ["A"] * 12), "other_allele": ("variant", ["G"] * 12)}
    study = replace(study, dataset=study.dataset.assign_coords(alleles))
    return study, eb.fit(study, eb.models.glm(), draws=200), expit if request.param == "binary" else np.asarray


def test_effects_by_genotype_are_near_the_planted_ones_and_name_the_minor_allele(fitted):
    table = eb.effect_table(fitted[1]).set_index("snps")
    pair, single = table.loc["snp0,snp1"], table.loc["snp5"]
    assert (pair["alleles"].iloc[0], pair["people"].sum(), pair["genotype"].iloc[5]) == ("A,G", 2000, "1 2")
    for rows, truth in ((pair, 0.8 * np.outer(range(3), range(3)).ravel()), (single, 0.6 * np.arange(3))):
        assert (abs(rows["effect"] - truth) <= 0.8 * (rows["high"] - rows["low"])).all()
        assert (rows["high"] - rows["low"]).max() < 2.5


def test_new_people_get_their_true_risk_whichever_allele_is_counted(fitted):
    (study, idata, link), (calls, covariates, strata, truth) = fitted, people(2, 300)
    found = eb.predict(idata, study, pd.DataFrame(calls, columns=study.variants), covariates=covariates, strata=strata)
    assert np.corrcoef(found["mean"], link(truth))[0, 1] > 0.98
    assert (found["mean"] - link(truth)).mean() == pytest.approx(0, abs=0.1 * link(truth).std())

    other = eb.Study.from_arrays(2 - calls, np.arange(300) % 2)
    alleles = {"allele": ("variant", ["G"] * 12), "other_allele": ("variant", ["A"] * 12)}
    other = replace(other, dataset=other.dataset.assign_coords(alleles))
    again = eb.predict(idata, study, other, covariates=covariates, strata=strata)
    assert again["mean"].to_numpy() == pytest.approx(found["mean"].to_numpy())
    with pytest.raises(eb.InputError, match="the fit has covariates"):
        eb.predict(idata, study, other)
    with pytest.raises(eb.InputError, match="the fit has strata"):
        eb.predict(idata, study, other, covariates=covariates)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # ArviZ 0.23 on a recent matplotlib
def test_a_saved_fit_predicts_and_arviz_plots_its_check(fitted, tmp_path):
    study, idata, _ = fitted
    eb.save(idata, tmp_path)
    loaded = eb.load(tmp_path / "posterior.nc")
    xr.testing.assert_identical(as_tree(loaded), as_tree(idata))
    assert (
        " ".join(pd.read_csv(tmp_path / "effects.tsv", sep="\t")) == "snps alleles pip genotype people effect low high"
    )
    assert eb.predict(loaded, study)["mean"].mean() == pytest.approx(study.trait.mean(), abs=0.01)
    checked = eb.posterior_predictive(loaded, study)
    assert float(checked["posterior_predictive"]["trait"].std()) == pytest.approx(study.trait.std(), rel=0.03)
    assert (az.plot_ppc if hasattr(az, "plot_ppc") else az.plot_ppc_dist)(checked) is not None


def test_another_models_results_leave_no_earlier_effects_beside_them(planted, tmp_path):
    (tmp_path / "effects.tsv").write_text("earlier")
    eb.save(planted[2], tmp_path)
    assert not (tmp_path / "effects.tsv").exists()
    with pytest.raises(eb.InputError, match="beam3 has no effects"):
        eb.effect_table(planted[2])
