"""LD sets: a core variant, and the peripheral variants that are modelled given it (Tang et al. 2009).

Any variant of the study may be in one, so they are held by variant, beside the slots of a graph. A graph holds
cores only. A core takes its whole set with it when it enters or leaves; outside the graph, the set is an LD module.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from epibeam.graphs.memo import NULL
from epibeam.runtime import repeat, when

T = TypeVar("T")


class LDWeights(NamedTuple):
    """An LD module's log prior is size[its size] + Σ_members log_odds."""

    log_odds: Array
    size: Array

    def term(self, core: Array, size: Array) -> Array:
        """What a set adds to `LDSets.totals`, apart from its peripherals' gains."""
        return jnp.where(size > 1, jnp.stack([self.size[size] + self.log_odds[core], size, 1]), 0)


class LDSets:
    """Every variant's core, which is itself unless it is peripheral. It lasts for one kernel call.

    `gain(x, z)` is log m(x | z) with and without association, less log m(x) without. `totals` has the log weight of
    all sets as LD modules, the variants in them, and their number. Changes are listed with `plan`, and then applied.
    """

    def __init__(self, weights: LDWeights, gain: Callable[[Array, Array], Array]) -> None:
        self.weights, self.gain, n = weights, gain, len(weights.log_odds)
        self.core, self.next = (jax.new_ref(jnp.arange(n, dtype=jnp.int32)) for _ in range(2))  # a ring for each set
        self.gains, self.totals = jax.new_ref(jnp.zeros((n, 2))), jax.new_ref(jnp.zeros(3))
        self.peripherals, self.place = (jax.new_ref(jnp.zeros(n, jnp.int32)) for _ in range(2))  # in no order
        self.planned = jax.new_ref(jnp.zeros((n, 3), jnp.int32))  # a variant, its core before, and its core after
        self.planned_gains = jax.new_ref(jnp.zeros((n, 2, 2)))

    def fold(self, member: Array, visit: Callable[[T, Array], T], start: T) -> T:
        """Fold over the other variants of a member's set."""

        def step(at: tuple[Array, T]) -> tuple[Array, T]:
            return self.next[at[0]], visit(at[1], at[0])

        return lax.while_loop(lambda at: at[0] != member, step, (self.next[member], start))[1]

    def size(self, member: Array) -> Array:
        return self.fold(member, lambda size, _: size + 1, jnp.int64(1))

    @property
    def n_peripherals(self) -> Array:
        return jnp.int32(self.totals[1] - self.totals[2])

    def load(self, cores: Array) -> None:
        """Give every variant its core."""
        variants = jnp.arange(len(cores), dtype=jnp.int32)
        self.apply(lax.fori_loop(0, len(cores), lambda x, n: self.plan(n, variants[x], cores[x]), jnp.int64(0)))

    def plan(self, n: Array, variant: Array, core: Array) -> Array:
        """List a change after n others, and give their new number."""
        self.planned[n] = jnp.stack([variant, self.core[variant], core])
        return n + (self.core[variant] != core)

    def apply(self, n: Array) -> None:
        """Make the first n listed changes, which must leave no peripheral as a core."""

        def score(i: Array) -> None:
            variant, _, core = self.planned[i]
            new = lax.cond(variant == core, lambda: jnp.zeros(2), lambda: self.gain(variant, core))
            self.planned_gains[i] = jnp.stack([self.gains[variant], new])

        repeat(0, n, score)
        self._move(n, 1)

    def undo(self, n: Array) -> None:
        self._move(n, 0)

    def _move(self, n: Array, side: int) -> None:
        """Each ref is read first and written inside a branch, or XLA would copy it."""

        def detach(i: Array) -> None:
            variant, core = self.planned[i, 0], self.planned[i, 2 - side]
            last, size = self.fold(variant, lambda at, other: (other, at[1] + 1), (variant, jnp.int64(1)))
            after, change = self.next[variant], self._joining(variant, core, size - 1, self.planned_gains[i, 1 - side])
            place, filler = self.place[variant], self.peripherals[self.n_peripherals - 1]

            def write() -> None:
                self.peripherals[place] = filler
                self.place[filler] = place
                self.next[last] = after
                self.next[variant] = variant
                self.core[variant] = variant
                self.totals[...] -= change

            when(variant != core, write)

        def attach(i: Array) -> None:
            variant, core, gain = self.planned[i, 0], self.planned[i, 1 + side], self.planned_gains[i, side]
            after, change = self.next[core], self._joining(variant, core, self.size(core), gain)
            place = self.n_peripherals

            def write() -> None:
                self.peripherals[place] = variant
                self.place[variant] = place
                self.next[variant] = after
                self.next[core] = variant
                self.core[variant] = core
                self.gains[variant] = gain
                self.totals[...] += change

            when(variant != core, write)

        repeat(0, n, detach)
        repeat(0, n, attach)

    def _joining(self, variant: Array, core: Array, size: Array, gain: Array) -> Array:
        """The change in `totals` when a variant joins a set of this size."""
        own = jnp.stack([gain[NULL] + self.weights.log_odds[variant], 0, 0])
        return own + self.weights.term(core, size + 1) - self.weights.term(core, size)
