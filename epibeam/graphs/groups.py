"""BEAM1's structure: an associated variant is marginal, or is in the one joint group (Zhang and Liu 2007)."""

from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from epibeam.data.study import Study
from epibeam.graphs.graph import Graph
from epibeam.graphs.memo import ALT, SetScores
from epibeam.graphs.spacing import Spacing
from epibeam.graphs.structure import Rules, Structure, tabulated
from epibeam.runtime import by_variant, maybe

MARGINAL, JOINT = 1, 2


class Background(Protocol):
    def log_scores(self, study: Study) -> ArrayLike:
        """(variant, 3): each variant's log score b_j by itself among controls, cases and everyone."""


@dataclass(frozen=True)
class Groups(Structure):
    """Π_marginal b_j(cases) b_j(controls) · s(M) Π_{j in M} b_j(controls), over Π b_j(everyone).

    M is the joint group, and s its score with association. The two roles are equally likely beforehand. M holds
    at most floor(log3 cases) - 1 variants, no two of them less than `spacing` base pairs apart.
    """

    background: Background
    spacing: int = 1_000_000

    roles = ("marginal", "joint")
    kinds = ("joint",)

    def bind(self, study: Study, capacity: int) -> "GroupRules":
        controls, cases, everyone = tabulated(self.background, "log_scores", (study.n_variants, 3), study).T
        own = np.column_stack([cases + controls, controls]) - everyone[:, None] - np.log(2)
        most = len(np.base_repr(int(study.trait.sum()), 3)) - 2
        return GroupRules(Spacing.of(study, self.spacing), *jax.device_put((by_variant(own), np.int64(max(most, 0)))))


class TwoGroups(Rules):
    """How variants enter and leave the two groups, whatever those weigh."""

    spacing: Spacing

    ways = 2

    def attach(self, graph: Graph, anchor: Array, way: Array) -> Array:
        return jnp.where(graph.at(graph.size), MARGINAL + way, joint_group(graph) * way).astype(jnp.int8)

    def row_weight(self, graph: Graph, anchors: Array, ways: Array, row: Array) -> Array:
        return anchors.sum() * ways[row[graph.size] - MARGINAL]

    def rewire(self, graph: Graph, i: Array, j: Array, k: Array, u: Array) -> tuple[Graph, Array]:
        """Let two variants change roles at once, so that a pair enters or leaves the group whole."""
        joint = joint_group(graph) ^ (graph.at(i) | graph.at(j))
        roles = (graph.variants >= 0) * (MARGINAL + joint)
        links = jnp.where(jnp.eye(len(joint), dtype=bool), roles, joint[:, None] & joint)
        return graph._replace(links=links.astype(jnp.int8)), i != j

    def log_joint(self, graph: Graph, scores: SetScores, most: Array | int) -> Array:
        """The joint group's score with association, or -inf if it is crowded or has more than `most`."""
        joint = joint_group(graph)
        allowed = jnp.where(joint.sum() <= most, self.spacing.log_weight(graph.variants, joint), -jnp.inf)
        return maybe(joint.any() & (allowed == 0), lambda _: scores.of(joint)[ALT], jnp.float64(allowed))


class GroupRules(TwoGroups):
    own: Array  # (variant, role): the log weight that does not depend on the other variants
    most: Array

    pairs_cost = 1 / 250  # links are only copied

    def log_terms(self, graph: Graph, scores: SetScores) -> Array:
        def add(slot: Array, total: Array) -> Array:
            return total + self.own[graph.variants[slot], graph.links[slot, slot] - 1]

        return jnp.stack([lax.fori_loop(0, graph.size, add, self.log_joint(graph, scores, self.most)), 0])


def joint_group(graph: Graph) -> Array:
    return graph.roles == JOINT
