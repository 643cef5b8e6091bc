"""Scores: collapsed ones of a genotype table, with and without association, and those of whole graphs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special

from epibeam.data.panel import MAX_TABLE
from epibeam.data.study import Study
from epibeam.errors import InputError, positive
from epibeam.graphs.graph import Graph
from epibeam.graphs.structure import Structure
from epibeam.models.background import MarkovChain
from epibeam.models.regression import Regression
from epibeam.models.screen import Gains
from epibeam.rising import log_rising

__all__ = [
    "AmongCases",
    "CellMixture",
    "Dirichlet",
    "DirichletCells",
    "MarkovChain",
    "Regression",
    "Score",
    "TableScore",
    "WholeScore",
]


class TableScore(Protocol):
    """A pytree that scores one stratum's table of k variants as Σ_occupied cells cell(...) + total(...).

    Both take the counts of people in each trait state, and give the log score (with, without) association.
    If it also has `within(counts)`, what that returns for the table's totals scores the table.
    """

    def cell(self, counts: Array, k: Array) -> Array: ...

    def total(self, counts: Array, k: Array) -> Array: ...


class Score(Protocol):
    def bind(self, n_people: int) -> TableScore:
        """The score for counts of up to `n_people`."""


class BoundWhole(Protocol):
    def open(self, capacity: int) -> Any:
        """For one kernel call, so it may hold refs: a function (graph, floor) -> Total, with its work as `cells`.

        The value is the log Bayes factor against the empty graph, or anything below `floor` where it is below that.
        """

    def screen(self, study: Study, graph: Graph) -> np.ndarray:
        """By variant, a rough log Bayes factor for adding it to the graph. It only informs proposals."""


@runtime_checkable
class Guided(Protocol):
    """A bound score with a rough form, which is quick, and close to it for graphs like those of a reference."""

    def open(self, capacity: int) -> Any:
        """As `BoundWhole`'s, but the function also takes `rough`, a traced boolean."""

    def on_part(self, n_people: int) -> "Guided":
        """The score of this many of the people, which is thousands or more, up to a constant."""

    def reference(self, graphs: Graph) -> Any:
        """A pytree, from graphs on a leading axis."""

    def about(self, reference: Any) -> "Guided":
        """The same score, with its rough form fitted to the reference."""

    def gains(self, reference: Any, graph: Graph, pairs: Sequence[tuple[int, ...]], n_variants: int) -> Gains:
        """Of every variant, and of sets that the search's `pairs` lead to."""

    def joinings(self, graph: Graph, variants: Sequence[int]) -> dict[tuple[int, ...], float]:
        """The best cliques of some variants that stand alone in the graph, with rough log Bayes factors."""


@runtime_checkable
class WholeScore(Protocol):
    """A score that does not factor over sets of variants."""

    def bind_whole(self, study: Study, structure: Structure, capacity: int) -> BoundWhole | Guided:
        """A pytree. It refuses a study or a structure that it cannot score."""


@dataclass(frozen=True)
class Dirichlet:
    """m(A; W) = Γ(mass) / Γ(n + mass) · Π_cells Γ(n_c + a) / Γ(a), with a = mass / 3^k (Zhang 2012, Eq. 1).

    With association the score is m(A; cases) m(A; controls), and without it m(A; everyone).
    """

    mass: float = 1.5

    def __post_init__(self) -> None:
        positive("the Dirichlet mass", self.mass)

    def bind(self, n_people: int) -> "DirichletTables":
        return DirichletTables(_rising_table(self.mass / 3.0 ** np.arange(MAX_TABLE + 1), n_people))


class DirichletTables(NamedTuple):
    log_rising: Array  # for a cell's count in a table of k variants

    def cell(self, counts: Array, k: Array) -> Array:
        return _both(self.log_rising, k, counts)

    def total(self, counts: Array, k: Array) -> Array:
        return -_both(self.log_rising, 0, counts)


