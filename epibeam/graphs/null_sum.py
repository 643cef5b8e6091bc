"""The sum over every clique forest on a set of variants, under the null (Zhang 2012, Eq. 8).

The variants are split into groups that are nearly independent. Each group is summed exactly, as a
polynomial, because the prior couples groups through the total number of cliques. Links between groups then
enter to first order. That is safe only for weak links between single variants, so a graph whose other links
do not fit in the groups is given no weight: chains would seek out the errors. docs/models.md has the figures.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epibeam.graphs.graph import EMPTY, Graph
from epibeam.graphs.memo import NULL, Memo, SetScores
from epibeam.graphs.structure import Total
from epibeam.runtime import LOG_ZERO, repeat

CLIQUE, EDGE = 1, 2
NEGLIGIBLE = np.log(1e-5)  # a link that adds less than this share of the sum is left out
STRONG = 50.0  # nats; about the price of a three-way table, so beyond it larger cliques start to matter
TIER = 1e9  # outranks any log score: weak links come last, then a graph's plain edges, and binding links first


class ForestWeights(NamedTuple):
    """log w(G) = cliques[variants, cliques] + Σ_c size[|c|] + edges × edge."""

    cliques: Array
    size: Array
    edge: Array


class Sifted(NamedTuple):
    """What a pass over the live links finds."""

    n_live: Array
    merit: Array  # the greatest, of a link between two labels
    a: Array  # those labels; -1 when no link has merit
    b: Array
    inside: Array  # log(1 + Σ exp gain) over the links that lay within one label


class NullSum:
    """Call it on a graph for the log of the sum over all graphs on the same variants."""

    def __init__(self, weights: ForestWeights, capacity: int, group_size: int, log_dependence: Array) -> None:
        self.weights, self.group_size, self.log_dependence = weights, group_size, log_dependence
        self.group_sum = GroupSum(weights, group_size)
        self.groups = Memo(1 << 12, group_size + 1)
        # The scores of each slot and pair of slots, for the variants that the slots `held` at the last call.
        self.held = jax.new_ref(jnp.full(capacity, EMPTY, jnp.int32))
        self.pairs = jax.new_ref(jnp.zeros((capacity, capacity)))
        self.in_clique = jax.new_ref(jnp.zeros(capacity, bool))
        pairs = capacity * (capacity - 1) // 2 + 1
        self.first, self.second, self.live = (jax.new_ref(jnp.zeros(pairs, jnp.uint32)) for _ in range(3))
        self.gain, self.rank = (jax.new_ref(jnp.zeros(pairs)) for _ in range(2))

    def __call__(self, graph: Graph, scores: SetScores) -> Total:
        self._score_pairs(graph, scores)
        n_links = self._list_links(graph)
        group, full = self._form_groups(graph, n_links)
        fits = self._sift(self._revive(n_links), group, lambda n, a, b: self.rank[n]).merit < 1.5 * TIER
        within = self._within(graph, scores, jnp.where(fits & (graph.variants >= 0), group, -1))
        return Total(jnp.where(fits, within + self._between(group, n_links * fits), jnp.inf), full | ~fits)

    def _score_pairs(self, graph: Graph, scores: SetScores) -> None:
        changed = self.held[...] != graph.variants
        self.held[...] = graph.variants

        def score(i: Array, j: Array) -> None:
            self.pairs[jnp.maximum(i, j), jnp.minimum(i, j)] = scores.of_pair(i, j)[NULL]

        repeat(0, graph.size, lambda i: repeat(0, graph.size * changed[i], lambda j: score(i, j)))

    def _list_links(self, graph: Graph) -> Array:
        """Record each pair's gain: the log share that an edge or a clique of the two adds to the sum."""
        cliques, size, edge = self.weights
        merged = cliques[graph.size, graph.size - 1] - cliques[graph.size, graph.size] + size[2] - 2 * size[1]
        prior, zero = jnp.logaddexp(edge, merged), jnp.uint32(0)

        def row(i: Array, n: Array) -> Array:
            self.in_clique[i] = (graph.links[i] == CLIQUE).sum() > 1

            def pair(offset: Array, n: Array) -> Array:
                j = i - 1 - offset
                gain = self.pairs[i, j] - self.pairs[i, i] - self.pairs[j, j] + prior
                kind = graph.links[i, j]
                self.first[n], self.second[n], self.gain[n] = i, j, gain
                binding = (gain > STRONG) | (kind > 0) & (self.in_clique[i] | self.in_clique[j])
                self.rank[n] = gain + TIER * jnp.where(binding, 2, kind > 0)
                return n + ((kind > 0) | (gain > jnp.minimum(NEGLIGIBLE, self.log_dependence)))

            return lax.fori_loop(zero, i, pair, n)

        return lax.fori_loop(zero, jnp.uint32(graph.size), row, zero)

    def _revive(self, n_links: Array) -> Array:
        def enter(n: Array) -> None:
            self.live[n] = n

        repeat(jnp.uint32(0), n_links, enter)
        return n_links

    def _sift(self, n_live: Array, label: Array, merit: Callable[..., Array]) -> Sifted:
        """Find the best live link. Those within one label or with no merit are dropped, so later passes are short."""

        def visit(i: Array, found: Sifted) -> Sifted:
            self.live[found.n_live] = self.live[i]
            n = self.live[found.n_live]  # read back, or XLA would copy the ref
            a, b = label[self.first[n]], label[self.second[n]]
            value = jnp.where(a == b, -jnp.inf, merit(n, a, b))
            inside = lax.cond(a == b, lambda: jnp.logaddexp(found.inside, self.gain[n]), lambda: found.inside)
            a, b = jnp.where(value > found.merit, a, found.a), jnp.where(value > found.merit, b, found.b)
            return Sifted(found.n_live + (value > -jnp.inf), jnp.maximum(value, found.merit), a, b, inside)

        zero, none = jnp.uint32(0), jnp.int32(-1)
        return lax.fori_loop(zero, n_live, visit, Sifted(zero, jnp.float64(-jnp.inf), none, none, jnp.float64(0)))

    def _form_groups(self, graph: Graph, n_links: Array) -> tuple[Array, Array]:
        """Label each slot's group, merging by rank while groups fit; and whether binding links filled one."""

        def merge(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
            label, size, full, n_live = carry

            def merit(n: Array, a: Array, b: Array) -> Array:
                wanted = (self.rank[n] > self.log_dependence) & (size[a] + size[b] <= self.group_size)
                return jnp.where(wanted, self.rank[n], -jnp.inf)

            n_live, rank, a, b, _ = self._sift(n_live, label, merit)
            full |= (rank > 1.5 * TIER) & (size[a] + size[b] == self.group_size)
            return jnp.where(label == b, a, label), size + jnp.where(graph.slots == a, size[b], 0), full, n_live

        start = (graph.slots, jnp.ones_like(graph.slots), jnp.bool(False), self._revive(n_links))
        label, _, full, _ = lax.while_loop(lambda carry: carry[3] > 0, merge, start)
        return label, full

    def _between(self, group: Array, n_links: Array) -> Array:
        """Join the groups, strongest link first. Each join adds at most one link, so no cycle is counted."""

        def join(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
            label, total, joined, n_live = carry
            n_live, _, a, b, inside = self._sift(n_live, label, lambda n, a, b: self.gain[n])
            return jnp.where(label == b, a, label), total + jnp.where(joined, inside, 0), a >= 0, n_live

        start = (group, jnp.float64(0), jnp.bool(False), self._revive(n_links))
        return lax.while_loop(lambda carry: carry[3] > 0, join, start)[1]

    def _within(self, graph: Graph, scores: SetScores, group: Array) -> Array:
        """Multiply the groups' polynomials, and weigh each number of cliques by its prior."""

        def multiply(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
            left, scale, product, degree = carry
            members = left == left.max()
            factor = self.groups.get(scores.key(members), lambda: self.group_sum(members, scores))

            def power(d: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
                return sums[0] + factor[d] * sums[1], _raised(sums[1], 1)

            size = members.sum()
            product = lax.fori_loop(1, size, power, (factor[0] * product, _raised(product, 1)))[0]
            return jnp.where(members, -1, left), scale + factor[-1], product, degree + size - 1

        start = (group, jnp.float64(0), (graph.slots == 0).astype(float), jnp.int64(0))
        _, scale, product, degree = lax.while_loop(lambda carry: carry[0].max() >= 0, multiply, start)

        def weigh(d: Array, total: Array) -> Array:
            return jnp.logaddexp(total, jnp.log(product[d]) + self.weights.cliques[graph.size, graph.size - d])

        return scale + lax.fori_loop(0, degree + 1, weigh, -jnp.inf)


class GroupSum:
    """The exact sum over the clique forests on a few variants, by recursion over subsets in 4^n steps.

    A sum is a vector: the coefficients of t^(variants - cliques), then the log of their common scale. For
    disjoint sets c and S, `hang[c, S]` sums the trees on S that hang from the clique c by one edge, and
    `tree[c, S]` the trees on c + S that have c as a clique. An empty c stands for the ground, from which
    whole trees hang, so `tree[0, S]` sums the forests on S.
    """

    def __init__(self, weights: ForestWeights, limit: int) -> None:
        self.weights, self.limit = weights, limit
        digits = np.arange(1 << limit)[:, None] >> np.arange(limit) & 1
        self.ternary = jnp.asarray(digits @ 3 ** np.arange(limit))
        self.score = jax.new_ref(jnp.zeros(1 << limit))
        self.hang, self.tree = (jax.new_ref(jnp.zeros((3**limit, limit + 1))) for _ in range(2))

    def __call__(self, members: Array, scores: SetScores) -> Array:
        slots = jnp.arange(len(members))

        def number(i: Array, bit: Array) -> Array:
            return jnp.where(members & (slots > i) & members[i], bit << 1, bit)

        bit = lax.fori_loop(0, len(members), number, members.astype(jnp.int32))
        everything = (1 << members.sum()) - 1

        def seed(c: Array) -> None:
            size = lax.population_count(c)
            self.score[c] = scores.of(bit & jnp.int32(c) != 0)[NULL]
            self.tree[self._at(c, 0)] = self._monomial(size - 1, self.weights.size[size])

        self.tree[0] = self._monomial(0, 0.0)
        repeat(1, everything + 1, seed)
        repeat(1, everything + 1, lambda s: _each_subset(everything & ~s, lambda c, _: self._fill(c, s), None))
        total = self.tree[self._at(0, everything)]
        peak = total[:-1].max()
        return jnp.append(total[:-1] / peak, total[-1] + jnp.log(peak))

    def _fill(self, c: Array, s: Array) -> None:
        lowest, zero = s & -s, self._monomial(0, LOG_ZERO)
        forced = jnp.where(c == 0, lowest, 0)  # a tree on the ground is counted once, from its lowest variant

        def by_root(others: Array, total: Array) -> Array:
            root = others | forced
            link = self.score[c | root] - self.score[c] + jnp.where(c == 0, 0.0, self.weights.edge)
            below = self.tree[self._at(root, s & ~root)]
            return _plus(total, below[:-1], jnp.where(root == 0, LOG_ZERO, below[-1] + link))

        def by_first_tree(others: Array, total: Array) -> Array:
            first, rest = self.hang[self._at(c, others | lowest)], self.tree[self._at(c, s & ~(others | lowest))]
            product = sum(first[d] * _raised(rest[:-1], d) for d in range(1, self.limit))
            return _plus(total, first[0] * rest[:-1] + product, first[-1] + rest[-1])

        self.hang[self._at(c, s)] = _each_subset(s & ~forced, by_root, zero)
        self.tree[self._at(c, s)] = _each_subset(s & ~lowest, by_first_tree, zero)

    def _at(self, c: Array | int, s: Array | int) -> Array:
        return self.ternary[c] + 2 * self.ternary[s]

    def _monomial(self, degree: Array | int, scale: Array | float) -> Array:
        return jnp.append((jnp.arange(self.limit) == degree).astype(float), jnp.maximum(scale, LOG_ZERO))


def _each_subset(mask: Array, body: Callable, start: Array | None) -> Array:
    """Fold over every subset of a bit mask, the empty one included."""

    def step(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        return (carry[0] - 1) & mask, body(*carry)

    return lax.fori_loop(0, 1 << lax.population_count(mask), step, (mask, start))[1]


def _raised(coefficients: Array, power: int) -> Array:
    """The polynomial times t^power."""
    return jnp.pad(coefficients[: len(coefficients) - power], (power, 0))


def _plus(total: Array, coefficients: Array, scale: Array) -> Array:
    larger = scale > total[-1]
    shrink = jnp.exp(-jnp.abs(scale - total[-1]))
    summed = jnp.where(larger, total[:-1] * shrink + coefficients, total[:-1] + coefficients * shrink)
    return jnp.append(summed, jnp.maximum(scale, total[-1]))
