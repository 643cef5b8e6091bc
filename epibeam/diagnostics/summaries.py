"""Tables and graphs from a fit."""

import json
from collections.abc import Sequence
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import xarray as xr

from epibeam.data.study import variant_index
from epibeam.diagnostics.drawing import ShownGraph
from epibeam.diagnostics.export import InferenceData, group, indicator_traces
from epibeam.diagnostics.loci import by_locus
from epibeam.diagnostics.modules import find_modules
from epibeam.errors import InputError
from epibeam.inference.draws import Draws, pair_frequencies


def variant_table(idata: InferenceData) -> pd.DataFrame:
    """A row for every variant, in the study's order. `locus` is 0 outside the listed loci."""
    variants = group(idata, "variants")
    names = ["chrom", "pos", *variants.data_vars]
    return pd.DataFrame({"id": variants["variant"].to_numpy()} | {n: variants[n].to_numpy() for n in names})


def input_table(idata: InferenceData) -> pd.DataFrame:
    """`variant_table` in the input's order, with the variants that reading left out and why they were `dropped`."""
    table = variant_table(idata).assign(dropped="")
    table.index = group(idata, "variants").coords.get("position", table.index).to_numpy()
    if "dropped" in idata:
        dropped = group(idata, "dropped").to_dataframe().set_index("position").rename(columns={"reason": "dropped"})
        zeros = dict.fromkeys(table.columns.difference([*dropped, "r_hat", "ess"]), 0)
        table = pd.concat([table, dropped.assign(**zeros)])
    return table.sort_index().reset_index(drop=True)


def pair_table(idata: InferenceData) -> pd.DataFrame:
    """The pairs that are together with a chance above 0.01, most probable first."""
    return group(idata, "pairs").to_dataframe().reset_index(drop=True)


def locus_table(idata: InferenceData) -> pd.DataFrame:
    """A row for each independent signal, most probable first. `snps` is its 95% credible set."""
    return group(idata, "loci").to_dataframe().reset_index(drop=True)


def locus_row(idata: InferenceData, which: int | str) -> pd.Series:
    """The row of `locus_table` with this number, or that holds this variant."""
    loci, variants = locus_table(idata), group(idata, "variants")
    number = variants["locus"].to_numpy()[variant_index(variants, [which])[0]] if isinstance(which, str) else which
    if number not in range(1, len(loci) + 1):
        raise InputError(f"{which!r} is none of the fit's {len(loci)} loci")
    return loci.iloc[int(number) - 1]


def module_table(idata: InferenceData) -> pd.DataFrame:
    """Whole modules with a chance `p_module` above 0.01. `p_cores` is that of the cores, with any peripherals."""
    return find_modules(stored_draws(idata), idata["variants"]["variant"].to_numpy())


def run_record(idata: InferenceData) -> dict[str, Any]:
    """The version, options, seed, counts, timings and the verdict on convergence, as in `run.json`."""
    return json.loads(idata["posterior"].attrs["run"])


def traces(idata: InferenceData, variants: Sequence[str]) -> xr.DataArray:
    """(chain, draw, variant) indicators for any variants, also those that `idata.posterior` leaves out."""
    table = group(idata, "variants")
    return indicator_traces(group(idata, "graphs"), table, variant_index(table, variants))


def draw_graph(idata: InferenceData, *, chain: int, draw: int) -> nx.Graph:
    """One draw: a node for each associated variant, and an edge with its `kind` for each pair together.

    LD sets are shown as `Model.log_prob` takes them.
    """
    graphs = group(idata, "graphs")
    at = graphs.indexes["chain"].get_loc(chain), graphs.indexes["draw"].get_loc(draw)
    ids = idata["variants"]["variant"].to_numpy()
    roles, kinds = graphs.attrs["roles"].split(), graphs.attrs["kinds"].split()
    return ShownGraph(stored_draws(idata).to_networkx(at, ids, roles, kinds))


def block_graph(idata: InferenceData, *, threshold: float = 0.5) -> nx.Graph:
    """LD blocks as paths: an edge joins neighbouring variants whose `p_boundary` is below the threshold."""
    table = variant_table(idata)
    if "p_boundary" not in table:
        raise InputError(f"{run_record(idata)['model']} has no LD blocks; beam2 has")
    graph: nx.Graph = nx.empty_graph(table["id"], ShownGraph)
    gaps = zip(table["id"], table["id"][1:], table["p_boundary"][1:], strict=False)
    graph.add_edges_from((a, b, {"kind": "block", "p_boundary": p}) for a, b, p in gaps if p < threshold)
    return graph


def consensus_graph(idata: InferenceData, *, threshold: float = 0.5) -> nx.Graph:
    """The loci, and the pairs of loci that are together, whose chance reaches the threshold.

    Nodes are loci because LD splits one signal's probability among variants. Each is named after its lead,
    and carries its row of `locus_table`. An edge's `p_pair` is the chance that a variant of one locus is
    together with a variant of the other.
    """
    loci = locus_table(idata)
    graph = ShownGraph()
    graph.add_nodes_from((row["lead"], row) for row in loci[loci["pip"] >= threshold].to_dict("records"))

    pairs = locus_pairs(idata)
    graph.add_weighted_edges_from(pairs[pairs["p_pair"] >= threshold].itertuples(index=False), "p_pair")
    return graph


def locus_pairs(idata: InferenceData) -> pd.DataFrame:
    """The pairs of loci that were ever together, by their leads `id1` and `id2`, most probable first."""
    draws = locus_draws(idata)
    pairs, p_pair = pair_frequencies(draws.variants, draws.links)
    ids = idata["loci"]["lead"].to_numpy()[pairs]
    table = pd.DataFrame({"id1": ids[:, 0], "id2": ids[:, 1], "p_pair": p_pair})
    return table.sort_values("p_pair", ascending=False, kind="stable", ignore_index=True)


def locus_draws(idata: InferenceData) -> Draws:
    return by_locus(stored_draws(idata), idata["variants"]["locus"].to_numpy())


def stored_draws(idata: InferenceData) -> Draws:
    """The draws as the sampler held them, but for `at_limit`, which is not stored."""
    graphs, log_posterior = group(idata, "graphs"), idata["posterior"]["log_posterior"].to_numpy()
    ties = graphs["ties"].to_numpy() if "ties" in graphs else np.zeros((*log_posterior.shape, 0, 2), np.int32)
    member, links = graphs["member"].to_numpy(), graphs["links"].to_numpy()
    return Draws(member, links, log_posterior, np.zeros_like(log_posterior), ties)
