import re
from collections import Counter
from dataclasses import replace
from itertools import combinations
from math import prod

import numpy as np
import pytest
from plain import log_posterior, small_study
from scipy.special import softmax

import epibeam as eb
from epibeam.inference.chains import Chains, advance
from epibeam.runtime import jax_settings


def states(idata):
    members, links = (idata["graphs"][name].to_numpy() for name in ("member", "links"))
    for row, matrix in zip(np.concatenate(members).tolist(), np.concatenate(links).tolist(), strict=True):
        slots = sorted((v, slot) for slot, v in enumerate(row) if v >= 0)
        pairs = ((v, w, matrix[i][j]) for (v, i), (w, j) in combinations(slots, 2))
        yield tuple(v for v, _ in slots), frozenset((v, w, ("clique", "edge")[k - 1]) for v, w, k in pairs if k)


@pytest.mark.parametrize("copy", [0, 0.9])
def test_every_graph_is_drawn_as_often_as_enumeration_says(copy):
    """Few people and generous priors spread the posterior over hundreds of graphs, so that every move counts."""
    study, prior = small_study(1, people=8, copy=copy), [0.5, 0.7, 0.6, 0.8, 0.7]
    structure = eb.graphs.CliqueForest(eb.priors.PitmanYor(2, 0.5), eb.priors.Edges(0.5), dependence=0)
    idata = eb.fit(study, replace(eb.models.beam3(prior=prior), structure=structure), draws=10_000)

    logs = log_posterior(study, prior, concentration=2, edge=0.5)
    drawn = list(states(idata))
    assert idata["posterior"]["log_posterior"].to_numpy().ravel() == pytest.approx([logs[s] for s in drawn], abs=1e-6)
    counts = Counter(drawn)
    expected = len(drawn) * softmax(list(logs.values()))
    residuals = ((np.array([counts[s] for s in logs]) - expected) / np.sqrt(expected))[expected > 10]
    assert len(residuals) > 200
    assert np.mean(residuals**2) < 1.3
    assert min(eb.run_record(idata)["acceptance"].values()) > 0.01


@pytest.mark.parametrize(
    "options", [{}, {"missing": 0.1, "people": 150}, {"strata": 2, "people": 500}, {"variants": 7, "copy": 0.95}]
)
def test_the_sampler_agrees_with_exact(options):
    study, model = small_study(5, **options), eb.models.beam3(prior=0.4)
    found, expected = eb.variant_table(eb.fit(study, model, draws=4000)), eb.exact(study, model)
    assert expected["pip"].where(expected["pip"] < 0.95).max() > 0.05
    for name in ("pip", "p_joint"):
        assert found[name].to_numpy() == pytest.approx(expected[name].to_numpy(), abs=0.02)


def test_the_capacity_grows_and_leaves_the_posterior_whole():
    """Uncalled variants have a Bayes factor of 1, so the model's size is binomial."""
    study = eb.Study.from_arrays(np.full((4, 40), -1), [0, 1, 0, 1])
    structure = eb.graphs.CliqueForest(eb.priors.PitmanYor(1e9, 0.5), eb.priors.Edges(1e-9))
    size = eb.fit(study, replace(eb.models.beam3(prior=0.8), structure=structure), chains=2, draws=300)["posterior"][
        "size"
    ]
    assert float(size.mean()) == pytest.approx(40 * 0.8, abs=0.3)
    assert float(size.var()) == pytest.approx(40 * 0.8 * 0.2, rel=0.2)


def test_a_graph_may_hold_hundreds_of_variants(monkeypatch):
    monkeypatch.setattr("epibeam.inference.chains.FIRST_CAPACITY", 512)
    study = eb.Study.from_arrays(np.full((4, 360), -1), [0, 1, 0, 1])
    size = eb.fit(study, eb.models.beam1(prior=8 / 9), chains=2, draws=30)["posterior"]["size"]
    assert float(size.mean()) == pytest.approx(360 * 0.8, abs=6)  # two cases allow no joint group, so the odds are 4


def test_a_start_with_no_weight_recovers():
    signal = small_study(0, effect=1.5)
    study = eb.Study.from_arrays(signal.genotypes().to_numpy()[:, [0] * 60], signal.trait)
    idata = eb.fit(study, eb.models.beam3(), chains=32, draws=50)
    assert np.isfinite(idata["posterior"]["log_posterior"]).all()


@pytest.mark.parametrize("model", ["beam3", "beam2", "epimode", "glm"])
def test_the_compiled_kernel_copies_no_large_array(model):
    """XLA copies a ref whose reads and writes it cannot order, and one such copy slows a step tenfold."""
    with jax_settings():
        chains = Chains(small_study(0), getattr(eb.models, model)(), 1, 0, print)
        arguments = (np.zeros(2, np.uint32), chains.states[0], chains.target, chains.mixture, 1, 1)
        program = advance.lower(*arguments).compile().as_text()
    copied = [
        prod(map(int, shape.split(","))) for shape in re.findall(r"\[([\d,]+)\]\S* copy\((?!\S*broadcast)", program)
    ]
    assert max(copied) <= (4096 if model == "glm" else chains.target.capacity**2)  # glm copies its index of columns
