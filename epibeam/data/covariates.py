"""Covariates: which columns are kept, and how each becomes columns of a design matrix."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from epibeam.data.columns import Column, in_order, label_key
from epibeam.data.text import listed
from epibeam.data.trait import Trait
from epibeam.errors import InputError

MAX_TERMS = 1000
COLLINEAR = 1e-9  # 1 - r² below which two columns of numbers are one


class Covariate(NamedTuple):
    """A numeric one is standardised. A categorical one has an indicator for each of its levels."""

    name: str
    levels: tuple[str, ...] = ()
    mean: float = 0.0
    sd: float = 1.0

    @property
    def terms(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.levels] or [self.name]

    def code(self, values: np.ndarray) -> np.ndarray:
        """The (person, term) design."""
        if self.levels:
            return (values[:, None] == np.array(self.levels, object)).astype(float)
        return ((values - self.mean) / self.sd)[:, None]


def as_columns(covariates: Any) -> dict[str, Column]:
    """From a DataFrame, a Series, a mapping of columns, or a (person,) or (person, covariate) array."""
    if covariates is None:
        return {}
    if not isinstance(covariates, Mapping):
        frame = pd.DataFrame(covariates)
        if isinstance(frame.columns, pd.RangeIndex):
            frame = frame.rename(columns=lambda i: f"covariate{i}")
        if frame.columns.has_duplicates:
            raise InputError(f"two covariates are named {frame.columns[frame.columns.duplicated()][0]!r}")
        covariates = frame
    return {str(name): Column.of(values, f"covariate {name!r}") for name, values in covariates.items()}


def parse(columns: Mapping[str, Column], notes: list[str]) -> dict[str, np.ndarray]:
    """Each column as floats or as labels. Constant ones go first, so that their empty cells cost no people."""
    parsed = {name: column.labels() if (v := column.numbers()) is None else v for name, column in columns.items()}
    return {name: values for name, values in parsed.items() if _varies(name, values[known(values)], notes)}


def known(values: np.ndarray) -> np.ndarray:
    return values != "" if values.dtype == object else ~np.isnan(values)


def choose(values: Mapping[str, np.ndarray], strata: np.ndarray, notes: list[str]) -> list[Covariate]:
    """The coding of each column that varies, and repeats neither the strata nor an earlier column."""
    kept: list[Covariate] = []
    partitions = {pd.factorize(strata)[0].tobytes(): "the strata"}
    numeric: dict[str, np.ndarray] = {}
    for name, column in values.items():
        if not _varies(name, column, notes):
            continue
        codes, distinct = pd.factorize(column)
        is_partition = column.dtype == object or len(distinct) == 2
        twin = partitions.get(codes.tobytes()) if is_partition else None
        if column.dtype == object:
            covariate = Covariate(name, in_order(distinct))
        else:
            covariate = Covariate(name, (), float(column.mean()), float(column.std()))
            z = covariate.code(column)[:, 0]
            twin = twin or next((repr(other) for other, w in numeric.items() if _collinear(z, w)), None)
        if twin:
            notes.append(f"the covariate {name!r} was dropped: it repeats {twin}")
            continue
        kept.append(covariate)
        if is_partition:
            partitions[codes.tobytes()] = repr(name)
        if not covariate.levels:
            numeric[name] = z
    return kept


def refuse_predictor(source: str, values: np.ndarray, trait: Trait) -> None:
    """A column that gives everyone's trait leaves nothing for genotypes to explain."""
    y = trait.values
    if values.dtype == object:
        predicts = pd.Series(y).groupby(values).nunique().max() == 1
    elif trait.kind == "quantitative":
        predicts = _collinear((values - values.mean()) / values.std(), (y - y.mean()) / y.std(), 1e-6)
    else:
        spans = pd.Series(values).groupby(y).agg(["min", "max"]).sort_values("min").to_numpy()
        predicts = (spans[1:, 0] > spans[:-1, 1]).all()
    if predicts:
        raise InputError(
            f"{source}: this covariate predicts everyone's trait, which leaves nothing for genotypes to explain; "
            "name the others with --covar-name"
        )


def design(coding: Sequence[Covariate], values: Mapping[str, np.ndarray], n_people: int) -> np.ndarray:
    if (n_terms := sum(len(covariate.terms) for covariate in coding)) > MAX_TERMS:
        widest = max(coding, key=lambda covariate: len(covariate.terms))
        raise InputError(
            f"the covariates make {n_terms} columns, {len(widest.terms)} of them from {widest.name!r}, "
            f"and the limit is {MAX_TERMS}"
        )
    return np.hstack([np.empty((n_people, 0)), *(covariate.code(values[covariate.name]) for covariate in coding)])


def values_as(coding: Sequence[Covariate], columns: Mapping[str, Column]) -> dict[str, np.ndarray]:
    """New people's values of these covariates."""
    found = {}
    for name, levels, *_ in coding:
        if name not in columns:
            raise InputError(f"the covariate {name!r} is needed; there are only {listed(list(columns)) or 'none'}")
        column = columns[name]
        values = column.labels() if levels else column._replace(is_factor=False).numbers()
        if values is None:
            raise InputError(f"{column.source}: it must be numbers, as it is in the study")
        if not known(values).all():
            raise InputError(f"{column.source}: {(~known(values)).sum()} people have no value")
        if levels:
            spelling = {label_key(level): level for level in levels}
            values = np.array([spelling.get(label_key(label), label) for label in values], object)
        if levels and (new := set(values) - set(levels)):
            raise InputError(f"{column.source}: the study has no level {min(new)!r}; it has {listed(list(levels))}")
        found[name] = values
    return found


def _varies(name: str, values: np.ndarray, notes: list[str]) -> bool:
    if (n_values := len(set(values))) < 2:
        notes.append(f"the covariate {name!r} was dropped: it is {'constant' if n_values else 'empty'}")
    return n_values > 1


def _collinear(z: np.ndarray, w: np.ndarray, within: float = COLLINEAR) -> bool:
    return bool(1 - (z @ w / len(z)) ** 2 < within)
