"""Trips: a few steps under a rough score, whose end the true score then accepts or sends back (Liu 2001, 9.4.3).

The chain of the trips' ends has the true posterior however poor the rough score is.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from epibeam.graphs.graph import Graph
from epibeam.graphs.structure import Total

DOUBT = 0.5  # the power of a lone step's ratio, which lets it reach what the rough score underrates
FIRST_LENGTH, SENT_BACK = 4, 0.2  # steps in a trip, and the share of trips that later lengths aim to lose


class Route(NamedTuple):
    """A lone step and a trip of `length` steps take turns. The score's `reference` says where it is least rough."""

    reference: Any
    length: Array

    def power(self, step: Array) -> Array:
        """Of the ratio on which a step is accepted. Steps count from 1 in each draw."""
        return jnp.where(step % (self.length + 1) == 1, DOUBT, 1)

    def ends(self, step: Array) -> Array:
        return step % (self.length + 1) <= 1


class Trip(NamedTuple):
    start: Graph
    rough: Total  # at the start
    true: Total
    credit: Array  # over the accepted steps: the log of q(back) / q(forth), less that of the ratio they passed on
    moved: Array
    due: Array  # whether it has ended, and is still to be judged

    @classmethod
    def at(cls, start: Graph, rough: Total, true: Total) -> "Trip":
        return cls(start, rough, true, jnp.float64(0), jnp.bool(False), jnp.bool(False))

    def floor(self, u: Array) -> Array:
        """The true log posterior that the end must pass."""
        return jnp.where(jnp.isfinite(self.true.value), self.true.value - self.credit + jnp.log(u), -jnp.inf)


def next_length(length: int, sent_back: float, thin: int) -> int:
    """From the share of trips of this length that were lost."""
    return int(np.clip(length * SENT_BACK / max(sent_back, SENT_BACK / 4), 1, max(thin // 2, 1)))
