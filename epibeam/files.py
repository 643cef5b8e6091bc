"""A fit's files."""

import json
from os import PathLike
from pathlib import Path

import networkx as nx

from epibeam.data.study import Study
from epibeam.diagnostics import summaries
from epibeam.diagnostics.export import InferenceData, as_netcdf
from epibeam.diagnostics.prediction import effect_table
from epibeam.report import render
from epibeam.staging import staged, write_table

TABLES = ("variants.tsv", "pairs.tsv", "loci.tsv", "modules.tsv", "effects.tsv", "permutations.tsv")
NAMES = (*TABLES, "graph.graphml", "posterior.nc", "report.html", "run.json")


def save(idata: InferenceData, out: str | PathLike[str], study: Study | None = None) -> None:
    """Write a fit's files into a folder, all or none. The `study` adds tables of effects to the report."""
    with staged(Path(out), NAMES) as folder:
        write(idata, folder, study, {}, None)


def write(
    idata: InferenceData, folder: Path, study: Study | None, options: dict[str, object], command: str | None
) -> None:
    """`options` are the command's, which `run.json` lists beside those of `fit`."""
    (folder / "report.html").write_text(render(idata, study, command), encoding="utf-8")
    write_table(summaries.input_table(idata), folder / "variants.tsv")
    write_table(summaries.pair_table(idata), folder / "pairs.tsv")
    write_table(summaries.locus_table(idata), folder / "loci.tsv")
    write_table(summaries.module_table(idata), folder / "modules.tsv")
    if "effects" in idata:
        write_table(effect_table(idata), folder / "effects.tsv")
    nx.write_graphml(summaries.consensus_graph(idata), folder / "graph.graphml")
    # Through memory, so that a full disk raises OSError and does not crash HDF5.
    (folder / "posterior.nc").write_bytes(as_netcdf(idata))
    record = summaries.run_record(idata)
    record["options"] = options | record["options"]
    (folder / "run.json").write_text(json.dumps(record, indent=2) + "\n")
