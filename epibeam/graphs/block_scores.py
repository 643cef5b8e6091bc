"""The Dirichlet score, among everyone, of every run of consecutive variants that may be an LD block."""

import numpy as np
import pandas as pd
from scipy.special import gammaln

from epibeam.data import bits
from epibeam.data.study import Study

PEOPLE_AT_ONCE = 1 << 17  # summed over the starts in hand, so that they stay in the processor's cache
UNCALLED = 3


def block_scores(study: Study, mass: float, longest: int, most_patterns: float) -> np.ndarray:
    """[start, length - 1] = log m(block; everyone), or -inf where the block is not allowed.

    It may not span chromosomes, nor, if it has several variants, show more than `most_patterns` complete
    combinations of genotypes. Blocks are too long for the kernel's tables, so people are sorted into cells instead.
    """
    chrom = study.dataset["chrom"].to_numpy()
    ends = np.flatnonzero(np.append(chrom[1:] != chrom[:-1], True)) + 1
    starts = np.arange(study.n_variants)
    room = np.minimum(ends[np.searchsorted(ends, starts, side="right")] - starts, longest)
    tables, step = _Tables(study, mass, room.max()), max(PEOPLE_AT_ONCE // study.n_people, 8)
    chunks = (slice(first, first + step) for first in range(0, len(room), step))
    return np.concatenate([tables.scores(rows.start, room[rows], most_patterns) for rows in chunks])


class _Tables:
    def __init__(self, study: Study, mass: float, longest: int) -> None:
        self.study, self.longest = study, longest
        self.stratum, names = pd.factorize(study.dataset["stratum"].to_numpy())
        self.strata = bits.indicators(bits.pack(np.eye(len(names), dtype=np.int8)[:, self.stratum]))[:, 1]
        a = mass / 3.0 ** np.arange(longest + 1)[:, None]
        self.rising = gammaln(np.arange(study.n_people + 1) + a) - gammaln(a)

    def scores(self, first: int, room: np.ndarray, most_patterns: float) -> np.ndarray:
        """Lengthen the blocks of several starts together, splitting each cell by the next genotype."""
        packed = self.study.packed[first : first + len(room) + self.longest]
        calls, genotypes = bits.unpack(packed, self.study.n_people) & UNCALLED, bits.indicators(packed)
        called = np.bitwise_or.reduce(genotypes, axis=1)
        gaps = np.append(0, np.cumsum((calls == UNCALLED).sum(axis=1)))
        singles = np.append(0, np.cumsum(self._singles(genotypes)))

        n_strata, live = len(self.strata), np.arange(len(room))
        out, complete = np.full((len(room), self.longest), -np.inf), called[live]
        # Cell 0 is for people with a missing call. Each other has a table (a start's stratum) and a pattern.
        table = np.arange(-1, len(room) * n_strata)
        pattern, code = table // n_strata, 4 * (1 + live[:, None] * n_strata + self.stratum)
        for k in range(1, self.longest + 1):
            code += calls[live + k - 1]
            complete &= called[live + k - 1]
            counts = np.bincount(code.ravel(), minlength=4 * len(table))
            counts[:4] = counts[UNCALLED::4] = 0
            cells, renumbered = np.flatnonzero(counts), np.zeros_like(counts)
            table, counts = table[cells >> 2], counts[cells]
            pattern, distinct = pd.factorize(4 * pattern[cells >> 2] + (cells & 3))
            start = np.zeros(len(distinct), int)
            start[pattern] = table // n_strata
            patterns = np.bincount(start, minlength=len(room))[live]

            people = np.bincount(table, counts, len(room) * n_strata).astype(int)
            score = np.bincount(table, self.rising[k, counts], len(people)) - self.rising[0, people]
            allowed = (patterns <= most_patterns) | (k == 1)
            out[live[allowed], k - 1] = score.reshape(-1, n_strata).sum(axis=1)[live[allowed]]
            if (gappy := allowed & (gaps[live + k] > gaps[live])).any():
                rows = live[gappy]
                among_complete = self._singles(genotypes[rows[:, None] + np.arange(k)] & complete[gappy, None, None])
                out[rows, k - 1] += singles[rows + k] - singles[rows] - among_complete.sum(axis=1)

            # Later missing calls can take patterns away, but no more than one each.
            going = (k < room[live]) & (patterns - (gaps[live + room[live]] - gaps[live + k]) <= most_patterns)
            if not going.any():
                break
            renumbered[cells] = 4 * np.arange(1, len(cells) + 1)
            code = renumbered.take(code if going.all() else code[going])
            live, complete, table, pattern = live[going], complete[going], np.append(-1, table), np.append(-1, pattern)
        return out

    def _singles(self, genotypes: np.ndarray) -> np.ndarray:
        """log m of each (..., genotype, word) mask."""
        counts = np.bitwise_count(genotypes[..., None, :, :] & self.strata[:, None]).sum(axis=-1, dtype=int)
        return (self.rising[1, counts].sum(axis=-1) - self.rising[0, counts.sum(axis=-1)]).sum(axis=-1)
