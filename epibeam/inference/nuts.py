"""The kernel inside NumPyro: NUTS on the hyperparameters of the priors, in turn with the graph."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike
from numpyro.distributions import Delta, constraints
from numpyro.infer import NUTS, HMCGibbs, init_to_median
from scipy.special import expit

from epibeam.data.study import Study
from epibeam.errors import InputError
from epibeam.graphs.graph import EMPTY, Graph, State
from epibeam.graphs.priors import Bernoulli, PartitionPrior
from epibeam.inference.chains import Chains
from epibeam.inference.draws import Draws
from epibeam.inference.kernel import Mixture, advance
from epibeam.models.model import Model
from epibeam.models.posterior import Target, log_posterior

SITES = ("_variants", "_links", "_cores", "_log_posterior", "_at_limit", "_has_room")
RESERVED = ("log_posterior", "size", "included", "variant", "n_modules", "n_ld_modules")
STEP = 1e-6  # of a finite difference


class Hyperpriors(NamedTuple):
    """NumPyro models with no arguments, each of which returns a part of the model."""

    log_odds: Callable[[], ArrayLike] | None
    partition: Callable[[], PartitionPrior] | None

    def __call__(self) -> tuple[Any, Any]:
        return self.log_odds and self.log_odds(), self.partition and self.partition()

    def typical(self, study: Study, model: Model) -> Model:
        """The model with the parts that they return at the medians of their priors."""
        with numpyro.handlers.trace() as sites:
            seeded = numpyro.handlers.seed(self.__call__, 0)
            log_odds, partition = numpyro.handlers.substitute(seeded, substitute_fn=init_to_median)()
        if taken := [name for name in sites if name in RESERVED or name.startswith("_")]:
            raise InputError(f"the NumPyro model's site {taken[0]!r} needs another name; results use that one")
        for name, site in sites.items():
            if site["type"] == "sample" and not np.isfinite(site["fn"].log_prob(site["value"])).all():
                raise InputError(f"the NumPyro model's site {name!r} has no finite density at the priors' medians")
        if self.log_odds:
            n = study.n_variants
            if log_odds is None or np.shape(log_odds) not in ((), (n,)) or not np.isfinite(log_odds).all():
                raise InputError(f"the NumPyro model must return finite log odds: one, or one for each of {n} variants")
            model = replace(model, inclusion=Bernoulli(expit(np.asarray(log_odds, float))))
        if self.partition:
            if not (hasattr(partition, "log_count") and hasattr(partition, "log_clique")):
                raise InputError(f"the NumPyro model must return a partition prior, not {partition!r}")
            model.structure.repartitioned(model.structure.bind(study, 8), partition, 8)
            model = replace(model, structure=replace(model.structure, partition=partition))  # type: ignore[type-var]
        return model


class Data(NamedTuple):
    target: Target
    mixture: Mixture
    first: State
    thin: Array


class Held(Delta):
    """A site that only the Gibbs step changes. Calling it discrete keeps NumPyro from re-initialising it."""

    @property
    def support(self) -> constraints.Constraint:
        return constraints.independent(constraints.integer_greater_than(EMPTY), self.event_dim)


class GraphAndNuts(HMCGibbs):
    """An `MCMCKernel` that goes on from warmed-up chains, from each in turn.

    `MCMC.run` may be given `data()`. With `jit_model_args`, that keeps the study out of the compiled code.
    """

    def __init__(self, chains: Chains, hyperpriors: Hyperpriors) -> None:
        if hyperpriors.log_odds and chains.states[0].cores is not None:
            raise InputError(f"NumPyro cannot sample the inclusion prior of {chains.model.name}, which has LD sets")
        self.chains, self.hyperpriors = chains, hyperpriors
        self.given = [self.data()]  # shared with the copies that NumPyro makes
        super().__init__(NUTS(self._joint, init_strategy=init_to_median), self._move_graph, SITES)

    def data(self) -> Data:
        chains = self.chains
        chains.states.append(chains.states.pop(0))
        return Data(chains.target, chains.mixture, jax.device_put(chains.states[-1]), jnp.int64(chains.thin))

    def init(self, rng_key: Array, num_warmup: int, init_params: Any, model_args: tuple, model_kwargs: dict) -> Any:
        if not jax.config.values["jax_enable_x64"]:
            raise InputError("epibeam's kernel needs float64: run MCMC inside `with jax.enable_x64(True)`")
        if jax.random.key_data(rng_key).ndim > 1:
            raise InputError('epibeam\'s kernel cannot be vectorized: use chain_method="sequential"')
        self.given[:] = model_args or [self.data()]
        self._prototype_trace = None  # NumPyro would start every chain from the first one's graph
        return super().init(rng_key, num_warmup, init_params, model_args, model_kwargs)

    def sample(self, state: Any, model_args: tuple, model_kwargs: dict) -> Any:
        # NumPyro shows a Gibbs step no arguments.
        before = self.given[:]
        self.given[:] = model_args or before
        try:
            return super().sample(state, model_args, model_kwargs)
        finally:
            self.given[:] = before

    def draws(self, sites: dict[str, np.ndarray]) -> tuple[Draws | None, dict[str, np.ndarray]]:
        """From samples by chain: the graphs, or None if they ran out of room; and the other sites."""
        *held, log_p, at_limit, has_room = (sites[name] for name in SITES)
        others = {name: values for name, values in sites.items() if name not in SITES}
        return Draws.of(self._state(*held), log_p, at_limit > 0) if has_room.all() else None, others

    def _state(self, variants: Any, links: Any, cores: Any) -> State:
        graph = Graph(variants, links, (variants != EMPTY).sum(axis=-1))
        return State(graph, None if self.chains.states[0].cores is None else cores)

    def _joint(self, data: Data | None = None) -> None:
        target, _, first, _ = data or self.given[0]
        starts = (*_held(first), jnp.float64(0), jnp.int8(0), jnp.int8(1))
        variants, links, cores, *_ = [
            numpyro.sample(name, Held(start, event_dim=start.ndim).mask(False))
            for name, start in zip(SITES, starts, strict=True)
        ]
        log_odds, partition = self.hyperpriors()
        if log_odds is not None:
            log_odds = jnp.broadcast_to(log_odds, self.chains.study.n_variants)
            chosen = jnp.where(variants != EMPTY, log_odds[variants], 0)
            numpyro.factor("_inclusion", chosen.sum() - jax.nn.softplus(log_odds).sum())
        if partition is not None:
            rules, parameters = jax.closure_convert(lambda: self._tuned(target, None, partition).rules)
            numpyro.factor("_graph", _weight(rules, target, self._state(variants, links, cores), parameters))

    def _tuned(self, target: Target, log_odds: Array | None, partition: PartitionPrior | None) -> Target:
        if log_odds is not None:
            target = target._replace(log_odds=target.log_odds.at[: self.chains.study.n_variants].set(log_odds))
        if partition is not None:
            rules = self.chains.model.structure.repartitioned(target.rules, partition, target.capacity)
            target = target._replace(rules=rules)
        return target

    def _move_graph(self, rng_key: Array, gibbs_sites: dict[str, Array], hmc_sites: dict[str, Array]) -> dict:
        target, mixture, _, thin = self.given[0]
        target = self._tuned(target, *numpyro.handlers.substitute(self.hyperpriors.__call__, hmc_sites)())
        *held, _, _, has_room = (gibbs_sites[name] for name in SITES)
        run = advance(jax.random.bits(rng_key, (2,), jnp.uint32), self._state(*held), target, mixture, 1, thin)
        value, at_limit = (part[0] for part in run.log_posterior)
        return dict(zip(SITES, (*_held(run.last), value, jnp.int8(at_limit), has_room & run.has_room), strict=True))


def _held(state: State) -> tuple[Array, Array, Array]:
    return state.graph.variants, state.graph.links, jnp.int32(0) if state.cores is None else state.cores


def _weight(rules: Callable, target: Target, state: State, parameters: list[Array]) -> Array:
    """The state's log posterior under `rules(*parameters)`.

    A normaliser's loops have no reverse derivative, so the gradient is by finite differences. NUTS stays exact
    with any gradient, since it accepts on the value.
    """
    flat, unravel = ravel_pytree(parameters)

    def value(flat: Array, target: Target, state: State) -> Array:
        return log_posterior(target._replace(rules=rules(*unravel(flat))), state).value

    def with_gradient(flat: Array, target: Target, state: State) -> tuple[Array, Array]:
        steps = STEP * (1 + jnp.abs(flat))
        values = lax.map(lambda at: value(at, target, state), jnp.vstack([flat, flat + jnp.diag(steps)]))
        gradient = (values[1:] - values[0]) / steps
        return values[0], jnp.where(jnp.isfinite(gradient), gradient, 0)

    differentiable = jax.custom_vjp(value)
    differentiable.defvjp(with_gradient, lambda gradient, cotangent: (cotangent * gradient, None, None))
    return differentiable(flat, target, state)
