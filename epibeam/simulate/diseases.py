"""How a trait follows from the causal genotypes.

A model's free numbers are solved for a population whose causal SNPs are independent and in Hardy-Weinberg equilibrium.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from epibeam.errors import InputError, whole
from epibeam.simulate.formula import THETA, Formula
from epibeam.simulate.settings import optional, real, reals, settle, several

ENUMERATED = 10  # causal SNPs; with more, the population is a fixed sample
SAMPLE = 200_000
PREVALENCE = (1e-5, 0.99)
EFFECT_SIZE = (-0.99, 100)
MAF = (0.001, 0.5)


class Population:
    """(SNP, kind of person) genotypes, and each kind's share."""

    def __init__(self, maf: Any) -> None:
        chances = np.array(maf)[:, None]
        if len(chances) <= ENUMERATED:
            self.genotypes = np.indices((3,) * len(chances), np.int8).reshape(len(chances), 3 ** len(chances))
            counts = self.genotypes
            self.shares = (np.where(counts == 1, 2, 1) * chances**counts * (1 - chances) ** (2 - counts)).prod(axis=0)
        else:
            random = np.random.default_rng(0)
            self.genotypes = np.array([(random.random((2, SAMPLE)) < p).sum(axis=0) for p in maf], np.int8)
            self.shares = np.full(SAMPLE, 1 / SAMPLE)

    def baseline(self, link: Callable[[np.ndarray], np.ndarray], values: np.ndarray, prevalence: float) -> float:
        """The c for which `link(c + values)` has this mean."""
        finite = values[np.isfinite(values)]
        if self.shares @ link(40 - finite.min() + values) < prevalence:
            raise InputError(f"too few genotypes have any risk for a prevalence of {prevalence:g}")
        return brentq(lambda c: self.shares @ link(c + values) - prevalence, -40 - finite.max(), 40 - finite.min())

    def effect_size(self, risk: np.ndarray) -> float:
        """The first SNP's marginal odds ratio, of one copy against none, less 1."""
        sick, well = (np.bincount(self.genotypes[0], self.shares * chance, 3) for chance in (risk, 1 - risk))
        return sick[1] * well[0] / max(sick[0] * well[1], 1e-300) - 1

    def theta(self, risk: Callable[[float], np.ndarray], effect_size: float) -> float:
        """The theta, looked for outward from 0, at which `risk(theta)` has this effect size."""

        def excess(theta: float) -> float:
            return self.effect_size(risk(theta)) - effect_size

        at_zero = excess(0)
        for theta in np.outer(2.0 ** np.arange(-3, 6), (1, -1)).flat:
            if excess(theta) * at_zero <= 0:
                return brentq(excess, 0, theta)
        raise InputError(f"this model cannot give its first SNP an effect size of {effect_size:g}")


@dataclass(frozen=True)
class _OfFormula:
    formula: str
    _: KW_ONLY
    maf: Any = 0.2

    def __post_init__(self) -> None:
        settle(self, maf=reals("maf", self.maf, *MAF, count=len(self.names))[: len(self.names)])

    @cached_property
    def _parsed(self) -> Formula:
        return Formula(str(self.formula))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_parsed"}

    @property
    def names(self) -> tuple[str, ...]:
        return self._parsed.names

    @property
    def terms(self) -> tuple[tuple[int, ...], ...]:
        return self._parsed.terms


@dataclass(frozen=True, kw_only=True)
class Logistic(_OfFormula):
    """logit Pr(case) = `intercept` + formula, in the minor-allele counts of the SNPs that the formula names.

    The intercept is solved for the prevalence. A number written `theta` is solved for the `effect_size`: the first
    SNP's marginal odds ratio, less 1. `maf` is one frequency, or one for each SNP.
    """

    prevalence: float = 0.05
    effect_size: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        settle(self, prevalence=real("prevalence", self.prevalence, *PREVALENCE))
        settle(self, effect_size=optional("effect_size", self.effect_size, *EFFECT_SIZE))
        if self._parsed.has_theta != (self.effect_size is not None) or (self._parsed.has_theta and not self.names):
            raise InputError(f"{self._parsed.label}: an effect size is solved for `{THETA}`, as in {THETA}*X1*X2")

    @cached_property
    def theta(self) -> float:
        if self.effect_size is None:
            return 1.0
        population = Population(self.maf)

        def risk(theta: float) -> np.ndarray:
            values = self._parsed(population.genotypes, theta)
            return expit(population.baseline(expit, values, self.prevalence) + values)

        return population.theta(risk, self.effect_size)

    @cached_property
    def intercept(self) -> float:
        population = Population(self.maf)
        return population.baseline(expit, self._parsed(population.genotypes, self.theta), self.prevalence)

    def risk(self, genotypes: np.ndarray) -> np.ndarray:
        """Pr(case), from (SNP, person) counts."""
        return expit(self.intercept + self._parsed(genotypes, self.theta))


