"""Moves for structures whose links form cliques, each with one role.

Dozens of signals fall into cliques in a vast number of ways that are about as good as each other. These moves pass
between them, and need no hint from a screen.
"""

from collections.abc import Callable
from typing import cast

import jax.numpy as jnp
from jax import Array, lax

from epibeam.graphs.graph import Graph
from epibeam.graphs.structure import Rules
from epibeam.inference.catalogue import Catalogue
from epibeam.inference.moves import Proposed, any_slot, draw_index, linked_slots, neighbours_of, traded
from epibeam.inference.proposal import Proposal

MANY = 30  # variants, at which regrouping takes a third of the steps
TO_LINKED, TO_LONE = 3.0, 0.4  # over the graph's size, an anchor's weight where standing alone has 1


def restyle(u: Array, graph: Graph, proposal: Proposal, rules: Rules) -> Proposed:
    """Give a clique another role."""
    slot = any_slot(graph, u[0, 0])
    weights = proposal.roles(graph.variants[slot], jnp.count_nonzero(graph.links[slot]))
    before, after = graph.links[slot, slot] - 1, draw_index(weights, u[0, 1])
    ratio = weights[before] / weights[after]
    return Proposed(rules.restyle(graph, slot, after), jnp.where((graph.size > 0) & (before != after), ratio, 0))


def regroup(u: Array, graph: Graph, proposal: Proposal, rules: Rules) -> Proposed:
    """Let one variant change its clique. A clique keeps its role, unless it is or becomes a lone variant."""
    slot = any_slot(graph, u[0, 0])
    variant, role = graph.variants[slot], graph.links[slot, slot]
    rest, row = graph.remove(slot)
    alone, linked = rest.at(rest.size), linked_slots(rest)
    weights = jnp.where(alone, rest.size + 1, (rest.variants >= 0) * jnp.where(linked, TO_LINKED, TO_LONE))
    companions = (row > 0) & ~alone
    home = jnp.where(companions.any(), companions, alone)
    anchor = draw_index(weights * ~home, u[0, 1])
    away = (rest.links[anchor] > 0) | rest.at(anchor)
    here, there, total = (weights * home).sum(), (weights * away).sum(), weights.sum()
    ratio = here / (total - there) / (there / (total - here))

    def chance(variant: Array, size: Array | int, way: Array) -> Array:
        weights = proposal.roles(variant, size)
        return weights[way] / weights.sum()

    n_left, n_joined = companions.sum(), (away & ~alone).sum()
    left = jnp.where(companions, rest.slots, 0).max()
    lone_way = draw_index(proposal.roles(rest.variants[left], 1), u[0, 2])
    own_way = jnp.where(
        n_joined > 1, rest.links[anchor, anchor] - 1, draw_index(proposal.roles(variant, n_joined + 1), u[0, 3])
    )
    ratio *= jnp.where(n_left > 1, 1, chance(variant, n_left + 1, role - 1))
    ratio /= jnp.where(n_left == 1, chance(rest.variants[left], 1, lone_way), 1)
    ratio /= jnp.where(n_joined > 1, 1, chance(variant, n_joined + 1, own_way))
    ratio *= jnp.where(n_joined == 1, chance(rest.variants[anchor], 1, rest.links[anchor, anchor] - 1), 1)
    rest = rules.restyle(rest, left, jnp.where(n_left == 1, lone_way, rest.links[left, left] - 1))
    new = rules.restyle(rest.add(variant, rules.attach(rest, anchor, own_way)), rest.size, own_way)
    return Proposed(new, jnp.where(graph.size > 1, ratio, 0))


def trade(u: Array, graph: Graph, proposal: Proposal, rules: Rules) -> Proposed:
    """Let a linked variant trade places with one outside its clique."""
    linked = linked_slots(graph)
    i, j = draw_index(linked.astype(float), u[0, 0]), any_slot(graph, u[0, 1])
    return Proposed(traded(graph, i, j), (linked.any() & (i != j) & ~neighbours_of(graph, i)[j]).astype(float))


def assemble(u: Array, graph: Graph, proposal: Proposal, rules: Rules) -> Proposed:
    """Join lone variants into a clique of the catalogue, or set a clique's variants apart.

    Of millions of possible cliques, a few fit well by chance, and have no good neighbour through which to leave.
    """
    catalogue, families = cast(Catalogue, proposal.catalogue), proposal.family[graph.variants]
    joining, lone = u[0, 0] < 0.5, (graph.variants >= 0) & ~linked_slots(graph)
    linked = (graph.variants >= 0) & ~lone
    parting = (graph.links[draw_index(linked.astype(float), u[0, 1])] > 0) & linked & ~joining

    # The move and its reverse share the graph in which the members stand alone, and so these weights.
    weights = catalogue.open_to(families, lone | parting, graph.size)
    drawn = draw_index(weights, u[0, 1])
    members = jnp.where(joining, lone & (families[:, None] == catalogue.families[:, drawn]).any(axis=1), parting)
    first = jnp.where(members, graph.slots, 0).max()
    role = jnp.where(joining, catalogue.roles[drawn], graph.links[first, first])
    chance = (weights * catalogue.names(families, members, role)).sum() / weights.sum()

    def one(i: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        left, roles, chance = carry
        slot = jnp.where(left, graph.slots, 0).max()
        ways = proposal.roles(graph.variants[slot], 1)
        way = jnp.where(joining, graph.links[slot, slot] - 1, draw_index(ways, u[1, i]))
        return (
            left & ~graph.at(slot),
            jnp.where(graph.at(slot), jnp.int8(way + 1), roles),
            chance * ways[way] / ways.sum(),
        )

    k = members.sum()
    _, roles, apart = lax.fori_loop(0, k, one, (members, jnp.zeros_like(graph.links[0]), k / (linked | members).sum()))
    diagonal = graph.slots[:, None] == graph.slots
    inner = jnp.where(diagonal, jnp.where(joining, role, roles), jnp.int8(joining))
    new = graph._replace(links=jnp.where(members[:, None] & members, inner, graph.links))
    return Proposed(new, jnp.where((k > 1) & (chance > 0), jnp.where(joining, apart / chance, chance / apart), 0))


def weighted(size: float) -> dict[Callable, float]:
    """The moves and their weights, for graphs of about this size."""
    need = min(0.1 + (size / MANY) ** 2, 2)
    return {restyle: 0.2, regroup: 0.3 * need, trade: 0.1 * need, assemble: 0.1 * need}


def patience(size: float) -> float:
    """How many times the usual work a fit may take, since more variants have more ways to group."""
    return min(max(size / MANY, 1), 2) ** 2
