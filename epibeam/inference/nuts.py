"""The kernel inside NumPyro: NUTS on the hyperparameters of the inclusion prior, in turn with the graph."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Delta, constraints
from numpyro.infer import MCMC, NUTS, HMCGibbs, init_to_median

from epibeam.errors import InputError
from epibeam.graphs.graph import EMPTY, Graph
from epibeam.inference.chains import Chains
from epibeam.inference.draws import Draws
from epibeam.inference.kernel import advance
from epibeam.inference.proposal import Proposal
from epibeam.models.model import Target

LogOdds = Callable[[], ArrayLike]

SITES = ("_variants", "_links", "_log_posterior", "_at_limit", "_has_room")
RESERVED = ("log_posterior", "size", "included", "variant")
TUNING = 300  # iterations in which NUTS adapts


def typical_log_odds(log_odds: LogOdds, n_variants: int) -> np.ndarray:
    """What a NumPyro model returns at the medians of its priors."""
    with numpyro.handlers.trace() as sites:
        values = numpyro.handlers.substitute(numpyro.handlers.seed(log_odds, 0), substitute_fn=init_to_median)()
    if taken := [name for name in sites if name in RESERVED or name.startswith("_")]:
        raise InputError(f"the NumPyro model's site {taken[0]!r} needs another name; results use that one")
    if values is None or np.shape(values) not in ((), (n_variants,)) or not np.isfinite(values).all():
        raise InputError(
            f"the NumPyro model must return finite log odds: one, or one for each of {n_variants} variants"
        )
    return np.asarray(values, float)


class Held(Delta):
    """A site that only the Gibbs step changes. Calling it discrete keeps NumPyro from re-initialising it."""

    @property
    def support(self) -> constraints.Constraint:
        return constraints.independent(constraints.integer_greater_than(EMPTY), self.event_dim)


class GraphAndNuts(HMCGibbs):
    """An `MCMCKernel`. Run it on the arguments (target, proposal, first graph, steps between draws)."""

    def __init__(self, log_odds: LogOdds, n_variants: int) -> None:
        self.log_odds, self.n_variants = log_odds, n_variants
        self.arguments: list[Any] = []  # shared with the copies that NumPyro makes
        super().__init__(NUTS(self._joint, init_strategy=init_to_median), self._move_graph, SITES)

    def sample(self, state: Any, model_args: tuple, model_kwargs: dict) -> Any:
        # NumPyro shows a Gibbs step no arguments, and closing over the study would compile it in as a constant.
        self.arguments[:] = model_args
        return super().sample(state, model_args, model_kwargs)

    def _joint(self, target: Target, proposal: Proposal, first: Graph, thin: Array) -> None:
        """The graph meets the hyperparameters only through which variants it holds."""
        starts = (first.variants, first.links, jnp.float64(0), jnp.int8(0), jnp.int8(1))
        variants, *_ = [
            numpyro.sample(name, Held(start, event_dim=start.ndim).mask(False))
            for name, start in zip(SITES, starts, strict=True)
        ]
        log_odds = jnp.broadcast_to(self.log_odds(), self.n_variants)
        chosen = jnp.where(variants != EMPTY, log_odds[variants], 0)
        numpyro.factor("_inclusion", chosen.sum() - jax.nn.softplus(log_odds).sum())

    def _move_graph(self, rng_key: Array, gibbs_sites: dict[str, Array], hmc_sites: dict[str, Array]) -> dict:
        target, proposal, _, thin = self.arguments
        log_odds = numpyro.handlers.substitute(self.log_odds, hmc_sites)()
        target = target._replace(log_odds=target.log_odds.at[: self.n_variants].set(log_odds))
        variants, links, _, _, has_room = (gibbs_sites[name] for name in SITES)
        seed = jax.random.bits(rng_key, (2,), jnp.uint32)
        run = advance(seed, Graph(variants, links, (variants != EMPTY).sum()), target, proposal, 1, thin)
        value, at_limit = (part[0] for part in run.log_posterior)
        values = (run.last.variants, run.last.links, value, jnp.int8(at_limit), has_room & run.has_room)
        return dict(zip(SITES, values, strict=True))


def sample_jointly(chains: Chains, log_odds: LogOdds, n_draws: int) -> tuple[Draws, dict[str, np.ndarray]]:
    """Go on from warmed-up chains. Gives the graphs, and the NumPyro model's sites as (chain, draw, ...)."""
    while True:
        kernel = GraphAndNuts(log_odds, chains.study.n_variants)
        mcmc = MCMC(kernel, num_warmup=TUNING, num_samples=n_draws, progress_bar=False, jit_model_args=True)
        runs = []
        for graph in chains.graphs:
            key = jax.random.key(chains.random.integers(1 << 32))
            mcmc.run(key, chains.target, chains.proposal, jax.device_put(graph), jnp.int64(chains.thin))
            runs.append(jax.device_get(mcmc.get_samples()))
        sites = {name: np.stack([run[name] for run in runs]) for name in runs[0]}
        variants, links, log_posterior, at_limit, has_room = (sites.pop(name) for name in SITES)
        if has_room.all():
            return Draws.trimmed(variants, links, log_posterior, at_limit > 0), sites
        chains.grow()
