import jax
import numpy as np
import pandas as pd
import pytest
from plain import small_study
from scipy.stats import chi2, chi2_contingency

import epibeam as eb
from epibeam.inference.chains import Chains


def test_a_planted_module_beats_every_permutation_and_nothing_is_compiled_again(caplog):
    study, model = small_study(0, effect=2, copy=0), eb.models.beam3(prior=0.3)
    idata = eb.fit(study, model)
    with jax.log_compiles():
        table = eb.permutation_test(idata, study, model, permutations=19)
    assert "advance" not in caplog.text
    assert table.iloc[0][["p_value", "p_adjusted"]].tolist() == [0.05, 0.05]
    assert "snp0" in table["cores"][0]
    assert (table["p_adjusted"] >= table["p_value"]).all()


def test_shuffling_keeps_each_stratums_traits_with_their_covariates(monkeypatch):
    small, seen = small_study(0, effect=2, strata=3), []
    study = eb.Study.from_arrays(
        small.genotypes(), small.trait, strata=small.dataset["stratum"], covariates=np.arange(300.0)
    )
    idata = eb.fit(study, eb.models.glm(), draws=50)
    monkeypatch.setattr(
        "epibeam.module_tests.Chains",
        lambda shuffled, *rest, **more: seen.append(shuffled) or Chains(shuffled, *rest, **more),
    )
    eb.permutation_test(idata, study, eb.models.glm(), permutations=1)
    origin = seen[0].covariates.iloc[:, 0].rank().to_numpy(int) - 1
    assert (origin != np.arange(300)).mean() > 0.9
    assert (seen[0].trait == study.trait[origin]).all()
    assert (study.dataset["stratum"].to_numpy()[origin] == study.dataset["stratum"].to_numpy()).all()


def test_selected_modules_get_pearsons_test_and_bonferronis_correction():
    study = small_study(0, copy=0, people=400, strata=2, missing=0.02)
    calls = study.genotypes().to_numpy()
    study = study.with_trait((calls[:, 0] + calls[:, 4] + (np.arange(400) % 7 == 0)) % 2)
    table = eb.select_test_correct(eb.fit(study, eb.models.beam3()), study)
    calls, total, df = study.genotypes().to_pandas(), 0, 0
    assert table["cores"].tolist() == ["snp0,snp4"]
    for name in "01":
        rows = (study.dataset["stratum"] == name).to_numpy() & (calls[["snp0", "snp4"]] >= 0).all(axis=1)
        result = chi2_contingency(pd.crosstab((3 * calls["snp0"] + calls["snp4"])[rows], study.trait[rows]))
        total, df = total + result.statistic, df + result.dof
    expected = [total, df, chi2.sf(total, df), 10 * chi2.sf(total, df)]
    assert table.iloc[0, 3:].tolist() == pytest.approx(expected, rel=1e-6, abs=0)


def test_another_study_or_model_is_refused(planted):
    with pytest.raises(eb.InputError, match="not the one that was fitted"):
        eb.select_test_correct(planted[2], small_study(0))
    with pytest.raises(eb.InputError, match="not of beam1"):
        eb.permutation_test(planted[2], planted[0], eb.models.beam1())
