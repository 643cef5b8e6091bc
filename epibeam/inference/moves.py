"""Metropolis-Hastings moves on a graph. Each is a pure function of uniform numbers and the graph.

A move gives a new graph and the ratio q(back) / q(forth), which is 0 where it has nothing to propose.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from epibeam.graphs.graph import EMPTY, Graph
from epibeam.graphs.structure import Rules
from epibeam.inference.proposal import FAMILIES, MAX_SET, Members, Proposal

NOISE = (4, MAX_SET + 2)  # the shape of the uniforms that a move gets
BIRTH, DEATH, REPLACE, TAKE_OVER, RELINK = range(5)
ANYWHERE = 0.5  # the share of replacements that may start in another family
TO_FIRST = 4.0  # a set's later members favour its first as their anchor


class Proposed(NamedTuple):
    graph: Graph
    ratio: Array


def edit(kind: Array, u: Array, graph: Graph, proposal: Proposal, rules: Rules) -> Proposed:
    """Take a linked set of variants out, put a set in, or both; a relink puts the same set back elsewhere.

    Sets enter and leave whole, so a pair or triple with no marginal effect needs no step through its parts.
    Birth and death undo each other, and must be tried equally often. A take-over is a replacement whose entering
    variants may be there already, alone, and whose leaving ones may stay so: one interaction yields to another.
    """
    relink, take_over = kind == RELINK, kind == TAKE_OVER

    def firsts(start: Graph) -> Array:
        def evenly(start: Graph) -> Array:
            return lax.cond(take_over, linked_slots, lambda start: start.variants >= 0, start).astype(float)

        return lax.cond(kind <= DEATH, proposal.unrests, evenly, start)

    def ways(members: Members, place: Array) -> Array:
        """A set's first member gives it its role."""
        weights = proposal.roles(members.variants[place], jnp.where(place == 0, members.size, 1))
        return jnp.resize(weights, (rules.ways,))

    def take_out(i: Array, so_far: Proposed) -> Proposed:
        place = leaving.size - 1 - i
        rest, row = so_far.graph.remove(so_far.graph.slot_of(leaving.variants[place]))
        anchors = _anchors(rest, proposal, leaving, place)
        return Proposed(rest, so_far.ratio * _row_chance(rest, rules, anchors, ways(leaving, place), row))

    def put_in(place: Array, so_far: Proposed) -> Proposed:
        rest, variant = so_far.graph, entering.variants[place]
        anchors = _anchors(rest, proposal, entering, place)
        row = rules.attach(rest, draw_index(anchors, u[2, place]), draw_index(ways(entering, place), u[3, place]))
        ratio = so_far.ratio / _row_chance(rest, rules, anchors, ways(entering, place), row)
        return Proposed(rest.add(variant, row), jnp.where(rest.holds(variant), 0, ratio))

    def selection_chance(start: Graph, out: Members, into: Members) -> Array:
        chance = lax.cond(out.size > 0, lambda: _leaving_chance(start, firsts(start), out), lambda: 1.0)
        return lax.cond((into.size > 0) & ~relink, lambda: chance * proposal.set_chance(openings, into), lambda: chance)

    weights = firsts(graph)
    possible = (kind == BIRTH) | weights.any()
    leaving = _draw_leaving(graph, weights, u[0], MAX_SET * (kind != BIRTH))
    middle = lax.fori_loop(0, leaving.size * possible, take_out, Proposed(graph, possible.astype(float)))

    # The move and its reverse pass through the same middle graph, and so share these weights.
    openings = lax.cond(
        relink | (kind == REPLACE) & (u[1, -1] > ANYWHERE),
        lambda: (jnp.arange(FAMILIES) == proposal.family[leaving.variants[0]]).astype(float),
        lambda: proposal.openings(middle.graph._replace(size=middle.graph.size * ~take_over)),
    )
    entering = lax.cond(
        (kind == BIRTH) | (kind == REPLACE) | take_over,
        lambda: proposal.draw_set(draw_index(openings, u[0, -2]), u[1, :-1]),
        lambda: leaving._replace(size=leaving.size * relink),
    )
    middle = lax.cond(
        take_over & possible, lambda: _trade_lone(u[3, -2], middle, rules, leaving, entering), lambda: middle
    )
    new = lax.fori_loop(0, entering.size * (middle.ratio > 0), put_in, middle)
    selection = lax.cond(
        new.ratio == 0,
        lambda: jnp.float64(1),
        lambda: selection_chance(new.graph, entering, leaving) / selection_chance(graph, leaving, entering),
    )
    if rules.styled:
        wanted = ((kind <= DEATH) | relink) & (new.ratio > 0)
        new = lax.cond(
            wanted, lambda: _restyled(u[2:, -2], graph, new, rules, proposal, leaving, entering), lambda: new
        )
    return Proposed(new.graph, new.ratio * selection)


