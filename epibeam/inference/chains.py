"""Several chains on one target: dispersed starts, warm-up, and draws on demand."""

from collections.abc import Callable
from dataclasses import replace

import jax
import numpy as np

from epibeam.data.panel import Panel
from epibeam.data.study import Study
from epibeam.errors import InputError
from epibeam.graphs.graph import Graph, State
from epibeam.inference import kernel
from epibeam.inference.adapt import Kin, adapt
from epibeam.inference.catalogue import Sightings
from epibeam.inference.clique_moves import patience
from epibeam.inference.draws import Draws
from epibeam.inference.guide import guide, part_sizes
from epibeam.inference.kernel import Mixture, Run, most_draws, move_weights
from epibeam.inference.partners import Partners, find_partners
from epibeam.inference.proposal import MAX_SET
from epibeam.inference.search import DEFAULT_REACH, Reach, Search
from epibeam.inference.trips import Pace
from epibeam.jobs import Workers
from epibeam.memory import require
from epibeam.models.model import Model
from epibeam.models.posterior import Target
from epibeam.models.scores import Guided

FIRST_CAPACITY = 32
MAX_CAPACITY = 1024
LEAST_THIN, STEPS_PER_VARIANT = 48, 6  # steps between draws
MOST_LD_THIN = 2000  # more for LD sets; beyond this, the fewest draws of a genome would pass the cap many times
# Work is counted, not timed, so that a seed always gives the same draws.
BUDGET, CALL_COST, STEP_COST, COUNT_COST = 1e9, 3e7, 100, 3
LEAST_DRAWS = 8
DRAW_COPIES = 4  # held at once while draws are joined, judged and exported
CROWDED = 0.02  # the share of draws at a structure's limit that has it raised
STRAY_NATS, STRAY_SPREADS = 10, 3  # how far below the others a chain's mode holds no weight to speak of
ROUND, MOST_ROUNDS = 64, 12  # draws in a round of warm-up

# LLVM's highest level takes a quarter longer to compile, and makes beam3's steps slower.
advance = jax.jit(kernel.advance, compiler_options={"xla_backend_optimization_level": 2})