@dataclass(frozen=True, kw_only=True)
class Linear(_OfFormula):
    """A quantitative trait: the formula plus normal noise, where the formula has `heritability` of the variance."""

    heritability: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        settle(self, heritability=real("heritability", self.heritability, 1e-6, 1))
        if self._parsed.has_theta:
            raise InputError(f"{self._parsed.label}: a quantitative trait has a heritability, and no `{THETA}`")

    def values(self, genotypes: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """The trait, whose variance is 1."""
        population = Population(self.maf)
        means = self._parsed(population.genotypes)
        spread = np.sqrt(population.shares @ (means - population.shares @ means) ** 2)
        noise = np.asarray(random.normal(size=genotypes.shape[1]))
        if spread < 1e-9:
            return noise
        return self._parsed(genotypes) * self.heritability**0.5 / spread + noise * (1 - self.heritability) ** 0.5


@dataclass(frozen=True)
class Penetrance:
    """Pr(case) in a table with three entries on each axis: `table[a][b]` for minor-allele counts a and b.

    With a `prevalence` the entries are relative risks, which are scaled to it and capped at 1. With an `effect_size`
    too, they are first raised to the power that gives it. `groups` lists the axes that act together; by default, all.
    """

    table: Any
    _: KW_ONLY
    maf: Any = 0.2
    prevalence: float | None = None
    effect_size: float | None = None
    groups: Any = None

    def __post_init__(self) -> None:
        try:
            table = np.array(self.table, float)
        except (TypeError, ValueError) as error:
            raise InputError(f"a penetrance table must be numbers, three on each axis ({error})") from error
        if set(table.shape) != {3} or table.ndim > ENUMERATED:
            raise InputError(f"a penetrance table has 1 to {ENUMERATED} axes of three entries, not {table.shape}")
        if not (np.isfinite(table).all() and table.min() >= 0 < table.max()):
            raise InputError("a penetrance table needs finite numbers, none below 0 and some above")
        if self.prevalence is None and (table.max() > 1 or self.effect_size is not None):
            raise InputError("relative risks, and an effect size, need a prevalence; a penetrance is at most 1")
        axes = range(table.ndim)
        groups = tuple(tuple(whole("an axis", j, 0, axes[-1]) for j in several(g)) for g in self.groups or [axes])
        if sorted(sum(groups, ())) != list(axes):
            raise InputError(f"groups must list each of the table's {table.ndim} axes once, not {self.groups}")
        settle(self, table=_nested(table.tolist()), groups=groups, maf=reals("maf", self.maf, *MAF, count=table.ndim))
        settle(self, prevalence=optional("prevalence", self.prevalence, *PREVALENCE))
        settle(self, effect_size=optional("effect_size", self.effect_size, *EFFECT_SIZE))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"X{j + 1}" for j in range(len(self.maf)))

    @property
    def terms(self) -> tuple[tuple[int, ...], ...]:
        return self.groups

    @cached_property
    def solved(self) -> np.ndarray:
        """The table of Pr(case)."""
        table, population, prevalence = np.array(self.table), Population(self.maf), self.prevalence
        if prevalence is None:
            return table

        def risk(power: float) -> np.ndarray:
            logs = np.where(table > 0, power * np.log(np.where(table > 0, table, 1)), -np.inf).ravel()
            return _capped(population.baseline(_capped, logs, prevalence) + logs)

        return risk(1 if self.effect_size is None else population.theta(risk, self.effect_size)).reshape(table.shape)

    def risk(self, genotypes: np.ndarray) -> np.ndarray:
        """Pr(case), from (SNP, person) counts."""
        return self.solved[tuple(genotypes)]


def _capped(logs: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(logs, 0))


def _nested(values: Any) -> Any:
    return tuple(map(_nested, values)) if isinstance(values, list) else values
