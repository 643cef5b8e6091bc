"""A model bound to a study, and its evaluation inside a kernel."""

from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from epibeam.data.panel import Panel
from epibeam.graphs.graph import Graph, State
from epibeam.graphs.ld_sets import LDSets
from epibeam.graphs.memo import Memo, SetScores, set_keys
from epibeam.graphs.structure import Rules, Total
from epibeam.models.scores import BoundWhole, Guided, TableScore
from epibeam.models.sets import conditional_gain, set_score
from epibeam.runtime import maybe, native


class Target(NamedTuple):
    """All that a kernel sees of a model and a study. One compilation serves all targets of one shape."""

    panel: Panel
    log_odds: Array
    log_size: Array
    rules: Rules
    score: TableScore
    whole: BoundWhole | Guided | None
    moves: tuple[Partial, ...]
    across_sets: Array  # False while only the graph on one set of variants is sampled, which needs no normaliser

    @property
    def capacity(self) -> int:
        return len(self.log_size) - 1

    @property
    def set_score(self) -> Partial:
        return Partial(set_score, self.panel, self.score)

    def own_cores(self) -> Array | None:
        """`State.cores` with no LD set."""
        weights = self.rules.ld_weights()
        return None if weights is None else jnp.arange(len(weights.log_odds), dtype=jnp.int32)


class LogPosterior:
    """Evaluates a target inside one jitted call, and remembers the scores of sets while it does."""

    def __init__(self, target: Target, *, rows: int = 1 << 15, reference: Any = None) -> None:
        self.target, self.has_rough_form = target, reference is not None
        pairs = target.capacity**2 * target.rules.normalised  # a sum over graphs scores them all
        self.memo, self.derived = Memo(max(rows, 8 * pairs), 2), Memo(rows // 2, 1, nested=True)
        self.cells = jax.new_ref(jnp.int64(0))
        self.normaliser = target.rules.normaliser(target.capacity)
        whole = cast(Guided, target.whole).about(reference) if self.has_rough_form else target.whole
        self.evidence = None if whole is None else whole.open(target.capacity)
        weights = target.rules.ld_weights()
        self.ld_sets = weights and LDSets(weights, partial(conditional_gain, target.panel, target.score))

    def load(self, cores: Array | None) -> None:
        if self.ld_sets and cores is not None:
            self.ld_sets.load(cores)

    def scores(self, graph: Graph) -> SetScores:
        def compute(members: Array) -> Array:
            self.cells[...] += 3 ** jnp.minimum(members.sum(), 7)
            score = self.target.set_score(graph.variants, members)
            return score + self.target.rules.log_together(graph.variants, members)

        return SetScores(set_keys(graph.variants), compute, self.memo, self.derived, self.ld_sets)

    def log_prior(self, graph: Graph) -> Array:
        def add(slot: Array, total: Array) -> Array:
            return total + self.target.log_odds[graph.variants[slot]]

        return lax.fori_loop(0, graph.size, add, self.target.log_size[graph.size])

    def whole(self, graph: Graph, rest: Array, floor: Array | float, rough: Array | bool = False) -> Total:
        """What a score of whole graphs adds to the `rest` of the log posterior."""
        nothing = Total(jnp.float64(0), jnp.bool(False))
        if self.evidence is None:
            return nothing
        evidence = partial(self.evidence, rough=rough) if self.has_rough_form else self.evidence
        return maybe(jnp.isfinite(rest), lambda _: evidence(graph, floor - rest), nothing)

    def work(self) -> Array:
        """Roughly how many genotype cells the evaluations so far would have counted."""
        return self.cells[...] + (0 if self.evidence is None else self.evidence.cells)

    def __call__(self, graph: Graph, floor: Array | float = -jnp.inf, *, rough: Array | bool = False) -> Total:
        """The unnormalised log posterior; or any value below `floor`, where it is below that.

        The graph's own null term is part of the normaliser, and so bounds the result without it. `rough` counts
        only where a reference was given.
        """
        scores = self.scores(graph)
        alt, null = self.target.rules.log_terms(graph, scores)
        above, total = self.log_prior(graph) + alt, Total(null * self.target.across_sets, jnp.bool(False))
        if (normaliser := self.normaliser) is not None:
            needed = (above - null >= floor) & self.target.across_sets
            found = lax.cond(needed, lambda: normaliser(graph, scores), lambda: total)
            total = found._replace(value=jnp.maximum(found.value, total.value))
        value = jnp.where(jnp.isfinite(above), above - total.value, -jnp.inf)
        whole = self.whole(graph, value, floor, rough)
        return Total(value + whole.value, total.at_limit | whole.at_limit)


@native
def log_posterior(target: Target, state: State) -> Total:
    posterior = LogPosterior(target, rows=1 << 10)
    posterior.load(state.cores)
    return posterior(state.graph)
