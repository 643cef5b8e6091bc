"""The columns of every shape, tabulated so that cliques can share those that they have in common."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from epibeam.graphs.shapes import CELLS, LARGEST, Shape


class Terms(NamedTuple):
    """By shape, k - 1 and column. A column reads only the members on which it depends."""

    reads: Array  # (..., member)
    values: Array  # (..., cell) of the members read, with a last cell of 0 for a missing call
    ids: Array  # the same for columns with the same values, but never for two of one clique
    widths: Array  # (shape, k - 1): the number of columns
    wide: Array  # (shape, k - 1): whether they are many, and each is the indicator of its own cell

    @classmethod
    def of(cls, shapes: Sequence[Shape]) -> "Terms":
        size = (len(shapes), LARGEST, CELLS)
        reads, values = np.zeros((*size, LARGEST), bool), np.zeros((*size, CELLS + 1), np.float32)
        ids, widths, wide = np.zeros(size, np.uint64), np.zeros(size[:2], int), np.zeros(size[:2], bool)
        known: dict[tuple, int] = {}
        for s, last in np.ndindex(widths.shape):
            matrix, so_far = shapes[s].matrix(last + 1), Counter[tuple]()
            widths[s, last], wide[s, last] = matrix.shape[1], last > 0 and np.array_equal(matrix, np.eye(len(matrix)))
            for c, column in enumerate(matrix.T[: 1 if wide[s, last] else None]):
                read, cells = _reduced(column.reshape((3,) * (last + 1)))
                reads[s, last, c, : len(read)], values[s, last, c, : len(cells)] = read, cells
                so_far[read, cells] += 1
                ids[s, last, c] = known.setdefault((cells, so_far[read, cells], wide[s, last]), len(known))
        return cls(*jax.device_put((reads, values, ids, widths, wide)))


def _reduced(column: np.ndarray) -> tuple[tuple[bool, ...], tuple[float, ...]]:
    """The axes along which a column varies, and its values on those. A constant one keeps them all."""
    read = tuple(bool(np.ptp(column, axis=axis).any() or not np.ptp(column)) for axis in range(column.ndim))
    return read, tuple(column[tuple(slice(None) if axis else 0 for axis in read)].ravel().tolist())
