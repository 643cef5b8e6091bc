"""The posterior by plain enumeration, to check samplers against."""

from collections.abc import Callable
from itertools import combinations

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array, lax
from scipy.special import logsumexp, softmax

from epibeam.data.study import Study
from epibeam.errors import InputError
from epibeam.graphs.graph import EMPTY, Graph
from epibeam.graphs.structure import Rules
from epibeam.models.model import LogPosterior, Model, Target
from epibeam.runtime import jax_settings, native, padded

MAX_VARIANTS = 7
CAPACITY = MAX_VARIANTS + 1
BATCH = 4096


def exact(study: Study, model: Model) -> xr.Dataset:
    """Sum over every graph on every subset of up to 7 variants, with no approximation.

    The result has `pip`, `p_marginal` and `p_joint` by `variant`, and `p_pair` by `variant` and `partner`.
    By `subset`, it has the variants `included`, their `log_bayes_factor` against no association, and their
    `probability`.
    """
    n = study.n_variants
    if n > MAX_VARIANTS:
        raise InputError(f"exact enumerates at most {MAX_VARIANTS} variants, not {n}: use Study.select")
    subsets = [list(chosen) for size in range(n + 1) for chosen in combinations(range(n), size)]
    included = np.array([np.isin(np.arange(n), chosen) for chosen in subsets])
    log_bf, log_prior = np.zeros((2, len(subsets)))
    joint, pair = np.zeros((len(subsets), n)), np.zeros((len(subsets), n, n))
    with jax_settings():
        target = model.bind(study, CAPACITY)
        by_size = all_links(target.rules, n)
        for row, chosen in enumerate(subsets):
            links = by_size[len(chosen)]
            variants = padded(np.array(chosen, np.int32), CAPACITY, fill=EMPTY)
            prior, alt, null = _in_batches(_log_terms, links, target, variants, len(chosen)).T
            log_prior[row], log_bf[row] = prior[0], logsumexp(alt) - (logsumexp(null) if target.rules.normaliser else 0)
            together = (links[:, : len(chosen), : len(chosen)] > 0) & ~np.eye(len(chosen), dtype=bool)
            joint[row, chosen] = softmax(alt) @ together.any(axis=2)
            pair[row][np.ix_(chosen, chosen)] = np.einsum("g,gij->ij", softmax(alt), together)
    probability = softmax(log_prior + log_bf)
    pip, p_joint = probability @ included, probability @ joint
    return xr.Dataset(
        {
            "pip": ("variant", pip),
            "p_marginal": ("variant", pip - p_joint),
            "p_joint": ("variant", p_joint),
            "p_pair": (("variant", "partner"), np.tensordot(probability, pair, 1)),
            "included": (("subset", "variant"), included),
            "log_bayes_factor": ("subset", log_bf),
            "probability": ("subset", probability),
        },
        {"variant": study.variants, "partner": study.variants},
    )


def all_links(rules: Rules, n: int) -> list[np.ndarray]:
    """For each size up to n, the (graph, slot, slot) links of every graph that attaching can build."""
    by_size = [np.zeros((1, CAPACITY, CAPACITY), np.int8)]
    for size in range(n):
        grown = _in_batches(_grow, by_size[-1], rules, size)[:, : size + 1]
        grown = _distinct(grown.reshape(-1, CAPACITY, CAPACITY))
        orders = [np.insert(np.delete(np.arange(CAPACITY), size), slot, size) for slot in range(size + 1)]
        by_size.append(_distinct(np.concatenate([grown[:, order][:, :, order] for order in orders])))
    return by_size


def _distinct(links: np.ndarray) -> np.ndarray:
    rows = np.ascontiguousarray(links).reshape(len(links), -1).view(f"V{CAPACITY**2}")
    return np.unique(rows).view(np.int8).reshape(-1, CAPACITY, CAPACITY)


def _in_batches(function: Callable[..., Array], links: np.ndarray, *args: object) -> np.ndarray:
    batches = (padded(links[start : start + BATCH], BATCH) for start in range(0, len(links), BATCH))
    return np.concatenate([function(batch, *args) for batch in batches])[: len(links)]


@jax.jit
def _grow(links: Array, rules: Rules, size: Array) -> Array:
    """(graph, anchor, way, slot, slot): each graph with one more variant."""

    def attach(links: Array, anchor: Array, way: Array) -> Array:
        graph = Graph(jnp.where(jnp.arange(CAPACITY) < size, 0, EMPTY).astype(jnp.int32), links, size)
        return graph.add(jnp.int32(0), rules.attach(graph, anchor, way)).links

    every = jax.vmap(jax.vmap(jax.vmap(attach, (None, None, 0)), (None, 0, None)), (0, None, None))
    return every(links, jnp.arange(CAPACITY), jnp.arange(rules.ways))


@native
def _log_terms(links: Array, target: Target, variants: Array, size: Array) -> Array:
    """(graph, 3): the log inclusion prior, alt and null."""
    posterior = LogPosterior(target)

    def terms(links: Array) -> Array:
        graph = Graph(variants, links, size)
        return jnp.append(posterior.log_prior(graph), target.rules.log_terms(graph, posterior.scores(graph)))

    return lax.map(terms, links)
