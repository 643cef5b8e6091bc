"""Plots of a power study. Each draws on `ax`, or on a new figure, and returns the axes.

All but `bars` show one design, so choose it first if there are several: `result.sel(design=...)`.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from epibeam.diagnostics.drawing import CHAINS, FAINT
from epibeam.errors import InputError
from epibeam.plots.canvas import axes, legend, plain

__all__ = ["bars", "calibration", "heat_map", "rank_power", "roc"]

STYLES = [{"color": color, "ls": line} for line, color in product(("-", "--", ":"), CHAINS)]


def rank_power(result: xr.Dataset, *, kind: str = "all", ax: Axes | None = None) -> Axes:
    """The share of the causal variants of a kind that the best variants capture."""
    ax = _curves(result["rank_power"].sel(kind=kind), "rank", ax)
    ax.set(xlabel="best variants", ylabel=f"share of causal variants captured ({kind})")
    return ax


def roc(result: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """The ROC curves of the pairs tested."""
    ax = _curves(result["roc"], "false_rate", ax)
    ax.plot([0, 1], [0, 1], color=FAINT, lw=0.8)
    ax.set(xlabel="false positive rate", ylabel="true positive rate")
    return ax


def calibration(result: xr.Dataset, *, claim: str = "pip", ax: Axes | None = None) -> Axes:
    """The share of loci that are true, against their mean `pip` or `p_joint`."""
    ax, claimed = axes(ax, 5.5, 4), _one(result["claimed"].sel(claim=claim), "design")
    ax.plot([0, 1], [0, 1], color=FAINT, lw=0.8)
    for shares, style in _methods(_one(result["calibration"].sel(claim=claim), "design")):
        x = claimed if "analysis" not in claimed.dims else claimed.sel(analysis=shares["analysis"])
        middle, low, high = shares.transpose("stat", ...).to_numpy()
        ax.errorbar(x, middle, [middle - low, high - middle], marker="o", ms=4, elinewidth=0.8, **style)
    ax.set(xlim=(0, 1.02), ylim=(-0.02, 1.02), xlabel=f"{claim} of the locus", ylabel="share that are true")
    legend(ax)
    return ax


def heat_map(result: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """For one method, how often each two causal variants were found together; on the diagonal, alone."""
    shares = _one(_one(result["heat_map"], "design"), "analysis").sel(stat="estimate")
    shares, ax = shares.dropna("snp", how="all").dropna("partner", how="all"), axes(ax, 5, 4)
    if not shares.size:
        raise InputError(f"{shares['analysis'].item()} has no heat map: it reports no pairs, or nothing is causal")
    image = ax.imshow(shares, cmap="Oranges", vmin=0, vmax=1)
    ax.set_xticks(range(len(shares)), shares["snp"].to_numpy(), rotation=90)
    ax.set_yticks(range(len(shares)), shares["snp"].to_numpy())
    ax.figure.colorbar(image, ax=ax, label="share of studies", shrink=0.8)
    return ax


def bars(values: xr.DataArray, *, ax: Axes | None = None) -> Axes:
    """A measure with one value for each design and method, such as `result["power"]` or `result["best_bic"]`."""
    values = values if "design" in values.dims else values.expand_dims("design")
    if rest := set(values.dims) - {"design", "analysis", "stat"}:
        raise InputError(f"choose one {' and one '.join(sorted(map(str, rest)))} first, with .sel")
    methods, x, ax = list(_methods(values)), np.arange(values.sizes["design"]), axes(ax, 7, 3.6)
    for i, (one, style) in enumerate(methods):
        middle, low, high = one.transpose("stat", ...).to_numpy()
        at, width = x - 0.4 + 0.8 * (i + 0.5) / len(methods), 0.8 / len(methods)
        ax.bar(at, middle, width, yerr=[middle - low, high - middle], error_kw={"lw": 0.6}, **style)
    ax.set_xticks(x, map(plain, values["design"].to_numpy()))
    ax.set(ylabel=plain(values.name))
    legend(ax)
    return ax


def _curves(values: xr.DataArray, along: str, ax: Axes | None) -> Axes:
    ax = axes(ax, 6, 4)
    for one, style in _methods(_one(values, "design")):
        middle, low, high = one.transpose("stat", ...).to_numpy()
        ax.plot(one[along], middle, **style)
        ax.fill_between(one[along], low, high, color=style["color"], alpha=0.08, lw=0)
    ax.set(ylim=(0, 1.02))
    legend(ax)
    return ax


def _methods(values: xr.DataArray) -> Iterator[tuple[xr.DataArray, dict]]:
    """The methods that have the measure. Each keeps its colour from plot to plot."""
    values = values if "analysis" in values.dims else values.expand_dims("analysis")
    shown = [(i, one) for i, one in enumerate(values.transpose("analysis", ...)) if one.notnull().any()]
    if not shown:
        raise InputError(f"no method has a value of {values.name}")
    for i, one in shown:
        yield one, STYLES[i % len(STYLES)] | {"label": plain(one["analysis"].item())}


def _one(values: xr.DataArray, dimension: str) -> xr.DataArray:
    if values.sizes.get(dimension, 1) > 1:
        raise InputError(f"choose one {dimension} first: result.sel({dimension}={values[dimension].item(0)!r})")
    return values.squeeze(dimension) if dimension in values.dims else values
