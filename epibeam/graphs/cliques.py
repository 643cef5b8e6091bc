"""Cliques with no edges, each with a shape and a scale for its effect on the trait."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epibeam.data.study import Study
from epibeam.errors import InputError, positive
from epibeam.graphs.graph import EMPTY, Graph
from epibeam.graphs.memo import SetScores
from epibeam.graphs.priors import PartitionPrior, PitmanYor, partition_tables
from epibeam.graphs.shapes import LARGEST, SHAPES, Shape, log_shape_priors
from epibeam.graphs.structure import Rules, Structure, tabulated, traced

Clique = tuple[int, ...]

MOST_ROLES = 24


@dataclass(frozen=True)
class Cliques(Structure):
    """partition(cliques) · Π_cliques Pr(shape) Pr(scale), for cliques of up to five. It needs a score of whole graphs.

    The scales are equally likely. `scales` are log odds, and `quantitative_scales` are residual standard deviations.
    A role such as "table:2" names a clique's shape, and its scale by number.
    """

    partition: PartitionPrior = field(default_factory=PitmanYor)
    shapes: Sequence[Shape] = SHAPES
    scales: Sequence[float] = (1.0, 4.0)
    quantitative_scales: Sequence[float] = (0.25, 1.0)

    kinds = ("clique",)

    def __post_init__(self) -> None:
        log_shape_priors(self.shapes)
        if not (len(self.scales) == len(self.quantitative_scales) and 0 < len(self.roles) <= MOST_ROLES):
            raise InputError(f"Cliques needs as many scales of each kind, and at most {MOST_ROLES} shapes × scales")
        for scale in (*self.scales, *self.quantitative_scales):
            positive("the scales", scale)

    @property
    def roles(self) -> tuple[str, ...]:  # type: ignore[override]
        names = ("_".join(shape.name.split()) for shape in self.shapes)
        return tuple(f"{name}:{i + 1}" for name in names for i in range(len(self.scales)))

    def bind(self, study: Study, capacity: int) -> "CliqueRules":
        by_role = log_shape_priors(self.shapes).repeat(len(self.scales), axis=1) - np.log(len(self.scales))
        return CliqueRules(*jax.device_put((*partition_tables(self.partition, capacity, tabulated), by_role)))

    def repartitioned(self, rules: "CliqueRules", partition: PartitionPrior, capacity: int) -> "CliqueRules":
        count, size = partition_tables(partition, capacity, traced)
        return replace(rules, count=count, size=size)


class CliqueRules(Rules):
    count: Array  # (variants, cliques)
    size: Array
    role: Array  # (2, role): for one variant, and for several

    move_weights: ClassVar = {
        "birth": 0.24,
        "replace": 0.04,
        "take-over": 0.02,
        "swap": 0.24,
        "exchange": 0,
        "rewire": 0,
    }

    @property
    def ways(self) -> int:  # type: ignore[override]
        return self.role.shape[1]

    def attach(self, graph: Graph, anchor: Array, way: Array) -> Array:
        role = jnp.where(anchor == graph.size, way + 1, graph.links[anchor, anchor])
        return jnp.where(graph.at(graph.size), role, graph.links[anchor] > 0).astype(jnp.int8)

    def row_weight(self, graph: Graph, anchors: Array, ways: Array, row: Array) -> Array:
        joining = (anchors * ((row > 0) & ~graph.at(graph.size))).sum() * ways.sum()
        return jnp.where(joining > 0, joining, anchors[graph.size] * ways[row[graph.size] - 1])

    def log_terms(self, graph: Graph, scores: SetScores) -> Array:
        def add(sums: tuple[Array, Array], members: Array, role: Array) -> tuple[Array, Array]:
            k = members.sum()
            weight = self.size[k] + self.role[jnp.int32(k > 1), role - 1]
            return sums[0] + jnp.where(k <= LARGEST, weight, -jnp.inf), sums[1] + 1

        total, n_cliques = graph.fold_cliques(add, (jnp.float64(0), jnp.int64(0)))
        return jnp.stack([total + lax.select(graph.size > 0, self.count[graph.size, n_cliques], 0.0), 0])

    def restyle(self, graph: Graph, slot: Array, way: Array) -> Graph:
        own = (graph.links[slot] > 0) & (graph.slots[:, None] == graph.slots)
        return graph._replace(links=jnp.where(own, jnp.int8(way + 1), graph.links))


def cliques_of(graphs: Graph) -> Iterator[tuple[int, Clique, int]]:
    """Each graph's cliques by first slot, as the graph's number, the variants in order, and the role."""
    variants, linked = np.asarray(graphs.variants), np.asarray(graphs.links) > 0
    first = (linked.argmax(axis=2) == np.arange(variants.shape[1])) & (variants != EMPTY)
    rows = np.sort(np.where(linked, variants[:, None], EMPTY)[first]).tolist()
    roles = np.diagonal(graphs.links, axis1=1, axis2=2)[first].tolist()
    for graph, row, role in zip(np.nonzero(first)[0].tolist(), rows, roles, strict=True):
        yield graph, tuple(v for v in row if v != EMPTY), role
