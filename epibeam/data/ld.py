"""Linkage disequilibrium: r², and the greedy clumps that it defines."""

from collections.abc import Callable, Iterable, Iterator

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epibeam.data.panel import Panel, count
from epibeam.runtime import in_batches, native

BATCH = 1024


def r_squared(panel: Panel, one: np.ndarray | int, other: np.ndarray) -> np.ndarray:
    """Elementwise, the squared correlation of genotypes among people with both calls; 0 if either is constant."""
    pairs = np.column_stack(np.broadcast_arrays(one, other)).astype(np.uint32)
    return in_batches(_r_squared, BATCH, pairs, panel) if len(pairs) else np.empty(0)


def clumps(
    panel: Panel, leads: Iterable[int], reach: Callable[[int], np.ndarray], least: float
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each lead that is still free takes the free variants in its reach whose r² with it is `least` or more.

    Yields the members, lead first, and their r².
    """
    free = np.ones(len(panel.packed), bool)
    for lead in leads:
        if free[lead]:
            free[lead] = False
            others = reach(lead)
            others = others[free[others]]
            r2 = r_squared(panel, lead, others)
            linked = r2 >= least
            free[others[linked]] = False
            yield np.append(lead, others[linked]), np.append(1.0, r2[linked])


@native
def _r_squared(pairs: Array, n_pairs: Array, panel: Panel) -> Array:
    def fill(i: Array, out: Array) -> Array:
        one, other = pairs[i]

        def add(block: Array, sums: tuple[Array, ...]) -> tuple[Array, ...]:
            x1, x2, y1, y2 = (panel.packed[variant, block, plane] for variant in (one, other) for plane in (0, 1))
            called = ~(x1 & x2 | y1 & y2)
            groups = (called, x1, x2, y1, y2, x1 & y1, x1 & y2 | x2 & y1, x2 & y2)
            return tuple(n + count(people & called) for n, people in zip(sums, groups, strict=True))

        sums = lax.fori_loop(jnp.uint32(0), panel.bounds[panel.n_strata - 1, -1], add, (jnp.int64(0),) * 8)
        n, x1, x2, y1, y2, xy1, xy2, xy4 = (total.astype(float) for total in sums)
        x, y = x1 + 2 * x2, y1 + 2 * y2
        spread = (n * (x1 + 4 * x2) - x**2) * (n * (y1 + 4 * y2) - y**2)
        return out.at[i].set((n * (xy1 + 2 * xy2 + 4 * xy4) - x * y) ** 2 / jnp.maximum(spread, 1))

    return lax.fori_loop(0, n_pairs, fill, jnp.zeros(BATCH))
