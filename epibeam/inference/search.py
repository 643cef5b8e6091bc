"""The search for sets of variants worth proposing, those with no marginal effect above all."""

from collections.abc import Iterable
from functools import cache
from itertools import combinations
from math import comb

import numpy as np

from epibeam.data.panel import Panel
from epibeam.inference.scan import Scanner

Variants = tuple[int, ...]

PAIR_BUDGET = comb(20_000, 2)
TRIPLE_BUDGET = comb(400, 3)
KEPT = 1000  # hits from one scan
HOPELESS = -14.0  # a screen this far below zero is not worth a proposal of its own


class Search:
    """Screens all pairs and triples that the budgets allow, then the neighbours of sets that chains visit."""

    def __init__(self, panel: Panel, log_odds: np.ndarray) -> None:
        self.scanner = Scanner(panel, log_odds)
        self.single = self.scanner.single
        self.screens: dict[Variants, float] = {}
        self.extended: set[Variants] = set()

        tags, n = self.scanner.tags, len(log_odds)
        if comb(len(tags), 2) <= PAIR_BUDGET:
            self._scan(tags[:, None], keep=2, later_tags=True)
            pairs = 1.0
        else:
            leading = tags[np.argsort(-self.single[tags])[: PAIR_BUDGET // n]]
            self._scan(leading[:, None], keep=2)
            pairs = 1 - comb(len(tags) - len(leading), 2) / comb(len(tags), 2)
        triples = comb(len(tags), 3) <= TRIPLE_BUDGET
        if triples and len(tags) > 2:
            self._scan(tags[np.column_stack(np.triu_indices(len(tags) - 1, 1))], keep=2, later_tags=True)
        self.coverage = {"share_of_pairs": pairs, "all_triples": triples}

    def extend(self, sets: Iterable[Variants], limit: int) -> None:
        """Screen every variant beside each of the first `limit` sets that have not had this done."""
        fresh = [members for members in dict.fromkeys(sets) if members not in self.extended][:limit]
        self.extended.update(fresh)
        for size in sorted({len(members) for members in fresh}):
            self._scan(np.array([members for members in fresh if len(members) == size]), keep=16)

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
        gains |= {(int(v),): self.single[v] for v in np.argsort(-self.single)[:KEPT]}
        return {members: gain for members, gain in gains.items() if gain > HOPELESS}

    def _scan(self, sets: np.ndarray, *, keep: int, later_tags: bool = False) -> None:
        hits = self.scanner.extend(sets, keep=keep, later_tags=later_tags)
        top = np.argsort(-hits.gain)[:KEPT]
        top = top[hits.gain[top] > HOPELESS]
        self._record(hits.sets[top], hits.screen[top])
        if sets.shape[1] > 1:
            top = np.argsort(-hits.own)[:KEPT]
            self._record(sets[top], hits.own[top])

    def _record(self, sets: np.ndarray, screens: np.ndarray) -> None:
        self.screens.update(zip(map(tuple, np.sort(sets).tolist()), screens.tolist(), strict=True))
