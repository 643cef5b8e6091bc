"""Plots of what a fit found."""

from collections.abc import Sequence
from itertools import cycle, product
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.ticker import FuncFormatter

from epibeam.data.study import Study
from epibeam.diagnostics import drawing, summaries
from epibeam.diagnostics.drawing import CHAINS, FAINT, JOINT, MARGINAL
from epibeam.diagnostics.export import InferenceData, group
from epibeam.diagnostics.selection import window_table
from epibeam.errors import InputError
from epibeam.plots.canvas import axes, legend, plain
from epibeam.significance.counting import calls_of
from epibeam.significance.effects import penetrance_table

NAMED_LOCI, CLOSE_UP, MOST_ROWS = 12, 200, 40


def genome(idata: InferenceData, *, window: int | None = None, ax: Axes | None = None) -> Axes:
    """Each variant's chance along the genome: marginal above the axis, and joint below.

    With a `window` in base pairs, the sums of `window_table` take their place.
    """
    variants, loci = group(idata, "variants"), summaries.locus_table(idata).head(NAMED_LOCI)
    chances = variants if window is None else window_table(idata, width=window)
    line, ax = drawing.genome_line(variants), axes(ax, 10, 3.6)
    marginal, joint = (chances[name].to_numpy() for name in ("p_marginal", "p_joint"))
    for name, values, color in (("marginal", marginal, MARGINAL), ("joint", -joint, JOINT)):
        shown = abs(values) >= drawing.VISIBLE
        ax.vlines(line.x[shown], 0, values[shown], color=color, lw=0.8)
        ax.scatter(line.x[shown], values[shown], s=12 if window is None else 2, color=color, label=name)
    taken: list[tuple[float, float]] = []
    for lead, j in zip(loci["lead"], variants.indexes["variant"].get_indexer(loci["lead"]), strict=True):
        y, side = (marginal[j], 1) if marginal[j] >= joint[j] else (-joint[j], -1)
        if all(abs(line.x[j] - x) > 0.07 or abs(y - other) > 0.1 for x, other in taken):
            ax.text(line.x[j], y + 0.1 * side, plain(lead), ha="center", va="center", size=8)
            taken.append((line.x[j], y))
    for band in line.chromosomes[1::2].itertuples():
        ax.axvspan(band.start, band.end, color=FAINT, alpha=0.15, lw=0, zorder=0)
    named, top = line.named(0.015), max(1, marginal.max(), joint.max()) + 0.2
    ax.set_xticks((named["start"] + named["end"]) / 2, map(plain, named["name"]))
    ax.axhline(0, color="black", lw=0.6)
    ax.yaxis.set_major_formatter(FuncFormatter(lambda y, _: f"{abs(y):g}"))
    ax.set(xlim=(0, 1), ylim=(-top, top), xlabel=line.label, ylabel=f"sum over {window:,} bp" if window else "chance")
    legend(ax)
    return ax


def locus(idata: InferenceData, study: Study, which: int | str = 1, *, ax: Axes | None = None) -> Axes:
    """A locus close up, by its number or any of its variants: `pip`, r² with the lead, and r² of all pairs below."""
    row = summaries.locus_row(idata, which)
    near, label = drawing.neighbourhood(group(idata, "variants"), row, CLOSE_UP)
    calls = pd.DataFrame(calls_of(study, near["id"]).T)
    r2, x = calls.where(calls >= 0).corr().fillna(0).to_numpy() ** 2, near["x"].to_numpy()
    ax, credible = axes(ax, 7, 5), near[near["kind"] == "credible"]
    colors: dict[str, Any] = {"cmap": "YlOrRd", "norm": Normalize(0, 1)}
    points = ax.scatter(x, near["pip"], c=r2[np.argmax(near["id"] == row["lead"])], ec="#555555", lw=0.4, **colors)
    ax.scatter(credible["x"], credible["pip"], s=130, fc="none", ec=MARGINAL, label="95% credible set")
    # The triangle spaces variants evenly, and a thread leads from each to its position.
    span = np.ptp(x) or 1
    edges = x.mean() + np.array([-0.5, 0.5]) if not np.ptp(x) else np.array([x[0], x[-1]])
    grid = np.linspace(0, 1, len(x) + 1)
    seats = edges[0] + span * (grid[1:] + grid[:-1]) / 2
    ax.plot([x, seats], [[-0.04] * len(x), [-0.12] * len(x)], color=FAINT, lw=0.4)
    across, down = edges[0] + span * (grid + grid[:, None]) / 2, -0.12 - 0.65 * (grid - grid[:, None])
    ax.pcolormesh(across, down, np.ma.masked_where(np.tri(len(x), dtype=bool), r2), rasterized=True, **colors)
    ax.figure.colorbar(points, ax=ax, label="r²", shrink=0.6)
    ax.set(ylim=(-0.8, 1.08), xlim=edges + np.array([-0.03, 0.03]) * span, yticks=[0, 0.5, 1], xlabel=plain(label))
    ax.set(ylabel="pip", title=f"locus {row['locus']}: {plain(row['lead'])}, pip {row['pip']:.2f}")
    ax.ticklabel_format(axis="x", useOffset=False)
    ax.legend(loc="lower left", frameon=False)
    return ax


