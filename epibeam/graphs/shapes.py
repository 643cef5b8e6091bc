"""The shapes that a clique's effect can have."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from epibeam.errors import InputError

LARGEST = 5  # variants in a clique
CELLS = 3**LARGEST


@dataclass(frozen=True)
class Shape:
    """`columns` maps the (cell, k) minor-allele counts of a clique's genotype cells to a (cell, column) matrix.

    The effect is a sum of those columns. `alone` and `together` are the shape's prior weights for one variant and
    for several. The variants come in the study's order.
    """

    name: str
    columns: Callable[[np.ndarray], ArrayLike]
    alone: float
    together: float

    def matrix(self, k: int) -> np.ndarray:
        cells = np.indices((3,) * k).reshape(k, -1).T
        values = np.asarray(self.columns(cells), float)
        values = values[:, None] if values.ndim == 1 else values
        if values.ndim != 2 or len(values) != len(cells) or not 0 < values.shape[1] <= CELLS:
            raise InputError(
                f"the shape {self.name} gave {values.shape}, not {len(cells)} rows of 1 to {CELLS} columns"
            )
        if not np.isfinite(values).all():
            raise InputError(f"the shape {self.name} gave a value that is not finite")
        return values


SHAPES = (
    Shape("product", lambda x: x.prod(axis=1), alone=0.5, together=0.1),
    Shape("main_and_product", lambda x: np.column_stack([x, x.prod(axis=1)]), alone=0, together=0.1),
    Shape("table", lambda x: np.eye(len(x)), alone=0.5, together=0.8),
)


def log_shape_priors(shapes: Sequence[Shape]) -> np.ndarray:
    """(2, shape): for one variant, and for several."""
    weights = np.array([(shape.alone, shape.together) for shape in shapes], float).reshape(-1, 2).T
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any(axis=1).all()):
        raise InputError("shapes need weights of 0 or more, with some for one variant and some for several")
    with np.errstate(divide="ignore"):
        return np.log(weights / weights.sum(axis=1, keepdims=True))
