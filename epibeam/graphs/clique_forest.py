"""BEAM3's structure: a partition into cliques, and a forest of edges between them (Zhang 2012, Eq. 3)."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from epibeam.data.study import Study
from epibeam.errors import InputError
from epibeam.graphs.graph import Graph
from epibeam.graphs.memo import SetScores
from epibeam.graphs.null_sum import CLIQUE, EDGE, ForestWeights, NullSum
from epibeam.graphs.priors import EdgePrior, Edges, PartitionPrior, PitmanYor, partition_tables
from epibeam.graphs.structure import FORBIDDEN, Normaliser, Rules, Structure, check_traceable, tabulated, traced

MAX_GROUP = 12


@dataclass(frozen=True)
class CliqueForest(Structure):
    """F(G, s) = w(G) · Π_cliques s(c) · Π_edges s(c + c') / (s(c) s(c')), over its sum under the null.

    w is the partition prior times the edge prior. The null sum is exact within groups of up to `group_size`
    variants, at a cost of 4^group_size. Two variants share a group if they are together in G, or if linking
    them adds more than `dependence` of the sum. A fit raises `group_size` as it needs, up to `largest_group`.
    """

    partition: PartitionPrior = field(default_factory=PitmanYor)
    edges: EdgePrior = field(default_factory=Edges)
    group_size: int = 6
    largest_group: int = 10
    dependence: float = 0.01

    kinds = ("clique", "edge")

    def __post_init__(self) -> None:
        if not (2 <= self.group_size <= MAX_GROUP and self.largest_group <= MAX_GROUP and self.dependence >= 0):
            raise InputError(f"CliqueForest needs group sizes from 2 to {MAX_GROUP}, and dependence >= 0")

    def widened(self) -> "CliqueForest | None":
        size = min(self.group_size + 2, self.largest_group)
        return replace(self, group_size=size) if size > self.group_size else None

    def repartitioned(self, rules: "ForestRules", partition: PartitionPrior, capacity: int) -> "ForestRules":
        return replace(rules, weights=replace(self, partition=partition)._weights(capacity, traced))

    def _weights(self, capacity: int, evaluate: Callable[..., Any]) -> ForestWeights:
        count, size = partition_tables(self.partition, capacity, evaluate)
        cliques = np.maximum(np.arange(capacity + 1), 1)
        no_edges = evaluate(self.edges, "log_none", cliques.shape, cliques)
        return ForestWeights(count + no_edges, size, evaluate(self.edges, "log_odds", ()))

    def bind(self, study: Study, capacity: int) -> "ForestRules":
        threshold = np.log(self.dependence) if self.dependence else np.float64(-np.inf)
        pairs = self.edges.log_pairs(study)
        if pairs is not None:
            check_traceable(f"{type(self.edges).__name__}.log_pairs", pairs, (), jnp.int32(0), jnp.int32(0))
        pairs, threshold = jax.device_put((pairs, threshold))
        return ForestRules(jax.device_put(self._weights(capacity, tabulated)), pairs, threshold, self.group_size)


class ForestRules(Rules):
    weights: ForestWeights
    log_pair: Partial | None
    log_dependence: Array
    group_size: int = field(metadata={"static": True})

    ways = 2  # into the anchor's clique, or as a new clique with an edge to it

    def attach(self, graph: Graph, anchor: Array, way: Array) -> Array:
        row = graph.links[anchor]
        leaf = jnp.where(row == CLIQUE, jnp.int8(EDGE), jnp.int8(0))
        return jnp.where(graph.at(graph.size), jnp.int8(CLIQUE), jnp.where(way == 0, row, leaf))

    def log_together(self, variants: Array, members: Array) -> Array:
        """The pairs' factors. In F they leave each pair within a clique or across an edge counted once."""
        if (log_pair := self.log_pair) is None:
            return jnp.zeros(())

        def row(i: Array, total: Array) -> Array:
            def add(j: Array, total: Array) -> Array:
                return total + lax.cond(
                    members[j],
                    lambda: jnp.maximum(jnp.float64(log_pair(variants[j], variants[i])), FORBIDDEN),
                    lambda: 0.0,
                )

            return lax.fori_loop(0, i * members[i], add, total)

        return lax.fori_loop(0, len(members), row, jnp.zeros(()))

    def log_terms(self, graph: Graph, scores: SetScores) -> Array:
        leaders = _leaders(graph)

        def clique(i: Array, total: Array) -> Array:
            members, neighbours = graph.links[i] == CLIQUE, (graph.links[i] == EDGE) & leaders

            def term(carry: tuple[Array, Array]) -> tuple[Array, Array]:
                j, total = carry
                score = scores.of(members | (graph.links[j] == CLIQUE))
                own = (1 - neighbours.sum()) * score + self.weights.size[members.sum()]
                total += jnp.where(j == i, own, score + self.weights.edge)
                return jnp.where(neighbours & (graph.slots < jnp.int32(j)), graph.slots, -1).max(), total

            first = jnp.where(leaders[i], i, -1).astype(jnp.int32)
            return lax.while_loop(lambda carry: carry[0] >= 0, term, (first, total))[1]

        start = jnp.full(2, self.weights.cliques[graph.size, leaders.sum()])
        return lax.fori_loop(0, graph.size, clique, start)

    def normaliser(self, capacity: int) -> Normaliser:
        return NullSum(self.weights, capacity, self.group_size, self.log_dependence)

    def rewire(self, graph: Graph, i: Array, j: Array, k: Array, u: Array) -> tuple[Graph, Array]:
        """Toggle the edges from i's clique to j's and to k's: an edge appears, goes or moves."""
        source = graph.links[i] == CLIQUE
        targets = ((graph.links[j] == CLIQUE) | (graph.links[k] == CLIQUE)) & ~source
        toggled = (source[:, None] & targets) | (targets[:, None] & source)
        graph = graph._replace(links=jnp.where(toggled, EDGE - graph.links, graph.links))
        return graph, targets.any() & _is_forest(graph)


def _leaders(graph: Graph) -> Array:
    """The first slot of each clique."""

    def strike(i: Array, leaders: Array) -> Array:
        return leaders & ~((graph.links[i] == CLIQUE) & (graph.slots > jnp.int32(i)))

    return lax.fori_loop(0, graph.size, strike, graph.variants >= 0)


def _is_forest(graph: Graph) -> Array:
    """Whether stripping cliques with at most one edge, again and again, leaves none."""

    def strip(i: Array, left: Array) -> Array:
        return left & ~(graph.at(i) & (((graph.links[i] == EDGE) & left).sum() <= 1))

    def sweep(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        left = lax.fori_loop(0, graph.size, strip, carry[0])
        return left, (left != carry[0]).any()

    return ~lax.while_loop(lambda carry: carry[1], sweep, (_leaders(graph), jnp.bool(True)))[0].any()
