from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from plain import graphs, links, log_f, small_study
from scipy.special import softmax
from scipy.stats import betabinom, chisquare

import epibeam as eb


def test_the_graphs_on_a_set_follow_the_partition_and_edge_priors():
    structure = eb.graphs.CliqueForest(eb.priors.PitmanYor(2, 0.5), eb.priors.Edges(0.4))
    model = replace(eb.models.beam3(prior=1 - 1e-9), structure=structure)
    drawn = Counter(
        frozenset((*sorted((int(a[3]), int(b[3]))), kind) for a, b, kind in graph.edges(data="kind"))
        for graph in eb.prior_graphs(small_study(0, variants=3), model, draws=700)
    )
    logs = {links(g): log_f(g, lambda _: np.zeros(2), concentration=2, edge=0.4)[0] for g in graphs(range(3))}
    assert chisquare([drawn[key] for key in logs], 700 * softmax(list(logs.values()))).pvalue > 0.001


def test_the_number_of_variants_follows_the_inclusion_prior():
    model = replace(eb.models.beam3(), inclusion=eb.priors.BetaBinomial(3, 20))
    sizes = [len(graph) for graph in eb.prior_graphs(small_study(0, variants=60), model, draws=400)]
    assert np.mean(sizes) == pytest.approx(betabinom(60, 3, 20).mean(), abs=0.7)
    assert np.std(sizes) == pytest.approx(betabinom(60, 3, 20).std(), abs=0.7)


def test_a_structure_with_no_normaliser_gives_each_role_its_chance():
    drawn = eb.prior_graphs(small_study(0, effect=3), eb.models.beam2(prior=0.4), draws=1000)
    roles = Counter(role for graph in drawn for _, role in graph.nodes(data="role"))
    assert [roles["marginal"] / 5000, roles["joint"] / 5000] == pytest.approx([0.2, 0.2], abs=0.02)


def test_a_prior_on_more_variants_than_a_graph_holds_is_refused():
    with pytest.raises(eb.InputError, match="more than 1020"):
        eb.prior_graphs(small_study(0, variants=2200, people=20), eb.models.beam3(prior=0.5))
