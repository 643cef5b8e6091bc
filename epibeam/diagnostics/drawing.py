"""Where things go in a figure. The matplotlib plots and the report's SVG both draw from this."""

from typing import NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
import xarray as xr

from epibeam.data.study import UNKNOWN_CHROM

MARGINAL, JOINT, FAINT = "#0072b2", "#d55e00", "#9aa3ad"
CHAINS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7a5195", "#666666")
VISIBLE = 0.005  # a smaller chance would not rise from the axis
FLANK = 10  # variants shown on each side of a locus


class Line(NamedTuple):
    """The genome as a line from 0 to 1."""

    x: np.ndarray  # (variant,)
    chromosomes: pd.DataFrame  # `name`, `start` and `end`
    label: str

    def named(self, least: float) -> pd.DataFrame:
        """The chromosomes that span enough of the line to carry a name."""
        return self.chromosomes[self.chromosomes["end"] - self.chromosomes["start"] >= least]


class ShownGraph(nx.Graph):
    """A networkx graph that Jupyter draws."""

    def _repr_html_(self) -> str:
        from epibeam.report.notebook import graph_html

        return graph_html(self)


def genome_line(variants: xr.Dataset) -> Line:
    """Chromosomes end to end: in base pairs, or in the study's order if most variants have no position."""
    code, names = pd.factorize(variants["chrom"].to_numpy())
    pos = pd.Series(variants["pos"].to_numpy())
    placed = (pos > 0).mean() > 0.5
    place = pos.where(pos > 0) if placed else pos.groupby(code).cumcount()
    offset = (place - place.groupby(code).transform("min")).fillna(0)
    spans = offset.groupby(code).max().to_numpy()
    margin = max(spans.sum(), 1) * 0.1 / max(len(spans), 10)
    ends = np.cumsum(spans + 2 * margin)
    starts = np.append(0, ends[:-1])
    shown = np.where(names == UNKNOWN_CHROM, "", names)
    chromosomes = pd.DataFrame({"name": shown, "start": starts / ends[-1], "end": ends / ends[-1]})
    label = "chromosome" if any(shown) else "position" if placed else "SNPs in order"
    return Line((starts[code] + margin + offset.to_numpy()) / ends[-1], chromosomes, label)


def neighbourhood(variants: xr.Dataset, locus: pd.Series, most: int) -> tuple[pd.DataFrame, str]:
    """Up to `most` variants in and around a row of `locus_table`, in order along `x`; and the label of `x`.

    `kind` is "credible", "linked" for the locus's other variants, or "other". If there are too many, the credible set
    and the lead's nearest neighbours stay.
    """
    pos, member = variants["pos"].to_numpy(), variants["locus"].to_numpy() == locus["locus"]
    same = np.flatnonzero(variants["chrom"].to_numpy() == locus["chrom"])
    same = same[np.argsort(pos[same], kind="stable")]
    inside = np.flatnonzero(member[same])
    near = same[max(inside[0] - FLANK, 0) : inside[-1] + FLANK + 1]
    ids, pip = variants["variant"].to_numpy()[near], variants["pip"].to_numpy()[near]
    # Searching the text allows for a comma inside an ID.
    credible = np.array(
        [bool(ours) and f",{i}," in f",{locus['snps']}," for i, ours in zip(ids, member[near] & (pip > 0), strict=True)]
    )
    placed = (pos[near] > 0).all()
    kind = np.select([credible, member[near]], ["credible", "linked"], "other")
    table = pd.DataFrame({"id": ids, "x": pos[near] / 1e6 if placed else near + 1, "pip": pip, "kind": kind})
    distance = abs(np.arange(len(near)) - np.argmax(ids == locus["lead"]))
    on = "" if locus["chrom"] == UNKNOWN_CHROM else f" on chromosome {locus['chrom']}"
    return table.iloc[np.sort(np.lexsort([distance, ~credible])[:most])], f"Mb{on}" if placed else "SNPs in order"


def rings(graph: nx.Graph) -> list[dict[str, np.ndarray]]:
    """The connected parts, largest first, each with its nodes on the unit circle and neighbours side by side."""
    parts, seen = [], set()
    for start in graph:
        if start not in seen:
            nodes = list(nx.dfs_preorder_nodes(graph, start))
            seen.update(nodes)
            angles = 2 * np.pi * np.arange(len(nodes)) / len(nodes)
            points = np.column_stack([np.sin(angles), np.cos(angles)]) * (len(nodes) > 1)
            parts.append(dict(zip(nodes, points, strict=True)))
    return sorted(parts, key=len, reverse=True)
