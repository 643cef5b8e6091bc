"""Several chains on one target: dispersed starts, warm-up, and draws on demand."""

from collections.abc import Callable
from dataclasses import replace

import jax
import numpy as np

from epibeam.data.panel import Panel
from epibeam.data.study import Study
from epibeam.errors import InputError
from epibeam.graphs.graph import Graph
from epibeam.inference.adapt import adapt
from epibeam.inference.draws import Draws
from epibeam.inference.kernel import MAX_DRAWS, MOVES, Run, advance
from epibeam.inference.proposal import MAX_SET
from epibeam.inference.search import Search
from epibeam.models.model import Model
from epibeam.runtime import on_all_cores

FIRST_CAPACITY = 32
MAX_CAPACITY = 256
LEAST_THIN, STEPS_PER_VARIANT = 48, 6  # steps between draws
# Work is counted, not timed, so that a seed always gives the same draws.
BUDGET, CALL_COST, STEP_COST, COUNT_COST = 1e9, 3e7, 100, 3
LEAST_DRAWS = 8
CROWDED = 0.02  # the share of draws at a structure's limit that has it raised
ROUND, MOST_ROUNDS = 64, 12  # draws in a round of warm-up


class Chains:
    """The host's side of sampling. Use it under `jax_settings`.

    `spent` is the share of the budget of work that the chains have used.
    """

    def __init__(self, study: Study, model: Model, n_chains: int, seed: int, progress: Callable[[int], object]) -> None:
        self.study, self.model, self.panel = study, model, Panel.of(study)
        self.target = model.bind(study, FIRST_CAPACITY, self.panel)
        self.search = Search(self.panel, np.asarray(self.target.log_odds)[: study.n_variants])
        self.random = np.random.default_rng(seed)
        self.graphs = [self._dispersed_start() for _ in range(n_chains)]
        self.progress, self.thin, self.spent = progress, LEAST_THIN, 0.0
        self.counting = 0.0  # a step's cost in cells, as last seen
        self.adapt(None)

    def warm_up(self) -> None:
        """Sample and adapt in rounds, until a round finds nothing better than the one before."""
        level = -np.inf
        for _ in range(MOST_ROUNDS):
            draws = self.sample(ROUND, until_spent=1 / 3)
            late = Draws(*(part[:, draws.shape[1] // 4 :] for part in draws))
            self.adapt(late)
            self.thin = max(LEAST_THIN, int(STEPS_PER_VARIANT * late.size.mean()))
            levels, spread = late.log_posterior.mean(axis=1), late.log_posterior.std(axis=1).min()
            settled = max(levels.max() - level, np.ptp(levels)) <= 1 + spread
            if self.spent > 1 / 3 or (settled and not self._widen(late)):
                break
            level = levels.max()

    def adapt(self, draws: Draws | None) -> None:
        """Fit the proposal to these draws, which must then be discarded."""
        self.proposal = adapt(self.panel, self.search, draws)
        self.tried, self.accepted = np.zeros((2, len(MOVES)), int)

    def sample(self, n_draws: int, *, until_spent: float = np.inf) -> Draws:
        """The next draws of every chain, `thin` steps apart; fewer if `spent` reaches `until_spent` first."""
        parts: list[Draws] = []
        taken = 0
        while taken < n_draws and (self.spent < until_spent or taken < LEAST_DRAWS):
            moving = max(STEP_COST, np.mean([graph.size for graph in self.graphs]) ** 2 / 3)
            count = min(MAX_DRAWS, n_draws - taken, int(CALL_COST / self.thin / (moving + self.counting)) + 1)
            runs = self._advance(count)
            self.graphs = [run.last for run in runs]
            self.tried += sum(run.tried for run in runs)
            self.accepted += sum(run.accepted for run in runs)
            self.counting = COUNT_COST * np.mean([run.cells for run in runs]) / (count * self.thin)
            self.spent += count * self.thin * (moving + self.counting) / BUDGET
            parts.append(Draws.join([_kept(run, count) for run in runs], axis=0))
            taken += count
            self.progress(count)
        return Draws.join(parts, axis=1)

    def _advance(self, n_draws: int) -> list[Run]:
        """Run again from the same keys with more room whenever the capacity could have refused a move."""
        keys = self.random.integers(1 << 32, size=(len(self.graphs), 2), dtype=np.uint32)
        while True:
            graphs = jax.device_get(self.graphs)
            advance(keys[0], graphs[0], self.target, self.proposal, 0, self.thin)  # compile once, not in each thread
            runs = on_all_cores(
                lambda job: advance(*job, self.target, self.proposal, n_draws, self.thin),
                zip(keys, graphs, strict=True),
            )
            if all(run.has_room for run in runs):
                return runs
            self.grow()

    def _widen(self, draws: Draws) -> bool:
        """Raise the structure's limit if these draws press on it and it can go higher."""
        structure = self.model.structure.widened() if draws.at_limit.mean() > CROWDED else None
        if structure is not None:
            self.model = replace(self.model, structure=structure)
            self.target = self.model.bind(self.study, self.target.capacity, self.panel)
            self.counting = CALL_COST  # unknown, so the next call is short
        return structure is not None

    def grow(self) -> None:
        """Double the number of variants that a graph can hold."""
        capacity = 2 * self.target.capacity
        if capacity > MAX_CAPACITY:
            raise InputError(
                f"the posterior holds more than {MAX_CAPACITY - MAX_SET} variants at once, which is the limit: "
                "lower the prior, or give the strata"
            )
        self.target = self.model.bind(self.study, capacity, self.panel)
        self.graphs = [
            Graph.of(graph.variants, graph.links, capacity)._replace(size=graph.size) for graph in self.graphs
        ]

    def _dispersed_start(self) -> Graph:
        """A few unlinked variants: some with marginal signal, and some from anywhere."""
        n = self.study.n_variants
        promising = np.argsort(-self.search.single)[:200]
        drawn = [self.random.choice(pool, self.random.integers(5)) for pool in (promising, n)]
        variants = np.unique(np.concatenate(drawn))
        return Graph.of(variants, np.eye(len(variants)), FIRST_CAPACITY)


def _kept(run: Run, n_draws: int) -> Draws:
    parts = (run.draws.variants, run.draws.links, *run.log_posterior)
    return Draws.trimmed(*(np.asarray(part)[None, :n_draws] for part in parts))
