import arviz as az
import numpy as np
import pytest
from scipy import sparse

from epibeam.diagnostics.convergence import estimate, mixing, mixing_faults


def estimates(indicators):
    return estimate(sparse.csc_array(np.concatenate(indicators).astype(float)), len(indicators))


def sticky_indicators(stay, columns):
    """(chain, draw, column) Markov chains with a mean of 0.3."""
    random = np.random.default_rng(0)
    draws = random.random((4, 1000, columns)) < 0.3
    for draw in range(1, 1000):
        draws[:, draw] = np.where(random.random((4, columns)) < stay, draws[:, draw - 1], draws[:, draw])
    return draws


@pytest.mark.parametrize("stay", [0, 0.9])
def test_the_monte_carlo_error_allows_for_autocorrelation(stay):
    found = estimates(sticky_indicators(stay, 400))
    assert 0.8 < np.sqrt(np.mean(((found.mean - 0.3) / found.mcse) ** 2)) < 1.2


def test_r_hat_from_counts_is_arviz_split_r_hat():
    draws = sticky_indicators(0.97, 5)
    expected = [float(az.rhat(draws[..., j].astype(float), method="split")) for j in range(5)]
    assert estimates(draws).r_hat == pytest.approx(expected)


def test_a_stuck_chain_shows_though_each_chain_is_constant():
    draws = np.zeros((4, 100, 3))
    draws[0, :, 0] = draws[:, :, 1] = 1
    found = estimates(draws)
    assert found.mcse.tolist() == pytest.approx([0.25, 0, 0])
    assert found.r_hat[0] > 10
    assert np.isnan(found.r_hat[1:]).all()
    assert mixing_faults("size", mixing(draws[..., 0]))


def test_a_constant_trace_and_a_well_mixed_one_have_no_fault():
    assert not mixing_faults("size", mixing(np.ones((4, 100))))
    assert not mixing_faults("size", mixing(np.random.default_rng(0).integers(2, size=(4, 1000))))
    assert not mixing_faults("size", mixing(np.random.default_rng(0).normal(size=(1, 2001))))
