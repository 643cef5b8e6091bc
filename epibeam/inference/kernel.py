"""The Markov kernel: a fixed mixture of moves, accepted on the model's own posterior."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epibeam.graphs.graph import Graph
from epibeam.graphs.structure import Total
from epibeam.inference import moves
from epibeam.inference.proposal import MAX_SET, Proposal
from epibeam.models.model import LogPosterior, Target
from epibeam.runtime import native, when

MOVES = {"birth": 0.13, "death": 0.13, "replace": 0.1, "relink": 0.12, "swap": 0.48, "exchange": 0.02, "rewire": 0.02}
MAX_DRAWS = 256  # in one call


class Run(NamedTuple):
    """What one call of the kernel gives. The leading axis of `draws` and `log_posterior` is the draw."""

    last: Graph
    draws: Graph
    log_posterior: Total
    tried: Array  # (move,), counting only steps that had something to propose
    accepted: Array
    has_room: Array  # False if it stopped early, because the next move might not have fitted
    cells: Array  # genotype cells counted


@native
def advance(seed: Array, graph: Graph, target: Target, proposal: Proposal, n_draws: Array, thin: Array) -> Run:
    """Take `n_draws` draws, `thin` steps apart, as long as every move has room. `seed` is two uint32."""
    key = jax.random.wrap_key_data(seed, impl="threefry2x32")
    posterior = LogPosterior(target)
    nothing = Total(jnp.float64(-jnp.inf), jnp.bool(False))
    record = jax.tree.map(lambda x: jax.new_ref(jnp.zeros((MAX_DRAWS, *x.shape), x.dtype)), (graph, nothing))
    tried, accepted = (jax.new_ref(jnp.zeros(len(MOVES), int)) for _ in range(2))
    thresholds = np.cumsum(list(MOVES.values()))[:-1]

    def has_room(graph: Graph) -> Array:
        return graph.size + MAX_SET <= target.capacity

    def step(state: tuple[Array, Graph, Total]) -> tuple[Array, Graph, Total]:
        i, graph, log_p = state
        u = jax.random.uniform(jax.random.fold_in(key, i), moves.NOISE)
        move = (u[2, -1] >= thresholds).sum()
        branches: list[Callable] = [partial(moves.edit, move), moves.swap, moves.exchange, moves.rewire, _stay]
        branch = jnp.where(i == 0, len(branches) - 1, jnp.maximum(move - moves.RELINK, 0))
        new, ratio = lax.switch(branch, branches, u, graph, proposal, target.rules)

        floor = log_p.value + jnp.log(u[3, -1] / ratio)
        new_log_p = lax.cond(ratio > 0, lambda: posterior(new, floor), lambda: nothing)
        stranded = jnp.isneginf(log_p.value)  # a start with no weight sheds variants until it has some
        accept = (new_log_p.value > floor) | stranded & (ratio > 0) & (new.size < graph.size)
        graph, log_p = lax.cond(accept, lambda: (new, new_log_p), lambda: (graph, log_p))
        tried[move] += (ratio > 0) & (i > 0)
        accepted[move] += accept & (i > 0)

        def keep() -> None:
            for ref, value in zip(jax.tree.leaves(record), jax.tree.leaves((graph, log_p)), strict=True):
                ref[lax.div(i, thin) - 1] = value

        when((lax.rem(i, thin) == 0) & (i > 0), keep)
        return i + 1, graph, log_p

    # Step 0 only evaluates the starting graph, which spares compiling the posterior twice.
    start = (jnp.int64(0), graph, nothing)
    _, last, _ = lax.while_loop(lambda state: (state[0] <= n_draws * thin) & has_room(state[1]), step, start)
    draws, log_posterior = jax.tree.map(lambda ref: ref[...], record)
    return Run(last, draws, log_posterior, tried[...], accepted[...], has_room(last), posterior.cells[...])


def _stay(u: Array, graph: Graph, *_: object) -> moves.Proposed:
    return moves.Proposed(graph, jnp.float64(1))
