"""Fits: warm up, sample until the chains have converged, and export."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
from tqdm import tqdm

from epibeam import __version__
from epibeam.checkpoints import Place
from epibeam.data.study import Study
from epibeam.diagnostics import agreement, convergence
from epibeam.diagnostics.drawing import ShownGraph
from epibeam.diagnostics.effects import Effects
from epibeam.diagnostics.export import FORMAT, InferenceData, export
from epibeam.diagnostics.loci import Loci, find_loci
from epibeam.errors import MAX_SEED, whole
from epibeam.footprint import require_room
from epibeam.graphs.cliques import Cliques
from epibeam.inference.chains import LEAST_DRAWS, Chains
from epibeam.inference.draws import Draws, further_columns
from epibeam.inference.prior import prior_draws
from epibeam.inference.search import DEFAULT_REACH, Reach
from epibeam.jobs import Workers
from epibeam.models.model import Model
from epibeam.models.published import default_model
from epibeam.models.regression import BoundRegression
from epibeam.reach import Scan, reach_for
from epibeam.runtime import jax_settings

FIRST_DRAWS, MOST_DRAWS = 400, 4000  # for each chain, in one attempt
SLOW = 60  # the ESS for each chain below which an attempt has far to go
RETRY = 4  # the next attempt may take this many times the work
LIMITS = {"chains": (1, 64), "draws": (LEAST_DRAWS, 1_000_000), "seed": (0, MAX_SEED), "permutations": (1, 1_000_000)}
LIMITS["more_draws"] = (0, LIMITS["draws"][1])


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
    more_draws: int = 0,
    seed: int = 0,
    search_pairs: float | None = None,
    scan: Scan | None = None,
    progress: bool = False,
    checkpoint: Place | None = None,
    client: Any = None,
) -> InferenceData:
    """Sample a model's posterior. The same seed gives the same draws.

    The default model is glm, or beam3 for a trait of three or more states.

    `draws` fixes the draws kept for each chain. Without it, sampling goes on until the chains have converged
    or reach the cap in docs/sampling.md. `run_record(idata)["converged"]` says which.
    Each chain then takes `more_draws`.

    Before sampling, up to `search_pairs` pairs are screened for interaction: 200 million by default, and all of them
    for `math.inf`. The sets in `scan`, a table from `epibeam.scan` or the path of a `scan.tsv`, are proposed too.

    The `checkpoint` folder keeps finished work, so that the same call resumes, and one with more draws extends the fit.
    `client` is a Dask client or a scheduler's address. Neither changes the result.
    """
    check_options(draws=FIRST_DRAWS if draws is None else draws, more_draws=more_draws, chains=chains, seed=seed)
    reach = reach_for(study, search_pairs, scan, progress)
    model = model or default_model(study)
    identity = {"task": "fit", "data": study, "model": model, "chains": chains, "seed": seed}
    identity |= {"search_pairs": reach.pairs, "scan": reach.seeds}
    with jax_settings(), Workers(client, checkpoint, **identity) as workers:
        run = Fit(study, model, chains, seed, progress, workers, reach)
        with run.phase("sampling", draws):
            kept = run.until_converged() if draws is None else run.judged(run.chains.sample(draws), {})
        if more_draws:
            with run.phase("more draws", more_draws):
                kept = run.judged(Draws.join([kept.draws, run.chains.sample(more_draws)], axis=1), {})
        return run.results(kept, draws, more_draws)


def prior_graphs(study: Study, model: Model, *, draws: int = 200, seed: int = 0) -> list[nx.Graph]:
    """Draws from the model's prior over the study's variants, as graphs that `Model.log_prob` takes."""
    check_options(draws=draws, seed=seed)
    with jax_settings():
        drawn = prior_draws(study, model, draws, seed)
    roles, kinds = model.structure.roles, model.structure.kinds
    return [ShownGraph(drawn.to_networkx((0, i), study.variants, roles, kinds)) for i in range(draws)]


def check_options(**options: Any) -> None:
    for name, value in options.items():
        whole(name, value, *LIMITS[name])


class Fit:
    """Warmed-up chains, with the means to judge and export their draws. Use it under `jax_settings`."""

    def __init__(
        self,
        study: Study,
        model: Model,
        chains: int,
        seed: int,
        progress: bool,
        workers: Workers | None = None,
        reach: Reach = DEFAULT_REACH,
    ) -> None:
        check_options(chains=chains, seed=seed)
        require_room(study, model, chains)
        self.seed, self.progress, self.workers = int(seed), progress, workers or Workers()
        self.seconds: dict[str, float] = {}
        with self.phase("search"):
            self.chains = Chains(study, model, chains, seed, self._count, self.workers, reach)
        with self.phase("warm-up"):
            self.chains.warm_up()

    @contextmanager
    def phase(self, name: str, draws: int | None = None) -> Iterator[None]:
        start = time.perf_counter()
        self.pace_from: tuple[float, float] | None = None  # a time, and the share of the budget spent by then
        with self.workers.bar(draws, "draws", self.progress, desc=name) as self.bar:
            yield
        self.seconds[name] = round(time.perf_counter() - start, 3)

    def _count(self, draws: int) -> None:
        """Nobody knows when chains will converge, so the time left is that to the cap."""
        now, spent = time.perf_counter(), self.chains.spent
        if self.pace_from is None or self.workers.reusing:
            self.pace_from = now, spent
        elif not self.bar.total and self.pace_from[1] < spent < 1:
            left = (now - self.pace_from[0]) * (1 - spent) / (spent - self.pace_from[1])
            self.bar.set_postfix_str(f"{tqdm.format_interval(left)} left at most", refresh=False)
        self.bar.update(draws)

    def until_converged(self) -> Sample:
        """Lengthen the run. If it has far to go, treat it as warm-up, and start one with draws further apart."""
        while True:
            before, draws = self.chains.spent, self.chains.sample(FIRST_DRAWS, until_spent=1)
            while (judged := self.judged(draws, {})).faults and self.chains.spent < 1:
                slow = any((measures["ess"] or np.inf) < SLOW * draws.shape[0] for measures in judged.mixing.values())
                affordable = self.chains.spent + RETRY * (self.chains.spent - before) < 1
                if affordable and (slow or draws.shape[1] >= MOST_DRAWS):
                    break
                draws = Draws.join([draws, self.chains.sample(draws.shape[1] // 3, until_spent=1)], axis=1)
            else:
                return judged
            self.chains.adapt(draws)
            self.chains.thin *= 2 if slow else RETRY

    def judged(self, draws: Draws, hyperparameters: dict[str, np.ndarray]) -> Sample:
        """Loci take longer to judge, so they wait until the rest is in order."""
        draws = draws if hyperparameters else draws.settled()
        traces = {"log_posterior": draws.log_posterior, "size": draws.size}
        traces |= convergence.scalar_traces(hyperparameters)
        mixing = {name: convergence.mixing(trace) for name, trace in traces.items()}
        if faults := [fault for name in mixing for fault in convergence.mixing_faults(name, mixing[name])]:
            return Sample(draws, hyperparameters, mixing, None, faults)
        loci = find_loci(self.chains.study, self.chains.panel, draws)
        faults = convergence.locus_faults(loci.table["lead"], loci.table["mcse"])
        chances = agreement.chain_chances(
            draws, self.chains.study.variants, loci.of_variant, loci.table["lead"].to_numpy()
        )
        faults += agreement.disagreement_faults(agreement.disagreements(chances))
        return Sample(draws, hyperparameters, mixing, loci, faults)

    def results(self, kept: Sample, draws: int | None, more_draws: int = 0) -> InferenceData:
        """`draws` is the number that was asked for, if any."""
        study, n_draws = self.chains.study, kept.draws.log_posterior.size
        loci = kept.loci or find_loci(study, self.chains.panel, kept.draws)
        further = further_columns(self.chains.target, kept.draws, np.full(n_draws, 1 / n_draws), study.n_variants)
        model, target, effects = self.chains.model, self.chains.target, None
        if isinstance(target.whole, BoundRegression) and isinstance(model.structure, Cliques):
            effects = Effects(study, model.structure, target.whole.design, target.capacity, self.seed).groups(
                kept.draws, loci
            )
        at_limit = float(kept.draws.at_limit.mean())
        faults = kept.faults + convergence.limit_faults(at_limit)
        moves = zip(self.chains.moves, self.chains.accepted, self.chains.tried, strict=True)
        record = {
            "format": FORMAT,
            "version": __version__,
            "model": model.name,
            "options": {"chains": kept.draws.shape[0], "draws": draws and int(draws), "more_draws": int(more_draws)},
            "seed": self.seed,
            "qc": study.counts(),
            "notes": list(study.notes),
            "converged": not faults,
            "stopped": "draws" if draws or more_draws else "cap" if kept.faults else "converged",
            "faults": faults,
            "share_at_limit": at_limit,
            "mixing": kept.mixing,
            "draws": kept.draws.shape[1],
            "steps_per_draw": self.chains.thin,
            "acceptance": {move: round(accepted / tried, 4) for move, accepted, tried in moves if tried},
            "search": self.chains.search.coverage,
            "timings": self.seconds,
        }
        return export(study, model.structure, kept.draws, kept.hyperparameters, further, loci, record, effects)
