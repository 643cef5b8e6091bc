"""Monte Carlo error of indicators, and the verdict on convergence."""

from collections.abc import Mapping
from typing import NamedTuple

import arviz as az
import numpy as np
from scipy import sparse

MAX_R_HAT = 1.01
MIN_ESS = 400
MAX_LOCUS_MCSE = 0.025
MAX_AT_LIMIT = 0.05
STUCK = 99.0  # stands for the R-hat of chains that never move, which JSON cannot hold
BATCHES = 8  # in each chain


class Estimates(NamedTuple):
    mean: np.ndarray
    mcse: np.ndarray
    r_hat: np.ndarray
    ess: np.ndarray


def estimate(indicators: sparse.csc_array, n_chains: int) -> Estimates:
    """For each 0/1 column of (chain × draw, column), from counts, which is far faster than ArviZ.

    `mcse` is the larger of the batch-means error and the error that the gaps between chains imply, and
    `ess` follows from it. `r_hat` is the split R-hat. Both are NaN for a column that never changes.
    """
    n_draws = indicators.shape[0] // n_chains
    visited = np.flatnonzero(indicators.sum(axis=0))
    drawn = indicators[:, visited]

    mean = drawn.sum(axis=0) / indicators.shape[0]
    errors = [part_means(drawn, parts * n_chains) for parts in (min(BATCHES, n_draws), 1) if parts * n_chains > 1]
    mcse = np.max([part.std(axis=0, ddof=1) / np.sqrt(len(part)) for part in errors], axis=0) * (mean < 1)
    halves, n = part_means(drawn, 2 * n_chains), n_draws / 2
    within = np.maximum(halves * (1 - halves), 0).mean(axis=0) * n / (n - 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        r_hat = np.where(mean < 1, np.sqrt((n - 1) / n + halves.var(axis=0, ddof=1) / within), np.nan)
        ess = mean * (1 - mean) / mcse**2

    out = np.zeros((4, indicators.shape[1]))
    out[2:] = np.nan
    out[:, visited] = mean, mcse, r_hat, ess
    return Estimates(*out)


def mixing(trace: np.ndarray) -> dict[str, float | None]:
    """The rank-normalised split R-hat and the bulk ESS of a (chain, draw) trace; None if it is constant."""
    if np.ptp(trace) == 0:
        return {"r_hat": None, "ess": None}
    if len(trace) == 1:
        trace = trace[:, : trace.size // 2 * 2].reshape(2, -1)
    with np.errstate(divide="ignore", invalid="ignore"):
        # Folding a two-valued trace about its median can make it constant, and R-hat NaN.
        r_hat = np.fmax(az.rhat(trace, method="rank"), az.rhat(trace, method="z_scale"))
        return {"r_hat": float(np.fmin(r_hat, STUCK)), "ess": float(az.ess(trace, method="bulk"))}


def mixing_faults(name: str, measures: dict[str, float | None]) -> list[str]:
    r_hat, ess = measures["r_hat"], measures["ess"]
    if r_hat is None or ess is None:
        return []
    faults = [] if r_hat <= MAX_R_HAT else [f"R-hat of {name} is {r_hat:.3f}, above {MAX_R_HAT}"]
    return faults + ([] if ess >= MIN_ESS else [f"ESS of {name} is {ess:.0f}, below {MIN_ESS}"])


def limit_faults(share: float) -> list[str]:
    if share <= MAX_AT_LIMIT:
        return []
    return [f"{share:.0%} of draws press on the model's limit: a null sum's dependent variants, or glm's columns"]


def locus_faults(leads: np.ndarray, mcse: np.ndarray) -> list[str]:
    return [
        f"the Monte Carlo error of the locus at {lead} is {error:.3f}, above {MAX_LOCUS_MCSE}"
        for lead, error in zip(leads, mcse, strict=True)
        if error > MAX_LOCUS_MCSE
    ]


def scalar_traces(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each element of each (chain, draw, ...) array as a trace of its own, such as "beta[0]"."""
    return {f"{name}{list(i) or ''}": a[:, :, *i] for name, a in arrays.items() for i in np.ndindex(a.shape[2:])}


def part_means(indicators: sparse.csc_array, parts: int) -> np.ndarray:
    """(part, column) means over equal runs of the rows. With a part for each chain, these are the chains' means."""
    part = np.arange(indicators.shape[0]) * parts // indicators.shape[0]
    averaging = sparse.csr_array((1 / np.bincount(part)[part], (part, np.arange(len(part)))))
    return (averaging @ indicators).toarray()
