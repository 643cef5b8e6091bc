from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import epibeam as eb
from epibeam import power
from epibeam.simulate import Design, Logistic, Unlinked

STRONG = Design(Unlinked(60), Logistic("1.3*A*C + 0.9*B", maf=0.3))
NULL = Design(Unlinked(60), Logistic("0"))


@pytest.fixture(scope="module")
def result():
    mine = replace(eb.models.beam3(prior=0.02), name="mine")
    methods = {"mine": mine, "$chi$": power.chi_square, "stepwise": power.stepwise}
    return power.run({"strong": STRONG, "null": NULL}, methods, replicates={"mine": 2, "$chi$": 40, "stepwise": 3})


def test_a_users_model_finds_what_was_planted(result):
    mine = result.sel(design="strong", analysis="mine", stat="estimate")
    assert mine["power"] == mine["rank_power"].sel(kind="all", rank=3) == mine["converged"] == 1
    assert mine["heat_map"].to_pandas().stack().loc[lambda share: share > 0].to_dict() == dict.fromkeys(
        [("A", "C"), ("B", "B"), ("C", "A")], 1
    )
    np.testing.assert_allclose(mine["n_snps"].sel(kind="all"), [1, 2], atol=0.5)
    assert mine["calibration"].sel(claim="pip", bin=0.9) == 1
    assert mine["best_bic"] < -100


def test_a_design_with_nothing_causal_gives_the_family_wise_error(result):
    null = result.sel(design="null", analysis="$chi$")
    assert null["replicates"] == 40
    assert null["rejection"].sel(stat="low") < 0.05 < null["rejection"].sel(stat="high")
    assert null["power"].isnull().all() and null["rank_power"].isnull().all()


def test_a_hidden_variant_counts_by_its_marker():
    hidden = replace(STRONG, genotypes=Unlinked(60, r2=0.8))
    assert power.run({"d": hidden}, {"m": power.chi_square}, replicates=2)["power"].sel(stat="estimate") == 1


def test_the_result_survives_a_file(result, tmp_path):
    result.to_netcdf(tmp_path / "power.nc")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "power.nc"), result)


def test_a_stopped_study_resumes_and_takes_more_methods(tmp_path):
    calls, stop = [], 5

    def counted(study, seed):
        if len(calls) == stop:
            raise KeyboardInterrupt
        calls.append(seed)
        return power.chi_square(study, seed)

    with pytest.raises(KeyboardInterrupt):
        power.run({"d": STRONG}, {"m": counted}, replicates=8, checkpoint=tmp_path)
    calls, stop, methods = [], None, {"new": power.stepwise, "m": counted}
    resumed = power.run({"d": STRONG}, methods, replicates=8, checkpoint=tmp_path)
    assert len(calls) < 8
    xr.testing.assert_identical(resumed, power.run({"d": STRONG}, methods, replicates=8))
    calls = []
    power.run({"d": STRONG}, methods, replicates=8, checkpoint=tmp_path, level=0.01)
    assert len(calls) == 1


def test_a_method_that_was_edited_is_run_again(tmp_path):
    def rejection(p):
        method = {"m": lambda study, seed: power.Findings(p_adjusted={("snp0",): p})}
        return power.run({"d": NULL}, method, replicates=3, checkpoint=tmp_path)["rejection"].sel(stat="estimate")

    assert rejection(0) == 1
    assert rejection(1) == 0


def test_dask_gives_the_same_result():
    distributed = pytest.importorskip("distributed")
    study = {"d": STRONG}, {"m": power.chi_square}
    with distributed.Client(processes=False, n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        xr.testing.assert_identical(power.run(*study, replicates=4, client=client), power.run(*study, replicates=4))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"designs": [STRONG]}, "designs must be a dict"),
        ({"designs": {"d": "beam3"}}, "d must have a method draw"),
        ({"methods": {"m": "beam3"}}, "m must be a Model or a function"),
        ({"methods": {"m": eb.models.beam3}}, "m must be a Model or a function"),
        ({"methods": {"m": lambda study, seed: ["snp1"]}}, "must return Findings"),
        ({"methods": {"m": lambda study, seed: power.Findings(ranking=["rs1"])}}, "no variant 'rs1'"),
        ({"methods": {"m": lambda study, seed: power.Findings(p_adjusted={"snp1": 0})}}, "tuples"),
        ({"replicates": 0}, "replicates must be"),
        ({"replicates": {"other": 3}}, "not None for m"),
        ({"level": 5}, "level must be"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(eb.InputError, match=message):
        power.run(**{"designs": {"d": NULL}, "methods": {"m": power.chi_square}, "replicates": 1} | change)


def test_plots_show_the_estimates_of_the_methods_that_have_them(result):
    one = result.sel(design="strong")
    lines = power.plots.rank_power(one, kind="pair").get_lines()
    np.testing.assert_array_equal(lines[1].get_ydata(), one["rank_power"].sel(kind="pair", stat="estimate")[1])
    assert power.plots.roc(one).get_legend_handles_labels()[1] == ["stepwise"]
    assert power.plots.calibration(one).get_legend_handles_labels()[1] == ["mine"]
    assert power.plots.heat_map(one.sel(analysis="mine")).images[0].get_array()[0, 2] == 1
    ax = power.plots.bars(result["rejection"])
    assert [bar.get_height() for bar in ax.patches] == result["rejection"].sel(
        stat="estimate"
    ).T.values.ravel().tolist()
    ax.figure.canvas.draw()
    for plot, shown, message in (
        (power.plots.roc, result, "choose one design"),
        (power.plots.heat_map, one.sel(analysis="$chi$"), "no heat map"),
        (power.plots.bars, result["n_snps"], "choose one kind and one role"),
    ):
        with pytest.raises(eb.InputError, match=message):
            plot(shown)
    plt.close("all")
