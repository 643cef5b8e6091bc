from pathlib import Path

import arviz as az
import h5py
import matplotlib
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from plain import small_study

import epibeam as eb
from epibeam.diagnostics.export import as_netcdf, as_tree
from epibeam.staging import write_table

matplotlib.use("Agg")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # ArviZ on an indicator that never changes
@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # ArviZ 0.23 on a recent matplotlib
def test_arviz_works_unchanged(planted):
    _, truth, idata = planted
    assert {"log_posterior", "size", f"included[{truth[0][0]}]"} <= set(az.summary(idata).index)
    assert float(az.rhat(idata)["log_posterior"]) == pytest.approx(
        eb.run_record(idata)["mixing"]["log_posterior"]["r_hat"]
    )
    assert az.plot_trace(idata) is not None


def test_traces_of_any_variant_average_to_its_pip(planted):
    study, _, idata = planted
    pip = eb.variant_table(idata).set_index("id")["pip"]
    for included in (idata["posterior"]["included"], eb.traces(idata, study.variants[::-1])):
        assert included.dtype == np.int8
        assert included.mean(["chain", "draw"]).to_numpy() == pytest.approx(pip[included["variant"].to_numpy()])
    assert set(pip.index[pip > 0.01]) <= set(idata["posterior"]["variant"].to_numpy())


def test_draws_as_graphs_give_the_pair_probabilities():
    idata = eb.fit(small_study(5, people=20), eb.models.beam3(prior=0.8), chains=2, draws=60)
    graphs = [eb.draw_graph(idata, chain=chain, draw=draw) for chain in range(2) for draw in range(60)]
    assert [len(graph) for graph in graphs] == idata["posterior"]["size"].to_numpy().ravel().tolist()
    assert {kind for graph in graphs for *_, kind in graph.edges(data="kind")} == {"clique", "edge"}
    for one, other, p_pair in eb.pair_table(idata).itertuples(index=False):
        assert np.mean([graph.has_edge(one, other) for graph in graphs]) == pytest.approx(p_pair)


def test_the_consensus_graph_joins_the_interacting_loci(planted):
    _, (single, pair), idata = planted
    graph = eb.consensus_graph(idata)
    assert set(graph) == {*single, *pair}
    assert list(map(set, graph.edges)) == [set(pair)]


@pytest.mark.parametrize("effect", [0, 2])
def test_a_saved_fit_loads_whole_with_or_without_loci(tmp_path, effect):
    idata = eb.fit(small_study(0, effect=effect), eb.models.beam3(prior=0.01))
    assert eb.locus_table(idata).empty == (effect == 0)
    eb.save(idata, tmp_path)
    loaded = eb.load(tmp_path / "posterior.nc")
    assert type(loaded) is type(idata)
    xr.testing.assert_identical(as_tree(loaded), as_tree(idata))
    assert eb.run_record(az.from_netcdf(tmp_path / "posterior.nc")) == eb.run_record(idata)


def test_a_result_stored_in_format_1_opens():
    idata = eb.load(Path(__file__).with_name("format_1.nc"))
    assert eb.run_record(idata)["format"] == 1
    assert eb.variant_table(idata)["id"].tolist() == ["snp0", "snp1", "snp2", "snp3", "snp4"]
    assert list(eb.consensus_graph(idata).edges) == [("snp0", "snp4")]
    assert eb.draw_graph(idata, chain=0, draw=0).has_edge("snp0", "snp4")


def test_a_later_format_and_a_foreign_file_are_refused(tmp_path, planted):
    tree = as_tree(planted[2]).copy()
    tree["posterior"].attrs["epibeam_format"] = 99
    tree.to_netcdf(tmp_path / "later.nc", engine="h5netcdf")
    (tmp_path / "text.nc").write_text("hello")
    with pytest.raises(eb.InputError, match="format 99"):
        eb.load(tmp_path / "later.nc")
    with pytest.raises(eb.InputError, match=r"text\.nc: cannot be opened"):
        eb.load(tmp_path / "text.nc")


def test_variant_names_stay_text_in_tables_and_graphs(tmp_path):
    study, names = small_study(0, effect=2), ["=1+1", "b", "c", "d", "<script>"]
    eb.save(eb.fit(eb.Study.from_arrays(study.genotypes(), study.trait, variants=names)), tmp_path)
    assert pd.read_csv(tmp_path / "variants.tsv", sep="\t")["id"].tolist() == ["'=1+1", *names[1:]]
    assert pd.read_csv(tmp_path / "loci.tsv", sep="\t")["snps"][0] == "'=1+1"
    assert set(nx.read_graphml(tmp_path / "graph.graphml")) == {"=1+1", "<script>"}


def test_a_dropped_variant_keeps_its_row_with_the_reason(tmp_path):
    study = small_study(0, effect=2)
    frame = study.genotypes().to_pandas().assign(snp2=0, status=study.trait)
    frame.to_csv(tmp_path / "study.csv", index=False)
    eb.save(eb.fit(eb.read(tmp_path / "study.csv")), tmp_path)
    table = pd.read_csv(tmp_path / "variants.tsv", sep="\t")
    assert table["id"].tolist() == study.variants.tolist()
    assert table["dropped"].notna().tolist() == [False, False, True, False, False]
    assert table["pip"][[0, 2]].tolist() == [1, 0]


def test_a_name_inside_a_list_stays_text_where_a_spreadsheet_splits_on_commas(tmp_path):
    write_table(pd.DataFrame({"snps": ["a,=1+1,b-c"]}), tmp_path / "table.tsv")
    assert (tmp_path / "table.tsv").read_text() == "snps\na,'=1+1,b-c\n"


@pytest.mark.parametrize("longest", [1, 500])
def test_the_saved_table_of_variants_is_compact_and_keeps_any_text(planted, tmp_path, longest):
    tree, n = as_tree(planted[2]).copy(), planted[0].n_variants
    alleles = np.array(["é" * longest, "", *["A"] * (n - 2)], object)
    tree["variants"] = tree["variants"].to_dataset().assign_coords(allele=("variant", alleles))
    (tmp_path / "p.nc").write_bytes(as_netcdf(tree))
    (tmp_path / "again.nc").write_bytes(as_netcdf(eb.load(tmp_path / "p.nc")))
    assert eb.load(tmp_path / "again.nc")["variants"]["allele"].to_numpy().tolist() == alleles.tolist()
    with h5py.File(tmp_path / "p.nc") as file:
        assert file["variants/variant"].id.get_storage_size() < 4 * n
