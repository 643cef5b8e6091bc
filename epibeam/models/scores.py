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
from epibeam.models.background import MarkovChain

__all__ = ["AmongCases", "Dirichlet", "MarkovChain", "Score", "TableScore"]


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
        return DirichletTables(_log_rising(self.mass / 3.0 ** np.arange(MAX_TABLE + 1), n_people))


class DirichletTables(NamedTuple):
    log_rising: Array  # for a cell's count in a table of k variants

    def cell(self, counts: Array, k: Array) -> Array:
        return jnp.stack([sum(self.log_rising[k, n] for n in counts), self.log_rising[k, counts.sum()]])

    def total(self, counts: Array, k: Array) -> Array:
        return -self.cell(counts, jnp.int64(0))


@dataclass(frozen=True)
class AmongCases:
    """m(A; cases) with the prior `count` in every cell, for a structure that scores the controls otherwise."""

    count: float = 0.5

    def __post_init__(self) -> None:
        if not 0 < self.count < np.inf:
            raise InputError(f"the prior count must be positive, not {self.count}")

    def bind(self, n_people: int) -> "CaseTables":
        return CaseTables(_log_rising(self.count * 3.0 ** np.arange(MAX_TABLE + 1), n_people))


class CaseTables(NamedTuple):
    log_rising: Array  # for the mass of a table of k variants

    def cell(self, counts: Array, k: Array) -> Array:
        return jnp.stack([self.log_rising[0, counts[1]], 0])

    def total(self, counts: Array, k: Array) -> Array:
        return jnp.stack([-self.log_rising[k, counts[1]], 0])


def _log_rising(a: np.ndarray, n_people: int) -> Array:
    """[i, n] = log Γ(n + a_i) / Γ(a_i). A lookup is ten times faster than gammaln."""
    return jax.device_put(gammaln(np.arange(n_people + 1) + a[:, None]) - gammaln(a[:, None]))