def swap(u: Array, graph: Graph, proposal: Proposal, rules: Rules) -> Proposed:
    """Give a slot to an LD proxy or a rival of its variant. The links stay."""
    slot = any_slot(graph, u[0, 0])
    old = graph.variants[slot]
    new = proposal.draw_proxy(old, u[1])
    ratio = proposal.proxy_chance(new, old) / proposal.proxy_chance(old, new)
    swapped = graph._replace(variants=jnp.where(graph.at(slot), new, graph.variants))
    return Proposed(swapped, jnp.where((graph.size > 0) & ~graph.holds(new), ratio, 0))


def exchange(u: Array, graph: Graph, proposal: Proposal, rules: Rules) -> Proposed:
    """Let two linked variants trade places."""
    i = any_slot(graph, u[0, 0])
    neighbours = neighbours_of(graph, i)
    j = draw_index(neighbours.astype(float), u[0, 1])
    return Proposed(traded(graph, i, j), neighbours.any().astype(float))


def rewire(u: Array, graph: Graph, proposal: Proposal, rules: Rules) -> Proposed:
    """The structure's own change of links, at slots chosen by their variants alone, and so symmetric."""
    i = any_slot(graph, u[0, 0])
    weights = jnp.where(graph.at(i), 0, proposal.affinities(graph, graph.variants[i]))
    j, k = (jnp.where(graph.size > 1, draw_index(weights, u[0, n]), i) for n in (1, 2))
    new, allowed = rules.rewire(graph, i, j, k, u[0, 3])
    return Proposed(new, (allowed & (graph.size > 0)).astype(float))


def draw_index(weights: Array, u: Array) -> Array:
    """An index with chance proportional to its weight."""

    def before(at: tuple[Array, Array]) -> Array:
        return (at[1] >= weights[at[0]]) & (at[0] < len(weights) - 1)

    start = (jnp.int64(0), u * weights.sum())
    return lax.while_loop(before, lambda at: (at[0] + 1, at[1] - weights[at[0]]), start)[0]


def _restyled(
    u: Array, old: Graph, new: Proposed, rules: Rules, proposal: Proposal, leaving: Members, entering: Members
) -> Proposed:
    """Draw new roles for those that the moving set left, and for those that it joined."""

    def beside(graph: Graph, members: Members) -> Array:
        moving = ((graph.variants[:, None] == members.variants) & (jnp.arange(MAX_SET) < members.size)).any(axis=1)
        near = neighbours_of(graph, graph.slot_of(members.variants[0])) & ~moving & (members.size > 0)
        return jnp.where(near, graph.variants, EMPTY).max()

    def restyle(so_far: Proposed, variant: Array, u: Array) -> Proposed:
        slot = so_far.graph.slot_of(variant)
        then = proposal.roles(variant, jnp.count_nonzero(old.links[old.slot_of(variant)]))
        now = proposal.roles(variant, jnp.count_nonzero(so_far.graph.links[slot]))
        before, after = so_far.graph.links[slot, slot] - 1, draw_index(now, u)
        ratio = then[before] / then.sum() / (now[after] / now.sum())
        return Proposed(rules.restyle(so_far.graph, slot, after), so_far.ratio * ratio)

    others = beside(old, leaving), beside(new.graph, entering)
    for other, noise in zip(others, u, strict=True):
        new = lax.cond((other != EMPTY) & (others[0] != others[1]), restyle, lambda new, *_: new, new, other, noise)
    return new


