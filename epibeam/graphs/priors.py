"""Priors on which variants are associated, how they fall into cliques, and which cliques share an edge.

Each is evaluated once for a fit, into tables that the kernels read, so a new prior compiles nothing new.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pandas as pd
from jax import Array
from jax.scipy.special import betaln, gammaln, logsumexp
from jax.tree_util import Partial
from jax.typing import ArrayLike

from epibeam.data.study import Study
from epibeam.errors import InputError
from epibeam.graphs.network import network_weights

__all__ = [
    "Bernoulli",
    "BetaBinomial",
    "Capped",
    "DirichletProcess",
    "EdgePrior",
    "Edges",
    "FiniteMixtures",
    "InclusionPrior",
    "Logistic",
    "PartitionPrior",
    "PitmanYor",
    "TwoKinds",
]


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
    """log Pr(edges | K cliques) = log_none(K) + edges × log_odds() + Σ_{pairs together} log_pairs(study)(i, j)."""

    def log_none(self, cliques: Array) -> ArrayLike:
        """The log chance of no edge at all, elementwise."""

    def log_odds(self) -> ArrayLike:
        """The log factor for each edge."""

    def log_pairs(self, study: Study) -> Partial | None:
        """A traceable function of two variants' indices, with its tables as arguments; None for no such factor."""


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
        p = self.chances(study)
        return np.log(p) - np.log1p(-p)

    def log_size(self, size: Array, study: Study) -> ArrayLike:
        return 0.0

    def chances(self, study: Study) -> np.ndarray:
        return np.asarray(min(0.1, 10 / study.n_variants) if self.p is None else self.p, float)


@dataclass(frozen=True)
class TwoKinds(Bernoulli):
    """A variant is in each of two kinds of module with chance `p`, and free with chance 1 - 2p."""

    def __post_init__(self) -> None:
        if self.p is not None:
            _check_chance("the prior of a model with two kinds of module", self.p, 0.5)

    def log_odds(self, study: Study) -> ArrayLike:
        p = self.chances(study)
        return np.log(p) - np.log1p(-2 * p)


@dataclass(frozen=True)
class BetaBinomial:
    """One unknown chance of association, with a Beta(a, b) prior: Pr(X) ∝ B(a + |X|, b + L - |X|)."""

    a: float
    b: float

    def __post_init__(self) -> None:
        if not (self.a > 0 and self.b > 0):
            raise InputError(f"{self} needs a > 0 and b > 0")

    def log_odds(self, study: Study) -> ArrayLike:
        return np.log(self.a / (self.b + study.n_variants - 1))

    def log_size(self, size: Array, study: Study) -> ArrayLike:
        rest = jnp.maximum(study.n_variants - size, 0)
        relative = betaln(self.a + size, self.b + rest) - betaln(self.a, self.b + study.n_variants)
        return relative - size * self.log_odds(study)


@dataclass(frozen=True, eq=False)
class Logistic:
    """logit Pr(variant j is associated) = intercept + annotations[j] · coefficients.

    `annotations` is (variant, annotation): an array in the study's order, or a DataFrame indexed by variant.
    """

    annotations: ArrayLike | pd.DataFrame
    coefficients: ArrayLike
    intercept: float

    def log_odds(self, study: Study) -> ArrayLike:
        table = self.annotations
        if isinstance(table, pd.DataFrame):
            if len(absent := pd.Index(study.variants).difference(table.index)):
                raise InputError(f"Logistic has no annotations for {len(absent)} variants, such as {absent[0]!r}")
            table = table.loc[study.variants]
        values = np.asarray(table, float)
        if values.shape != (study.n_variants, np.size(self.coefficients)):
            raise InputError(f"Logistic needs a row for each variant and a column for each coefficient: {values.shape}")
        return self.intercept + values @ np.ravel(self.coefficients)

    def log_size(self, size: Array, study: Study) -> ArrayLike:
        return 0.0


@dataclass(frozen=True)
class PitmanYor:
    """Π_{k<K} (α + k d) · Π_cliques Π_{j<size} (j - d) / Π_{i<n} (α + i), for concentration α and discount d."""

    concentration: float = 10.0
    discount: float = 0.5

    def __post_init__(self) -> None:
        if _known(self.concentration, self.discount) and not (
            0 <= self.discount < 1 and self.concentration > -self.discount
        ):
            raise InputError(f"{self} needs 0 <= discount < 1 and concentration > -discount")

    def log_count(self, cliques: Array, variants: Array) -> ArrayLike:
        return _log_rising(self.concentration, self.discount, cliques) - _log_rising(self.concentration, 1.0, variants)

    def log_clique(self, size: Array) -> ArrayLike:
        return gammaln(size - self.discount) - gammaln(1.0 - self.discount)


