"""A fit's files."""

import json
from os import PathLike
from pathlib import Path

import networkx as nx

from epibeam.diagnostics import summaries
from epibeam.diagnostics.export import InferenceData, as_tree
from epibeam.diagnostics.prediction import effect_table
from epibeam.staging import staged, write_table

NAMES = (
    "variants.tsv",
    "pairs.tsv",
    "loci.tsv",
    "modules.tsv",
    "effects.tsv",
    "graph.graphml",
    "posterior.nc",
    "run.json",
)


def save(idata: InferenceData, out: str | PathLike[str]) -> None:
    """Write the tables, `posterior.nc`, `graph.graphml` and `run.json` into a folder, all or none."""
    with staged(Path(out), NAMES) as folder:
        write(idata, folder, {})


def write(idata: InferenceData, folder: Path, options: dict[str, object]) -> None:
    """`options` are the command's, which `run.json` lists beside those of `fit`."""
    write_table(summaries.input_table(idata), folder / "variants.tsv")
    write_table(summaries.pair_table(idata), folder / "pairs.tsv")
    write_table(summaries.locus_table(idata), folder / "loci.tsv")
    write_table(summaries.module_table(idata), folder / "modules.tsv")
    if "effects" in idata:
        write_table(effect_table(idata), folder / "effects.tsv")
    nx.write_graphml(summaries.consensus_graph(idata), folder / "graph.graphml")
    tree = as_tree(idata)
    encoding = {"/graphs": {name: {"zlib": True, "complevel": 1} for name in tree["graphs"].data_vars}}
    # Through memory, so that a full disk raises OSError and does not crash HDF5.
    (folder / "posterior.nc").write_bytes(tree.to_netcdf(engine="h5netcdf", encoding=encoding))
    record = summaries.run_record(idata)
    record["options"] = options | record["options"]
    (folder / "run.json").write_text(json.dumps(record, indent=2) + "\n")
