"""The frozen tables from which moves draw variants, and the chance of each draw.

Variants fall into families of LD proxies. Family 0 holds all the rest, so every variant can be proposed.
A set is drawn as a sequence of families, and then a variant from each.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epibeam.graphs.graph import Graph
from epibeam.inference.catalogue import Catalogue
from epibeam.runtime import padded

MAX_SET = 4
FAMILIES = 256
SEQUENCES = 1 << 13
RADIX = FAMILIES + 1
PLACES = RADIX ** np.arange(MAX_SET - 1, -1, -1)  # a sequence's code has the digits family + 1, then zeros
OCCUPIED = 0.05
NEARBY = 100  # variants this close in the file may be in LD


class Table(NamedTuple):
    """Weighted entries in consecutive rows."""

    cumulative: Array  # (entry + 1,)
    starts: Array  # (row + 1,)

    @classmethod
    def of(cls, weights: np.ndarray, rows: np.ndarray, length: int) -> "Table":
        cumulative = np.append(0.0, np.cumsum(padded(weights, length)))
        return cls(jnp.asarray(cumulative), jnp.asarray(np.searchsorted(rows, np.arange(FAMILIES + 1))))

    def draw(self, row: Array, u: Array) -> Array:
        start, stop = self.starts[row], self.starts[row + 1]
        return _last_at_most(self.cumulative, self.cumulative[start] + u * self.total(row), start, stop)

    def chance(self, row: Array, entry: Array) -> Array:
        """Of an entry of the row."""
        return (self.cumulative[entry + 1] - self.cumulative[entry]) / self.total(row)

    def total(self, row: Array) -> Array:
        return self.cumulative[self.starts[row + 1]] - self.cumulative[self.starts[row]]


class Members(NamedTuple):
    """An ordered set of up to MAX_SET variants."""

    variants: Array
    size: Array


class Proposal(NamedTuple):
    family: Array  # (variant,)
    entry: Array  # (variant,): its place in `within`
    variant: Array  # the inverse of `entry`
    within: Table  # a row of variants for each family
    rivals: Table  # for each family, the families that may take its place
    codes: Array  # sorted sequences of families
    sequences: Table  # their weights, in a row for each first family
    opening: Array  # (family,): the sum of that row
    affinity: Array  # (family, family): how likely their variants are to be linked
    unrest: Array  # (family,): how much its variants need to be offered a death
    host: Array  # (variant,): the family that a screen would have it join
    pull: Array  # (variant,): how strongly
    catalogue: Catalogue | None  # where each clique has one role

    def roles(self, variant: Array, size: Array | int) -> Array:
        """(way,): positive weights for a clique of this size that holds the variant; or one for all ways."""
        if self.catalogue is None:
            return jnp.ones(1)
        return self.catalogue.ways[jnp.minimum(size, len(self.catalogue.ways)) - 1, self.family[variant]]

    def openings(self, graph: Graph) -> Array:
        """(family,): a weight for starting a set there, which is low where the graph has a member already."""

        def damp(slot: Array, weights: Array) -> Array:
            family = self.family[graph.variants[slot]]
            return weights.at[family].multiply(jnp.where(family > 0, OCCUPIED, 1))

        return lax.fori_loop(0, graph.size, damp, self.opening)

    def draw_set(self, first: Array, u: Array) -> Members:
        """A set that starts in the family `first`. `u` has MAX_SET + 1 uniforms."""
        families = self.codes[self.sequences.draw(first, u[-1])] // PLACES % RADIX - 1
        size = (families >= 0).sum()

        def draw(i: Array, variants: Array) -> Array:
            return variants.at[i].set(self.variant[self.within.draw(families[i], u[i])])

        return Members(lax.fori_loop(0, size, draw, jnp.zeros(MAX_SET, jnp.int32)), size)

    def set_chance(self, openings: Array, members: Members) -> Array:
        def add(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            variant = members.variants[i]
            return carry[0] + (self.family[variant] + 1) * jnp.asarray(PLACES)[i], carry[1] * self._share(variant)

        code, chance = lax.fori_loop(0, members.size, add, (jnp.int64(0), jnp.float64(1)))
        entry = _last_at_most(self.codes, code, jnp.int64(0), self.sequences.starts[-1])
        first = self.family[members.variants[0]]
        chance *= openings[first] / openings.sum() * self.sequences.chance(first, entry)
        return jnp.where(self.codes[entry] == code, chance, 0)

    def draw_proxy(self, variant: Array, u: Array) -> Array:
        family = self.rivals.draw(self.family[variant], u[0]) % FAMILIES
        return self.variant[self.within.draw(family, u[1])]

    def proxy_chance(self, variant: Array, proxy: Array) -> Array:
        family = self.family[variant]
        return self.rivals.chance(family, family * FAMILIES + self.family[proxy]) * self._share(proxy)

    def affinities(self, graph: Graph, variant: Array) -> Array:
        """(slot,): a positive weight for linking the variant with each occupied slot."""
        row = self.affinity[self.family[variant]]

        def weigh(slot: Array, weights: Array) -> Array:
            other = graph.variants[slot]
            nearby = jnp.abs(other - variant) <= NEARBY
            pull = self.pull[variant] * (self.family[other] == self.host[variant])
            # Under a score of whole graphs, one more variant in a large clique is dear to try.
            crowd = 1 if self.catalogue is None else jnp.count_nonzero(graph.links[slot]) ** 2
            return weights.at[slot].set(row[self.family[other]] + pull + (0.5 * nearby + 0.25 / graph.size) / crowd)

        return lax.fori_loop(0, graph.size, weigh, jnp.zeros(len(graph.variants)))

    def unrests(self, graph: Graph) -> Array:
        """(slot,): a positive weight for taking each occupied slot's variant out."""

        def weigh(slot: Array, weights: Array) -> Array:
            return weights.at[slot].set(self.unrest[self.family[graph.variants[slot]]])

        return lax.fori_loop(0, graph.size, weigh, jnp.zeros(len(graph.variants)))

    def _share(self, variant: Array) -> Array:
        return self.within.chance(self.family[variant], self.entry[variant])


def _last_at_most(ascending: Array, value: Array, start: Array, stop: Array) -> Array:
    """Bisect within [start, stop), which `jnp.searchsorted` cannot do for traced bounds."""

    def halve(span: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (span[0] + span[1]) >> 1
        right = ascending[middle] <= value
        return jnp.where(right, middle, span[0]), jnp.where(right, span[1], middle)

    return lax.while_loop(lambda span: span[1] - span[0] > 1, halve, (start, stop))[0]
