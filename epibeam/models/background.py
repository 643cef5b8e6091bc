"""BEAM1's model of a variant by itself: independent of its predecessor, or dependent on it, with equal odds."""

from dataclasses import dataclass

import numpy as np

from epibeam.data import bits
from epibeam.data.study import Study
from epibeam.rising import log_rising


@dataclass(frozen=True)
class MarkovChain:
    """b_j(W) = [m(x_j; W) + m(x_j | x_{j-1}; W)] / 2, with a prior `count` in each cell.

    A chromosome's first variant has m(x_j; W). With missing calls,
    m(x | z; W) = m(x | z; W_xz) · m(x; W_x) / m(x; W_xz).
    """

    count: float = 0.5

    def log_scores(self, study: Study) -> np.ndarray:
        study.require("beam1")
        stratum, chrom = (study.dataset[name].to_numpy() for name in ("stratum", "chrom"))
        alone, given = np.zeros((2, study.n_variants, 3))
        for name in np.unique(stratum):
            groups = np.array([(stratum == name) & (study.trait == state) for state in (0, 1)], np.int8)
            people = bits.indicators(bits.pack(groups))[:, 1]
            for rows in bits.chunks(study.n_variants, study.n_people):
                x = bits.indicators(study.packed[rows])[:, None] & people[:, None]
                z = bits.indicators(study.packed[np.arange(rows.start, rows.stop) - 1])
                single = self._log_m(_counts(x))
                pair = _counts(z[:, None, :, None] & x[:, :, None])
                alone[rows] += single
                given[rows] += self._log_m(pair).sum(axis=2) + single - self._log_m(pair.sum(axis=2))
        first = np.append(True, chrom[1:] != chrom[:-1])
        return np.where(first[:, None], alone, np.logaddexp(alone, given) - np.log(2))

    def _log_m(self, counts: np.ndarray) -> np.ndarray:
        return log_rising(self.count, counts).sum(axis=-1) - log_rising(3 * self.count, counts.sum(axis=-1))


def _counts(masks: np.ndarray) -> np.ndarray:
    """From (variant, state, ..., word), with everyone as a third state."""
    counts = np.bitwise_count(masks).sum(axis=-1)
    return np.concatenate([counts, counts.sum(axis=1, keepdims=True)], axis=1)
