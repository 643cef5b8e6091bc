from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro.distributions import Normal
from numpyro.infer import MCMC
from plain import log_posterior, small_study
from scipy.special import expit, logsumexp, softmax
from scipy.stats import norm

import epibeam as eb

ANNOTATION = np.array([1.0, 0, 0, 0, 1])


def enriched():
    return -1 + numpyro.sample("beta", Normal(0, 2)) * jnp.asarray(ANNOTATION)


def test_the_coefficient_and_the_variants_match_enumeration_over_a_grid():
    study = small_study(5, effect=0.8)
    subsets, grid = eb.exact(study, eb.models.beam3()), np.linspace(-12, 12, 2001)
    included, p = subsets["included"].to_numpy(), expit(-1 + grid[:, None] * ANNOTATION)
    logs = np.log(p) @ included.T + np.log1p(-p) @ ~included.T + subsets["log_bayes_factor"].to_numpy()
    joint = softmax(logs + norm.logpdf(grid, 0, 2)[:, None])
    mean = joint.sum(axis=1) @ grid

    idata = eb.fit_hierarchical(study, enriched, draws=4000)
    beta = idata["posterior"]["beta"].to_numpy()
    assert eb.run_record(idata)["converged"]
    assert "beta" in eb.run_record(idata)["mixing"]
    assert abs(mean) > 0.3
    assert beta.mean() == pytest.approx(mean, abs=0.1)
    assert beta.std() == pytest.approx(np.sqrt(joint.sum(axis=1) @ (grid - mean) ** 2), abs=0.1)
    assert eb.variant_table(idata)["pip"].to_numpy() == pytest.approx(joint.sum(axis=0) @ included, abs=0.02)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: None, "must return finite log odds"),
        (lambda: jnp.zeros(3), "one for each of 5"),
        (lambda: numpyro.sample("size", Normal()), "'size' needs another name"),
        (lambda: numpyro.factor("never", -jnp.inf) or numpyro.sample("a", Normal()), "no finite density"),
    ],
)
def test_a_numpyro_model_that_cannot_be_used_is_refused(model, message):
    with pytest.raises(eb.InputError, match=message):
        eb.fit_hierarchical(small_study(0), model)


def test_a_pitman_yor_parameter_matches_enumeration_over_a_grid():
    calls, grid = np.random.default_rng(0).binomial(2, 0.5, (60, 3)), np.linspace(-12, 8, 41)
    study = eb.Study.from_arrays(calls, (calls[:, 0] + calls[:, 1]) % 2)
    logs = [
        logsumexp(list(log_posterior(study, 0.7, concentration=np.exp(a), discount=0, edge=1e-9).values()))
        for a in grid
    ]
    weights = softmax(logs + norm.logpdf(grid, 0, 2))

    structure = eb.graphs.CliqueForest(edges=eb.priors.Edges(1e-9))
    model = replace(eb.models.beam3(prior=0.7), structure=structure)

    def partition():
        return eb.priors.PitmanYor(jnp.exp(numpyro.sample("a", Normal(0, 2))), 0.0)

    idata = eb.fit_hierarchical(study, model=model, partition=partition, chains=2, draws=1500)
    assert abs(weights @ grid) > 0.4
    assert float(idata["posterior"]["a"].mean()) == pytest.approx(weights @ grid, abs=0.15)


def test_the_kernel_runs_by_itself_under_numpyros_mcmc():
    study, model = small_study(5, people=40), eb.models.epimode(prior=0.4)
    kernel = eb.GraphKernel(study, model)
    mcmc = MCMC(kernel, num_warmup=10, num_samples=8000, progress_bar=False)
    with pytest.raises(eb.InputError, match="needs float64"):
        mcmc.run(jax.random.key(0))
    with jax.enable_x64(True):
        mcmc.run(jax.random.key(0))
    found, expected = eb.variant_table(kernel.results(mcmc)), eb.exact(study, model)
    for name in ("pip", "p_ld_module"):
        assert found[name].to_numpy() == pytest.approx(expected[name].to_numpy(), abs=0.025)
