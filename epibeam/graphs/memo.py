"""Scores of sets of variants, remembered for as long as one kernel call lasts."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epibeam.runtime import maybe, when

if TYPE_CHECKING:
    from epibeam.graphs.ld_sets import LDSets

ALT, NULL = 0, 1


def set_keys(variants: Array) -> Array:
    """A 64-bit key for each variant (SplitMix64's mix). A set's key is the sum of its variants' keys."""
    key = (variants.astype(jnp.uint64) + np.uint64(2)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        key = (key ^ (key >> shift)) * np.uint64(factor)
    return key ^ (key >> 31)


class Memo:
    """A direct-mapped cache of float vectors: a new key evicts whatever shares its row.

    A `nested` one is read inside branches, through which XLA would copy the other memos.
    """

    def __init__(self, rows: int, width: int, *, nested: bool = False) -> None:
        self.nested = nested
        self.keys = jax.new_ref(jnp.zeros(rows, jnp.uint64))
        self.values = jax.new_ref(jnp.zeros((rows, width)))

    def get(self, key: Array, compute: Callable[[], Array]) -> Array:
        row = (key % np.uint64(self.keys.shape[0])).astype(jnp.uint32)

        def store(_: None = None) -> None:
            self.values[row] = compute()
            self.keys[row] = key

        if self.nested:
            maybe(self.keys[row] != key, store, None)
        else:
            when(self.keys[row] != key, store)  # a hit is ten times quicker so
        return self.values[row]


class SetScores(NamedTuple):
    """Log scores of sets of one graph's slots. Each is a vector, indexed by ALT and NULL."""

    keys: Array
    compute: Callable[[Array], Array]
    memo: Memo
    derived: Memo  # for one number that a structure works out from several scores
    ld_sets: "LDSets | None" = None

    @classmethod
    def new(cls, variants: Array, score: Callable[[Array, Array], Array]) -> "SetScores":
        """With nothing remembered. `score` takes the slots' variants and a mask."""
        return cls(set_keys(variants), partial(score, variants), Memo(64, 2), Memo(1, 1, nested=True))

    def key(self, members: Array) -> Array:
        return jnp.where(members, self.keys, np.uint64(0)).sum()

    def of(self, members: Array) -> Array:
        """The score of the slots in a mask, which must not be empty."""
        return self.memo.get(self.key(members), lambda: self.compute(members))

    def of_pair(self, i: Array, j: Array) -> Array:
        """`of` for one or two slots, in constant time when it is remembered."""
        slots = jnp.arange(len(self.keys))
        key = self.keys[i] + jnp.where(i == j, np.uint64(0), self.keys[j])
        return self.memo.get(key, lambda: self.compute((slots == i) | (slots == j)))
