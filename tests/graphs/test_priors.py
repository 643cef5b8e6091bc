from dataclasses import replace
from math import perm

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from plain import partitions, small_study
from scipy.special import expit
from scipy.stats import betabinom, poisson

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


@pytest.mark.parametrize("rate", [0.3, 1, 20])
def test_finite_mixtures_match_their_series(rate):
    with jax_settings():
        found = eb.priors.FiniteMixtures(rate).log_count(np.array([1, 3, 7]), np.array([4, 5, 7]))
    series = [
        sum(poisson.pmf(s - 1, rate) * perm(s, k) / s**n for s in range(k, 200)) for k, n in ((1, 4), (3, 5), (7, 7))
    ]
    assert np.exp(found) == pytest.approx(series)


def prior_alone(inclusion):
    """With no calls, the posterior is the prior."""
    study = eb.Study.from_arrays(np.full((2, 4), -1), [0, 1])
    return eb.exact(study, replace(eb.models.beam3(), inclusion=inclusion))


def test_beta_binomial_gives_its_distribution_of_sizes():
    found = prior_alone(eb.priors.BetaBinomial(2, 3))
    by_size = np.bincount(found["included"].sum("variant"), found["probability"])
    assert by_size == pytest.approx(betabinom.pmf(range(5), 4, 2, 3))


def test_logistic_joins_annotations_by_variant():
    table = pd.DataFrame({"coding": [9, 1, 0, 0, 1], "score": [9, 0.5, 2, 0, 0]}, ["x", "snp3", "snp2", "snp1", "snp0"])
    found = prior_alone(eb.priors.Logistic(table, [2, -1], intercept=-1))
    assert found["pip"].to_numpy() == pytest.approx(expit([1, -1, -3, 0.5]))
    with pytest.raises(eb.InputError, match="no annotations for 1 variants, such as 'snp0'"):
        prior_alone(eb.priors.Logistic(table[:4], [2, -1], intercept=-1))


def test_a_cap_removes_larger_cliques():
    structure = eb.graphs.CliqueForest(eb.priors.Capped(eb.priors.DirichletProcess(0.1), 2))
    model, study = replace(eb.models.beam3(), structure=structure), small_study(0)
    assert np.isfinite(model.log_prob(study, nx.complete_graph(["snp0", "snp1"])))
    assert model.log_prob(study, nx.complete_graph(["snp0", "snp1", "snp2"])) == -np.inf
