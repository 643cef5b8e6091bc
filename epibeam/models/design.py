"""A study laid out for regression, and the columns that a graph's cliques give it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epibeam.graphs.graph import Graph
from epibeam.graphs.memo import set_keys
from epibeam.graphs.shapes import CELLS, LARGEST
from epibeam.runtime import maybe, repeat

PEOPLE = 256  # in a block
TURNS = 4  # sums for each cell, which people take in turn, so that one addition need not wait for the last
LANES = 16  # XLA hands a longer reduction to its runtime


class Design(NamedTuple):
    """People are in blocks, and a seat with no person has `present` 0."""

    calls: Array  # (variant, block, 2, 8) uint32, counting the minor allele
    trait: Array  # (block, person)
    present: Array
    fixed: Array  # (column, block, person): the intercept, covariates and strata
    n_blocks: Array
    n_fixed: Array
    fixed_precision: Array
    linear: Array  # whether the trait is quantitative
    shapes: Array  # (shape, k - 1, column, cell), with a last cell of 0 for a missing call
    widths: Array  # (shape, k - 1): the number of columns
    wide: Array  # (shape, k - 1): whether they are many, and each is the indicator of its own cell
    scales: Array

    def most_columns(self, capacity: int) -> int:
        """Enough for a table of five variants beside the others."""
        return len(self.fixed) + CELLS + 2 * capacity


class Columns:
    """A pool of centred columns, which keeps those of the last accepted graph. It lasts for one kernel call.

    `rows` lists a graph's columns in the pool: the fixed ones, then each clique's, by its first slot.
    """

    def __init__(self, design: Design, capacity: int) -> None:
        self.design, self.most = design, design.most_columns(capacity)
        pool = 2 * self.most
        self.values = jax.new_ref(jnp.zeros((pool, *design.trait.shape)))
        self.cells = jax.new_ref(jnp.zeros(design.trait.shape, jnp.uint32))
        self.rows = jax.new_ref(jnp.arange(self.most, dtype=jnp.uint32))
        self.keys = jax.new_ref(jnp.zeros(pool, jnp.uint64))
        self.precision = jax.new_ref(jnp.full(pool, design.fixed_precision))
        self.mean = jax.new_ref(jnp.zeros(pool))
        self.wide = jax.new_ref(jnp.zeros(pool, bool))
        self.bins = jax.new_ref(jnp.zeros((CELLS + 1, TURNS)))
        self.stamp = jax.new_ref(jnp.full(pool, -1))
        self.epoch, self.end = jax.new_ref(jnp.int64(0)), jax.new_ref(jnp.int64(0))  # of the kept rows

        def copy(j: Array) -> None:
            self.values[j] = design.fixed[j]

        repeat(0, design.n_fixed, copy)

    def kept(self, row: Array) -> Array:
        return self.stamp[row] == self.epoch[...]

    def keep(self, n: Array) -> None:
        """Keep the n listed columns, and no others."""
        self.epoch[...] += 1

        def mark(j: Array, end: Array) -> Array:
            self.stamp[self.rows[j]] = self.epoch[...]
            return jnp.maximum(end, self.rows[j] + 1)

        self.end[...] = lax.fori_loop(jnp.uint32(0), n, mark, jnp.int64(0))

    def count(self, graph: Graph) -> Array:
        return graph.fold_cliques(lambda n, members, role: n + self._style(members, role)[2], self.design.n_fixed)

    def list(self, graph: Graph) -> Array:
        """Fill `rows`, and give the number of columns that had to be built."""

        def add(so_far: tuple[Array, ...], members: Array, role: Array) -> tuple[Array, ...]:
            n, free, built = so_far
            shape, k, width, scale = self._style(members, role)
            key = jnp.where(members, set_keys(graph.variants), np.uint64(0)).sum() + (role << 16).astype(jnp.uint64)

            def find(key: Array) -> Array:
                def absent(row: Array) -> Array:
                    return (row < self.end[...]) & ~((self.keys[row] == key) & self.kept(row))

                return lax.while_loop(absent, lambda row: row + 1, self.design.n_fixed)

            def column(c: Array, free: Array) -> Array:
                own = key + c.astype(jnp.uint64)
                free = lax.while_loop(self.kept, lambda row: row + 1, free)
                self.rows[n + c] = jnp.uint32(maybe(~new, lambda _: find(own), free))

                def build(_: None) -> None:
                    self.keys[free], self.precision[free] = own, scale**-2
                    self.wide[free] = self.design.wide[shape, k - 1]
                    self._build(free, self.design.shapes[shape, k - 1, c])

                maybe(new, build, None)
                return free + new

            new = find(key) >= self.end[...]
            maybe(new, lambda _: self._sort_into_cells(graph, members), None)
            return n + width, lax.fori_loop(0, width, column, free), built + width * new

        return graph.fold_cliques(add, (self.design.n_fixed, self.design.n_fixed, jnp.int64(0)))[2]

    def dot(self, row: Array, other: jax.Ref, *index: Array) -> Array:
        """A column times `other[*index]`."""

        def add(block: Array, sums: Array) -> Array:
            return sum((self.values[row, block] * other[*index, block]).reshape(-1, 2 * LANES), sums)

        return total(lax.fori_loop(jnp.uint32(0), self.design.n_blocks, add, jnp.zeros(2 * LANES)))

    def cross_wide(self, graph: Graph, n: Array, wanted: Callable, weigh: Callable, store: Callable) -> None:
        """Multiply listed columns with all of a wide table's at once, by summing them within its cells.

        `wanted(i, j)` says whether a product is needed, `weigh(row, block)` gives a weighted column, and
        `store(row, other, product)` takes the result.
        """

        def add(first: Array, members: Array, role: Array) -> Array:
            width = self._style(members, role)[2]

            def cross(j: Array) -> None:
                def clear(cell: Array) -> None:
                    self.bins[cell] = jnp.zeros(TURNS)

                def gather(block: Array) -> None:
                    values = weigh(self.rows[j], block)

                    def put(person: Array) -> None:
                        self.bins[self.cells[block, person], person & (TURNS - 1)] += values[person]

                    repeat(jnp.uint32(0), jnp.uint32(PEOPLE), put)

                def finish(cell: Array) -> None:
                    row = self.rows[first + cell]
                    store(row, self.rows[j], self.bins[cell].sum() - self.mean[row] * called)

                repeat(0, width, clear)
                repeat(jnp.uint32(0), self.design.n_blocks, gather)
                called = lax.fori_loop(0, width, lambda cell, so_far: so_far + self.bins[cell].sum(), 0.0)
                repeat(0, width, finish)

            def table(_: None) -> None:
                self._sort_into_cells(graph, members)
                repeat(0, n.astype(int), lambda j: maybe(wanted(first, j), lambda _: cross(j), None))

            maybe(self.wide[self.rows[first]], table, None)
            return first + width

        graph.fold_cliques(add, self.design.n_fixed)

    def _style(self, members: Array, role: Array) -> tuple[Array, Array, Array, Array]:
        """A clique's shape, size, number of columns and scale."""
        shape, scale = jnp.divmod(role - 1, len(self.design.scales))
        k = jnp.minimum(members.sum(), LARGEST)
        return shape, k, self.design.widths[shape, k - 1], self.design.scales[scale]

    def _sort_into_cells(self, graph: Graph, members: Array) -> None:
        """Number the cells with the first variant as the slowest digit, and CELLS for a missing call."""
        shifts = jnp.arange(32, dtype=jnp.uint32)

        def add(i: Array, left: Array) -> Array:
            variant = jnp.where(left, graph.variants, np.int32(1 << 30)).min()

            def split(block: Array) -> None:
                halves = self.design.calls[variant, block]
                one, two = (plane[:, None] >> shifts & 1 for plane in halves)
                genotype = (one + 2 * two).ravel()
                before = jnp.where(i == 0, 0, self.cells[block])
                self.cells[block] = jnp.where((genotype == 3) | (before == CELLS), CELLS, 3 * before + genotype)

            repeat(jnp.uint32(0), self.design.n_blocks, split)
            return left & (graph.variants != variant)

        lax.fori_loop(0, members.sum(), add, members)

    def _build(self, row: Array, values: Array) -> None:
        blocks = (jnp.uint32(0), self.design.n_blocks)

        def fill(block: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            self.values[row, block] = values.at[self.cells[block]].get(mode="promise_in_bounds")
            return sums[0] + self.values[row, block], sums[1] + (self.cells[block] < CELLS)

        sums, called = lax.fori_loop(*blocks, fill, (jnp.zeros(PEOPLE), jnp.zeros(PEOPLE)))
        self.mean[row] = mean = total(sums) / jnp.maximum(total(called), 1)

        def centre(block: Array) -> None:
            self.values[row, block] -= mean * (self.cells[block] < CELLS)

        repeat(*blocks, centre)


def total(values: Array) -> Array:
    return values.reshape(-1, LANES).sum(axis=0).sum()
