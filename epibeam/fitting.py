"""`fit`: warm up, sample until the chains have converged, and export."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from epibeam import __version__
from epibeam.data.study import Study
from epibeam.diagnostics import convergence
from epibeam.diagnostics.export import FORMAT, InferenceData, export
from epibeam.diagnostics.loci import Loci, find_loci
from epibeam.errors import InputError
from epibeam.inference.chains import LEAST_DRAWS, Chains
from epibeam.inference.draws import Draws
from epibeam.inference.kernel import MOVES
from epibeam.models.model import Model
from epibeam.models.published import beam3
from epibeam.runtime import jax_settings

FIRST_DRAWS, MOST_DRAWS = 400, 2000  # for each chain, in one attempt
SLOWER = 4
LIMITS = {"chains": (1, 64), "draws": (LEAST_DRAWS, 1_000_000), "seed": (0, 2**63 - 1)}


class Verdict(NamedTuple):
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
    check_options(chains=chains, draws=draws, seed=seed)
    model = model or beam3()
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
            if draws is None:
                kept, verdict = _until_converged(sampler)
            else:
                kept = sampler.sample(draws)
                verdict = _judge(sampler, kept)
        loci = verdict.loci or find_loci(study, sampler.panel, kept)

    faults = verdict.faults + convergence.limit_faults(kept.at_limit.mean())
    record = {
        "format": FORMAT,
        "version": __version__,
        "model": model.name,
        "options": {"chains": int(chains), "draws": draws and int(draws)},
        "seed": int(seed),
        "qc": study.counts(),
        "notes": list(study.notes),
        "converged": not faults,
        "stopped": "draws" if draws else "cap" if verdict.faults else "converged",
        "faults": faults,
        "share_at_limit": float(kept.at_limit.mean()),
        "mixing": verdict.mixing,
        "draws": kept.shape[1],
        "steps_per_draw": sampler.thin,
        "acceptance": dict(zip(MOVES, (sampler.accepted / np.maximum(sampler.tried, 1)).round(4), strict=True)),
        "search": sampler.search.coverage,
        "timings": seconds,
    }
    return export(study, model.structure, kept, loci, record)


def check_options(**options: Any) -> None:
    for name, value in options.items():
        least, most = LIMITS[name]
        if (name != "draws" or value is not None) and not (isinstance(value, Integral) and least <= int(value) <= most):
            raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value}")


def _until_converged(sampler: Chains) -> tuple[Draws, Verdict]:
    """Lengthen the run. If that is not enough, treat it as warm-up, and start one with draws further apart."""
    while True:
        before, kept = sampler.spent, sampler.sample(FIRST_DRAWS, until_spent=1)
        while (verdict := _judge(sampler, kept)).faults and sampler.spent < 1:
            if kept.shape[1] >= MOST_DRAWS and sampler.spent + SLOWER * (sampler.spent - before) < 1:
                break
            kept = Draws.join([kept, sampler.sample(kept.shape[1] // 3, until_spent=1)], axis=1)
        else:
            return kept, verdict
        sampler.adapt(kept)
        sampler.thin *= SLOWER


def _judge(sampler: Chains, draws: Draws) -> Verdict:
    """Loci take longer to judge, so they wait until the rest is in order."""
    traces = {"log_posterior": draws.log_posterior, "size": draws.size}
    mixing = {name: convergence.mixing(trace) for name, trace in traces.items()}
    if faults := [fault for name in mixing for fault in convergence.mixing_faults(name, mixing[name])]:
        return Verdict(mixing, None, faults)
    loci = find_loci(sampler.study, sampler.panel, draws)
    return Verdict(mixing, loci, convergence.locus_faults(loci.table["lead"], loci.table["mcse"]))
