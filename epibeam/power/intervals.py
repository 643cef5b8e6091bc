"""Estimates over replicates, the first axis, with 95% intervals. NaN marks a replicate with no value."""

import numpy as np
from scipy.special import ndtri, stdtrit

STATS = ["estimate", "low", "high"]
Z = ndtri(0.975)


@np.errstate(divide="ignore", invalid="ignore")
def share(hits: np.ndarray, tries: np.ndarray | float = 1) -> np.ndarray:
    """Σ hits / Σ tries, with Wilson's interval. The tries of one replicate may depend on each other.

    Their effective number comes from the spread between replicates. Where there is none, a replicate counts once.
    """
    tries, hits = np.where(np.isnan(hits), 0, tries), np.nan_to_num(hits)
    total, n = tries.sum(axis=0), np.count_nonzero(tries, axis=0)
    p = hits.sum(axis=0) / total
    variance = ((hits - p * tries) ** 2).sum(axis=0) / total**2 * n / (n - 1)
    size = np.where(variance > 1e-12, np.clip(p * (1 - p) / variance, n, total), n)
    middle, half = (size * p + Z**2 / 2) / (size + Z**2), Z * np.sqrt(size * p * (1 - p) + Z**2 / 4) / (size + Z**2)
    return np.stack([p, np.clip(middle - half, 0, p), np.clip(middle + half, p, 1)], axis=-1)


@np.errstate(divide="ignore", invalid="ignore")
def mean(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean with Student's interval, and the standard deviation."""
    n = np.isfinite(values).sum(axis=0)
    middle = np.nansum(values, axis=0) / n
    sd = np.sqrt(np.nansum((values - middle) ** 2, axis=0) / np.where(n > 1, n - 1, np.nan))
    half = stdtrit(n - 1, 0.975) * sd / np.sqrt(n)
    return np.stack([middle, middle - half, middle + half], axis=-1), sd
