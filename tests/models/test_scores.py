from dataclasses import replace
from math import lgamma, log

import numpy as np
import pytest
from plain import log_m, small_study

import epibeam as eb
from epibeam.data.panel import Panel
from epibeam.models.sets import set_score
from epibeam.runtime import jax_settings


def with_three_states(study):
    third = np.random.default_rng(0).random(study.n_people) < 0.3
    return study.with_trait(np.where(third, 2, study.trait), trait_kind="categorical")


def score_of(study, score, members):
    with jax_settings():
        panel, slots = Panel.of(study), np.arange(study.n_variants, dtype=np.int32)
        return np.asarray(set_score(panel, score.bind(panel.n_seats), slots, np.isin(slots, members)))


def test_each_state_of_a_trait_has_its_own_table():
    study = with_three_states(small_study(0, missing=0.05))
    calls = study.genotypes().to_numpy()[:, [0, 1, 4]]
    for score, masses in ((eb.scores.Dirichlet(2), (2, 2)), (eb.scores.DirichletCells(0.5), (13.5, 1.5))):
        expected = sum(log_m(calls[study.trait == state], *masses) for state in range(3)), log_m(calls, *masses)
        assert score_of(study, score, [0, 1, 4]) == pytest.approx(expected)


def test_the_mixture_multiplies_the_null_by_a_factor_for_each_cell():
    study = small_study(0, missing=0.1)
    calls = study.genotypes().to_numpy()

    def log_factor(members, called):
        people = (calls[:, called] >= 0).all(axis=1)
        cells, trait, total = calls[people][:, members] @ 3 ** np.arange(len(members)), study.trait[people], 0
        p = trait.mean()
        for cell in set(cells):
            controls, cases = np.bincount(trait[cells == cell], minlength=2)
            own = lgamma(cases + 5 * p) + lgamma(controls + 5 - 5 * p) - lgamma(cases + controls + 5)
            own -= lgamma(5 * p) + lgamma(5 - 5 * p) - lgamma(5) + cases * log(p) + controls * log(1 - p)
            total += log(0.7 + 0.3 * np.exp(own))
        return total

    factor = log_factor([0, 4], [0, 4]) + sum(log_factor([j], [j]) - log_factor([j], [0, 4]) for j in (0, 4))
    null = log_m(calls[:, [0, 4]])
    assert score_of(study, eb.scores.CellMixture(0.3, 5), [0, 4]) == pytest.approx([null + factor, null])


@pytest.mark.parametrize(("score", "states"), [(eb.scores.Dirichlet(), 3), (eb.scores.CellMixture(), 2)])
def test_the_sampler_agrees_with_exact(score, states):
    study = small_study(1, people=30)
    report = eb.check(
        with_three_states(study) if states == 3 else study, replace(eb.models.beam3(prior=0.8), score=score)
    )
    assert report["exact"].between(0.05, 0.95).sum() >= 5
    assert report["agrees"].all(), report.head()
