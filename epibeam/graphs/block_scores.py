"""The Dirichlet score, among everyone, of every run of consecutive variants that may be an LD block.

Blocks are too long for the kernel's tables. People are kept sorted by their latest genotypes instead, as in the
positional Burrows-Wheeler transform, so that the cells of every block that ends at a variant are runs of neighbours.
"""

from collections.abc import Iterator
from itertools import chain, tee

import numpy as np

from epibeam.data import bits
from epibeam.data.study import Study
from epibeam.rising import log_rising

WORDS_AT_ONCE = 1 << 12  # summed over the starts in hand, so that they stay in the processor's cache
UNCALLED = 3


def block_scores(study: Study, mass: float, longest: int, most_patterns: float) -> np.ndarray:
    """[start, length - 1] = log m(block; everyone), or -inf where the block is not allowed.

    It may not span chromosomes, nor, if it has several variants, show more than `most_patterns` complete
    combinations of genotypes.
    """
    chrom, places, n = study.dataset["chrom"].to_numpy(), np.arange(study.n_variants), study.n_people
    room = places + 1 - np.maximum.accumulate(places * np.append(True, chrom[1:] != chrom[:-1]))
    longest, stratum = min(longest, room.max()), study.stratum_codes()[1]
    a = mass / 3.0 ** np.arange(longest + 1)[:, None]
    rising = log_rising(a, np.arange(n + 1))
    sizes, bins = np.bincount(stratum), np.sort(stratum) * (longest + 1)

    by_stratum = _agreements(study, stratum, longest)
    by_stratum, pooled = tee(by_stratum) if len(sizes) == 1 else (by_stratum, _agreements(study, 0 * stratum, longest))
    out = np.full((study.n_variants, longest), -np.inf)
    for last, ((agree, called), (agree_pooled, _)) in enumerate(zip(by_stratum, pooled, strict=True)):
        # By length: the people of each stratum who lack a call, each of whom makes a run of one.
        lacking = np.bincount(bins + called, minlength=bins[-1] + longest + 1).reshape(len(sizes), -1).cumsum(axis=1)
        alone = lacking.sum(axis=0)
        patterns = np.bincount(agree_pooled, minlength=longest + 1).cumsum() - alone
        k = np.append(0, 1 + np.flatnonzero(patterns[1 : min(room[last], longest)] <= most_patterns))  # length - 1

        starts = np.flatnonzero(agree <= k[-1])
        begins = agree[starts] <= k[:, None].astype(agree.dtype)
        runs = patterns[k] + alone[k] if len(sizes) == 1 else np.count_nonzero(begins, axis=1)
        counts = np.diff(np.broadcast_to(starts, begins.shape)[begins], append=0)
        counts[runs.cumsum() - 1] += n
        cells = np.add.reduceat(rising.take(counts + np.repeat((k + 1) * (n + 1), runs)), runs.cumsum() - runs)
        out[last - k, k] = cells - alone[k] * rising[k + 1, 1] - rising[0, sizes[:, None] - lacking[:, k]].sum(axis=0)
    _allow_for_gaps(out, study, stratum, rising)
    return out


def _agreements(study: Study, group: np.ndarray, longest: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each variant, with people sorted by group and then by their genotypes from there backwards.

    It yields for how many of those variants each person has the same calls as the one before, and has calls at all.
    """
    order, groups = (
        np.argsort(group, kind="stable"),
        4 * np.sort(group).astype(np.uint8 if group.max() < 64 else np.uint16),
    )
    agree, called = np.zeros(len(order) + 1, np.int16), np.zeros(len(order), np.int16)
    parts = (bits.unpack(study.packed[rows], len(order)) for rows in bits.chunks(study.n_variants, len(order)))
    for calls in chain.from_iterable(part.view(np.uint8) & UNCALLED for part in parts):
        keys = groups + calls[order]
        moved = np.argsort(keys, kind="stable")
        order, keys = order[moved], keys[moved]
        has_call = keys & UNCALLED != UNCALLED
        before = np.minimum.reduceat(agree, moved + 1)[:-1]  # the least between two people's former places
        agree[1:-1] = np.minimum(before + 1, longest) * ((keys[1:] == keys[:-1]) & has_call[1:])
        called = np.minimum(called[moved] + 1, longest) * has_call
        yield agree[:-1], called


def _allow_for_gaps(scores: np.ndarray, study: Study, stratum: np.ndarray, rising: np.ndarray) -> None:
    """Score each member on everyone who has its call, in place of those who have all of the block's."""
    gaps = np.append(0, np.cumsum(study.genotype_counts.sum(axis=1) < study.n_people))
    strata, longest = bits.mask(stratum == np.arange(stratum.max() + 1)[:, None]), scores.shape[1]

    def singles(genotypes: np.ndarray) -> np.ndarray:
        """log m of each (..., genotype, word) mask."""
        counts = bits.count(
            genotypes[..., None, :, :] & strata[:, None] if len(strata) > 1 else genotypes[..., None, :, :]
        )
        return (rising[1, counts].sum(axis=-1) - rising[0, counts.sum(axis=-1)]).sum(axis=-1)

    step = max(WORDS_AT_ONCE // strata.shape[1], 8)
    for first in range(0, len(scores), step):
        if gaps[min(first + step + longest, len(scores))] == gaps[first]:
            continue
        out, genotypes = scores[first : first + step], bits.indicators(study.packed[first : first + step + longest])
        called, own = np.bitwise_or.reduce(genotypes, axis=1), np.append(0, np.cumsum(singles(genotypes)))
        complete = called[: len(out)].copy()
        for k in range(2, np.flatnonzero(np.isfinite(out).any(axis=0))[-1] + 2):
            complete[: len(called) - k + 1] &= called[k - 1 : k - 1 + len(out)]
            rows = np.flatnonzero(np.isfinite(out[:, k - 1]))
            rows = rows[gaps[first + rows + k] > gaps[first + rows]]
            among_complete = singles(genotypes[rows[:, None] + np.arange(k)] & complete[rows, None, None])
            out[rows, k - 1] += own[rows + k] - own[rows] - among_complete.sum(axis=1)