def _trade_lone(u: Array, middle: Proposed, rules: Rules, leaving: Members, entering: Members) -> Proposed:
    """Take out the entering variants that stand alone, and let each leaving one stay alone with chance one half."""

    def lone_row(graph: Graph) -> Array:
        return rules.attach(graph, graph.size, jnp.int64(0))

    def among(members: Members, variant: Array) -> Array:
        return ((members.variants == variant) & (jnp.arange(MAX_SET) < members.size)).any()

    def take_out(i: Array, so_far: Proposed) -> Proposed:
        graph, variant = so_far.graph, entering.variants[i]
        ratio = so_far.ratio * jnp.where(among(leaving, variant), 1, 0.5)

        def without() -> Proposed:
            rest, row = graph.remove(graph.slot_of(variant))
            return Proposed(rest, ratio * (row == lone_row(rest)).all())

        return lax.cond(graph.holds(variant), without, lambda: Proposed(graph, ratio))

    def leave_alone(i: Array, so_far: Proposed) -> Proposed:
        graph, variant = so_far.graph, leaving.variants[i]
        free = ~among(entering, variant)
        stays = free & ((u * 2**MAX_SET).astype(int) >> i & 1 == 1)
        return Proposed(
            lax.cond(stays, lambda: graph.add(variant, lone_row(graph)), lambda: graph), so_far.ratio * (1 + free)
        )

    worthwhile = (leaving.size > 1) & (entering.size > 1)
    middle = lax.fori_loop(0, entering.size * worthwhile, take_out, middle._replace(ratio=middle.ratio * worthwhile))
    return lax.fori_loop(0, leaving.size * worthwhile, leave_alone, middle)


def linked_slots(graph: Graph) -> Array:
    """(slot,): whether it is together with another."""
    return ((graph.links > 0) & (graph.slots[:, None] != graph.slots)).any(axis=0)


def traded(graph: Graph, i: Array, j: Array) -> Graph:
    variants = jnp.where(graph.at(i), graph.variants[j], jnp.where(graph.at(j), graph.variants[i], graph.variants))
    return graph._replace(variants=variants)


def any_slot(graph: Graph, u: Array) -> Array:
    return (u * graph.size).astype(int)


def neighbours_of(graph: Graph, slot: Array) -> Array:
    return (graph.links[slot] > 0) & ~graph.at(slot)


def _draw_leaving(graph: Graph, firsts: Array, u: Array, most: Array) -> Members:
    """A slot's variant by these weights, then some of those linked to it."""
    first = draw_index(firsts, u[0])
    neighbours = neighbours_of(graph, first)
    size = jnp.minimum(1 + (u[-1] * jnp.minimum(neighbours.sum() + 1, most)).astype(int), most)

    def draw(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        slot = draw_index(carry[1].astype(float), u[i])
        return carry[0].at[i].set(graph.variants[slot]), carry[1] & ~graph.at(slot)

    return Members(lax.fori_loop(1, size, draw, (jnp.full(MAX_SET, graph.variants[first]), neighbours))[0], size)


def _leaving_chance(graph: Graph, firsts: Array, members: Members) -> Array:
    first = graph.slot_of(members.variants[0])
    neighbours = neighbours_of(graph, first)
    degree = neighbours.sum()

    def pick(i: Array, chance: Array) -> Array:
        linked = (neighbours & (graph.variants == members.variants[i])).any()
        return jnp.where(linked, chance / (degree - i + 1), 0)

    return lax.fori_loop(1, members.size, pick, firsts[first] / firsts.sum() / jnp.minimum(degree + 1, MAX_SET))


def _anchors(graph: Graph, proposal: Proposal, members: Members, place: Array) -> Array:
    """(slot,): the weight of each anchor for an entering member. The first free slot stands for none."""
    weights = proposal.affinities(graph, members.variants[place])
    alone = jnp.maximum(1, weights.sum() / 2)  # however many anchors there are
    return jnp.where(graph.at(graph.size), alone, weights + TO_FIRST * (graph.variants == members.variants[0]))


def _row_chance(graph: Graph, rules: Rules, anchors: Array, ways: Array, row: Array) -> Array:
    return rules.row_weight(graph, anchors, ways, row) / (anchors.sum() * ways.sum())
