"""Draws of several chains, held sparsely: by slot, not by variant."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from epibeam.graphs.graph import EMPTY
from epibeam.runtime import padded


class Draws(NamedTuple):
    variants: np.ndarray  # (chain, draw, slot), EMPTY where unused
    links: np.ndarray  # (chain, draw, slot, slot)
    log_posterior: np.ndarray  # (chain, draw)
    at_limit: np.ndarray  # (chain, draw): whether the structure can grow no further

    @classmethod
    def trimmed(
        cls, variants: np.ndarray, links: np.ndarray, log_posterior: np.ndarray, at_limit: np.ndarray
    ) -> "Draws":
        """From a kernel's output, without the slots that no draw uses."""
        width = max((variants != EMPTY).sum(axis=2).max(), 1)
        # The order of slots shows in the last digits, and ranks would magnify that.
        return cls(variants[..., :width], links[..., :width, :width], log_posterior.round(6), at_limit)

    @classmethod
    def join(cls, parts: Sequence["Draws"], axis: int) -> "Draws":
        """Concatenate chains (axis 0) or draws (axis 1)."""
        width = max(part.variants.shape[2] for part in parts)
        return cls(
            np.concatenate([padded(p.variants, *p.shape, width, fill=EMPTY) for p in parts], axis),
            np.concatenate([padded(p.links, *p.shape, width, width) for p in parts], axis),
            np.concatenate([p.log_posterior for p in parts], axis),
            np.concatenate([p.at_limit for p in parts], axis),
        )

    @property
    def shape(self) -> tuple[int, int]:
        return self.log_posterior.shape

    @property
    def size(self) -> np.ndarray:
        return (self.variants != EMPTY).sum(axis=2)

    def indicators(self, n_variants: int, *, joint: bool = False) -> sparse.csc_array:
        """(chain × draw, variant): 1 where the variant is associated, or is so together with another."""
        chosen = np.count_nonzero(self.links, axis=3) > 1 if joint else self.variants != EMPTY
        chain, draw, _ = np.nonzero(chosen)
        where = (chain * self.shape[1] + draw, self.variants[chosen])
        return sparse.csc_array((np.ones(len(draw)), where), shape=(self.log_posterior.size, n_variants))


def pair_frequencies(labels: np.ndarray, links: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (pair, 2) slot labels that were ever together, the smaller first, and in what share of the draws."""
    chain, draw, i, j = np.nonzero((links > 0) & (labels[..., None] < labels[..., None, :]))
    codes = labels[chain, draw, i].astype(np.int64) << 32 | labels[chain, draw, j]
    codes, pair = np.unique(codes, return_inverse=True)
    once = np.unique((chain * labels.shape[1] + draw) * len(codes) + pair)  # labels may repeat in a draw
    counts = np.bincount(once % max(len(codes), 1))
    return np.column_stack(np.divmod(codes, 1 << 32)), counts / labels[..., 0].size
