"""The search for sets of variants worth proposing, those with no marginal effect above all."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import chain, combinations, islice
from math import comb, log
from typing import Any, NamedTuple

import numpy as np

from epibeam.data.ld import clumps
from epibeam.data.panel import Panel
from epibeam.inference.scan import Hits, Piece, Scanner, pieces
from epibeam.jobs import Workers

Variants = tuple[int, ...]

PAIR_BUDGET = comb(20_000, 2)
TRIPLE_BUDGET = comb(400, 3)
KEPT = 1000  # hits from one scan
HOPELESS = -14.0  # a screen this far below zero is not worth a proposal of its own
DISTINCT, ALIKE, WINDOW = 500, 0.5, 150  # so many leads each stand for those with this r², this many variants away
FOLLOWED = 32  # seeds that are screened against every variant


class Reach(NamedTuple):
    """What a user asks of the search."""

    pairs: float = PAIR_BUDGET
    seeds: Sequence[Variants] = ()  # sets from a scan, best first
    progress: bool = False


DEFAULT_REACH: Reach = Reach()

_done: ContextVar[dict] = ContextVar("searches")


@contextmanager
def one_study() -> Iterator[None]:
    """Within this, searches with the same prior and budget screen the pairs once. All must be of the same study."""
    token = _done.set({})
    try:
        yield
    finally:
        _done.reset(token)


class Search:
    """Screens all pairs and triples that the budgets allow, then the neighbours of sets that chains visit."""

    def __init__(
        self, panel: Panel, log_odds: np.ndarray, reach: Reach = DEFAULT_REACH, workers: Workers | None = None
    ) -> None:
        self.scanner, self.workers = Scanner(panel, log_odds), workers or Workers()
        self.scanner.run(*pieces(np.zeros((1, 1), int), np.zeros(1, int)), keep=1)  # compile once, not in each thread
        self.single, self.seeds = self.scanner.single, reach.seeds
        self.screens: dict[Variants, float] = {}
        self.joining: dict[Variants, float] = {}  # by a visited set and then a variant: what that adds to it
        self.extended: set[Variants] = set()

        done, key = _done.get({}), (log_odds.tobytes(), reach.pairs, len(reach.seeds))
        if key not in done:
            done[key] = self._screen_all(reach), self.screens
        self.coverage, self.screens = done[key][0].copy(), done[key][1].copy()
        self.extend(reach.seeds, FOLLOWED)

    def _screen_all(self, reach: Reach) -> dict[str, Any]:
        tags = self.scanner.tags()
        n = len(tags)
        n_leading = bisect_right(range(n + 1), reach.pairs, key=lambda m: _n_pairs(_bands(m, n))) - 1
        order, bands = tags if n_leading == n else self._ranked(tags, n_leading), _bands(n_leading, n)
        for rows, _ in bands:  # counting costs in proportion to the carriers of a set's earlier members
            order[rows] = order[rows][np.argsort(self.scanner.carriers[order[rows]].sum(axis=1), kind="stable")]
        work = (pieces(order[rows, None], order[:stop], np.array(rows)) for rows, stop in bands)
        self._scan(list(chain(*work)), keep=2, progress=reach.progress)
        if triples := comb(n, 3) <= TRIPLE_BUDGET:
            places = np.column_stack(np.triu_indices(n - 1, 1))
            self._scan(pieces(order[places], order, places[:, 1]), keep=2, progress=reach.progress)
        return {
            "share_of_pairs": _n_pairs(bands) / comb(n, 2) if n > 1 else 1.0,
            "pairs": _n_pairs(bands),
            "leading": n_leading,
            "all_triples": triples,
            "seeds": len(reach.seeds),
        }

    def extend(self, sets: Iterable[Variants], limit: int) -> None:
        """Screen every variant beside each of the first `limit` sets that have not had this done."""
        fresh = [members for members in dict.fromkeys(sets) if members not in self.extended][:limit]
        self.extended.update(fresh)
        for size in sorted({len(members) for members in fresh}):
            rows = np.array([members for members in fresh if len(members) == size])
            self._scan(pieces(rows, np.arange(len(self.single))), keep=16, present=True)

    def gains(self) -> dict[Variants, float]:
        """For each set found, how far its screen exceeds the best way to split it."""

        @cache
        def best(members: Variants) -> float:
            if len(members) == 1:
                return max(self.scanner.imputed[members[0]], 0.0)
            return max(self.screens.get(members, 0.0), best_split(members))

        def best_split(members: Variants) -> float:
            parts = (part for size in range(1, len(members) // 2 + 1) for part in combinations(members, size))
            return max(best(part) + best(tuple(v for v in members if v not in part)) for part in parts)

        gains = {members: screen - best_split(members) for members, screen in self.screens.items()}
        best_alone = np.argpartition(-self.single, min(KEPT, len(self.single)) - 1)[:KEPT]
        gains |= {(v,): self.single[v] for v in np.sort(best_alone).tolist()}
        # A set that is too dear as a whole may still be the way to grow one that chains already hold.
        for members, gain in self.joining.items():
            for entering in (tuple(sorted(members)), members[-1:]):
                gains[entering] = max(gains.get(entering, -np.inf), gain)
        # A scan's statistic can see what the screen cannot, such as covariates, so its order has a say of its own.
        for rank, members in enumerate(self.seeds, 1):
            gains[members] = max(gains.get(members, -np.inf), -2 - 1.5 * log(rank))
        return {members: gain for members, gain in gains.items() if gain > HOPELESS}

    def _ranked(self, tags: np.ndarray, n_leading: int) -> np.ndarray:
        """By marginal signal, but with distinct signals in the leading places, not the proxies of a few."""
        ranked, n = tags[np.argsort(-self.single[tags], kind="stable")], len(self.single)
        found = clumps(self.scanner.panel, ranked, lambda j: np.arange(max(j - WINDOW, 0), min(j + WINDOW, n)), ALIKE)
        leads = np.array([members[0] for members, _ in islice(found, min(n_leading, DISTINCT))], int)
        return np.append(leads, ranked[~np.isin(ranked, leads)])

    def _scan(self, work: list[Piece], *, keep: int, present: bool = False, progress: bool = False) -> None:
        if not work:
            return
        found, total = [], sum(piece.n_sets for piece in work)
        with self.workers.bar(total, "sets", progress, desc="screening", unit_scale=True) as bar:
            jobs = [(piece, keep, present) for piece in work]
            for piece, hits in zip(work, self.workers.map(_screen_piece, jobs, self.scanner), strict=True):
                found.append(hits)
                bar.update(piece.n_sets)
        sets, screen, gain, own = map(np.concatenate, zip(*found, strict=True))
        top = np.argsort(-gain, kind="stable")[:KEPT]
        self._record(sets[top], screen[top])
        if present:
            self.joining.update(zip(map(tuple, sets[top].tolist()), gain[top].tolist(), strict=True))
        if work[0].rows.shape[1] > 1:
            top = np.argsort(-own, kind="stable")[:KEPT]
            self._record(np.concatenate([piece.rows for piece in work])[top], own[top])

    def _record(self, sets: np.ndarray, screens: np.ndarray) -> None:
        self.screens.update(zip(map(tuple, np.sort(sets).tolist()), screens.tolist(), strict=True))


def _bands(n_leading: int, n: int) -> list[tuple[range, int]]:
    """Ranks of rows, and the rank before which their partners stop.

    The leading variants meet all n, twice as many meet the best half, and so on: most interactions leave a faint
    marginal signal in each member, so pairs go by the product of their ranks.
    """
    bands, start, end, stop = [], 0, n_leading, n
    while start < min(end, stop):
        bands.append((range(start, min(end, stop)), stop))
        start, end, stop = end, 2 * end, stop // 2
    return bands


def _n_pairs(bands: list[tuple[range, int]]) -> int:
    return sum(comb(stop - rows.start, 2) - comb(stop - rows.stop, 2) for rows, stop in bands)


def _screen_piece(job: tuple[Piece, int, bool], scanner: Scanner) -> Hits:
    return scanner.run(job[0], keep=job[1], present=job[2], floor=HOPELESS)
