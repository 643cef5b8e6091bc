"""Null models for a table of counts, each as the design matrix whose sums it fixes."""

import re
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from epibeam.errors import InputError

AXES = {3: "XYD", 4: "XYZD"}
DOSAGE_MODELS = ("additive", "multiplicative")
CUSTOM = "custom"
MAX_CELLS = 2048
MAX_ENTRY = 1000


@dataclass(frozen=True, eq=False)
class Null:
    """Tables of this shape share a fibre if `design @ table.ravel()` is the same. No entry of `design` is negative."""

    name: str
    shape: tuple[int, ...]
    design: np.ndarray

    def fixes(self, margin: str) -> bool:
        """Whether a margin such as "XD" is the same throughout every fibre."""
        return _spans(self.design, _margin_rows(margin, self.shape))


def null_model(null: str | ArrayLike | None, shape: tuple[int, ...]) -> Null:
    """From a name, from a (statistic, cell) design matrix, or for None the model with all lower interactions."""
    if not 0 < prod(shape) <= MAX_CELLS:
        raise InputError(f"a table must have 1 to {MAX_CELLS} cells, not {prod(shape)}")
    if null is not None and not isinstance(null, str):
        return _custom(np.asarray(null), shape)
    if len(shape) not in AXES:
        raise InputError(f"each table needs an axis for each of two or three SNPs and one for the trait, not {shape}")
    return _named(_plain_name(null, AXES[len(shape)]), shape)


def _plain_name(name: str | None, axes: str) -> str:
    """One spelling for each model: its maximal margins, in the order of the axes."""
    if name is None:
        return ",".join(map("".join, combinations(axes, len(axes) - 1)))
    if name.strip().lower() in DOSAGE_MODELS:
        return name.strip().lower()
    terms = {frozenset(term) for term in re.findall(r"[^\s,()]+", name.upper())}
    if frozenset().union(*terms) != set(axes):
        raise InputError(
            f"the null {name!r} is not additive, multiplicative, or margins that together name {', '.join(axes)} "
            f"and nothing else, such as {_plain_name(None, axes)}"
        )
    margins = sorted(sorted(map(axes.index, term)) for term in terms if not any(term < other for other in terms))
    return ",".join("".join(axes[axis] for axis in margin) for margin in margins)


@cache
def _named(name: str, shape: tuple[int, ...]) -> Null:
    if name in DOSAGE_MODELS:
        *counts, _ = np.indices(shape).reshape(len(shape), -1)
        most = 1 if name == "additive" else len(counts)
        terms = [np.prod(factors, axis=0) for size in range(1, most + 1) for factors in combinations(counts, size)]
        states = _margin_rows("D", shape)
        rows = [_margin_rows(AXES[len(shape)][:-1], shape), states, *(states * term for term in terms)]
    else:
        rows = [_margin_rows(margin, shape) for margin in name.split(",")]
    design = np.concatenate(rows)
    design.flags.writeable = False
    return Null(name, shape, design)


def _margin_rows(margin: str, shape: tuple[int, ...]) -> np.ndarray:
    axes = [AXES[len(shape)].index(letter) for letter in margin]
    entry = np.ravel_multi_index(tuple(np.indices(shape)[axes]), [shape[axis] for axis in axes]).ravel()
    return (entry == np.arange(entry.max() + 1)[:, None]).astype(np.int64)


def _custom(design: np.ndarray, shape: tuple[int, ...]) -> Null:
    if design.ndim != 2 or design.shape[1] != prod(shape):
        raise InputError(
            f"a design matrix needs a column for each of the {prod(shape)} cells, not shape {design.shape}"
        )
    if design.dtype.kind not in "biuf" or not ((design == design // 1) & (abs(design) <= MAX_ENTRY)).all():
        raise InputError(f"a design matrix must hold whole numbers from -{MAX_ENTRY} to {MAX_ENTRY}")
    design, total = design.astype(np.int64), np.ones((1, prod(shape)), np.int64)
    if not _spans(design, total):
        raise InputError("the design matrix must fix the table's total: add a row of ones")
    return Null(CUSTOM, shape, np.concatenate([design - design.min(axis=1, keepdims=True), total]))


def _spans(design: np.ndarray, rows: np.ndarray) -> bool:
    return bool(np.linalg.matrix_rank(np.concatenate([design, rows])) == np.linalg.matrix_rank(design))
