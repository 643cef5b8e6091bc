"""The search for sets of variants worth proposing, those with no marginal effect above all."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import combinations, islice
from math import comb, log
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from epibeam.data.ld import clumps
from epibeam.data.panel import Panel
from epibeam.inference.scan import Hits, Piece, Scanner, pieces
from epibeam.jobs import Workers

Variants = tuple[int, ...]

PAIR_BUDGET = comb(20_000, 2)
TRIPLE_BUDGET = comb(400, 3)
KEPT = 1000  # hits from one scan
HOPELESS = -14.0  # a screen this far below zero is not worth a proposal of its own
ALIKE, WINDOW = 0.5, 150  # one variant leads for those with this r², this many variants either way
FOLLOWED = 32  # of the best pairs, and of the seeds, this many are screened against every variant


class Reach(NamedTuple):
    """What a user asks of the search."""

    pairs: float = PAIR_BUDGET
    seeds: Sequence[Variants] = ()  # sets from a scan, best first
    progress: bool = False


DEFAULT = Reach()


class Search:
    """Screens all pairs and triples that the budgets allow, then the neighbours of sets that chains visit."""

    def __init__(
        self, panel: Panel, log_odds: np.ndarray, reach: Reach = DEFAULT, workers: Workers | None = None
    ) -> None:
        self.scanner, self.workers = Scanner(panel, log_odds), workers or Workers()
        self.scanner.run(*pieces(np.zeros((1, 1), int), np.zeros(1, int)), keep=1)  # compile once, not in each thread
        self.single, self.seeds = self.scanner.single, reach.seeds
        self.screens: dict[Variants, float] = {}
        self.extended: set[Variants] = set()

        tags = self.scanner.tags()
        n = len(tags)
        covered = [m * (2 * n - m - 1) // 2 for m in range(n)]  # the pairs that hold one of m variants
        n_leading = bisect_right(covered, reach.pairs) - 1
        leading = tags if n_leading == n - 1 else self._leading(tags, n_leading)
        # Counting costs in proportion to the carriers of a set's earlier members.
        leading = leading[np.argsort(self.scanner.carriers[leading].sum(axis=1), kind="stable")]
        order = np.append(leading, np.setdiff1d(tags, leading))
        self._scan(pieces(order[:n_leading, None], order, np.arange(n_leading)), keep=2, progress=reach.progress)
        if triples := comb(n, 3) <= TRIPLE_BUDGET:
            places = np.column_stack(np.triu_indices(n - 1, 1))
            self._scan(pieces(order[places], order, places[:, 1]), keep=2, progress=reach.progress)
        self.extend(reach.seeds, FOLLOWED)
        self.coverage = {
            "share_of_pairs": covered[n_leading] / covered[-1] if n > 1 else 1.0,
            "pairs": covered[n_leading],
            "all_triples": triples,
            "seeds": len(reach.seeds),
        }

    def extend(self, sets: Iterable[Variants], limit: int) -> None:
        """Screen every variant beside each of the first `limit` sets that have not had this done."""
        fresh = [members for members in dict.fromkeys(sets) if members not in self.extended][:limit]
        self.extended.update(fresh)
        for size in sorted({len(members) for members in fresh}):
            rows = np.array([members for members in fresh if len(members) == size])
            self._scan(pieces(rows, np.arange(len(self.single))), keep=16)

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
        # A scan's statistic can see what the screen cannot, such as covariates, so its order has a say of its own.
        for rank, members in enumerate(self.seeds, 1):
            gains[members] = max(gains.get(members, -np.inf), -2 - 1.5 * log(rank))
        return {members: gain for members, gain in gains.items() if gain > HOPELESS}

    def _leading(self, tags: np.ndarray, count: int) -> np.ndarray:
        """The tags with most marginal signal. Those in LD with a better one come last."""
        ranked, n = tags[np.argsort(-self.single[tags], kind="stable")], len(self.single)
        found = clumps(self.scanner.panel, ranked, lambda j: np.arange(max(j - WINDOW, 0), min(j + WINDOW, n)), ALIKE)
        leads = np.array([members[0] for members, _ in islice(found, count)], int)
        return np.append(leads, ranked[~np.isin(ranked, leads)])[:count]

    def _scan(self, work: list[Piece], *, keep: int, progress: bool = False) -> None:
        if not work:
            return
        found, total = [], sum(piece.n_sets for piece in work)
        with tqdm(desc="search", total=total, unit=" sets", unit_scale=True, leave=False, disable=not progress) as bar:
            jobs = [(piece, keep) for piece in work]
            for piece, hits in zip(work, self.workers.map(_screen_piece, jobs, self.scanner), strict=True):
                found.append(hits)
                bar.update(piece.n_sets)
        sets, screen, gain, own = map(np.concatenate, zip(*found, strict=True))
        top = np.argsort(-gain, kind="stable")[:KEPT]
        self._record(sets[top], screen[top])
        if work[0].rows.shape[1] > 1:
            top = np.argsort(-own, kind="stable")[:KEPT]
            self._record(np.concatenate([piece.rows for piece in work])[top], own[top])

    def _record(self, sets: np.ndarray, screens: np.ndarray) -> None:
        self.screens.update(zip(map(tuple, np.sort(sets).tolist()), screens.tolist(), strict=True))


def _screen_piece(job: tuple[Piece, int], scanner: Scanner) -> Hits:
    return scanner.run(job[0], keep=job[1], floor=HOPELESS)
