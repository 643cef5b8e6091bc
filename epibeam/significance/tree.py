"""Going down the tree of a product of fibres. A table's weight is 1 / Π n!, and weights are kept as logarithms."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import gammaln

from epibeam.runtime import native, padded
from epibeam.significance.fibre import Fibre, Level

TIE = 1e-9
NEGLIGIBLE = 30.0  # a falling run of tables ends this far, in log weight, below its own peak or the observed table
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
        slopes = padded(level.slopes[: len(counts)].astype(np.int32), max(256, 1 << len(counts).bit_length()))
        counts, n = counts.T.astype(np.int32), min(LINES, ENTRIES // len(counts))
        sums = np.empty((2, len(lines)))
        for rows in (slice(at, at + n) for at in range(0, len(lines), n)):
            batch = padded(lines[rows], LINES), len(lines[rows]), padded(counts[rows].ravel(), ENTRIES)
            found = _line_sums(*batch, slopes, counts.shape[1], self.log_factorial)
            sums[:, rows] = np.asarray(found)[: len(lines[rows])].T
        return sums + nodes.log_weight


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
def _line_sums(lines: Array, n_lines: Array, counts: Array, slopes: Array, n_cells: Array, factorial: Array) -> Array:
    """Sum each line of tables in four runs: outward from its centre, and outward from where each tail starts."""
    width = n_cells.astype(jnp.uint32)

    def line(i: Array, out: Array) -> Array:
        low, high, centre, radius, floor = lines[i]
        left, middle = jnp.minimum(jnp.floor(centre - radius), jnp.ceil(centre) - 1), jnp.ceil(centre)
        right = jnp.ceil(centre + radius)

        def run(side: Array, start: Array, stop: Array) -> Array:
            def add(state: tuple[Array, ...]) -> tuple[Array, ...]:
                t, peak, total, _ = state

                def cell(c: Array, value: Array) -> Array:
                    return value - factorial[(counts[i * width + c] + slopes[c] * t).astype(jnp.uint32)]

                value = lax.fori_loop(jnp.uint32(0), width, cell, 0.0)
                ratio = jnp.exp(-abs(value - peak))
                # The log weight is concave along a line, so a run that has begun to fall never rises again.
                going = (value >= peak) | (value > jnp.maximum(peak, floor) - NEGLIGIBLE)
                total = jnp.where(value > peak, total * ratio + 1, total + ratio)
                return t + side, jnp.maximum(peak, value), total, going

            first: tuple[Any, ...] = (start.astype(jnp.int32), -jnp.inf, 0.0, True)
            _, peak, total, _ = lax.while_loop(lambda state: state[3] & ((stop - state[0]) * side >= 0), add, first)
            return peak + jnp.log(total)

        def both(down: tuple[Array, Array], up: tuple[Array, Array]) -> Array:
            below = run(jnp.int32(-1), jnp.minimum(down[0], high), jnp.maximum(down[1], low))
            return jnp.logaddexp(below, run(jnp.int32(1), jnp.maximum(up[0], low), jnp.minimum(up[1], high)))

        tail = both((left, low), (right, high))
        body = both((middle - 1, left + 1), (middle, right - 1))
        return out.at[i].set(jnp.stack([jnp.logaddexp(body, tail), tail]))

    return lax.fori_loop(jnp.uint32(0), n_lines.astype(jnp.uint32), line, jnp.zeros((LINES, 2)))
