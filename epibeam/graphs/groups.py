"""BEAM1's structure: an associated variant is marginal, or is in the one joint group (Zhang and Liu 2007)."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from epibeam.data.study import Study
from epibeam.errors import InputError
from epibeam.graphs.graph import Graph
from epibeam.graphs.memo import ALT, SetScores
from epibeam.graphs.structure import tabulated
from epibeam.runtime import bucket, padded

MARGINAL, JOINT = 1, 2


class Background(Protocol):
    def log_scores(self, study: Study) -> ArrayLike:
        """(variant, 3): each variant's log score b_j by itself among controls, cases and everyone."""


@dataclass(frozen=True)
class Groups:
    """Π_marginal b_j(cases) b_j(controls) · s(M) Π_{j in M} b_j(controls), over Π b_j(everyone).

    M is the joint group, and s its score with association. The two roles are equally likely beforehand. M holds
    at most floor(log3 cases) - 1 variants, no two of them less than `spacing` base pairs apart.
    """

    background: Background
    spacing: int = 1_000_000

    roles = ("marginal", "joint")
    kinds = ("joint",)

    def __post_init__(self) -> None:
        if self.spacing < 0:
            raise InputError(f"the spacing must not be negative, as {self.spacing} is")

    def bind(self, study: Study, capacity: int) -> "GroupRules":
        controls, cases, everyone = tabulated(self.background, "log_scores", (study.n_variants, 3), study).T
        own = np.column_stack([cases + controls, controls]) - everyone[:, None] - np.log(2)
        most = len(np.base_repr(int(study.trait.sum()), 3)) - 2
        rows = bucket(study.n_variants, 1 << 14)
        arrays = (padded(own, rows), padded(study.places(), rows), np.int64(self.spacing), np.int64(max(most, 0)))
        return GroupRules(*jax.device_put(arrays))

    def widened(self) -> None:
        return None


class GroupRules(NamedTuple):
    own: Array  # (variant, role): the log weight that does not depend on the other variants
    places: Array
    spacing: Array
    most: Array

    @property
    def ways(self) -> int:
        return 2

    @property
    def normaliser(self) -> None:
        return None

    def attach(self, graph: Graph, anchor: Array, way: Array) -> Array:
        return jnp.where(graph.at(graph.size), MARGINAL + way, _joint(graph) * way).astype(jnp.int8)

    def admits(self, graph: Graph) -> Array:
        joint = _joint(graph)
        return ((graph.links == (joint[:, None] & joint)) | jnp.eye(len(joint), dtype=bool)).all()

    def log_together(self, variants: Array, members: Array) -> Array:
        """The spacing rule."""

        def crowded(i: Array, found: Array) -> Array:
            near = jnp.abs(self.places[variants] - self.places[variants[i]]) < self.spacing
            return found | members[i] & ((near & members).sum() > 1)

        return jnp.where(lax.fori_loop(0, len(members), crowded, False), -jnp.inf, 0)

    def log_terms(self, graph: Graph, scores: SetScores) -> Array:
        def add(slot: Array, total: Array) -> Array:
            return total + self.own[graph.variants[slot], graph.links[slot, slot] - 1]

        joint = _joint(graph)
        scored = joint.any() & (joint.sum() <= self.most)
        together = lax.cond(scored, lambda: scores.of(joint)[ALT], lambda: jnp.where(joint.any(), -jnp.inf, 0))
        return jnp.stack([lax.fori_loop(0, graph.size, add, together), 0])

    def rewire(self, graph: Graph, i: Array, j: Array, k: Array) -> tuple[Graph, Array]:
        """Let two variants change roles at once, so that a pair enters or leaves the group whole."""
        joint = _joint(graph) ^ (graph.at(i) | graph.at(j))
        roles = (graph.variants >= 0) * (MARGINAL + joint)
        links = jnp.where(jnp.eye(len(joint), dtype=bool), roles, joint[:, None] & joint)
        return graph._replace(links=links.astype(jnp.int8)), i != j


def _joint(graph: Graph) -> Array:
    return (graph.links == JOINT).any(axis=0)
