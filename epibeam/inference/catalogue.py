"""The cliques that draws have shown, for a structure in which each clique has one role."""

from collections import Counter
from heapq import nlargest
from math import exp, log
from operator import itemgetter
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epibeam.graphs.cliques import Clique, cliques_of
from epibeam.graphs.graph import Graph
from epibeam.graphs.memo import set_keys
from epibeam.graphs.shapes import LARGEST

ENTRIES = 4000  # XLA hands a sum over 4,096 to its runtime
UNSEEN = (0.02, 0.05, 0.03, 0.006, 0.002)  # by size, the least weight of a role; a larger clique costs more to try
SURE = 3  # log odds beyond which an entry gains no weight
TRUSTED = 30  # sightings at which the roles seen get half their full weight


class Catalogue(NamedTuple):
    """An entry is a role and a set of distinct families."""

    ways: Array  # (size - 1, family, way): a weight for each role of a clique that holds one of the family
    families: Array  # (member, entry), with the number of families in spare places
    keys: Array  # of each entry's set
    roles: Array
    weights: Array

    def open_to(self, families: Array, free: Array, size: Array) -> Array:
        """(entry,): its weight where each of its families has just one free slot, and otherwise 0."""
        spare = jnp.zeros(self.ways.shape[1] + 1, jnp.int32).at[-1].set(1)
        counts = lax.fori_loop(0, size, lambda slot, counts: counts.at[families[slot]].add(free[slot]), spare)
        weights = self.weights
        for member in self.families:
            weights *= counts.at[member].get(mode="promise_in_bounds") == 1
        return weights

    def names(self, families: Array, members: Array, role: Array) -> Array:
        """(entry,): whether it is that of these slots in this role."""
        return (self.keys == jnp.where(members, set_keys(families), np.uint64(0)).sum()) & (self.roles == role)


class Sightings:
    """Cliques with their roles, from draws and from screens. Most are seldom met twice, so none is forgotten."""

    def __init__(self, n_ways: int) -> None:
        self.n_ways, self.n_draws = n_ways, 0
        self.latest: Counter[tuple[Clique, int]] = Counter()
        self.ever: Counter[tuple[Clique, int]] = Counter()
        self.screened: dict[Clique, float] = {}

    def add(self, graphs: Graph, screened: dict[Clique, float]) -> None:
        """`screened` has log Bayes factors against the members' standing alone."""
        self.latest = Counter((members, role) for _, members, role in cliques_of(graphs) if len(members) <= LARGEST)
        self.ever += self.latest
        self.n_draws += len(graphs.size)
        self.screened |= screened

    def catalogue(self, family: np.ndarray, n_families: int) -> Catalogue:
        counts = np.zeros((LARGEST, n_families, self.n_ways))
        for (members, role), count in self.latest.items():
            counts[len(members) - 1, family[list(members)], role - 1] += count
        own, pooled = (n / (n.sum(axis=2, keepdims=True) + TRUSTED) for n in (counts, counts.sum(1, keepdims=True)))
        ways = np.reshape(UNSEEN, (-1, 1, 1)) + own + pooled / 3

        gains = self._gains(family.tolist(), usual=1 + int(counts[-2:].sum(axis=(0, 1)).argmax()))
        families, roles, weights = np.full((ENTRIES, LARGEST), n_families), np.zeros(ENTRIES), np.zeros(ENTRIES)
        for entry, (members, role) in enumerate(nlargest(ENTRIES, gains, key=gains.__getitem__)):
            families[entry, : len(members)], roles[entry] = members, role
            weights[entry] = exp(min(gains[members, role] + _log_prior(len(members)), SURE) / 2)
        keys = (np.asarray(set_keys(jnp.asarray(families))) * (families < n_families)).sum(axis=1)
        return Catalogue(*map(jnp.asarray, (ways, families.T.astype(np.int32), keys, roles.astype(np.int8), weights)))

    def _gains(self, labels: list[int], usual: int) -> dict[tuple[Clique, int], float]:
        """By set of distinct families and role, the best log Bayes factor that the screens or the draws suggest."""
        drawn: Counter[tuple[Clique, int]] = Counter()
        for (members, role), count in self.ever.items():
            drawn[tuple(sorted(labels[v] for v in members)), role] += count
        # Its members all stand alone in about 2^-k of the draws that lack a clique.
        suggested = [
            ((families, role), log((count - 1) / self.n_draws * 2 ** len(families)) - _log_prior(len(families)))
            for (families, role), count in drawn.items()
            if count > 1
        ]
        suggested += [((tuple(sorted(labels[v] for v in c)), usual), gain) for c, gain in self.screened.items()]
        return {key: gain for key, gain in sorted(suggested, key=itemgetter(1)) if 1 < len(set(key[0])) == len(key[0])}


def _log_prior(size: int) -> float:
    """About the log prior odds of one clique, against its members' standing alone among dozens."""
    return -3 - 1.6 * size
