"""A model is a declaration of parts. Bound to a study, it is a posterior that kernels can evaluate."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from epibeam.data.panel import Panel
from epibeam.data.study import Study
from epibeam.errors import InputError
from epibeam.graphs.graph import Graph, from_networkx
from epibeam.graphs.memo import Memo, SetScores, set_keys
from epibeam.graphs.priors import InclusionPrior
from epibeam.graphs.structure import Rules, Structure, Total, check_traceable, tabulated
from epibeam.models.scores import Score, TableScore
from epibeam.models.sets import set_score
from epibeam.runtime import bucket, jax_settings, native, padded


@dataclass(frozen=True, kw_only=True)
class Model:
    """Pr(X, G | data) ∝ inclusion(X) × the structure's weight of G under the score."""

    inclusion: InclusionPrior
    structure: Structure
    score: Score
    name: str = "custom"

    def log_prob(self, study: Study, graph: nx.Graph) -> float:
        """The log posterior of a graph, as in a fit's `log_posterior`: 0 for the empty one.

        Nodes are variant IDs, and an edge joins each pair that is together. A node's `role` and an edge's
        `kind` default to the structure's first.
        """
        ids, links = from_networkx(graph, self.structure.roles, self.structure.kinds)
        with jax_settings():
            target = self.bind(study, bucket(len(ids), 32))
            state = Graph.of(study.index(ids), links, target.capacity)
            if not target.rules.admits(state):
                raise InputError(f"the graph is not a {type(self.structure).__name__}")
            value, at_limit = jax.device_get(_log_posterior(target, state))
        if at_limit and value == -np.inf and (structure := self.structure.widened()):
            return replace(self, structure=structure).log_prob(study, graph)
        return float(value)

    def bind(self, study: Study, capacity: int, panel: Panel | None = None) -> "Target":
        """The posterior over graphs of up to `capacity` variants. Call it under `jax_settings`."""
        study.require(self.name, kinds=("binary", "categorical"))
        panel = Panel.of(study) if panel is None else panel
        log_odds = tabulated(self.inclusion, "log_odds", (study.n_variants,), study)
        log_size = tabulated(self.inclusion, "log_size", (capacity + 1,), np.arange(capacity + 1), study)
        score = self.score.bind(panel.n_seats)
        for method in ("cell", "total"):
            name, counts = f"{type(score).__name__}.{method}", jnp.ones(panel.n_states, int)
            check_traceable(name, Partial(getattr(type(score), method), score), (2,), counts, jnp.int64(1))
            if not jnp.isfinite(getattr(score, method)(counts, jnp.int64(1))).all():
                raise InputError(f"{name} is not finite for one person in each state")
        return Target(
            panel,
            jax.device_put(padded(log_odds, len(panel.packed), fill=-np.inf)),
            jax.device_put(log_size),
            self.structure.bind(study, capacity),
            jax.device_put(score),
        )


class Target(NamedTuple):
    """All that a kernel sees of a model and a study. One compilation serves all targets of one shape."""

    panel: Panel
    log_odds: Array
    log_size: Array
    rules: Rules
    score: TableScore

    @property
    def capacity(self) -> int:
        return len(self.log_size) - 1


class LogPosterior:
    """Evaluates a target inside one jitted call, and remembers the scores of sets while it does."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.memo = Memo(max(1 << 15, 8 * target.capacity**2), 2)
        self.cells = jax.new_ref(jnp.int64(0))  # roughly how many it has counted
        make = target.rules.normaliser
        self.normaliser = make(target.capacity) if make else lambda *_: Total(jnp.float64(0), jnp.bool(False))

    def scores(self, graph: Graph) -> SetScores:
        def compute(members: Array) -> Array:
            self.cells[...] += 3 ** jnp.minimum(members.sum(), 7)
            score = set_score(self.target.panel, self.target.score, graph.variants, members)
            return score + self.target.rules.log_together(graph.variants, members)

        return SetScores(set_keys(graph.variants), compute, self.memo)

    def log_prior(self, graph: Graph) -> Array:
        def add(slot: Array, total: Array) -> Array:
            return total + self.target.log_odds[graph.variants[slot]]

        return lax.fori_loop(0, graph.size, add, self.target.log_size[graph.size])

    def __call__(self, graph: Graph, floor: Array | float = -jnp.inf) -> Total:
        """The unnormalised log posterior; or any value below `floor`, where it is below that.

        The graph's own null term is part of the normaliser, and so bounds the result without it.
        """
        scores = self.scores(graph)
        alt, null = self.target.rules.log_terms(graph, scores)
        above = self.log_prior(graph) + alt
        total = lax.cond(
            above - null >= floor, lambda: self.normaliser(graph, scores), lambda: Total(null, jnp.bool(False))
        )
        return total._replace(value=jnp.where(jnp.isfinite(above), above - jnp.maximum(null, total.value), -jnp.inf))


@native
def _log_posterior(target: Target, graph: Graph) -> Total:
    return LogPosterior(target)(graph)
