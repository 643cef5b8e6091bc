from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
import networkx as nx
import pytest
from plain import log_f, log_posterior, scorer, small_study

import epibeam as eb


def test_a_graph_made_by_hand_has_the_plain_log_posterior():
    study = small_study(0, variants=4)
    for (members, links), expected in list(log_posterior(study, 0.2).items())[::17]:
        graph = nx.empty_graph([f"snp{j}" for j in reversed(members)])
        graph.add_edges_from((f"snp{i}", f"snp{j}", {"kind": kind}) for i, j, kind in links)
        assert eb.models.beam3(prior=0.2).log_prob(study, graph) == pytest.approx(expected, abs=1e-3)


def test_a_graph_too_large_for_the_first_group_size_is_still_scored():
    study, model = small_study(0, variants=7, copy=0.95), eb.models.beam3(prior=0.5)
    one_clique = log_f(([tuple(range(7))], []), scorer(study))[0]
    apart = log_f(([(j,) for j in range(7)], []), scorer(study))[0]
    found = [model.log_prob(study, make(study.variants)) for make in (nx.complete_graph, nx.empty_graph)]
    assert found[0] - found[1] == pytest.approx(one_clique - apart, abs=1e-3)


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ([(0, 1, "clique"), (1, 2, "clique")], "not a CliqueForest"),
        ([(0, 1, "clique"), (1, 2, "edge")], "not a CliqueForest"),
        ([(0, 1, "edge"), (1, 2, "edge"), (0, 2, "edge")], "not a CliqueForest"),
        ([(0, 1, "bond")], "knows clique, edge"),
        ([(0, 9, "edge")], "no variant 'snp9'"),
    ],
)
def test_a_graph_outside_the_structure_is_refused(edges, message):
    graph = nx.Graph([(f"snp{i}", f"snp{j}", {"kind": kind}) for i, j, kind in edges])
    with pytest.raises(eb.InputError, match=message):
        eb.models.beam3().log_prob(small_study(0), graph)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda counts: counts.sum(), r"gave shape \(\), not \(2,\)"),
        (lambda counts: counts if counts[0] > 0 else -counts, "cannot be traced"),
        (lambda counts: 1.0 * jnp.sort(counts), "sorts"),
        (lambda counts: jnp.log(-1.0 * counts), "is not finite"),
    ],
)
def test_a_score_that_is_wrong_is_named(function, message):
    class Mine(NamedTuple):
        def bind(self, n_people):
            return self

        def cell(self, counts, k):
            return function(counts)

        total = cell

    with pytest.raises(eb.InputError, match=rf"Mine\.cell {message}"):
        eb.fit(small_study(0), replace(eb.models.beam3(), score=Mine()))


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"attach": lambda self, graph, anchor, way: anchor}, r"Mine\.attach gave shape \(\)"),
        ({"attach": lambda self, graph, anchor, way: graph.slots}, r"Mine\.attach must give int8"),
        ({"log_terms": lambda self, graph, scores: jnp.zeros(int(graph.size))}, r"Mine\.log_terms cannot be traced"),
        ({"log_terms": lambda self, graph, scores: jnp.full(2, jnp.nan)}, r"Mine\.log_terms gave NaN"),
        ({}, "Mine needs the method log_terms"),
    ],
)
def test_a_structure_that_is_wrong_is_named(methods, message):
    alone = {"attach": lambda self, graph, anchor, way: graph.at(graph.size).astype(jnp.int8)}
    rules = type("Mine", (eb.graphs.Rules,), alone | methods | {"__module__": "notebook"})
    structure = type("Lone", (eb.graphs.Structure,), {"bind": lambda self, study, capacity: rules()})
    with pytest.raises(eb.InputError, match=message):
        eb.fit(small_study(0), replace(eb.models.beam3(), structure=structure()))


def test_a_move_that_is_wrong_is_named():
    def forgetful(u, graph):
        return graph

    with pytest.raises(eb.InputError, match="the move forgetful gave shape"):
        eb.fit(small_study(0), replace(eb.models.beam3(), moves=[forgetful]))