class Chains:
    """The host's side of sampling. Use it under `jax_settings`.

    `spent` is the share of the budget of work that the chains have used. Chains on the same genotypes may share `kin`.
    A checkpoint holds only the kernel's results: a resumed run takes every step here again, so none may read a clock.
    """

    def __init__(
        self,
        study: Study,
        model: Model,
        n_chains: int,
        seed: int,
        progress: Callable[[int], object],
        workers: Workers | None = None,
        reach: Reach = DEFAULT_REACH,
        kin: Kin | None = None,
    ) -> None:
        self.workers = workers or Workers()
        self.kin = {} if kin is None else kin
        self.study, self.model, self.panel = study, model, Panel.of(study)
        self.target = self.on_everyone = model.bind(study, FIRST_CAPACITY, self.panel)
        self.parts = part_sizes(study, self.target)  # the chains are on the first, until warm-up has passed them all
        self._aim()
        self.search = Search(self.panel, np.asarray(self.target.log_odds)[: study.n_variants], reach, self.workers)
        self.random = np.random.default_rng(seed)
        cores = self.target.own_cores()
        self.states = [State(self._dispersed_start(), cores) for _ in range(n_chains)]
        self.partners: Partners | None
        self.partners, linked = (None, 0) if cores is None else find_partners(study, len(cores))
        self.ld_weight = 0.0 if cores is None else np.clip(linked / 40, 1, 3)
        moves, weights = zip(*move_weights(self.target, 0, self.ld_weight), strict=True)
        self.moves, self.pace = (*moves, "trip"), Pace()
        self.tried, self.accepted = np.zeros((2, len(self.moves)), int)
        self.sightings = Sightings(self.target.rules.ways) if self.target.rules.styled else None
        self.least_thin = int(LEAST_THIN * sum(weights)) + min(linked // 8, MOST_LD_THIN)
        self.progress, self.thin, self.spent = progress, self.least_thin, 0.0
        self.counting = 0.0  # a step's cost in cells, as last seen
        self.adapted = False  # whether the mixture comes from draws
        self.adapt(None)

    def warm_up(self, rounds: int = MOST_ROUNDS) -> None:
        """Sample and adapt in rounds, until a round finds nothing better than the one before."""
        while self.parts:
            late = self._round()
            del self.parts[0]
            self._aim()
            self.adapt(late)
        level = -np.inf
        for _ in range(rounds):
            late = self._round()
            self.adapt(late)
            self.thin = max(self.least_thin, int(STEPS_PER_VARIANT * late.size.mean()))
            levels, spread = late.log_posterior.mean(axis=1), late.log_posterior.std(axis=1).min()
            settled = max(levels.max() - level, np.ptp(levels)) <= 1 + spread
            if levels.max() - level <= 1 + spread:
                self.states = [self.states[chain] for chain in sources(levels, spread)]
            if self.spent > 1 / 3 or (settled and not self._widen(late)):
                break
            level = levels.max()

    def adapt(self, draws: Draws | None) -> None:
        """Fit the proposal to these draws, which must then be discarded."""
        size = draws.size.mean() if draws else 0
        if self.tried[-1] and self.adapted:
            self.pace = self.pace.following(1 - self.accepted[-1] / self.tried[-1], size)
        self.adapted = draws is not None
        screen, route = guide(self.study, self.target, self.search, draws, self.pace)
        if draws and screen and self.sightings:
            self.sightings.add(draws.graphs(), screen.joinings)
        proposal = adapt(self.panel, self.search, draws, self.kin, screen, self.sightings)
        weights = np.array([weight for _, weight in move_weights(self.target, size, self.ld_weight)])
        self.mixture = Mixture(jax.device_put(weights / weights.sum()), proposal, self.partners, route)
        self.tried[:] = self.accepted[:] = 0

    def sample(self, n_draws: int, *, until_spent: float = np.inf) -> Draws:
        """The next draws of every chain, `thin` steps apart; fewer if `spent` reaches `until_spent` first."""
        parts: list[Draws] = []
        taken = 0
        while taken < n_draws and (self.spent < until_spent or taken < LEAST_DRAWS):
            held = float(np.mean([state.graph.size for state in self.states]))
            moving = max(STEP_COST, self.target.rules.pairs_cost * held**2)
            affordable = int(CALL_COST * min(self.model.budget * 4, 1) / self.thin / (moving + self.counting)) + 1
            count = min(most_draws(self.states[0]), n_draws - taken, affordable)
            runs, drawn = zip(*self._advance(count), strict=True)
            self.states = [run.last for run in runs]
            self.tried += sum(run.tried for run in runs)
            self.accepted += sum(run.accepted for run in runs)
            self.counting = COUNT_COST * np.mean([run.cells for run in runs]) / (count * self.thin)
            budget = BUDGET * self.model.budget * (patience(held) if self.target.rules.styled else 1)
            self.spent += count * self.thin * (moving + self.counting) / budget
            parts.append(Draws.join(drawn, axis=0))
            if not taken and until_spent == np.inf:
                size = DRAW_COPIES * sum(part.nbytes for part in parts[0]) * (n_draws - count) / count
                require(size, f"keeping {n_draws:,} draws of {len(runs)} chains", "ask for fewer draws")
            taken += count
            self.progress(count)
        return Draws.join(parts, axis=1)

    def _round(self) -> Draws:
        """The later draws of a round of warm-up."""
        draws = self.sample(ROUND, until_spent=1 / 3)
        return Draws(*(part[:, draws.shape[1] // 4 :] for part in draws))

    def _bind(self, capacity: int) -> None:
        del self.target, self.on_everyone  # they may hold a copy of the genotypes
        self.on_everyone = self.model.bind(self.study, capacity, self.panel)
        self._aim()

    def _aim(self) -> None:
        self.target = target = self.on_everyone
        if self.parts and isinstance(target.whole, Guided):
            self.target = target._replace(whole=target.whole.on_part(self.parts[0]))

    def _advance(self, n_draws: int) -> list[tuple[Run, Draws]]:
        """Run again from the same keys with more room whenever the capacity could have refused a move."""
        keys = self.random.integers(1 << 32, size=(len(self.states), 2), dtype=np.uint32)
        while True:
            jobs = [(*start, n_draws, self.thin) for start in zip(keys, jax.device_get(self.states), strict=True)]
            results = list(self.workers.map(_chain, jobs, self.target, self.mixture))
            if all(run.has_room for run, _ in results):
                return results
            self.grow()

    def _widen(self, draws: Draws) -> bool:
        """Raise the structure's limit if these draws press on it and it can go higher."""
        structure = self.model.structure.widened() if draws.at_limit.mean() > CROWDED else None
        if structure is not None:
            self.model = replace(self.model, structure=structure)
            self._bind(self.target.capacity)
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
        self._bind(capacity)
        self.states = [State(graph.with_room(capacity), cores) for graph, cores in self.states]

    def _dispersed_start(self) -> Graph:
        """A few unlinked variants: some with marginal signal, and some from anywhere."""
        n = self.study.n_variants
        promising = np.argsort(-self.search.single)[:200]
        drawn = [self.random.choice(pool, self.random.integers(5)) for pool in (promising, n)]
        variants = np.unique(np.concatenate(drawn))
        return Graph.of(variants, np.eye(len(variants)), FIRST_CAPACITY)


def _chain(job: tuple[np.ndarray, State, int, int], target: Target, mixture: Mixture) -> tuple[Run, Draws]:
    """One call of the kernel, with its padded record of draws exchanged for a small one."""
    key, state, n_draws, thin = job
    run = jax.device_get(advance(key, state, target, mixture, n_draws, thin))
    states, totals = jax.tree.map(lambda part: part[None, :n_draws], (run.draws, run.log_posterior))
    return run._replace(draws=None, log_posterior=None), Draws.of(states, *totals)


def sources(levels: np.ndarray, spread: float) -> np.ndarray:
    """The chain from whose state each goes on, given their mean log posteriors, and its spread within a chain.

    Strong signals make local modes that take long to leave. One far below is given up, but only once most chains have
    reached the top by themselves, so that chains which truly disagree still show it.
    """
    gaps, own = levels.max() - levels, np.arange(len(levels))
    top = own[gaps <= 1 + spread]
    strays = (gaps > max(STRAY_NATS, STRAY_SPREADS * spread)) & (2 * len(top) > len(levels))
    return np.where(strays, top[own % len(top)], own)
