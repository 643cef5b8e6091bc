from dataclasses import replace

import jax
import numpy as np
import pytest
from plain import small_study
from scipy.special import expit

import epibeam as eb
from epibeam.inference import chains
from epibeam.simulate.planted import linked_genotypes


def test_a_fit_converges_on_the_planted_loci(planted):
    _, (single, pair), idata = planted
    record, loci = eb.run_record(idata), eb.locus_table(idata).set_index("lead")
    assert (record["converged"], record["stopped"]) == (True, "converged")
    assert set(loci.index[loci["pip"] > 0.5]) == {*single, *pair}
    assert set(loci.index[loci["p_joint"] > 0.5]) == set(pair)


def test_a_seed_fixes_the_draws():
    first, again, other = (eb.fit(small_study(5), seed=seed, draws=50)["graphs"]["member"] for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


def test_the_default_model_is_glm_unless_the_trait_has_more_than_two_states():
    study = small_study(5)
    three = eb.Study.from_arrays(
        study.genotypes(), np.array(list("abc"))[np.arange(study.n_people) % 3], trait_kind="categorical"
    )
    assert [eb.run_record(eb.fit(one, draws=8))["model"] for one in (study, three)] == ["glm", "beam3"]


def test_too_few_draws_are_not_called_converged():
    record = eb.run_record(eb.fit(small_study(5), draws=20))
    assert (record["converged"], record["stopped"], record["draws"]) == (False, "draws", 20)
    assert any("ESS" in fault for fault in record["faults"])


def test_a_fit_that_cannot_converge_stops_at_the_cap_and_says_so(monkeypatch):
    monkeypatch.setattr("epibeam.diagnostics.convergence.MIN_ESS", 10**9)
    monkeypatch.setattr(chains, "BUDGET", 2e8)
    record = eb.run_record(eb.fit(small_study(5), eb.models.beam3(), chains=2))
    assert (record["converged"], record["stopped"]) == (False, "cap")
    assert record["steps_per_draw"] > chains.LEAST_THIN


def test_a_posterior_that_presses_on_the_group_limit_is_not_called_converged():
    model = replace(eb.models.beam3(), structure=eb.graphs.CliqueForest(group_size=2, largest_group=2))
    record = eb.run_record(eb.fit(small_study(0, effect=2), model))
    assert not record["converged"]
    assert "null sum" in record["faults"][0]


def test_the_group_limit_rises_when_draws_press_on_it():
    study = small_study(0, people=8)
    structure = eb.graphs.CliqueForest(eb.priors.PitmanYor(0.1), group_size=2, dependence=0)
    assert eb.check(study, replace(eb.models.beam3(prior=0.9), structure=structure))["agrees"].all()


def test_the_monte_carlo_error_is_honest_over_seeds():
    study, model = small_study(5, variants=6, copy=0.93), eb.models.beam3(prior=0.4)
    truth = eb.exact(study, model)["pip"].to_numpy()
    tables = [eb.variant_table(eb.fit(study, model, seed=seed)) for seed in range(40)]
    scores = np.array([(table["pip"] - truth) / table["mcse"] for table in tables])[:, (truth > 0.01) & (truth < 0.99)]
    assert scores.shape[1] >= 3
    assert 0.7 < np.sqrt(np.mean(scores**2)) < 1.4


@pytest.mark.parametrize("model", [eb.models.beam3(), eb.models.glm()], ids=lambda model: model.name)
def test_gaps_in_the_cases_alone_create_no_signal_from_ld(model):
    random, trait = np.random.default_rng(1), np.arange(2000) % 2
    calls = linked_genotypes(random, 300, 2000)
    calls[(random.random(calls.shape) < 0.1) & (trait[:, None] == 1)] = -1
    assert (eb.locus_table(eb.fit(eb.Study.from_arrays(calls, trait), model))["pip"] < 0.5).all()


@pytest.mark.parametrize("model", [eb.models.beam3(), eb.models.glm()], ids=lambda model: model.name)
def test_random_gaps_do_not_make_independent_causal_variants_interact(model):
    random = np.random.default_rng(2)
    calls = random.binomial(2, 0.3, (2000, 50))
    trait = random.random(2000) < expit(0.7 * (calls[:, 0] + calls[:, 1]) - 0.8)
    calls[random.random(calls.shape) < 0.05] = -1
    table = eb.variant_table(eb.fit(eb.Study.from_arrays(calls, trait.astype(int)), model))
    assert (table["pip"][:2] > 0.95).all()
    assert (table["p_joint"] < 0.05).all()


def test_the_callers_jax_settings_are_left_alone():
    before = dict(jax.config.values)
    eb.fit(small_study(0), draws=8)
    assert jax.config.values == before
    assert jax.numpy.ones(1).dtype == np.float32


@pytest.mark.parametrize("options", [{"chains": 0}, {"draws": 0}, {"draws": 10.5}, {"seed": -1}])
def test_bad_options_are_refused(options):
    with pytest.raises(eb.InputError, match=f"{next(iter(options))} must be a whole number"):
        eb.fit(small_study(0), **options)