def DirichletProcess(concentration: float = 10.0) -> PitmanYor:
    """Pitman-Yor with no discount."""
    return PitmanYor(concentration, 0.0)


@dataclass(frozen=True)
class FiniteMixtures:
    """A mixture of finite mixtures: variants fall evenly into S cliques, some empty, with S - 1 ~ Poisson(rate).

    A partition of n variants into K has prior Σ_{S >= K} Pr(S) · S! / (S - K)! / S^n.
    """

    rate: float = 1.0

    def __post_init__(self) -> None:
        if _known(self.rate) and not 0 < self.rate <= 100:
            raise InputError(f"{self} needs a rate above 0 and at most 100")

    def log_count(self, cliques: Array, variants: Array) -> ArrayLike:
        empty = np.arange(24 + 2 * int(self.rate if _known(self.rate) else 100))  # later terms add under 1e-15
        s = jnp.expand_dims(cliques, -1) + empty
        powers = (s - 1) * jnp.log(self.rate) - (jnp.expand_dims(variants, -1) - 1) * jnp.log(s)
        return logsumexp(powers - gammaln(empty + 1.0), axis=-1) - self.rate

    def log_clique(self, size: Array) -> ArrayLike:
        return 0.0


@dataclass(frozen=True)
class Capped:
    """Another partition prior, with no weight on cliques of more than `size` variants."""

    partition: PartitionPrior
    size: int

    def __post_init__(self) -> None:
        if self.size < 1:
            raise InputError(f"a cap on cliques must be at least 1, not {self.size}")

    def log_count(self, cliques: Array, variants: Array) -> ArrayLike:
        return self.partition.log_count(cliques, variants)

    def log_clique(self, size: Array) -> ArrayLike:
        return jnp.where(size <= self.size, self.partition.log_clique(size), -jnp.inf)


@dataclass(frozen=True)
class Edges:
    """Each pair of cliques has an edge with chance `p`.

    A network multiplies the prior by a factor for each pair of variants that is together. `within` gives 0 to
    pairs off the network, unless they are less than 1 Mb apart, since their LD must stay free. `weighted_by`
    leaves those pairs at 1. On the network the factor is an edge's `weight`, or 1. Nodes are variant IDs, or
    else the values of `genes`, which maps variant IDs to nodes; variants of one gene have the factor 1.
    """

    p: float = 0.1
    _: KW_ONLY
    within: nx.Graph | None = None
    weighted_by: nx.Graph | None = None
    genes: Mapping[str, Hashable] | None = None

    def __post_init__(self) -> None:
        if _known(self.p):
            _check_chance("the chance of an edge", self.p)
        if self.within is not None and self.weighted_by is not None:
            raise InputError("Edges takes a network as `within` or as `weighted_by`, not both")

    def log_pairs(self, study: Study) -> Partial | None:
        network = self.weighted_by if self.within is None else self.within
        return None if network is None else network_weights(study, network, self.genes, self.within is not None)

    def log_none(self, cliques: Array) -> ArrayLike:
        return cliques * (cliques - 1) / 2 * jnp.log1p(-self.p)

    def log_odds(self) -> ArrayLike:
        return jnp.log(self.p) - jnp.log1p(-self.p)


def partition_tables(partition: PartitionPrior, capacity: int, evaluate: Callable[..., Any]) -> tuple[Any, Any]:
    """`log_count` by [variants, cliques] and `log_clique` by size, where `evaluate` is `tabulated` or `traced`."""
    sizes = np.maximum(np.arange(capacity + 1), 1)
    variants, cliques = np.meshgrid(sizes, sizes, indexing="ij")
    count = evaluate(partition, "log_count", cliques.shape, np.minimum(cliques, variants), variants)
    return count, evaluate(partition, "log_clique", sizes.shape, sizes)


def _log_rising(start: float, step: float, n: Array) -> Array:
    """log Π_{i=1..n-1} (start + i step)."""
    safe = jnp.maximum(step, 1e-8)
    stepped = (n - 1) * jnp.log(safe) + gammaln(start / safe + n) - gammaln(start / safe + 1.0)
    return jnp.where(step < safe, (n - 1) * jnp.log(jnp.abs(start)), stepped)


def _known(*values: object) -> bool:
    """False for a value that NumPyro is sampling."""
    return not any(isinstance(value, jax.core.Tracer) for value in values)


def _check_chance(name: str, p: ArrayLike, most: float = 1) -> None:
    values = np.asarray(p, float)
    if (outside := ~((values > 0) & (values < most))).any():
        raise InputError(f"{name} must lie strictly between 0 and {most}, not {values[outside][0]:g}")
