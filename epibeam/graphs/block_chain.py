"""The posterior of LD blocks when nothing is associated, which is a Markov chain from boundary to boundary."""

from typing import NamedTuple

import numpy as np

from epibeam.data.study import UNKNOWN_CHROM, Study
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
        weights = padded(scores[:, :longest], n, width, fill=-np.inf) + np.log(boundary) + k * np.log1p(-boundary)

        def by_last(table: np.ndarray) -> np.ndarray:
            starts = np.arange(n)[:, None] - k
            return np.where(starts >= 0, table[np.maximum(starts, 0), k], -np.inf)

        def sums(blocks: np.ndarray) -> np.ndarray:
            """[j] sums the ways to cut the first j variants."""
            total = np.zeros(n + width)
            for j in range(n):
                total[j + width] = np.logaddexp.reduce(total[j : j + width] + blocks[j, ::-1])
            return total[width - 1 :]

        before, after = sums(by_last(weights)), padded(sums(weights[::-1])[::-1], n + width)
        chances = before[:n, None] + weights + after[np.arange(1, n + 1)[:, None] + k] - before[n]
        ending = by_last(before[:n, None] + weights) - before[1:, None]
        holding = by_last(np.logaddexp.accumulate(chances[:, ::-1], axis=1)[:, ::-1])
        return cls(
            by_variant(np.maximum(ending, LOG_ZERO)),
            by_variant(np.maximum(holding, LOG_ZERO)),
            by_variant(np.exp(before[1:] + after[1 : n + 1] - before[n])),
            by_variant(np.maximum.accumulate(np.arange(n) + np.where(np.isfinite(weights), k, 0).max(axis=1))),
        )


def boundary_prior(study: Study) -> float:
    """What gives the genome 50,000 blocks at the study's density of variants; 0.5 at most, or without positions."""
    places = study.dataset[["chrom", "pos"]].to_dataframe()
    placed = places[(places["chrom"] != UNKNOWN_CHROM) & (places["pos"] > 0)].groupby("chrom")["pos"]
    span = (placed.max() - placed.min()).sum()
    return min(0.5, BLOCKS_IN_GENOME * span / (GENOME * study.n_variants)) if span else 0.5
