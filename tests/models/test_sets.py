import numpy as np
import pytest
from plain import scorer, small_study

import epibeam as eb
from epibeam.data.panel import Panel
from epibeam.models.sets import set_score
from epibeam.runtime import jax_settings


def score_of(study, members, mass=1.5):
    with jax_settings():
        panel = Panel.of(study)
        slots = np.arange(study.n_variants, dtype=np.int32)
        tables = eb.scores.Dirichlet(mass).bind(panel.n_seats)
        return np.asarray(set_score(panel, tables, slots, np.isin(slots, members)))


@pytest.mark.parametrize("seed", range(12))
def test_a_set_scores_as_the_formula_says_with_strata_and_missing_calls(seed):
    random = np.random.default_rng(seed)
    missing, mass = random.choice([0, 0.02, 0.4]), random.uniform(0.5, 4)
    study = small_study(seed, variants=9, people=random.integers(5, 1500), missing=missing, strata=1 + seed % 3)
    members = tuple(random.choice(9, 1 + seed % 9, replace=False))
    assert score_of(study, members, mass) == pytest.approx(scorer(study, mass)(members), abs=1e-8)


def test_no_score_depends_on_which_allele_is_counted():
    study = small_study(0, variants=9, missing=0.1)
    calls = study.genotypes().to_numpy()
    flipped = eb.Study.from_arrays(np.where(calls < 0, -1, 2 - calls), study.trait)
    assert score_of(flipped, (0, 1, 8)) == pytest.approx(score_of(study, (0, 1, 8)))
