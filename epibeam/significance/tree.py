"""Going down the tree of a product of fibres. A table's weight is 1 / Π n!, and weights are kept as logarithms."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import gammaln

from epibeam.runtime import native, padded
from epibeam.significance.fibre import Fibre, Level

TIE = 1e-9
NEGLIGIBLE = 1e-12  # a falling run of tables ends at this share of the observed table's weight, or of its line's tail
HELD = 6  # pairs of factors that the kernel reads once for each line, and not at each step
LINES = 4096  # in one call of the kernel
ENTRIES = 12 * LINES


class Nodes(NamedTuple):
    steps: np.ndarray  # (level + 1, node), within the current fibre
    log_weight: np.ndarray  # of the settled cells
    chi2: np.ndarray  # the least that a table below the node can have

    @classmethod
    def roots(cls, n: int) -> "Nodes":
        return cls(np.ones((1, n)), np.zeros(n), np.zeros(n))

    def take(self, index: np.ndarray | slice) -> "Nodes":
        return Nodes(self.steps[:, index], self.log_weight[index], self.chi2[index])

    def extend(self, parent: np.ndarray, t: np.ndarray, following: Level) -> np.ndarray:
        """The steps of these children, which start afresh where the next level opens another stratum's fibre."""
        return np.ones((1, len(t))) if len(following.score) == 1 else np.vstack([self.steps.take(parent, axis=1), t])


