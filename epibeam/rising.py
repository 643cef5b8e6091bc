"""The rising factorial, of which every collapsed Dirichlet score is made."""

import numpy as np
from scipy.special import gammaln


def log_rising(start: np.ndarray | float, count: np.ndarray) -> np.ndarray:
    """log Γ(start + count) / Γ(start), on the host."""
    return gammaln(start + count) - gammaln(start)
