from dataclasses import replace
from math import log

import numpy as np
import pytest
from plain import graphs, log_f, scorer, small_study
from scipy.special import logsumexp

import epibeam as eb
from epibeam.graphs.graph import Graph
from epibeam.models.posterior import LogPosterior
from epibeam.runtime import jax_settings, native


@native
def normaliser(target, graph):
    posterior = LogPosterior(target)
    return posterior.normaliser(graph, posterior.scores(graph))


def null_sum(study, members, links=None, **options):
    model = replace(eb.models.beam3(), structure=eb.graphs.CliqueForest(**options))
    with jax_settings():
        total = normaliser(model.bind(study, 8), Graph.of(members, np.eye(len(members)) if links is None else links, 8))
        return float(total.value), bool(total.at_limit)


def brute_force(study, members):
    score, normalising = scorer(study), sum(log(10 + i) for i in range(1, len(members)))
    return logsumexp([log_f(graph, score)[1] for graph in graphs(members)]) - normalising


@pytest.mark.parametrize("size", range(1, 7))
def test_one_group_is_summed_exactly(size):
    study = small_study(size, variants=6, people=40 * size, missing=0.05, copy=size / 7)
    assert null_sum(study, range(size), dependence=0)[0] == pytest.approx(brute_force(study, range(size)), abs=1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_nearly_independent_groups_are_summed_apart_with_little_error(seed):
    halves = [small_study(seed + 10 * i, variants=3, people=600).genotypes() for i in range(2)]
    study = eb.Study.from_arrays(np.hstack(halves), np.arange(600) % 2)
    members = np.random.default_rng(seed).permutation(6)
    assert null_sum(study, members)[0] == pytest.approx(brute_force(study, range(6)), abs=1e-3)


def test_strong_ld_fills_a_group_and_may_not_overflow_it():
    study = small_study(0, variants=8, copy=0.95)
    assert null_sum(study, range(5))[1] is False
    assert null_sum(study, range(6))[1] is True
    assert null_sum(study, range(7))[0] == np.inf


def test_a_clique_too_large_for_a_group_has_no_weight():
    assert null_sum(small_study(0, variants=7, copy=0), range(7), np.ones((7, 7)))[0] == np.inf