class Tree(NamedTuple):
    levels: list[Level]
    threshold: float  # a table with this χ² or more is in the tail
    observed: float  # the observed table's log weight
    log_factorial: np.ndarray

    @classmethod
    def of(cls, fibres: Sequence[Fibre]) -> "Tree":
        free = sorted((fibre for fibre in fibres if fibre.levels), key=lambda fibre: fibre.levels[0].spread)
        levels = [level for fibre in free for level in fibre.levels]
        table = log_factorials(max(int(fibre.table.sum()) for fibre in free))
        observed = -sum(table[level.limits[: len(level.expected), 0].astype(int)].sum() for level in levels)
        return cls(levels, threshold(sum(fibre.chi2 for fibre in free)), observed, table)

    def leaves(self, nodes: Nodes) -> np.ndarray:
        """(2, node): the log weight of all tables below each node of the last level, and of those in the tail."""
        level = self.levels[-1]
        counts, low, high = level.span(nodes.steps)
        centre = -level.spread * (level.score @ nodes.steps)
        radius = level.spread * np.sqrt(np.maximum(self.threshold - nodes.chi2, 0))
        lines = np.column_stack([low, high, centre, radius, self.observed - nodes.log_weight])
        move = _Move.of(level.slopes[: len(counts)].astype(np.int32))
        counts, n = counts.T, min(LINES, ENTRIES // len(counts))
        sums = np.empty((3, len(lines)))
        for rows in (slice(at, at + n) for at in range(0, len(lines), n)):
            batch = padded(lines[rows], LINES), len(lines[rows]), padded(counts[rows].ravel(), ENTRIES)
            sums[:, rows] = np.asarray(_line_sums(*batch, move, self.log_factorial))[: len(lines[rows])].T
        with np.errstate(divide="ignore"):
            return np.log(sums[1:]) + sums[0] + nodes.log_weight


class _Move(NamedTuple):
    """The last level's move. A step from t to t + 1 multiplies the weight by Π down / up, over `degree` pairs."""

    slopes: np.ndarray  # (cell,)
    factors: np.ndarray  # (pair, down or up, 3): a factor is a cell's count at t = 0, plus an offset, plus slope × t
    n_cells: np.uint32
    degree: np.uint32

    @classmethod
    def of(cls, slopes: np.ndarray) -> "_Move":
        down = [(cell, -k, slope) for cell, slope in enumerate(slopes) for k in range(-slope)]
        up = [(cell, k + 1, slope) for cell, slope in enumerate(slopes) for k in range(slope)]
        size = max(64, 2 << len(up).bit_length())
        factors = padded(np.stack([down, up], axis=1).astype(np.int32), size)
        return cls(padded(slopes, size), factors, np.uint32(len(slopes)), np.uint32(len(up)))


def threshold(chi2: float) -> float:
    """The least χ² that ties with this one."""
    return chi2 * (1 - TIE) - 1e-13


def log_factorials(most: int) -> np.ndarray:
    """log n! up to at least `most`, in a few lengths, so that one compilation serves most studies."""
    return _log_factorials(1 << max(most.bit_length(), 14))


@lru_cache(maxsize=2)
def _log_factorials(length: int) -> np.ndarray:
    return gammaln(np.arange(1.0, length + 1))


def fan_out(low: np.ndarray, high: np.ndarray, stride: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """The parent and the t of every child."""
    sizes = np.maximum((high - low) // stride + 1, 0).astype(int)
    parent = np.repeat(np.arange(len(sizes)), sizes)
    return parent, np.repeat(low - stride * (np.cumsum(sizes) - sizes), sizes) + stride * np.arange(len(parent))


@native
def _line_sums(lines: Array, n_lines: Array, counts: Array, move: _Move, log_factorial: Array) -> Array:
    """For each line of tables: its peak's log weight, and as multiples of that, its weight and its weight in the tail.

    The log weight is concave along a line, so the sums run downhill from the peak, and may stop early.
    """

    def line(i: Array, out: Array) -> Array:
        low, high, centre, radius, observed = lines[i]

        def count(cell: Array) -> Array:
            return counts[i * move.n_cells + cell.astype(jnp.uint32)]

        def pair(index: Array | int) -> list[tuple[Array, Array]]:
            """Its two factors, each as a value at t = 0 and a slope; both are 1 past the move's degree."""
            real, factors = index < move.degree, (move.factors[index, end] for end in (0, 1))
            return [(jnp.where(real, count(cell) + offset, 1), slope.astype(float)) for cell, offset, slope in factors]

        held = [pair(index) for index in range(HELD)]

        def ratio(t: Array, side: int = 1) -> Array:
            def quotient(pairs: list[list[tuple[Array, Array]]]) -> Any:
                above, below = (prod(each[end][0] + each[end][1] * t for each in pairs) for end in (0, 1)[::side])
                return above / below

            return lax.fori_loop(jnp.uint32(HELD), move.degree, lambda k, r: r * quotient([pair(k)]), quotient(held))

        def bisect(ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = jnp.floor((ends[0] + ends[1]) / 2)
            rising = ratio(middle) > 1
            return jnp.where(rising, middle + 1, ends[0]), jnp.where(rising, ends[1], middle)

        def add_cell(cell: Array, value: Array) -> Array:
            return value - log_factorial[(count(cell) + move.slopes[cell] * top).astype(jnp.uint32)]

        top, _ = lax.while_loop(lambda ends: ends[0] < ends[1], bisect, (low, high))
        peak = lax.fori_loop(jnp.uint32(0), move.n_cells, add_cell, 0.0)
        floor = jnp.exp(observed - peak)

        def run(side: int, end: Array, total: Array, tail: Array) -> tuple[Array, ...]:
            def going(state: tuple[Array, ...]) -> Array:
                t, weight, _, tail = state
                return ((end - t) * side > 0) & (weight > NEGLIGIBLE * jnp.maximum(floor, tail))

            def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
                t, weight, total, tail = state
                t, weight = t + side, weight * ratio(t - (side < 0), side)
                return t, weight, total + weight, tail + weight * (abs(t - centre) >= radius)

            start: tuple[Array, ...] = (top, jnp.ones(()), total, tail)
            return lax.while_loop(going, step, start)[2:]

        first = (low <= high).astype(float)
        sums = run(-1, low, *run(1, high, first, first * (abs(top - centre) >= radius)))
        return out.at[i].set(jnp.stack([peak, *sums]) * first)

    return lax.fori_loop(jnp.uint32(0), n_lines.astype(jnp.uint32), line, jnp.zeros((LINES, 3)))
