"""The Markov kernel: a mixture of moves, accepted on the model's own posterior."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from epibeam.graphs.graph import Graph, State
from epibeam.graphs.structure import Total
from epibeam.inference import clique_moves, ld_moves, moves
from epibeam.inference.partners import Partners
from epibeam.inference.proposal import MAX_SET, Proposal
from epibeam.inference.trips import BEARINGS, NOTHING, VERDICT, Route, Trip
from epibeam.models.model import MOVE_NOISE, move_name
from epibeam.models.posterior import LogPosterior, Target
from epibeam.runtime import native, when

MOVES = {
    "birth": 0.13,
    "death": 0.13,
    "replace": 0.1,
    "take-over": 0.06,
    "relink": 0.11,
    "swap": 0.43,
    "exchange": 0.02,
    "rewire": 0.02,
}
OWN_MOVE = 0.15  # the weight of each of a model's own moves, beside 1 for those above
MAX_DRAWS, MAX_RECORD = 256, 1 << 23  # draws, and their bytes, in one call


class Mixture(NamedTuple):
    """How the kernel proposes."""

    shares: Array  # of the steps, for each move in the order of `move_weights`
    proposal: Proposal
    partners: Partners | None
    route: Route | None = None  # for a score that has a rough form


class Run(NamedTuple):
    """What one call of the kernel gives. The leading axis of `draws` and `log_posterior` is the draw."""

    last: State
    draws: State
    log_posterior: Total
    tried: Array  # for each move and then for trips, counting only steps that had something to propose
    accepted: Array
    has_room: Array  # False if it stopped early, because the next move might not have fitted
    cells: Array  # genotype cells counted


def move_weights(target: Target, size: float, ld_weight: float) -> list[tuple[str, float]]:
    """Every move's name and weight: those on graphs of about this size, the model's own, and those on LD sets."""
    own = [(move.__name__, weight) for move, weight in _on_cliques(target, size).items()]
    own += [(move_name(move), OWN_MOVE) for move in target.moves]
    on_graphs = {name: target.rules.move_weights.get(name, weight) for name, weight in MOVES.items()}
    on_graphs["death"] = on_graphs["birth"]
    return [*on_graphs.items(), *own, *((name, ld_weight * share) for name, share in ld_moves.LD_MOVES.items())]


def most_draws(state: State) -> int:
    size = max(state.graph.links.size, 0 if state.cores is None else 4 * len(state.cores))
    return int(np.clip(MAX_RECORD // size, 1, MAX_DRAWS))


@native
def advance(seed: Array, state: State, target: Target, mixture: Mixture, n_draws: Array, thin: Array) -> Run:
    """Take `n_draws` draws, `thin` steps apart, as long as every move has room. `seed` is two uint32."""
    key = jax.random.wrap_key_data(seed, impl="threefry2x32")
    route = mixture.route
    posterior = LogPosterior(target, reference=route and route.reference)
    posterior.load(state.cores)
    sets, nothing = posterior.ld_sets, Total(jnp.float64(-jnp.inf), jnp.bool(False))
    record = jax.tree.map(lambda x: jax.new_ref(jnp.zeros((most_draws(state), *x.shape), x.dtype)), (state, nothing))
    tried, accepted = (jax.new_ref(jnp.zeros(len(mixture.shares) + 1, int)) for _ in range(2))
    first_on_sets = len(MOVES) + len(_on_cliques(target)) + len(target.moves)

    def has_room(graph: Graph) -> Array:
        return graph.size + MAX_SET <= target.capacity

    def current(graph: Graph) -> State:
        return State(graph, sets.core[...] if sets else None)

    def step(carry: tuple[Array, Graph, Total, Trip | None]) -> tuple[Array, Graph, Total, Trip | None]:
        """A move; or at step 0, and for what a trip has due, a stay, which spares compiling the posterior again."""
        i, graph, log_p, trip = carry
        due = trip.due if trip else jnp.int64(NOTHING)
        plain, is_last = route.pace.is_plain(i) if route else jnp.bool(True), lax.rem(i, thin) == 0
        u = jax.random.uniform(jax.random.fold_in(key, jnp.where(due == NOTHING, i, ~i)), moves.NOISE)
        move = moves.draw_index(mixture.shares, u[2, -1])
        branches: list[Callable] = [partial(moves.edit, move), moves.swap, moves.exchange, moves.rewire]
        branches += [*_on_cliques(target), *(partial(_own, own) for own in target.moves), _stay]
        branch = jnp.where((i == 0) | (due != NOTHING), len(branches) - 1, jnp.maximum(move - moves.RELINK, 0))
        new, ratio = lax.switch(branch, branches, u, graph, mixture.proposal, target.rules)
        if sets and mixture.partners:
            kind, start = jnp.where(i == 0, -1, move - first_on_sets), ld_moves.Planned(new, ratio, jnp.int64(0))
            new, ratio, changes = ld_moves.propose(kind, u[0], start, sets, mixture.partners, target.rules)
            sets.apply(changes)

        level, rough = (trip.level(plain, log_p), trip.is_rough(plain)) if trip else (log_p.value, False)
        floor = level + jnp.log(u[3, -1] / ratio)
        new_log_p = lax.cond(ratio > 0, lambda: posterior(new, floor, rough=rough), lambda: nothing)
        stranded = jnp.isneginf(level)  # a start with no weight sheds variants until it has some
        accept = (new_log_p.value > floor) | stranded & (ratio > 0) & (new.size < graph.size)
        if sets:
            sets.undo(changes * ~accept)
        kind, counts = jnp.where(due == VERDICT, len(mixture.shares), move), (i > 0) & (due != BEARINGS)
        tried[kind] += (ratio > 0) & counts
        accepted[kind] += accept & counts

        if route and trip:
            turns = (route.pace.is_plain(i + 1) != plain) | is_last & ~plain
            graph, log_p, trip = trip.after(plain, turns, accept, (graph, log_p), (new, new_log_p))
        else:
            graph, log_p = lax.cond(accept, lambda: (new, new_log_p), lambda: (graph, log_p))

        def keep() -> None:
            values = current(graph), trip.true if trip else log_p
            for ref, value in zip(jax.tree.leaves(record), jax.tree.leaves(values), strict=True):
                ref[lax.div(i, thin) - 1] = value

        finished = trip.due == NOTHING if trip else True
        when(is_last & (i > 0) & finished, keep)
        return i + finished, graph, log_p, trip

    start = (jnp.int64(0), state.graph, nothing, route and Trip.at(state.graph, nothing, nothing))
    _, last, *_ = lax.while_loop(lambda carry: (carry[0] <= n_draws * thin) & has_room(carry[1]), step, start)
    draws, log_posterior = jax.tree.map(lambda ref: ref[...], record)
    return Run(current(last), draws, log_posterior, tried[...], accepted[...], has_room(last), posterior.work())


def _on_cliques(target: Target, size: float = 0) -> dict[Callable, float]:
    return clique_moves.weighted(size) if target.rules.styled else {}


def _own(move: Partial, u: Array, graph: Graph, *_: object) -> moves.Proposed:
    new, ratio = move(u.ravel()[:MOVE_NOISE], graph)
    return moves.Proposed(jax.tree.map(lambda x, like: x.astype(like.dtype), new, graph), jnp.float64(ratio))


def _stay(u: Array, graph: Graph, *_: object) -> moves.Proposed:
    return moves.Proposed(graph, jnp.float64(1))
