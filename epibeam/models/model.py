"""A model is a declaration of parts. Bound to a study, it is a posterior that kernels can evaluate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import cast

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
from jax import Array
from jax.tree_util import Partial

from epibeam.data.panel import Panel
from epibeam.data.study import Study
from epibeam.errors import InputError, positive
from epibeam.graphs.graph import Graph, State, from_networkx
from epibeam.graphs.priors import InclusionPrior
from epibeam.graphs.structure import Structure, admits, check_traceable, tabulated
from epibeam.models.posterior import LogPosterior, Target, log_posterior
from epibeam.models.scores import Dirichlet, Score, TableScore, WholeScore, for_table
from epibeam.runtime import bucket, jax_settings, padded

Move = Callable[[Array, Graph], tuple[Graph, Array]]

MOVE_NOISE = 12  # uniforms for a user's move


@dataclass(frozen=True, kw_only=True)
class Model:
    """Pr(X, G | data) ∝ inclusion(X) × the structure's weight of G under the score.

    `moves` join the kernel's own. Each takes 12 uniform numbers and a graph, and gives a new graph and the ratio
    q(back) / q(forth). `budget` scales the cap on a fit's work.
    """

    inclusion: InclusionPrior
    structure: Structure
    score: Score | WholeScore
    moves: Sequence[Move] = ()
    budget: float = 1.0
    name: str = "custom"

    def __post_init__(self) -> None:
        positive("a model's budget", self.budget)

    def _repr_html_(self) -> str:
        from epibeam.report.notebook import model_html  # only notebooks need the templates

        return model_html(self)

    def log_prob(self, study: Study, graph: nx.Graph) -> float:
        """The log posterior of a graph, as in a fit's `log_posterior`: 0 for the empty one.

        Nodes are variant IDs, and an edge joins each pair that is together. A node's `role` and an edge's
        `kind` default to the structure's first. An LD set is a core with an edge to each node whose role is
        "peripheral". The core of an LD module has the role "ld_core".
        """
        ids, links, cores = from_networkx(graph, self.structure.roles, self.structure.kinds)
        with jax_settings():
            target = self.bind(study, bucket(len(ids), 32))
            slots, all_cores = Graph.of(study.index(ids), links, target.capacity), target.own_cores()
            if not admits(target.rules, slots) or (cores and all_cores is None):
                raise InputError(f"the graph is not a {type(self.structure).__name__}")
            if cores and all_cores is not None:
                all_cores = all_cores.at[study.index(list(cores))].set(
                    study.index(list(cores.values())).astype(np.int32)
                )
            value, at_limit = jax.device_get(log_posterior(target, State(slots, all_cores)))
        if at_limit and value == -np.inf and (structure := self.structure.widened()):
            return replace(self, structure=structure).log_prob(study, graph)
        return float(value)

    def bind(self, study: Study, capacity: int, panel: Panel | None = None) -> Target:
        """The posterior over graphs of up to `capacity` variants. Call it under `jax_settings`."""
        if isinstance(self.score, WholeScore):
            whole, of_tables = self.score.bind_whole(study, self.structure, capacity), cast(Score, Dirichlet())
        else:
            study.require(self.name, kinds=("binary", "categorical"))
            whole, of_tables = None, self.score
        panel = Panel.of(study) if panel is None else panel
        log_odds = tabulated(self.inclusion, "log_odds", (study.n_variants,), study)
        log_size = tabulated(self.inclusion, "log_size", (capacity + 1,), np.arange(capacity + 1), study)
        score, rules = of_tables.bind(panel.n_seats), self.structure.bind(study, capacity)
        if _is_users(score):
            _check_score(score, panel.n_states)
        moves = tuple(move if isinstance(move, Partial) else Partial(move) for move in self.moves)
        tables = jax.device_put(
            (padded(log_odds, len(panel.packed), fill=-np.inf), log_size, rules, score, whole, moves, np.True_)
        )
        target = Target(panel, *tables)

        graph = Graph.of([0], [[1]], capacity)
        for move in moves:
            shapes = jax.tree.map(jnp.shape, (graph, 0))
            check_traceable(f"the move {move_name(move)}", move, shapes, jnp.zeros(MOVE_NOISE), graph)
        if _is_users(rules):
            _check_rules(target, graph)
        return target


def move_name(move: Partial) -> str:
    return getattr(move.func, "__name__", type(move.func).__name__)


def _is_users(part: object) -> bool:
    """Only those are checked, since tracing takes time."""
    return not type(part).__module__.startswith("epibeam.")


def _check_score(score: TableScore, n_states: int) -> None:
    counts, k = jnp.ones(n_states, int), jnp.int64(1)
    own = for_table(score, lambda: counts)
    for method in ("cell", "total"):
        name = f"{type(own).__name__}.{method}"
        check_traceable(name, Partial(getattr(type(own), method), own), (2,), counts, k)
        if not jnp.isfinite(getattr(own, method)(counts, k)).all():
            raise InputError(f"{name} is not finite for one person in each state")


def _check_rules(target: Target, graph: Graph) -> None:
    name, slot = type(target.rules).__name__, jnp.int64(0)
    attach = Partial(type(target.rules).attach, target.rules)
    check_traceable(f"{name}.attach", attach, (target.capacity,), graph, slot, slot)
    if attach(graph, slot, slot).dtype != np.int8:
        raise InputError(f"{name}.attach must give int8")
    check_traceable(f"{name}.log_terms", Partial(_log_terms), (2,), target, graph)
    for size, start in enumerate((graph.remove(slot)[0], graph)):
        if not (jax.jit(_log_terms)(target, start) < np.inf).all():
            raise InputError(f"{name}.log_terms gave NaN or +inf for a graph of {size} variants")


def _log_terms(target: Target, graph: Graph) -> Array:
    return target.rules.log_terms(graph, LogPosterior(target).scores(graph))
