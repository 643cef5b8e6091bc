"""Fits: warm up, sample until the chains have converged, and export."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike
from scipy.special import expit
from tqdm import tqdm

from epibeam import __version__
from epibeam.data.study import Study
from epibeam.diagnostics import convergence
from epibeam.diagnostics.export import FORMAT, InferenceData, export
from epibeam.diagnostics.loci import Loci, find_loci
from epibeam.errors import InputError
from epibeam.graphs.priors import Bernoulli
from epibeam.inference.chains import LEAST_DRAWS, Chains
from epibeam.inference.draws import Draws
from epibeam.inference.kernel import MOVES
from epibeam.models.model import Model
from epibeam.models.published import beam3
from epibeam.runtime import jax_settings

FIRST_DRAWS, MOST_DRAWS = 400, 2000  # for each chain, in one attempt
SLOWER = 4
LIMITS = {"chains": (1, 64), "draws": (LEAST_DRAWS, 1_000_000), "seed": (0, 2**63 - 1)}


class Sample(NamedTuple):
    """Draws, with any hyperparameters beside them, and how well they have mixed."""

    draws: Draws
    hyperparameters: dict[str, np.ndarray]
    mixing: dict[str, dict[str, float | None]]
    loci: Loci | None
    faults: list[str]


def fit(
    study: Study,
    model: Model | None = None,
    *,
    chains: int = 4,
    draws: int | None = None,
    seed: int = 0,
    progress: bool = False,
) -> InferenceData:
    """Sample a model's posterior; beam3's by default. The same seed gives the same draws.

    `draws` fixes the draws kept for each chain. Without it, sampling goes on until the chains have converged
    or reach the cap in docs/sampling.md. `run_record(idata)["converged"]` says which.
    """

    def sample(sampler: Chains) -> Sample:
        return _until_converged(sampler) if draws is None else _judged(sampler, sampler.sample(draws), {})

    return _run(study, model or beam3(), sample, chains, draws, seed, progress)


def fit_hierarchical(
    study: Study,
    log_odds: Callable[[], ArrayLike],
    model: Model | None = None,
    *,
    chains: int = 4,
    draws: int = 1000,
    seed: int = 0,
) -> InferenceData:
    """`fit` with priors on the inclusion prior, which NUTS samples in turn with the graph.

    `log_odds` is a NumPyro model with no arguments. It returns the variants' prior log odds of association,
    and takes the place of the model's own inclusion prior. Its sites join `idata.posterior` and the verdict.
    """
    from epibeam.inference import nuts  # NumPyro is slow to import

    with jax_settings():
        typical = Bernoulli(expit(nuts.typical_log_odds(log_odds, study.n_variants)))

    def sample(sampler: Chains) -> Sample:
        return _judged(sampler, *nuts.sample_jointly(sampler, log_odds, draws))

    return _run(study, replace(model or beam3(), inclusion=typical), sample, chains, draws, seed, progress=False)


def check_options(**options: Any) -> None:
    for name, value in options.items():
        least, most = LIMITS[name]
        if not (isinstance(value, Integral) and least <= int(value) <= most):
            raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value}")


def _run(
    study: Study,
    model: Model,
    sample: Callable[[Chains], Sample],
    chains: int,
    draws: int | None,
    seed: int,
    progress: bool,
) -> InferenceData:
    check_options(chains=chains, draws=FIRST_DRAWS if draws is None else draws, seed=seed)
    seconds: dict[str, float] = {}

    with jax_settings(), tqdm(unit=" draws", leave=False, disable=not progress) as bar:

        @contextmanager
        def phase(name: str) -> Iterator[None]:
            bar.reset()
            bar.set_description(name)
            start = time.perf_counter()
            yield
            seconds[name] = round(time.perf_counter() - start, 3)

        with phase("search"):
            sampler = Chains(study, model, chains, seed, bar.update)
        with phase("warm-up"):
            sampler.warm_up()
        with phase("sampling"):
            kept = sample(sampler)
        loci = kept.loci or find_loci(study, sampler.panel, kept.draws)

    at_limit = float(kept.draws.at_limit.mean())
    faults = kept.faults + convergence.limit_faults(at_limit)
    moves = zip(MOVES, sampler.accepted, sampler.tried, strict=True)
    record = {
        "format": FORMAT,
        "version": __version__,
        "model": model.name,
        "options": {"chains": int(chains), "draws": draws and int(draws)},
        "seed": int(seed),
        "qc": study.counts(),
        "notes": list(study.notes),
        "converged": not faults,
        "stopped": "draws" if draws else "cap" if kept.faults else "converged",
        "faults": faults,
        "share_at_limit": at_limit,
        "mixing": kept.mixing,
        "draws": kept.draws.shape[1],
        "steps_per_draw": sampler.thin,
        "acceptance": {move: round(accepted / tried, 4) for move, accepted, tried in moves if tried},
        "search": sampler.search.coverage,
        "timings": seconds,
    }
    return export(study, model.structure, kept.draws, kept.hyperparameters, loci, record)


def _until_converged(sampler: Chains) -> Sample:
    """Lengthen the run. If that is not enough, treat it as warm-up, and start one with draws further apart."""
    while True:
        before, draws = sampler.spent, sampler.sample(FIRST_DRAWS, until_spent=1)
        while (judged := _judged(sampler, draws, {})).faults and sampler.spent < 1:
            if draws.shape[1] >= MOST_DRAWS and sampler.spent + SLOWER * (sampler.spent - before) < 1:
                break
            draws = Draws.join([draws, sampler.sample(draws.shape[1] // 3, until_spent=1)], axis=1)
        else:
            return judged
        sampler.adapt(draws)
        sampler.thin *= SLOWER


def _judged(sampler: Chains, draws: Draws, hyperparameters: dict[str, np.ndarray]) -> Sample:
    """Loci take longer to judge, so they wait until the rest is in order."""
    traces = {"log_posterior": draws.log_posterior, "size": draws.size}
    for name, values in hyperparameters.items():
        traces |= {f"{name}{list(i) or ''}": values[:, :, *i] for i in np.ndindex(values.shape[2:])}
    mixing = {name: convergence.mixing(trace) for name, trace in traces.items()}
    if faults := [fault for name in mixing for fault in convergence.mixing_faults(name, mixing[name])]:
        return Sample(draws, hyperparameters, mixing, None, faults)
    loci = find_loci(sampler.study, sampler.panel, draws)
    faults = convergence.locus_faults(loci.table["lead"], loci.table["mcse"])
    return Sample(draws, hyperparameters, mixing, loci, faults)
