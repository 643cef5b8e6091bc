import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro.distributions import Normal
from plain import small_study
from scipy.special import expit, softmax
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
    ],
)
def test_a_numpyro_model_that_cannot_be_used_is_refused(model, message):
    with pytest.raises(eb.InputError, match=message):
        eb.fit_hierarchical(small_study(0), model)
