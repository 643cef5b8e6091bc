"""Trips: several steps under a rough score, whose end the true score then accepts or sends back.

These surrogate transitions keep the true posterior however poor the rough score is. Plain steps between them reach what
it underrates.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epibeam.graphs.graph import Graph
from epibeam.graphs.structure import Total

NOTHING, BEARINGS, VERDICT = range(3)  # due before the next step: the start's rough value, or the end's true one
SHORTEST, LONGEST = 6, 96  # steps in a trip
SIZES, SENT_BACK = (12, 40), (0.2, 0.55)  # the share of trips that may be lost, as larger graphs make verdicts dearer
MOSTLY_PLAIN = 60


class Pace(NamedTuple):
    """This many plain steps, and a trip of this length, take turns."""

    plain: Any = 3
    length: Any = 8

    def following(self, sent_back: float, size: float) -> "Pace":
        """Given the share of trips lost at this pace. Those too short to pay are kept only as a trial."""
        allowed = np.interp(size, SIZES, SENT_BACK)
        length = min(int(self.length * allowed / max(sent_back, allowed / 4)), LONGEST)
        return Pace(1, length) if length >= SHORTEST else Pace(MOSTLY_PLAIN, SHORTEST)

    def is_plain(self, step: Array) -> Array:
        return step % (self.plain + self.length) < self.plain


class Route(NamedTuple):
    reference: Any  # where the score's rough form is closest
    pace: Pace


class Trip(NamedTuple):
    """The last graph that the true score accepted, with its true and rough log posteriors."""

    start: Graph
    true: Total
    rough: Total
    moved: Array
    due: Array

    @classmethod
    def at(cls, start: Graph, true: Total, rough: Total, due: Array | int = NOTHING) -> "Trip":
        return cls(start, true, rough, jnp.bool(False), jnp.int64(due))

    def is_rough(self, plain: Array) -> Array:
        """Of the evaluation that comes now."""
        return jnp.where(self.due == NOTHING, ~plain, self.due == BEARINGS)

    def level(self, plain: Array, rough: Total) -> Array:
        """What that evaluation is compared with, where the chain now has this rough value."""
        lost = (self.due == BEARINGS) | ~jnp.isfinite(self.true.value)
        end = self.true.value + jnp.where(self.due == VERDICT, rough.value - self.rough.value, 0)
        return jnp.where(lost, -jnp.inf, jnp.where(self.is_rough(plain), rough.value, end))

    def after(
        self, plain: Array, turns: Array, accept: Array, old: tuple[Graph, Total], new: tuple[Graph, Total]
    ) -> tuple[Graph, Total, "Trip"]:
        """The chain's graph, its rough value and the trip. A trip sets out or ends after a step that `turns`."""
        moved, bearings = self.moved | accept, BEARINGS * (turns & (self.due == NOTHING))
        onward = self._replace(moved=moved, due=VERDICT * (moved & turns))
        outcomes = [
            lambda: (self.start, self.rough, Trip.at(*self[:3], bearings)),
            lambda: (new[0], old[1], Trip.at(*new, old[1], bearings)),
            lambda: (*old, onward),
            lambda: (*new, onward),
            lambda: (*new, Trip.at(self.start, self.true, new[1])),
        ]
        return lax.switch(jnp.where(self.due == BEARINGS, 4, 2 * self.is_rough(plain) + accept), outcomes)
