"""Batches of small regressions, right also when a design lacks rank or separates the trait's states.

A design is (fit, row, term). No fit's result depends on the others in its batch.
"""

import numpy as np

STEPS = 200
TOLERANCE = 1e-9  # nats gained by the last step
DAMPING = 1e-12  # for each person


def logistic(design: np.ndarray, counts: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The greatest log likelihood of (fit, row, state) counts, and its (fit, term, state - 1) coefficients.

    It is Newton's method from `start`, which may lack the last terms. A step that loses is halved.
    """
    (n_fits, _, n_terms), n_free = design.shape, counts.shape[2] - 1
    beta = np.zeros((n_fits, n_terms, n_free))
    beta[:, : start.shape[1]] = start
    best, fitted = np.full(n_fits, -np.inf), beta.copy()
    step, live = np.zeros_like(beta), np.arange(n_fits)
    for _ in range(STEPS):
        log_chance = log_chances(design, beta)
        value = (counts * log_chance).sum(axis=(1, 2))
        gain = value - best[live]
        better = gain > 0
        best[live[better]], fitted[live[better]] = value[better], beta[better]
        if not (going := abs(gain) > TOLERANCE).any():
            break
        if not going.all():
            live, design, counts, log_chance, better, step = (
                array[going] for array in (live, design, counts, log_chance, better, step)
            )
        step = np.where(better[:, None, None], _newton(design, counts, np.exp(log_chance[..., 1:])), step / 2)
        beta = fitted[live] + step
    return best, fitted


def log_chances(design: np.ndarray, beta: np.ndarray) -> np.ndarray:
    """(fit, row, state), where the first state is the baseline."""
    # The state comes first here, since NumPy is slow along a short last axis.
    eta = np.concatenate([np.zeros((1, *design.shape[:2])), np.moveaxis(design @ beta, 2, 0)])
    eta -= eta.max(axis=0)
    return np.moveaxis(eta - np.log(np.exp(eta).sum(axis=0)), 0, 2)


def _newton(design: np.ndarray, counts: np.ndarray, chance: np.ndarray) -> np.ndarray:
    (n_fits, _, n_terms), n_free = design.shape, chance.shape[2]
    people = counts @ np.ones((n_free + 1, 1))
    gradient = design.mT @ (counts[..., 1:] - people * chance)
    curvature = np.empty((n_fits, n_terms, n_free, n_terms, n_free))
    for s, t in zip(*np.triu_indices(n_free), strict=True):
        weight = people * chance[..., s, None] * ((s == t) - chance[..., t, None])
        curvature[:, :, s, :, t] = curvature[:, :, t, :, s] = design.mT @ (weight * design)
    size = n_terms * n_free
    damping = DAMPING * (1 + people.sum(axis=1, keepdims=True)) * np.eye(size)
    step = np.linalg.solve(curvature.reshape(n_fits, size, size) + damping, gradient.reshape(n_fits, size, 1))
    return step.reshape(gradient.shape)


def span(design: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span the design's, and columns of zeros for the rank that it lacks."""
    vectors, sizes, _ = np.linalg.svd(design, full_matrices=False)
    return vectors * (sizes > 1e-9 * sizes[..., :1])[..., None, :]


def rank(design: np.ndarray) -> np.ndarray:
    return np.linalg.matrix_rank(design, rtol=1e-9)


def residual(design: np.ndarray, values: np.ndarray) -> np.ndarray:
    """What least squares leaves of (fit, row) values."""
    basis = span(design)
    return values - (basis @ (basis.mT @ values[..., None]))[..., 0]
