"""Fits under `numpyro.infer.MCMC`, with priors on the priors."""

from collections.abc import Callable

import jax
import numpy as np
from jax.typing import ArrayLike
from numpyro.infer import MCMC

from epibeam.data.study import Study
from epibeam.diagnostics.export import InferenceData
from epibeam.errors import InputError
from epibeam.fitting import Fit, check_options
from epibeam.graphs.priors import PartitionPrior
from epibeam.inference.nuts import Data, GraphAndNuts, Hyperpriors
from epibeam.models.model import Model
from epibeam.models.published import beam3
from epibeam.runtime import jax_settings, on_all_cores

TUNING = 300  # iterations in which NUTS adapts


class GraphKernel(GraphAndNuts):
    """A NumPyro `MCMCKernel` for a model's graph. Making one searches the study and warms up `chains` chains.

    `log_odds` and `partition` are NumPyro models with no arguments, whose sites NUTS samples in turn with the graph.
    The first returns the variants' prior log odds of association, and the second a partition prior. Each takes the
    place of the model's own.
    """

    def __init__(
        self,
        study: Study,
        model: Model | None = None,
        *,
        log_odds: Callable[[], ArrayLike] | None = None,
        partition: Callable[[], PartitionPrior] | None = None,
        chains: int = 4,
        seed: int = 0,
    ) -> None:
        hyperpriors = Hyperpriors(log_odds, partition)
        with jax_settings():
            self.fit = Fit(study, hyperpriors.typical(study, model or beam3()), chains, seed, progress=False)
            super().__init__(self.fit.chains, hyperpriors)

    def results(self, mcmc: MCMC) -> InferenceData:
        """A finished run, as `fit` would return it. The NumPyro sites join `posterior` and the verdict."""
        draws, sites = self.draws(jax.device_get(mcmc.get_samples(group_by_chain=True)))
        if draws is None:
            with jax_settings():
                self.chains.grow()
            raise InputError("the graph outgrew the kernel, which now has more room: run a new MCMC on it")
        with jax_settings():
            return self.fit.results(self.fit.judged(draws, sites), draws.shape[1])


def fit_hierarchical(
    study: Study,
    log_odds: Callable[[], ArrayLike] | None = None,
    model: Model | None = None,
    *,
    partition: Callable[[], PartitionPrior] | None = None,
    chains: int = 4,
    draws: int = 1000,
    seed: int = 0,
) -> InferenceData:
    """`fit` with priors on the priors, for a fixed number of draws. The arguments are those of `GraphKernel`."""
    check_options(draws=draws)
    kernel = GraphKernel(study, model, log_odds=log_odds, partition=partition, chains=chains, seed=seed)

    @jax.jit  # or MCMC would trace and compile again for each chain
    def chain(job: tuple[jax.Array, Data]) -> dict[str, jax.Array]:
        mcmc = MCMC(kernel, num_warmup=TUNING, num_samples=draws, progress_bar=False, jit_model_args=True)
        mcmc.run(jax.random.key(job[0]), job[1])
        return mcmc.get_samples()

    with jax_settings():
        while True:
            with kernel.fit.phase("sampling"):
                jobs = [(key, kernel.data()) for key in kernel.chains.random.integers(1 << 32, size=chains)]
                runs = on_all_cores(chain.lower(jobs[0]).compile(), jobs)
                kept, sites = kernel.draws({name: np.stack([run[name] for run in runs]) for name in runs[0]})
            if kept is not None:
                return kernel.fit.results(kernel.fit.judged(kept, sites), draws)
            kernel.chains.grow()
