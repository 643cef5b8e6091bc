"""The posterior by plain enumeration, to check samplers against."""

from itertools import combinations

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array, lax
from scipy.special import softmax

from epibeam.data.study import Study
from epibeam.errors import InputError
from epibeam.graphs.graph import EMPTY, Graph, State
from epibeam.graphs.structure import Rules
from epibeam.inference.draws import Draws, further_columns
from epibeam.models.model import Model
from epibeam.models.posterior import LogPosterior, Target
from epibeam.runtime import in_batches, jax_settings, native, padded

MAX_VARIANTS = 7
CAPACITY = MAX_VARIANTS + 1
BATCH = 4096
MOST_GRAPHS = 50_000  # on one variant fewer than the study has


def exact(study: Study, model: Model) -> xr.Dataset:
    """Sum over every graph on every subset of up to 7 variants, with no approximation.

    The result has `pip`, `p_marginal`, `p_joint` and the model's further columns by `variant`, and `p_pair` by
    `variant` and `partner`. By `subset`, it has the variants `included`, their `log_bayes_factor` against no
    association, and their `probability`.
    """
    n = study.n_variants
    if n > MAX_VARIANTS:
        raise InputError(f"exact enumerates at most {MAX_VARIANTS} variants, not {n}: use Study.select")
    with jax_settings():
        target = model.bind(study, CAPACITY)
        draws, terms = _every_state(target, n)
        subset = np.where(draws.variants[0] == EMPTY, 0, 1 << np.maximum(draws.variants[0], 0)).sum(axis=1)
        subsets = [sum(1 << v for v in chosen) for size in range(n + 1) for chosen in combinations(range(n), size)]
        sums = np.full((2, 1 << n), -np.inf)
        for total, column in zip(sums, terms.T[1:], strict=True):
            np.logaddexp.at(total, subset, column)
        normaliser = sums[1] if target.rules.normalised else np.zeros(1 << n)
        weights = softmax(terms[:, 0] + terms[:, 1] - normaliser[subset])
        further = further_columns(target, draws, weights, n)

    pip, p_joint = (weights @ draws.indicators(n, joint=joint) for joint in (False, True))
    state, i, j = np.nonzero(draws.links[0] * ~np.eye(draws.links.shape[2], dtype=bool))
    p_pair = np.zeros((n, n))
    np.add.at(p_pair, (draws.variants[0, state, i], draws.variants[0, state, j]), weights[state])
    log_evidence = sums[0] - normaliser
    columns = {"pip": pip, "p_marginal": pip - p_joint, "p_joint": p_joint} | further
    return xr.Dataset(
        {name: ("variant", values) for name, values in columns.items()}
        | {
            "p_pair": (("variant", "partner"), p_pair),
            "included": (("subset", "variant"), np.array(subsets)[:, None] >> np.arange(n) & 1 > 0),
            "log_bayes_factor": ("subset", log_evidence[subsets] - log_evidence[0]),
            "probability": ("subset", np.bincount(subset, weights, 1 << n)[subsets]),
        },
        {"variant": study.variants, "partner": study.variants},
    )


def _every_state(target: Target, n: int) -> tuple[Draws, np.ndarray]:
    """All states as the draws of one chain; and for each, the log inclusion prior, alt and null."""
    by_size, unlinked = all_links(target.rules, n), target.own_cores()
    layouts = np.arange(n)[None] if unlinked is None else np.indices((n,) * n).reshape(n, -1).T
    parts = []
    for cores in layouts[(np.take_along_axis(layouts, layouts, 1) == layouts).all(axis=1)]:
        for size in range(n + 1):
            for chosen in combinations(np.unique(cores), size):
                variants, links = padded(np.array(chosen, np.int32), CAPACITY, fill=EMPTY), by_size[size]
                parts.append((np.tile(variants, (len(links), 1)), links, np.tile(np.int32(cores), (len(links), 1))))
    slots, all_of_links, all_cores = jax.tree.map(lambda *rows: np.concatenate(rows), *parts)
    states = State(Graph(slots, all_of_links, (slots != EMPTY).sum(axis=1)), None if unlinked is None else all_cores)
    terms = in_batches(_log_terms, BATCH, states, target)
    if np.isnan(terms).any():
        raise InputError(f"{type(target.rules).__name__}.log_terms gave NaN with {type(target.score).__name__}")
    return Draws.of(jax.tree.map(lambda part: part[None], states), *np.zeros((2, 1, len(terms)))), terms


def all_links(rules: Rules, n: int) -> list[np.ndarray]:
    """For each size up to n, the (graph, slot, slot) links of every graph that attaching can build."""
    by_size = [np.zeros((1, CAPACITY, CAPACITY), np.int8)]
    for size in range(n):
        if len(by_size[-1]) > MOST_GRAPHS:
            raise InputError(f"this model has too many graphs on {n} variants to enumerate: select {size} at most")
        grown = in_batches(_grow, BATCH, by_size[-1], rules, size)[:, : size + 1]
        grown = _distinct(grown.reshape(-1, CAPACITY, CAPACITY))
        orders = [np.insert(np.delete(np.arange(CAPACITY), size), slot, size) for slot in range(size + 1)]
        by_size.append(_distinct(np.concatenate([grown[:, order][:, :, order] for order in orders])))
    return by_size


def _distinct(links: np.ndarray) -> np.ndarray:
    rows = np.ascontiguousarray(links).reshape(len(links), -1).view(f"V{CAPACITY**2}")
    return np.unique(rows).view(np.int8).reshape(-1, CAPACITY, CAPACITY)


@jax.jit
def _grow(links: Array, count: Array, rules: Rules, size: Array) -> Array:
    """(graph, anchor, way, slot, slot): each graph with one more variant."""

    def attach(links: Array, anchor: Array, way: Array) -> Array:
        graph = Graph(jnp.where(jnp.arange(CAPACITY) < size, 0, EMPTY).astype(jnp.int32), links, size)
        return graph.add(jnp.int32(0), rules.attach(graph, anchor, way)).links

    every = jax.vmap(jax.vmap(jax.vmap(attach, (None, None, 0)), (None, 0, None)), (0, None, None))
    return every(links, jnp.arange(CAPACITY), jnp.arange(rules.ways))


@native
def _log_terms(states: State, count: Array, target: Target) -> Array:
    posterior = LogPosterior(target)

    def fill(row: Array, out: Array) -> Array:
        graph, cores = jax.tree.map(lambda part: part[row], states)
        posterior.load(cores)
        terms = target.rules.log_terms(graph, posterior.scores(graph))
        terms += jnp.stack([posterior.whole(graph, terms[0], -jnp.inf).value, 0])
        return out.at[row].set(jnp.append(posterior.log_prior(graph), terms))

    return lax.fori_loop(0, count, fill, jnp.zeros((BATCH, 3)))
