"""Metropolis-Hastings moves on LD sets. Each lists its changes with `LDSets.plan`, and makes none."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import sigmoid

from epibeam.graphs.graph import Graph
from epibeam.graphs.ld_sets import LDSets
from epibeam.graphs.memo import NULL, set_keys
from epibeam.graphs.structure import Rules
from epibeam.inference.moves import any_slot, draw_index, neighbours_of
from epibeam.inference.partners import ANYONE, KEPT, Partners
from epibeam.runtime import maybe

LD_MOVES = {"reassign": 0.5, "recore": 0.25, "merge": 0.17, "promote": 0.08}
FREED = 0.25  # the share of reassignments that leave a variant alone
PERIPHERAL = 0.3  # the share that start from any peripheral, so that one that came by chance soon leaves
SURE = 6.0  # the most log odds with which a split sends a variant to the core that fits it better


class Planned(NamedTuple):
    graph: Graph
    ratio: Array
    changes: Array


def propose(kind: Array, u: Array, start: Planned, sets: LDSets, partners: Partners, rules: Rules) -> Planned:
    """The move of this kind, or `start` for a kind that is none of them."""
    moves: list[Callable] = [reassign, recore, merge_or_split, partial(promote_or_demote, rules)]
    for number, move in enumerate(moves):
        start = maybe(kind == number, lambda so: move(u, so.graph, sets, partners), start)  # noqa: B023
    return start


def reassign(u: Array, graph: Graph, sets: LDSets, partners: Partners) -> Planned:
    """Free a variant with no peripherals, or put it in its partner's set."""
    x = jnp.where(
        (u[4] < PERIPHERAL) & (sets.n_peripherals > 0), _any_peripheral(sets, u[0]), partners.draw_variant(u[0])
    )
    old, new = sets.core[x], jnp.where(u[3] < FREED, x, sets.core[partners.draw_partner(x, u[1:3])])

    def chance(start: Array, core: Array, n_peripherals: Array) -> Array:
        """Of picking x where its core is `start`, and giving it this one."""

        def add(i: Array, total: Array) -> Array:
            partner = partners.partners[x, i]
            return total + partners.chances[x, i] * ((sets.core[partner] == core) & (partner != x))

        anyone = sets.fold(core, lambda total, y: total + partners.weight(y) * (y != x), partners.weight(core))
        joins = (1 - ANYONE) * lax.fori_loop(0, KEPT, add, 0.0) + ANYONE * anyone
        share = PERIPHERAL * (n_peripherals > 0)
        picked = (1 - share) * partners.weight(x) + share * (start != x) / jnp.maximum(n_peripherals, 1)
        return picked * jnp.where(core == x, FREED, (1 - FREED) * joins)

    possible = (new != old) & ((old != x) | (sets.size(x) == 1))
    after = sets.n_peripherals + (new != x) - (old != x)
    ratio = jnp.where(possible, chance(new, old, after) / chance(old, new, sets.n_peripherals), 0)
    return Planned(graph, ratio, sets.plan(jnp.int64(0), x, new) * possible)


def recore(u: Array, graph: Graph, sets: LDSets, partners: Partners) -> Planned:
    """Make a peripheral the core of its set, in the old core's slot if that has one."""
    x = lax.cond(
        (u[0] < 0.4) & (graph.size > 0),
        lambda: _peripheral_of(sets, graph.variants[any_slot(graph, u[1])], u[2]),
        lambda: _any_peripheral(sets, u[1]),
    )
    old = sets.core[x]
    changes = sets.fold(x, lambda n, other: sets.plan(n, other, x), sets.plan(jnp.int64(0), x, x))
    graph = graph._replace(variants=jnp.where(graph.variants == old, x, graph.variants))
    return Planned(graph, (old != x).astype(float), changes)


def merge_or_split(u: Array, graph: Graph, sets: LDSets, partners: Partners) -> Planned:
    """Put x's whole set under the core z; or, if x is z's peripheral, let it leave with those that it fits better."""
    x = partners.draw_variant(u[0])
    z = partners.draw_partner(x, u[1:3])
    merging = sets.core[x] == x
    possible = (x != z) & (sets.core[z] == z) & (merging | (sets.core[x] == z))

    def visit(so_far: Planned, y: Array) -> Planned:
        gains = lax.map(lambda core: sets.gain(y, core)[NULL], jnp.stack([x, z]))
        to_x = sigmoid(jnp.clip(gains[0] - gains[1], -SURE, SURE))
        uniform = set_keys(set_keys(y) + (u[3] * 2.0**53).astype(np.uint64)) / 2.0**64
        with_x = jnp.where(merging, sets.core[y] == x, uniform < to_x)
        chance = jnp.where(y == x, 1, jnp.where(with_x, to_x, 1 - to_x))
        changes = sets.plan(so_far.changes, y, jnp.where(~merging & (with_x | (y == x)), x, z))
        return Planned(graph, so_far.ratio * jnp.where(merging, chance, 1 / chance), changes)

    def each_set(i: Array, so_far: Planned) -> Planned:
        return sets.fold(jnp.where(i == 0, z, x), visit, so_far)

    start = Planned(graph, possible.astype(float), sets.plan(jnp.int64(0), x, z) * (possible & merging))
    return lax.fori_loop(0, possible * (1 + merging), each_set, start)


def promote_or_demote(rules: Rules, u: Array, graph: Graph, sets: LDSets, partners: Partners) -> Planned:
    """Let a peripheral of a core z of the graph enter it beside z; or a core beside z become its peripheral."""
    slot, demoting = any_slot(graph, u[0]), u[1] < 0.5
    z, neighbours = jnp.maximum(graph.variants[slot], 0), neighbours_of(graph, slot)
    other = draw_index(neighbours.astype(float), u[2])
    x = jnp.where(demoting, jnp.maximum(graph.variants[other], 0), _peripheral_of(sets, z, u[2]))
    rest, row = lax.cond(demoting, lambda: graph.remove(other), lambda: (graph, graph.links[0]))
    beside = rules.attach(rest, rest.slot_of(z), jnp.int64(0))
    fits = jnp.where(demoting, neighbours.any() & (row == beside).all() & (sets.size(x) == 1), x != z)
    possible = (graph.size > 0) & fits

    # The numbers of choices in promoting x, and in demoting it.
    up, down = rest.size * (sets.size(z) - ~demoting), (rest.size + 1) * (neighbours.sum() + ~demoting)
    ratio = jnp.where(possible, jnp.where(demoting, down / up, up / down), 0)
    changes = sets.plan(jnp.int64(0), x, jnp.where(demoting, z, x)) * possible
    return Planned(lax.cond(demoting, lambda: rest, lambda: rest.add(x, beside)), ratio, changes)


def _any_peripheral(sets: LDSets, u: Array) -> Array:
    return sets.peripherals[jnp.int32(u * sets.n_peripherals)]


def _peripheral_of(sets: LDSets, core: Array, u: Array) -> Array:
    """The core itself if it has none."""
    return lax.fori_loop(0, 1 + (u * (sets.size(core) - 1)).astype(int), lambda _, at: sets.next[at], core)
