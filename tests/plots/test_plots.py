import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from made_up import HOSTILE, made_up_fit, made_up_study, mixed

import epibeam as eb
from epibeam import plots

STUDY = made_up_study(chrom=["1"] * 3 + ["2"] * 8 + ["1"], pos=[100, 500, 900, *range(10, 90, 10), 110])
OF_A_FIT = [
    plots.genome,
    plots.interactions,
    plots.graph,
    plots.trace,
    plots.ranks,
    plots.autocorrelation,
    plots.chains,
]


@pytest.fixture(autouse=True)
def _figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def idata():
    return made_up_fit(STUDY, mixed, draws=100)


def texts(artists):
    return [artist.get_text() for artist in artists]


def test_the_genome_has_marginal_chances_up_and_joint_ones_down_in_order_of_position(idata):
    ax, pip = plots.genome(idata), eb.variant_table(idata)["pip"]
    marginal, joint = (ax.collections[i].get_offsets() for i in (1, 3))
    assert marginal[np.argsort(marginal[:, 0]), 1].tolist() == pip[[0, 11, 3]].tolist()
    assert joint[:, 1].tolist() == [-1, -1]
    assert texts(ax.get_xticklabels()) == ["1", "2"]
    assert plots.genome(idata, window=30).collections[1].get_offsets()[:, 1].max() == pytest.approx(1)


def test_a_locus_is_coloured_by_r_squared_with_its_lead_and_rings_its_credible_set(idata):
    points, rings, _ = plots.locus(idata, STUDY, "snp11").collections
    expected = np.corrcoef(STUDY.genotypes().to_numpy().T)[0, [0, 11, 1, 2]] ** 2
    assert points.get_array().tolist() == pytest.approx(expected)
    assert (rings.get_offsets()[:, 0] * 1e6).tolist() == pytest.approx([100, 110])
    for which in (0, 9, "snp5", "rs1"):
        with pytest.raises(eb.InputError, match=str(which)):
            plots.locus(idata, STUDY, which)


def test_the_heat_map_and_the_graph_show_the_pair(idata):
    expected = np.diag([1, 0, 0, eb.variant_table(idata)["pip"][3]])
    expected[1, 2] = expected[2, 1] = 1
    assert plots.interactions(idata).images[0].get_array().data == pytest.approx(expected)
    assert texts(plots.interactions(idata, by="variant", top=2).get_xticklabels()) == ["snp1", "snp2"]
    ax = plots.graph(idata, threshold=0.9)
    assert (len(ax.lines), sorted(texts(ax.texts))) == (1, ["1.00", "snp0", "snp1", "snp2"])


def test_every_plot_of_mixing_shows_a_stuck_chain():
    stuck = made_up_fit(STUDY, lambda chain, random: [[3]] * (chain == 0 or random.random() < 0.2), draws=200)
    assert [line.get_ydata()[-1] for line in plots.trace(stuck, 1).lines] == pytest.approx([1, 0.2, 0.2, 0.2], abs=0.1)
    lagged = [line.get_ydata()[5] for line in plots.autocorrelation(stuck, "snp3").lines]
    assert lagged == pytest.approx([1, 0, 0, 0], abs=0.2)
    assert plots.ranks(stuck, "size").patches[0].get_data().values[:10].max() == 0
    assert plots.chains(stuck).collections[0].get_offsets()[0].tolist() == pytest.approx([0.2, 1], abs=0.05)


def test_the_penetrance_grid_holds_each_genotypes_share_of_cases():
    calls = STUDY.genotypes().to_numpy()
    expected = [[STUDY.trait[(calls[:, 1] == a) & (calls[:, 2] == b)].mean() for b in range(3)] for a in range(3)]
    ax = plots.penetrance(STUDY, ["snp1", "snp2"])
    assert ax.images[0].get_array().data == pytest.approx(np.array(expected))
    assert (ax.get_ylabel(), ax.get_xlabel()) == ("snp1", "snp2")
    stratified = made_up_study(strata=["north", "south"] * 150)
    assert texts(plots.penetrance(stratified, ["snp1", "snp2", "snp3"]).get_yticklabels())[-1] == "south, 2, 2"


def test_a_comparison_has_bars_for_each_model_and_marks_one_that_did_not_converge():
    arrays = {"locus_pip": [[1, 0.8], [0.9, 0.3]], "locus_p_joint": [[0.7, 0.2], [0, 0.1]]}
    compared = xr.Dataset(
        {name: (("model", "locus"), v) for name, v in arrays.items()} | {"converged": ("model", [True, False])},
        {"model": ["a", "b"], "lead": ("locus", ["x", "y"])},
    )
    ax = plots.comparison(compared)
    assert [bar.get_width() for bar in ax.patches] == [1, 0.8, 0.7, 0.2, 0.9, 0.3, 0, 0.1]
    assert texts(ax.get_legend().texts) == ["a", "b (not converged)"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("cliques", [lambda *_: [], lambda *_: [[1, 3], [0]]], ids=["no loci", "odd names"])
def test_plots_draw_on_the_given_axes_with_one_chain_and_no_positions(cliques):
    study = made_up_study(variants=6)
    study = eb.Study.from_arrays(study.genotypes(), study.trait, variants=HOSTILE)
    idata = made_up_fit(study, cliques, chains=1, draws=10)
    figure, axes = plt.subplots(len(OF_A_FIT) + 2)
    assert [plot(idata, ax=ax) for plot, ax in zip(OF_A_FIT, axes, strict=False)] == list(axes[:-2])
    assert plots.penetrance(study, HOSTILE[3:4], ax=axes[-2]) is axes[-2]
    if cliques():
        assert plots.locus(idata, study, HOSTILE[3], ax=axes[-1]) is axes[-1]
    figure.canvas.draw()
