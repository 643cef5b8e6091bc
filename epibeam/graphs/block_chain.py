"""The posterior of LD blocks when nothing is associated, which is a Markov chain from boundary to boundary."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from epibeam.data import bits
from epibeam.data.study import UNKNOWN_CHROM, Study
from epibeam.memory import aligned
from epibeam.runtime import LOG_ZERO, by_variant, padded

BLOCKS_IN_GENOME, GENOME = 50_000, 3e9


class BlockChain(NamedTuple):
    """Tables by variant j and, where there is a second axis, by k for the block that starts at j - k."""

    ending: np.ndarray  # the log chance of that block, given that one ends with j
    holding: np.ndarray  # the log chance that j's block starts there
    p_end: np.ndarray  # the chance that a block ends with j
    reach: np.ndarray  # the last variant that can share a block with j

    @classmethod
    def of(cls, scores: np.ndarray, boundary: float) -> "BlockChain":
        """From `block_scores`, and the prior chance that a gap is a boundary."""
        n, longest = len(scores), np.isfinite(scores).any(axis=0).nonzero()[0].max() + 1
        width = max(16, 1 << int(longest - 1).bit_length())
        k = np.arange(width)
        # One table, by start and length, changes in place. `by_last` views it by a block's last variant.
        room = np.full((width + n, width), -np.inf)
        table, (down, across) = room[width:], room.strides
        by_last = as_strided(table, (n, width), (down, across - down), writeable=False)
        table[:, :longest] = scores[:, :longest]
        table += np.log(boundary) + k * np.log1p(-boundary)
        reach = by_variant(np.maximum.accumulate(np.arange(n) + width - 1 - np.isfinite(table)[:, ::-1].argmax(axis=1)))
        ending, holding = (aligned((len(reach), width), float) for _ in range(2))
        ending[n:] = holding[n:] = 0

        def sums(blocks: np.ndarray) -> np.ndarray:
            """[j] sums the ways to cut the first j variants."""
            total = np.zeros(n + width)
            for j in range(n):
                total[j + width] = np.logaddexp.reduce(total[j : j + width] + blocks[j, ::-1])
            return total[width - 1 :]

        before, after = sums(by_last), padded(sums(table[::-1])[::-1], n + width)
        table += before[:n, None]
        np.subtract(by_last, before[1:, None], out=ending[:n]).clip(LOG_ZERO, out=ending[:n])
        table += sliding_window_view(after[1:] - before[n], width)
        for rows in bits.chunks(n, 8 * width):
            table[rows, ::-1] = np.logaddexp.accumulate(table[rows, ::-1], axis=1)
        by_last.clip(LOG_ZERO, out=holding[:n])
        return cls(ending, holding, by_variant(np.exp(before[1:] + after[1 : n + 1] - before[n])), reach)


def boundary_prior(study: Study) -> float:
    """What gives the genome 50,000 blocks at the study's density of variants; 0.5 at most, or without positions."""
    places = study.dataset[["chrom", "pos"]].to_dataframe()
    placed = places[(places["chrom"] != UNKNOWN_CHROM) & (places["pos"] > 0)].groupby("chrom")["pos"]
    span = (placed.max() - placed.min()).sum()
    return min(0.5, BLOCKS_IN_GENOME * span / (GENOME * study.n_variants)) if span else 0.5
