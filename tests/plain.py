"""BEAM3's formulas, written plainly and sharing no code with the package, and small studies to try them on."""

from functools import cache
from itertools import combinations
from math import lgamma, log

import networkx as nx
import numpy as np
from scipy.special import expit, logsumexp

import epibeam as eb


def log_m_complete(calls, mass):
    a = mass / 3 ** calls.shape[1]
    _, counts = np.unique(calls, axis=0, return_counts=True)
    return lgamma(mass) - lgamma(len(calls) + mass) + sum(lgamma(n + a) - lgamma(a) for n in counts)


def log_m(calls, mass=1.5, single_mass=None):
    """One group's score of a (person, variant) table with -1 for a missing call."""
    complete, single = calls[(calls >= 0).all(axis=1)], single_mass or mass
    return log_m_complete(complete, mass) + sum(
        log_m_complete(calls[calls[:, j] >= 0][:, [j]], single) - log_m_complete(complete[:, [j]], single)
        for j in range(calls.shape[1])
    )


def scorer(study, mass=1.5):
    """A function from a tuple of variants to its log score with and without association."""
    calls, strata = study.genotypes().to_numpy(), study.dataset["stratum"].to_numpy()

    @cache
    def score(members):
        total = np.zeros(2)
        for stratum in set(strata):
            table, trait = calls[strata == stratum][:, list(members)], study.trait[strata == stratum]
            total += log_m(table[trait == 0], mass) + log_m(table[trait == 1], mass), log_m(table, mass)
        return total

    return score


def partitions(items):
    if not items:
        yield []
        return
    for rest in partitions(items[1:]):
        yield [(items[0],), *rest]
        for i, clique in enumerate(rest):
            yield [*rest[:i], (items[0], *clique), *rest[i + 1 :]]


@cache
def forests(nodes):
    pairs = list(combinations(range(nodes), 2))
    edge_sets = (edges for n in range(1, nodes) for edges in combinations(pairs, n))
    return [(), *(edges for edges in edge_sets if nx.is_forest(nx.Graph(edges)))]


def graphs(members):
    """Each graph as its cliques, and its edges as pairs of cliques."""
    for cliques in partitions(tuple(members)):
        for edges in forests(len(cliques)):
            yield cliques, [(cliques[i], cliques[j]) for i, j in edges]


def log_f(graph, score, concentration=10, discount=0.5, edge=0.1):
    cliques, edges = graph
    k = len(cliques)
    total = np.full(2, len(edges) * log(edge) + (k * (k - 1) / 2 - len(edges)) * log(1 - edge))
    total += sum(log(concentration + discount * i) for i in range(1, k))
    total += sum(log(j - discount) for clique in cliques for j in range(1, len(clique)))
    total += sum(score(clique) for clique in cliques)
    return total + sum(score(tuple(sorted(c + d))) - score(c) - score(d) for c, d in edges)


def links(graph):
    """The pairs that are together, each with its kind."""
    cliques, edges = graph
    inside = {(*pair, "clique") for clique in cliques for pair in combinations(clique, 2)}
    return frozenset(inside | {(min(i, j), max(i, j), "edge") for c, d in edges for i in c for j in d})


def log_posterior(study, prior, mass=1.5, **weights):
    """{(variants, links): log posterior}, which is 0 for the empty graph."""
    score, out = scorer(study, mass), {}
    odds = np.broadcast_to(np.log(prior) - np.log1p(-np.asarray(prior)), study.n_variants)
    for size in range(study.n_variants + 1):
        for members in combinations(range(study.n_variants), size):
            terms = {links(graph): log_f(graph, score, **weights) for graph in graphs(members)}
            offset = odds[list(members)].sum() - logsumexp([null for _, null in terms.values()])
            out |= {(members, key): alt + offset for key, (alt, _) in terms.items()}
    return out


def small_study(seed, *, variants=5, people=300, missing=0.0, strata=1, copy=0.8, effect=0.5):
    """Neighbours are in LD, and the first and last variants interact."""
    random = np.random.default_rng(seed)
    calls = random.binomial(2, 0.35, (people, variants))
    for j in range(1, variants - 1):
        calls[:, j] = np.where(random.random(people) < copy, calls[:, j - 1], calls[:, j])
    signal = effect * (calls[:, 0] + calls[:, 0] * calls[:, -1])
    trait = (random.random(people) < expit(signal - signal.mean())).astype(int)
    trait[:2] = 0, 1
    calls[random.random(calls.shape) < missing] = -1
    return eb.Study.from_arrays(calls, trait, strata=random.integers(strata, size=people))
