import numpy as np
import pytest
from plain import log_posterior, small_study
from scipy.special import softmax

import epibeam as eb
from epibeam.inference.exact import CAPACITY, all_links
from epibeam.runtime import jax_settings


def test_attaching_builds_every_clique_forest_once():
    with jax_settings():
        by_size = all_links(eb.graphs.CliqueForest().bind(small_study(0), CAPACITY), 6)
    assert [len(by_size[size]) for size in (0, 1, 2, 3, 4, 6)] == [1, 1, 3, 14, 95, 10_460]


@pytest.mark.parametrize("seed", range(3))
def test_exact_agrees_with_the_plain_formulas_for_any_parts(seed):
    study, prior = small_study(seed, people=150, missing=0.05 * seed, strata=1 + seed % 2), [0.1, 0.5, 0.3, 0.2, 0.6]
    structure = eb.graphs.CliqueForest(eb.priors.PitmanYor(2, 0.3 * seed), eb.priors.Edges(0.4))
    found = eb.exact(
        study, eb.Model(inclusion=eb.priors.Bernoulli(prior), structure=structure, score=eb.scores.Dirichlet(3))
    )

    states = log_posterior(study, prior, mass=3, concentration=2, discount=0.3 * seed, edge=0.4)
    pip, joint, pair = np.zeros(5), np.zeros(5), np.zeros((5, 5))
    for (members, links), chance in zip(states, softmax(list(states.values())), strict=True):
        pip[list(members)] += chance
        joint[list({v for link in links for v in link[:2]})] += chance
        for i, j, _ in links:
            pair[[i, j], [j, i]] += chance
    for name, expected in {"pip": pip, "p_joint": joint, "p_pair": pair}.items():
        assert found[name].to_numpy() == pytest.approx(expected, abs=1e-9)


def test_too_many_variants_are_refused():
    with pytest.raises(eb.InputError, match="at most 7 variants"):
        eb.exact(small_study(0, variants=8), eb.models.beam3())
