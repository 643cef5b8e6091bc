"""Draws from a model's prior."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, softmax

from epibeam.data.study import Study
from epibeam.errors import InputError
from epibeam.graphs.graph import Graph, State
from epibeam.graphs.structure import tabulated
from epibeam.inference.chains import MAX_CAPACITY, Chains
from epibeam.inference.draws import Draws
from epibeam.inference.proposal import MAX_SET
from epibeam.models.model import Model

SLOWER = 20  # than a fit, so that draws are nearly independent
RELINKS = 60  # steps for each variant of a set, in drawing its graph


def prior_draws(study: Study, model: Model, n_draws: int, seed: int) -> Draws:
    """One chain. With no call at all every score is 1, and the posterior is the prior."""
    blank = replace(study, dataset=study.dataset.assign(packed=study.dataset["packed"] | ~np.uint64(0)))
    chains = Chains(blank, model, 1, seed, lambda _: None)
    if not chains.target.rules.normalised:
        chains.thin *= SLOWER
        chains.sample(16)
        return chains.sample(n_draws)

    # The normaliser leaves the variants their inclusion prior, and is constant while they stay.
    sets = _included(study, model, n_draws, chains.random)
    while chains.target.capacity < max(map(len, sets)) + MAX_SET:
        chains.grow()
    chains.target = chains.target._replace(across_sets=jnp.bool(False))
    shares = chains.mixture.shares * np.isin(chains.moves[:-1], ("relink", "exchange", "rewire"))
    chains.mixture = chains.mixture._replace(shares=shares)
    parts = []
    for variants in sets:
        chains.states = [State(Graph.of(variants, np.eye(len(variants)), chains.target.capacity))]
        chains.thin = 1 + RELINKS * len(variants)
        parts.append(chains.sample(1))
    return Draws.join(parts, axis=1)


def _included(study: Study, model: Model, n_draws: int, random: np.random.Generator) -> list[np.ndarray]:
    """Exact draws of the associated variants: their number, and then independent trials until that many succeed."""
    n, most = study.n_variants, min(study.n_variants, MAX_CAPACITY - MAX_SET)
    log_odds = tabulated(model.inclusion, "log_odds", (n,), study)
    ways = np.append(0, np.full(most, -np.inf))  # the log sum of the odds of all sets of each size
    for odds in log_odds:
        ways[1:] = np.logaddexp(ways[1:], ways[:-1] + odds)
    chances = softmax(ways + tabulated(model.inclusion, "log_size", (most + 1,), np.arange(most + 1), study))
    if most < n and chances[-1] > 1e-6:
        raise InputError(f"the prior gives weight to more than {most} associated variants, which is the limit")

    def draw(size: int) -> np.ndarray:
        aim = np.clip(size, 0.1, np.isfinite(log_odds).sum() - 0.1)
        p = expit(log_odds + brentq(lambda tilt: expit(log_odds + tilt).sum() - aim, -1e3, 1e3, xtol=0.01))
        while len(chosen := np.flatnonzero(random.random(n) < p)) != size:
            pass
        return chosen

    return [draw(size) for size in random.choice(most + 1, n_draws, p=chances)]
