from pathlib import Path

import arviz as az
import numpy as np
import pytest
from made_up import made_up_fit, made_up_study, mixed

import epibeam as eb
from epibeam.diagnostics.diagnosis import diagnose
from epibeam.diagnostics.export import as_tree

STUDY = made_up_study()


def test_a_converged_fit_passes_with_the_figures_of_its_record_and_again_once_loaded(planted, tmp_path):
    idata = planted[2]
    found, record = diagnose(idata), eb.run_record(idata)
    assert found and not found.faults and not found.advice and found.disagreements.empty
    assert found.scalars.loc["size", "ess"] == record["mixing"]["size"]["ess"]
    mcse = az.mcse(idata["posterior"]["log_posterior"].to_numpy(), method="mean")
    assert found.scalars.loc["log_posterior", "mcse"] == pytest.approx(float(mcse), rel=0.25)
    assert found.loci["mcse"].tolist() == pytest.approx(eb.locus_table(idata)["mcse"].tolist())
    assert found.acceptance.to_dict() == record["acceptance"]
    eb.save(idata, tmp_path)
    assert repr(diagnose(eb.load(tmp_path / "posterior.nc"))) == repr(found)


@pytest.mark.parametrize(
    ("usual", "odd", "kind", "name"),
    [
        ([[3]], [[4]], "locus", "snp4"),
        ([[0]], [[11]], "variant", "snp11"),
        ([[1], [2]], [[1, 2]], "pair", "snp1 and snp2"),
    ],
    ids=["another locus", "another proxy", "another graph"],
)
def test_a_stuck_chain_is_named_though_the_log_posterior_and_size_look_perfect(usual, odd, kind, name):
    found = diagnose(made_up_fit(STUDY, lambda chain, _: odd if chain == 2 else usual))
    assert found.scalars.loc["log_posterior", "r_hat"] < 1.01
    assert not found
    assert found.disagreements.set_index(["kind", "name"]).loc[kind, name].tolist() == [2, 1, 0, True]
    assert any(fault.startswith("chain 2 is stuck") and name in fault for fault in found.faults)
    assert "--chains" in found.advice[1]


def test_one_stuck_chain_among_many_is_caught_below_the_listed_loci():
    found = diagnose(made_up_fit(STUDY, lambda chain, _: [[4 if chain else 5]], chains=16, draws=100))
    assert found.loci["lead"].tolist() == ["snp4"]
    assert "snp5" in found.disagreements["name"].tolist()


def test_each_chains_chances_are_its_own_means_and_keep_their_numbers_in_a_slice():
    idata = made_up_fit(STUDY, mixed)
    assert diagnose(idata)
    sliced = as_tree(idata).isel(chain=[1, 3], draw=slice(20))
    found, expected = diagnose(sliced), eb.traces(idata, ["snp3"])[[1, 3], :20, 0].mean("draw").to_series()
    assert found.chains.loc["locus", "snp3"].to_dict() == pytest.approx(expected.to_dict())
    assert found.chains.loc["locus", "snp0"].tolist() == pytest.approx([1, 1])
    assert any("ESS of log_posterior" in fault for fault in found.faults)
    with pytest.raises(eb.InputError, match="8 draws"):
        diagnose(as_tree(idata).isel(draw=slice(3)))


def test_the_length_that_is_advised_is_enough():
    advice = diagnose(made_up_fit(STUDY, mixed, draws=30, stopped="cap")).advice[0]
    assert "cap" in advice
    assert diagnose(made_up_fit(STUDY, mixed, draws=int(advice.split()[-1].rstrip("."))))


def test_what_convergence_cannot_show_is_said_without_failing_the_fit():
    found = diagnose(made_up_fit(STUDY, lambda *_: [], chains=1, draws=2000, search={"share_of_pairs": 0.0016}))
    assert found and found.loci.empty and np.isnan(found.scalars.loc["size", "r_hat"])
    assert "One chain" in found.advice[0] and "0.16% of pairs" in found.advice[1]


def test_a_crowded_null_sum_is_not_met_with_more_draws():
    found = diagnose(made_up_fit(STUDY, mixed, share_at_limit=0.2))
    assert not found
    assert ["lower the prior" in line for line in found.advice] == [True]


def test_a_result_of_the_first_format_is_judged():
    assert diagnose(eb.load(Path(__file__).with_name("format_1.nc"))).verdict.startswith("Not converged after 2 chains")
