"""Priors on which variants are associated, how they fall into cliques, and which cliques share an edge.

Each is evaluated once for a fit, into tables that the kernels read, so a new prior compiles nothing new.
"""

from dataclasses import dataclass
from typing import Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln
from jax.typing import ArrayLike

from epibeam.data.study import Study
from epibeam.errors import InputError

__all__ = ["Bernoulli", "EdgePrior", "Edges", "InclusionPrior", "PartitionPrior", "PitmanYor"]


class InclusionPrior(Protocol):
    """log Pr(X) = Σ_{j in X} log_odds[j] + log_size(|X|), up to a constant."""

    def log_odds(self, study: Study) -> ArrayLike:
        """A value for each variant, or one for all."""

    def log_size(self, size: Array, study: Study) -> ArrayLike:
        """Elementwise in the number of associated variants."""


class PartitionPrior(Protocol):
    """log Pr(partition of n variants into K cliques) = log_count(K, n) + Σ_cliques log_clique(size)."""

    def log_count(self, cliques: Array, variants: Array) -> ArrayLike:
        """Elementwise, for 1 <= cliques <= variants."""

    def log_clique(self, size: Array) -> ArrayLike:
        """Elementwise, for size >= 1."""


class EdgePrior(Protocol):
    """log Pr(edges | K cliques) = log_none(K) + edges × log_odds()."""

    def log_none(self, cliques: Array) -> ArrayLike:
        """The log chance of no edge at all, elementwise."""

    def log_odds(self) -> ArrayLike:
        """The log factor for each edge."""


@dataclass(frozen=True)
class Bernoulli:
    """Variants are associated independently with chance `p`: one number, or one for each variant.

    The default is min(0.1, 10 / L) for L variants.
    """

    p: ArrayLike | None = None

    def __post_init__(self) -> None:
        if self.p is not None:
            _check_chance("the prior", self.p)

    def log_odds(self, study: Study) -> ArrayLike:
        p = np.asarray(min(0.1, 10 / study.n_variants) if self.p is None else self.p, float)
        return np.log(p) - np.log1p(-p)

    def log_size(self, size: Array, study: Study) -> ArrayLike:
        return 0.0


@dataclass(frozen=True)
class PitmanYor:
    """Π_{k<K} (α + k d) · Π_cliques Π_{j<size} (j - d) / Π_{i<n} (α + i), for concentration α and discount d."""

    concentration: float = 10.0
    discount: float = 0.5

    def __post_init__(self) -> None:
        if not (0 <= self.discount < 1 and self.concentration > -self.discount):
            raise InputError(f"{self} needs 0 <= discount < 1 and concentration > -discount")

    def log_count(self, cliques: Array, variants: Array) -> ArrayLike:
        return _log_rising(self.concentration, self.discount, cliques) - _log_rising(self.concentration, 1.0, variants)

    def log_clique(self, size: Array) -> ArrayLike:
        return gammaln(size - self.discount) - gammaln(1.0 - self.discount)


@dataclass(frozen=True)
class Edges:
    """Each pair of cliques has an edge with chance `p`."""

    p: float = 0.1

    def __post_init__(self) -> None:
        _check_chance("the chance of an edge", self.p)

    def log_none(self, cliques: Array) -> ArrayLike:
        return cliques * (cliques - 1) / 2 * jnp.log1p(-self.p)

    def log_odds(self) -> ArrayLike:
        return jnp.log(self.p) - jnp.log1p(-self.p)


def _log_rising(start: float, step: float, n: Array) -> Array:
    """log Π_{i=1..n-1} (start + i step)."""
    if step == 0:
        return (n - 1) * jnp.log(start)
    return (n - 1) * jnp.log(step) + gammaln(start / step + n) - gammaln(start / step + 1.0)


def _check_chance(name: str, p: ArrayLike) -> None:
    values = np.asarray(p, float)
    if (outside := ~((values > 0) & (values < 1))).any():
        raise InputError(f"{name} must lie strictly between 0 and 1, not {values[outside][0]:g}")
