"""Plots of how the chains moved."""

from collections.abc import Iterator
from itertools import cycle
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from scipy import signal, stats

from epibeam.diagnostics.agreement import MAX_GAP, of_others
from epibeam.diagnostics.diagnosis import chain_table, scalars_of
from epibeam.diagnostics.drawing import CHAINS, FAINT
from epibeam.diagnostics.export import InferenceData, group
from epibeam.diagnostics.summaries import locus_draws, locus_row, traces
from epibeam.plots.canvas import axes, legend, plain

BINS = 20


def trace(idata: InferenceData, of: str | int = "log_posterior", *, ax: Axes | None = None) -> Axes:
    """Each chain's draws of a scalar in `idata.posterior`, of a variant by its ID, or of a locus by its number.

    A variant or a locus is in or out, so its line is the chain's running mean.
    """
    values, ax = _values(idata, of), axes(ax, 8, 2.8)
    for draws, style in _by_chain(values, values.to_numpy()):
        running = draws.cumsum() / np.arange(1, len(draws) + 1)
        ax.plot(values["draw"], running if values.dtype == bool else draws, lw=0.8, alpha=0.8, **style)
    ax.set(xlabel="draw", ylabel=f"{values.name}, running mean" if values.dtype == bool else values.name)
    legend(ax)
    return ax


def ranks(idata: InferenceData, of: str | int = "log_posterior", *, ax: Axes | None = None) -> Axes:
    """Each chain's histogram of ranks among all draws, which is flat if they have mixed. `of` is as in `trace`."""
    values, ax = _values(idata, of), axes(ax, 6, 3.5)
    # Ties are broken at random, or a discrete trace would never look flat.
    order = np.lexsort([np.random.default_rng(0).random(values.size), values.to_numpy().ravel()])
    bins = (np.argsort(order) * BINS // values.size).reshape(values.shape)
    heights = np.array([np.bincount(chain, minlength=BINS) for chain in bins]) * BINS / values.shape[1]
    step = 1.1 * heights.max()
    for row, (height, style) in enumerate(_by_chain(values, heights)):
        ax.stairs(row + height / step, np.linspace(0, 1, BINS + 1), baseline=row, fill=True, **style)
        ax.axhline(row + 1 / step, color="black", lw=0.7, ls="--")
    ax.set_yticks(np.arange(len(heights)) + 0.5 / step, values["chain"].to_numpy())
    ax.set(xlabel=f"rank of {values.name}", ylabel="chain", xlim=(0, 1))
    return ax


def autocorrelation(
    idata: InferenceData, of: str | int = "log_posterior", *, lags: int = 50, ax: Axes | None = None
) -> Axes:
    """Each chain's autocorrelation; 1 throughout for a chain that never moves. `of` is as in `trace`."""
    values, ax = _values(idata, of), axes(ax, 6, 2.8)
    for draws, style in _by_chain(values, values.to_numpy().astype(float)):
        sums = signal.correlate(draws - draws.mean(), draws - draws.mean())[len(draws) - 1 :][: lags + 1]
        ax.plot(sums / sums[0] if np.ptp(draws) else np.ones_like(sums), **style)
    noise = stats.norm.ppf(0.975) / np.sqrt(values.shape[1])
    ax.axhspan(-noise, noise, color=FAINT, alpha=0.25, lw=0)
    ax.set(xlabel="lag, in draws", ylabel=f"autocorrelation of\n{values.name}")
    legend(ax)
    return ax


def chains(idata: InferenceData, *, ax: Axes | None = None) -> Axes:
    """Each chain against the others, for every locus, pair of loci and variant. Outside the band they disagree."""
    table, ax = chain_table(idata), axes(ax, 5.5, 4.2)
    own = table.to_numpy()
    for (others, chances), style in _by_chain(group(idata, "posterior"), np.stack([of_others(own).T, own.T], axis=1)):
        ax.scatter(others, chances, s=16, alpha=0.7, lw=0, **style)
    ends = np.array([-0.03, 1.03])
    ax.fill_between(ends, ends - MAX_GAP, ends + MAX_GAP, color=FAINT, alpha=0.15, lw=0, zorder=0)
    ax.plot(ends, ends, color=FAINT, lw=0.8, zorder=0)
    ax.set(xlabel="chance in the other chains", ylabel="chance in one chain", xlim=ends, ylim=ends, aspect=1)
    legend(ax)
    return ax


def _values(idata: InferenceData, of: str | int) -> xr.DataArray:
    like, scalars = idata["posterior"]["log_posterior"], scalars_of(idata)
    if isinstance(of, Integral):
        number = locus_row(idata, of)["locus"]
        return like.copy(data=(locus_draws(idata).variants == number - 1).any(axis=2)).rename(f"locus {number}")
    values = scalars[str(of)] if of in scalars else traces(idata, [str(of)]).to_numpy()[..., 0] > 0
    return like.copy(data=values).rename(plain(of))


def _by_chain(labelled: xr.DataArray | xr.Dataset, rows: np.ndarray) -> Iterator[tuple[np.ndarray, dict[str, Any]]]:
    for chain, row, color in zip(labelled["chain"].to_numpy(), rows, cycle(CHAINS)):
        yield row, {"color": color, "label": f"chain {chain}"}
