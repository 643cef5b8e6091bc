"""Collapsed scores of a genotype table, with and without association."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import gammaln

from epibeam.data.panel import MAX_TABLE
from epibeam.errors import InputError

__all__ = ["Dirichlet", "Score", "TableScore"]


class TableScore(Protocol):
    """A pytree that scores one stratum's table of k variants as Σ_occupied cells cell(...) + total(...).

    Both take the counts of people in each trait state, and give the log score (with, without) association.
    """

    def cell(self, counts: Array, k: Array) -> Array: ...

    def total(self, counts: Array, k: Array) -> Array: ...


class Score(Protocol):
    def bind(self, n_people: int) -> TableScore:
        """The score for counts of up to `n_people`."""


@dataclass(frozen=True)
class Dirichlet:
    """m(A; W) = Γ(mass) / Γ(n + mass) · Π_cells Γ(n_c + a) / Γ(a), with a = mass / 3^k (Zhang 2012, Eq. 1).

    With association the score is m(A; cases) m(A; controls), and without it m(A; everyone).
    """

    mass: float = 1.5

    def __post_init__(self) -> None:
        if not 0 < self.mass < np.inf:
            raise InputError(f"the Dirichlet mass must be positive, not {self.mass}")

    def bind(self, n_people: int) -> "DirichletTables":
        a = self.mass / 3.0 ** np.arange(MAX_TABLE + 1)[:, None]
        return jax.device_put(DirichletTables(gammaln(np.arange(n_people + 1) + a) - gammaln(a)))


class DirichletTables(NamedTuple):
    log_rising: Array  # [k, n] = log Γ(n + a) / Γ(a); a lookup is ten times faster than gammaln

    def cell(self, counts: Array, k: Array) -> Array:
        return jnp.stack([sum(self.log_rising[k, n] for n in counts), self.log_rising[k, counts.sum()]])

    def total(self, counts: Array, k: Array) -> Array:
        return -self.cell(counts, jnp.int64(0))
