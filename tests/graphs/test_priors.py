from dataclasses import replace

import numpy as np
import pytest
from plain import partitions, small_study

import epibeam as eb
from epibeam.runtime import jax_settings


@pytest.mark.parametrize(("concentration", "discount"), [(10, 0.5), (2, 0), (0, 0.3), (-0.2, 0.6)])
def test_pitman_yor_sums_to_one_over_partitions(concentration, discount):
    prior = eb.priors.PitmanYor(concentration, discount)
    with jax_settings():
        logs = [prior.log_count(len(p), 5) + sum(prior.log_clique(len(c)) for c in p) for p in partitions(range(5))]
    assert np.exp(logs).sum() == pytest.approx(1)


@pytest.mark.parametrize(("variants", "chance"), [(20, 0.1), (400, 0.025)])
def test_the_default_prior_expects_ten_variants_and_at_most_a_tenth(variants, chance):
    log_odds = eb.priors.Bernoulli().log_odds(small_study(0, variants=variants))
    assert np.exp(log_odds) == pytest.approx(chance / (1 - chance))


@pytest.mark.parametrize("prior", [0, 1, -0.1, np.nan, [0.1, 2]])
def test_a_prior_outside_the_unit_interval_is_refused(prior):
    with pytest.raises(eb.InputError, match="strictly between 0 and 1"):
        eb.models.beam3(prior=prior)


def test_a_part_of_the_wrong_shape_or_with_nan_is_named():
    class Broken(eb.priors.Edges):
        def log_odds(self):
            return np.nan

    with pytest.raises(eb.InputError, match=r"Bernoulli.log_odds gave shape \(2,\), not \(5,\)"):
        eb.exact(small_study(0), eb.models.beam3(prior=[0.1, 0.2]))
    with pytest.raises(eb.InputError, match=r"Broken\.log_odds gave NaN"):
        eb.exact(small_study(0), replace(eb.models.beam3(), structure=eb.graphs.CliqueForest(edges=Broken())))
