from collections import Counter
from dataclasses import replace
from itertools import combinations, product
from math import prod

import numpy as np
import pytest
from plain import partitions

import epibeam as eb
from epibeam.graphs.cliques import cliques_of
from epibeam.inference.chains import Chains
from epibeam.runtime import jax_settings

ROLES = [{1: 0.25, 2: 0.25, 5: 0.25, 6: 0.25}, {1: 0.15, 2: 0.15, 3: 0.35, 4: 0.35}]
ODDS = [3, 9, 4, 19, 5]


def prior():
    """Of every graph on five variants, under Pitman-Yor(1, 0.5)."""
    weights = {}
    for chosen in (c for k in range(6) for c in combinations(range(5), k)):
        for cliques in partitions(chosen):
            weight = prod(ODDS[v] for v in chosen) * prod(1 + k / 2 for k in range(1, len(cliques)))
            weight *= prod(j - 0.5 for c in cliques for j in range(1, len(c))) / prod(range(2, len(chosen) + 1))
            for roles in product(*(ROLES[len(c) > 1].items() for c in cliques)):
                graph = frozenset((tuple(sorted(c)), role) for c, (role, _) in zip(cliques, roles, strict=True))
                weights[graph] = weight * prod(chance for _, chance in roles)
    return weights


@pytest.mark.parametrize("favoured", ["relink", "regroup", "trade", "assemble"])
def test_every_graph_of_cliques_is_drawn_as_often_as_enumeration_says(favoured):
    """With no calls the posterior is the prior. A short run leaves the proposal lopsided, so every ratio counts."""
    study = eb.Study.from_arrays(np.full((4, 5), -1), [0, 1, 0, 1])
    shapes = [replace(shape, together=weight) for shape, weight in zip(eb.graphs.SHAPES, (0.3, 0.7, 0), strict=True)]
    structure = eb.graphs.Cliques(partition=eb.priors.PitmanYor(1, 0.5), shapes=shapes)
    model = replace(eb.models.glm(prior=[odds / (1 + odds) for odds in ODDS]), structure=structure)
    with jax_settings():
        chains = Chains(study, model, 2, 0, lambda _: None)
        chains.adapt(chains.sample(40))
        shares = chains.mixture.shares + (np.array(chains.moves[:-1]) == favoured)
        chains.mixture = chains.mixture._replace(shares=shares / 2)
        draws = chains.sample(3000)
    drawn = [set() for _ in range(draws.size.size)]
    for number, members, role in cliques_of(draws.graphs()):
        drawn[number].add((members, role))

    weights = prior()
    for view in (lambda graph: {members for members, _ in graph}, lambda graph: [(len(m), r) for m, r in graph]):
        counts, expected = Counter(tuple(sorted(view(graph))) for graph in drawn), Counter()
        for graph, weight in weights.items():
            expected[tuple(sorted(view(graph)))] += weight * len(drawn) / sum(weights.values())
        squares = [(counts[seen] - mean) ** 2 / mean for seen, mean in expected.items() if mean > 10]
        assert len(squares) > 50
        assert np.mean(squares) < 1.4
    move = chains.moves.index(favoured)
    assert chains.accepted[move] > 0.05 * chains.tried[move] > 0