def interactions(idata: InferenceData, *, by: str = "locus", top: int = 20, ax: Axes | None = None) -> Axes:
    """The chance that two of the `top` loci, or variants, are together. The diagonal is the chance of being alone."""
    if by not in ("locus", "variant"):
        raise InputError(f'interactions are by "locus" or "variant", not {by!r}')
    if by == "locus":
        table, pairs = summaries.locus_table(idata).rename(columns={"lead": "id"}), summaries.locus_pairs(idata)
    else:
        table, pairs = summaries.variant_table(idata), summaries.pair_table(idata)
    table, ax = table[table["pip"] > 0].nlargest(top, "pip"), axes(ax, 6, 5)
    if table.empty:
        return _nothing(ax, "Nothing is associated.")
    table = table.iloc[np.argsort(idata["variants"].indexes["variant"].get_indexer(table["id"]))]
    half = pairs.pivot(index="id1", columns="id2", values="p_pair").reindex(index=table["id"], columns=table["id"])
    matrix = half.fillna(0).to_numpy(float)
    image = ax.imshow(matrix + matrix.T + np.diag(table["pip"] - table["p_joint"]), cmap="Oranges", vmin=0, vmax=1)
    ax.set_xticks(range(len(table)), map(plain, table["id"]), rotation=90)
    ax.set_yticks(range(len(table)), map(plain, table["id"]))
    ax.figure.colorbar(image, ax=ax, label="chance together; on the diagonal, alone", shrink=0.8)
    return ax


def graph(source: InferenceData | nx.Graph, *, threshold: float = 0.5, ax: Axes | None = None) -> Axes:
    """A fit's consensus graph, or any networkx graph. Nodes grow with `pip`, and edges with `p_pair`."""
    drawn = source if isinstance(source, nx.Graph) else summaries.consensus_graph(source, threshold=threshold)
    parts = drawing.rings(drawn)
    across = max(int(np.ceil(np.sqrt(len(parts)))), 1)
    ax = axes(ax, 7, min(1.7 * np.ceil(len(parts) / across) + 1, 7))
    if not parts:
        return _nothing(ax, "The graph is empty.")
    at = {v: p + 3.6 * np.array([i % across, -(i // across)]) for i, part in enumerate(parts) for v, p in part.items()}
    for a, b, edge in drawn.edges(data=True):
        ax.plot(*np.transpose([at[a], at[b]]), color=JOINT, lw=0.5 + 3 * edge.get("p_pair", 0.3), zorder=1)
        if "p_pair" in edge:
            x, y = (at[a] + at[b]) / 2
            ax.text(x, y, f"{edge['p_pair']:.2f}", ha="center", va="center", size=8, backgroundcolor="w")
    sizes = [30 + 170 * drawn.nodes[node].get("pip", 0.5) for node in at]
    x, y = np.transpose([*at.values()])
    ax.scatter(x, y, s=sizes, c=[JOINT if drawn[node] else MARGINAL for node in at])
    for node, point in at.items():
        ax.annotate(plain(node), tuple(point), (9, 0), textcoords="offset points", va="center", size=9)
    ax.margins(0.15)
    ax.set_axis_off()
    return ax


def penetrance(study: Study, snps: Sequence[str], *, prevalence: float | None = None, ax: Axes | None = None) -> Axes:
    """The share of cases, and the number of people, in each joint genotype, with a row for each stratum too.

    `prevalence` is as in `significance.penetrance_table`.
    """
    table = penetrance_table(study, snps, prevalence=prevalence)
    *outer, inner = table.index.names
    shares, people = (c.to_numpy().reshape(-1, 3) for c in (table["penetrance"], table["cases"] + table["controls"]))
    ax = axes(ax, 5.5, 1.3 + max(2.4, 0.42 * len(shares)))
    norm = CenteredNorm(prevalence or table["cases"].sum() / people.sum())
    image = ax.imshow(shares, cmap="coolwarm", norm=norm, aspect="auto", alpha=0.75)
    for i, j in product(range(len(shares)), range(3)):
        if people[i, j]:
            ax.text(j, i, f"{shares[i, j]:.2g}\nn = {people[i, j]:,}", ha="center", va="center", size=8)
    ax.set_yticks(range(len(shares)), [plain(", ".join(map(str, cell[:-1]))) for cell in table.index[::3]])
    ax.set(xticks=range(3), xlabel=plain(inner), ylabel=plain(", ".join(outer)))
    ax.figure.colorbar(image, ax=ax, label="penetrance" if prevalence else "share of cases")
    return ax


def comparison(compared: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """From `compare`: each model's `pip` for the 40 best loci, as a bar whose solid part is `p_joint`."""
    shown = compared.isel(locus=slice(MOST_ROWS))
    n_models, rows = shown.sizes["model"], np.arange(shown.sizes["locus"])
    ax, height = axes(ax, 7, 1.5 + 0.16 * (n_models + 1) * len(rows)), 0.8 / n_models
    if not len(rows):
        return _nothing(ax, "No model finds a locus.")
    for i, color in zip(range(n_models), cycle(CHAINS)):
        one, y = shown.isel(model=i), rows - 0.4 + (i + 0.5) * height
        name = plain(one["model"].item()) + ("" if one["converged"] else " (not converged)")
        ax.barh(y, one["locus_pip"], height, color=color, alpha=0.35)
        ax.barh(y, one["locus_p_joint"], height, color=color, label=name)
    ax.set_yticks(rows, map(plain, shown["lead"].to_numpy()))
    ax.set(xlim=(0, 1), ylim=(len(rows) - 0.5, -0.5), xlabel="pip of the locus; the solid part is joint")
    legend(ax)
    return ax


def _nothing(ax: Axes, why: str) -> Axes:
    ax.text(0.5, 0.5, why, ha="center", transform=ax.transAxes)
    ax.set_axis_off()
    return ax
