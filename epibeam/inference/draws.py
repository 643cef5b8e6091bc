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

    @classmethod
    def join(cls, parts: Sequence["Draws"], axis: int) -> "Draws":
        """Concatenate chains (axis 0) or draws (axis 1)."""
        width = max(part.variants.shape[2] for part in parts)
        return cls(
            np.concatenate([padded(p.variants, *p.shape, width, fill=EMPTY) for p in parts], axis),
            np.concatenate([padded(p.links, *p.shape, width, width) for p in parts], axis),
            np.concatenate([p.log_posterior for p in parts], axis),
        )

    @property
    def shape(self) -> tuple[int, int]:
        return self.log_posterior.shape

    @property
    def size(self) -> np.ndarray:
        return (self.variants != EMPTY).sum(axis=2)

    @property
    def together(self) -> np.ndarray:
        return (self.links > 0) & ~np.eye(self.links.shape[2], dtype=bool)

    def indicators(self, n_variants: int, *, joint: bool = False) -> sparse.csc_array:
        """(chain × draw, variant): 1 where the variant is associated, or is so together with another."""
        chosen = self.together.any(axis=3) if joint else self.variants != EMPTY
        chain, draw, _ = np.nonzero(chosen)
        where = (chain * self.shape[1] + draw, self.variants[chosen])
        return sparse.csc_array((np.ones(len(draw)), where), shape=(self.log_posterior.size, n_variants))

    def pair_frequencies(self) -> tuple[np.ndarray, np.ndarray]:
        """The (pair, 2) variants that were ever together, the earlier one first, and how often."""
        chain, draw, i, j = np.nonzero(self.together & (self.variants[..., None] < self.variants[..., None, :]))
        codes = self.variants[chain, draw, i].astype(np.int64) << 32 | self.variants[chain, draw, j]
        codes, pair = np.unique(codes, return_inverse=True)
        once = np.unique((chain * self.shape[1] + draw) * len(codes) + pair)  # labels may repeat in a draw
        counts = np.bincount(once % max(len(codes), 1))
        return np.column_stack(np.divmod(codes, 1 << 32)), counts / self.log_posterior.size