@dataclass(frozen=True)
class DirichletCells:
    """`Dirichlet` with the prior `count` in every cell, so with the mass count × 3^k."""

    count: float = 0.5

    def __post_init__(self) -> None:
        positive("the prior count", self.count)

    def bind(self, n_people: int) -> TableScore:
        return CellTables(self._tables(n_people))

    def _tables(self, n_people: int) -> Array:
        return _rising_table(self.count * 3.0 ** np.arange(MAX_TABLE + 1), n_people)


class CellTables(NamedTuple):
    log_rising: Array  # for the mass of a table of k variants

    def cell(self, counts: Array, k: Array) -> Array:
        return _both(self.log_rising, 0, counts)

    def total(self, counts: Array, k: Array) -> Array:
        return -_both(self.log_rising, k, counts)


@dataclass(frozen=True)
class AmongCases(DirichletCells):
    """m(A; cases) with the prior `count` in every cell, for a structure that scores the controls otherwise."""

    def bind(self, n_people: int) -> TableScore:
        return CaseTables(self._tables(n_people))


class CaseTables(NamedTuple):
    log_rising: Array

    def cell(self, counts: Array, k: Array) -> Array:
        return jnp.stack([self.log_rising[0, counts[1]], 0])

    def total(self, counts: Array, k: Array) -> Array:
        return jnp.stack([-self.log_rising[k, counts[1]], 0])


@dataclass(frozen=True)
class CellMixture:
    """Only some cells differ between cases and controls, as the BEAM3 paper suggests in closing.

    Without association the score is `Dirichlet(mass)`'s m(A; everyone). With it, that is multiplied for each cell by
    1 - share + share · B(n + strength π) / (B(strength π) Π_s π_s^n_s). n counts the cell's people by trait state,
    π is the states' shares of the whole table, and B is the multivariate beta function.
    """

    share: float = 0.5
    strength: float = 4.0
    mass: float = 1.5

    def __post_init__(self) -> None:
        if not (0 < self.share <= 1 and 0 < self.strength < np.inf):
            raise InputError(f"{self} needs 0 < share <= 1 and a positive strength")

    def bind(self, n_people: int) -> "MixtureTables":
        return MixtureTables(Dirichlet(self.mass).bind(n_people), jnp.float64(self.share), jnp.float64(self.strength))


class MixtureTables(NamedTuple):
    null: DirichletTables
    share: Array
    strength: Array
    states: Array | None = None  # π

    def within(self, counts: Array) -> "MixtureTables":
        return self._replace(states=jnp.maximum(counts / jnp.maximum(counts.sum(), 1), 1e-100))

    def cell(self, counts: Array, k: Array) -> Array:
        assert self.states is not None
        prior = self.strength * jnp.append(self.states, 1)
        rising = special.gammaln(prior + jnp.append(counts, counts.sum())) - special.gammaln(prior)
        own = (rising[:-1] - counts * jnp.log(self.states)).sum() - rising[-1]
        mixed = jnp.logaddexp(jnp.log1p(-self.share), jnp.log(self.share) + own)
        return self.null.cell(counts, k)[1] + jnp.stack([mixed, 0])

    def total(self, counts: Array, k: Array) -> Array:
        return jnp.full(2, self.null.total(counts, k)[1])


def for_table(score: TableScore, totals: Callable[[], Array]) -> TableScore:
    """The score of a table with these counts by state, which are taken only if it asks for them."""
    return score.within(totals()) if hasattr(score, "within") else score


def _both(table: Array, row: Array | int, counts: Array) -> Array:
    return jnp.stack([sum(table[row, n] for n in counts), table[row, counts.sum()]])


def _rising_table(a: np.ndarray, n_people: int) -> Array:
    """[i, n] = log Γ(n + a_i) / Γ(a_i). A lookup is ten times faster than gammaln."""
    return jax.device_put(log_rising(a[:, None], np.arange(n_people + 1)))
