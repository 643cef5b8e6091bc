"""A scan as independent pieces of work, whose lists of best sets merge.

Variants stand in places, so that a set is a rising tuple of places. Its first member is among the first `n_leading`
places, and its others stand at `first_partner` or later.
"""

import threading
from collections.abc import Iterator, Sequence
from itertools import chain, count
from math import comb, gcd, prod
from typing import NamedTuple

import numpy as np

from epibeam.data import bits
from epibeam.data.study import Study
from epibeam.scans.ratios import Ratios
from epibeam.scans.rows import SIDE, state_masks
from epibeam.scans.screen import Screen

Piece = tuple[range, ...]  # the places of each member but the last

SHORTLIST = 400  # with covariates, this many sets more than twice the top are fitted in full
SCOUTS = 8
MAIN_EFFECT = 6  # a variant's χ², for each trait state past the first
ROUNDING = 2e-6  # allowed for a bound's float32 arithmetic, for each person
BUILDING = threading.Lock()


class Layout(NamedTuple):
    order: int
    variants: np.ndarray  # in each place
    n_leading: int
    first_partner: int

    @classmethod
    def of(cls, study: Study, order: int, leading: np.ndarray, partners: np.ndarray) -> "Layout":
        """For the sets with one member in `leading` and the rest in `partners`, each once."""
        parts = np.setdiff1d(leading, partners), np.intersect1d(leading, partners), np.setdiff1d(partners, leading)
        cost = _cost_to_lead(study)
        variants = np.concatenate([part[np.argsort(cost[part], kind="stable")] for part in parts])
        return cls(order, variants, len(parts[0]) + len(parts[1]), len(parts[0]))

    @property
    def n_sets(self) -> int:
        n_partners, n_others = len(self.variants) - self.first_partner, len(self.variants) - self.n_leading
        among_partners = comb(n_partners, self.order) - comb(n_others, self.order)
        return self.first_partner * comb(n_partners, self.order - 1) + among_partners

    def pieces(self) -> Iterator[Piece]:
        """In a scattered order, so that the time of the first few foretells that of the rest."""
        side, last = SIDE[self.order], len(self.variants) - 1
        members = [range(min(self.n_leading, last)), range(max(self.first_partner, 1), last)][: self.order - 1]
        shape = [-(-len(places) // side) for places in members]
        total = prod(shape)
        stride = next(step for step in count(int(0.618 * total)) if gcd(step, total) == 1)
        for i in range(total):
            corner = np.unravel_index(i * stride % total, shape)
            piece = tuple(places[at * side : (at + 1) * side] for places, at in zip(members, corner, strict=True))
            if piece[0][0] < piece[-1][-1] or self.order == 2:
                yield piece

    def rows(self, piece: Piece) -> tuple[np.ndarray, np.ndarray]:
        """A piece's sets less their last member, and for each the last place that cannot be that member."""
        rows = np.column_stack([places.ravel() for places in np.meshgrid(*piece)])
        rows = rows[(np.diff(rows) > 0).all(axis=1)]
        return rows, np.maximum(rows[:, -1], self.first_partner - 1)


def _cost_to_lead(study: Study) -> np.ndarray:
    """An order for the variants, which bears only on speed.

    Counting costs in proportion to the carriers of a set's earlier members, so rare variants come early. Before them
    come those with a main effect, which the cheapest bound allows for in every member but the last.
    """
    states, cost = state_masks(study.states), np.empty(study.n_variants)
    for rows in bits.chunks(study.n_variants, study.n_people):
        counts = np.bitwise_count(bits.indicators(study.packed[rows])[:, :, None] & states).sum(axis=3, dtype=float)
        by_genotype = counts.sum(axis=2)
        expected = by_genotype[..., None] * counts.sum(axis=1, keepdims=True) / (by_genotype.sum(1)[:, None, None] + 1)
        chi2 = ((counts - expected) ** 2 / (expected + 1)).sum(axis=(1, 2))
        cost[rows] = np.where(chi2 > MAIN_EFFECT * (len(states) - 1), -chi2, study.n_people - by_genotype.max(axis=1))
    return cost


class Best(NamedTuple):
    """The best sets among those seen, best first; ties go to the earlier variants."""

    sets: np.ndarray  # (set, member) variants, rising along each row
    values: np.ndarray
    seen: int


def merge(lists: Sequence[Best], keep: int) -> Best:
    sets, values = np.concatenate([best.sets for best in lists]), np.concatenate([best.values for best in lists])
    top = np.lexsort((*sets.T[::-1], -values))[:keep]
    return Best(sets[top], values[top], sum(best.seen for best in lists))


class Sweep:
    """`finish(merge([run(piece) for piece in layout.pieces()], keep))` is a scan, in any order and on any workers."""

    def __init__(self, study: Study, layout: Layout, stat: str, top: int) -> None:
        self.layout, self.stat, self.top, self.n_people = layout, stat, top, study.n_people
        self.ratios = Ratios(study, layout.order, stat)
        self.keep = 2 * top + SHORTLIST if self.ratios.adjusted else top
        self.nothing = Best(np.empty((0, layout.order), int), np.empty(0), 0)
        self._screen: Screen | None = None

    @property
    def screen(self) -> Screen:
        """Made where the pieces run, so that it is never sent."""
        with BUILDING:
            if self._screen is None:
                layout, ratios = self.layout, self.ratios
                self._screen = Screen(ratios.packed, layout.variants, ratios.channels, layout.order, self.stat)
        return self._screen

    def floor(self, best: Best) -> float:
        """What a set needs to enter this list."""
        return best.values[-1] if len(best.values) == self.keep else -1.0

    def run(self, piece: Piece, floor: float = -1.0) -> Best:
        """The piece's best sets. It may leave out those below the `floor` of a list that it will merge with."""
        rows, after = self.layout.rows(piece)
        best = self.nothing._replace(seen=int((self.screen.n_places - 1 - after).sum()))

        def level() -> float:
            return max(floor, self.floor(best)) * (1 - 10 * ROUNDING) - ROUNDING * self.n_people

        # With no floor every set is refitted and ranked, so a few rows go first to make one.
        parts = np.split(np.arange(len(rows)), [SCOUTS] if floor < 0 and len(rows) > SCOUTS else [])
        for places, bounds in chain(*(self.screen.above(rows[part], after[part], level) for part in parts)):
            while len(bounds):
                # The highest bounds go first, since their statistics lift the level past most of the others.
                batch = np.argpartition(bounds, max(len(bounds) - self.keep - 100, 0))[-self.keep - 100 :]
                sets = np.sort(self.layout.variants[places[batch]])
                values = bounds[batch] if self.ratios.adjusted else self.ratios.statistic(sets)
                best = merge([best, Best(sets, values, 0)], self.keep)
                left = bounds > level()
                left[batch] = False
                places, bounds = places[left], bounds[left]
        return best

    def finish(self, best: Best) -> Best:
        """The top sets with their exact statistics."""
        if self.ratios.adjusted:
            best = best._replace(values=self.ratios.statistic(best.sets))
        return merge([best], self.top)
