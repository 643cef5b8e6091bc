"""A user's network of variants or genes, as a factor for each pair of variants."""

from collections.abc import Hashable, Mapping

import jax.numpy as jnp
import networkx as nx
import numpy as np
from jax import Array
from jax.tree_util import Partial

from epibeam.data.study import Study
from epibeam.errors import InputError
from epibeam.runtime import bucket, by_variant, padded

NEAR = 1_000_000  # base pairs


def network_weights(study: Study, network: nx.Graph, genes: Mapping[str, Hashable] | None, restrict: bool) -> Partial:
    """The log factor of a pair of variants, as a function of their indices. `priors.Edges` defines it."""
    number = {name: i for i, name in enumerate(network)}
    names = study.variants if genes is None else [genes.get(variant) for variant in study.variants]
    if not any(name in number for name in names):
        raise InputError("no node of the network is a variant of the study, or the gene of one")
    # A variant with no gene is a node of its own.
    node = np.array([-1 - j if name is None else number.setdefault(name, len(number)) for j, name in enumerate(names)])

    weights = {}
    for a, b, weight in network.edges(data="weight", default=1):
        if not 0 < weight < np.inf:
            raise InputError(f"the network's edge {a!r}-{b!r} needs a positive weight, not {weight}")
        weights[number[a] << 32 | number[b]] = weights[number[b] << 32 | number[a]] = np.log(weight)
    codes = sorted(weights)

    length = bucket(len(codes) + 1, 1 << 10)
    return Partial(
        _log_pair,
        by_variant(node),
        by_variant(study.places()),
        padded(np.array(codes, np.int64), length, fill=np.iinfo(np.int64).max),
        padded(np.array([weights[code] for code in codes]), length),
        np.float64(-np.inf if restrict else 0),
    )


def _log_pair(node: Array, place: Array, codes: Array, weights: Array, off: Array, i: Array, j: Array) -> Array:
    code = node[i] << 32 | node[j]
    entry = jnp.searchsorted(codes, code)
    free = (node[i] == node[j]) | (jnp.abs(place[i] - place[j]) < NEAR)
    return jnp.where(codes[entry] == code, weights[entry], jnp.where(free, 0, off))
