"""A study laid out for regression, and the columns that a graph's cliques give it."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epibeam.graphs.graph import Graph
from epibeam.graphs.memo import set_keys
from epibeam.graphs.shapes import CELLS, LARGEST
from epibeam.models import cholesky
from epibeam.models.terms import Terms
from epibeam.runtime import maybe, repeat, when

T = TypeVar("T")
Term = tuple[Array, Array, Array]  # an index of `Terms`

PEOPLE = 256  # in a block
TURNS = 8  # sums for each cell, which people take in turn, so that one addition need not wait for the last
RUN = 8  # blocks that may be summed in float32
SPARSE = 4  # entries in the index of columns for each row of the pool
UNREAD = np.uint64(0xD1342543DE82EF95)  # times a key, for a member whose gaps alone bear on a column
LEAK = 4.5  # nats that a column may gain from who lacks its calls
LANES = 16  # XLA hands a longer reduction to its runtime


class Design(NamedTuple):
    """People are in blocks, and a seat with no person has `present` 0. Passes over them are in `weights`' type."""

    calls: Array  # (variant, block, 2, 8) uint32, counting the minor allele
    has_gaps: Array  # (variant,): whether any call is missing
    trait: Array  # (block, person)
    present: Array
    weights: Array  # (block, person): with `response`, the likelihood's quadratic about a typical fit
    response: Array
    fixed: Array  # (column, block, person): the intercept, covariates and strata
    n_blocks: Array
    n_fixed: Array
    fixed_precision: Array
    linear: Array  # whether the trait is quantitative
    terms: Terms
    scales: Array
    tolerance: Array  # the gain that Newton's method may leave

    def most_columns(self, capacity: int) -> int:
        """Enough for a table of five variants beside the others."""
        return len(self.fixed) + CELLS + 2 * capacity


class Reference(NamedTuple):
    """By block and person, the means over some graphs' fits."""

    weights: Array
    response: Array  # the residual, plus the weight times the linear predictor
    residuals: Array


class Columns:
    """A pool of centred columns, which fills up and then starts again. It lasts for one kernel call.

    `rows` lists a graph's columns in the pool: the fixed ones, then each clique's, by its first slot. A wide table's
    columns are never built. Its first row holds each person's cell, and sums within cells serve them all at once.
    Any other column is known by what it reads, so a variant's own keeps its row as the variant changes cliques.
    """

    def __init__(self, design: Design, capacity: int) -> None:
        self.design, self.most = design, design.most_columns(capacity)
        self.real = design.weights.dtype
        self.pool = pool = 2 * self.most
        self.values = jax.new_ref(jnp.zeros((pool, *design.trait.shape), jnp.float32))
        self.cells = jax.new_ref(jnp.zeros((pool, *design.trait.shape), jnp.uint8))
        self.vector = jax.new_ref(jnp.zeros_like(design.weights))  # what `dots` and `sum_cells` read
        self.bins, self.in_cell = jax.new_ref(jnp.zeros((CELLS + 1, TURNS))), jax.new_ref(jnp.zeros(CELLS))
        self.rows = jax.new_ref(jnp.arange(self.most + cholesky.RUN, dtype=jnp.uint32))
        self.precision = jax.new_ref(jnp.full(self.most, design.fixed_precision))  # of the listed columns
        self.keys = jax.new_ref(jnp.zeros(SPARSE * pool, jnp.uint64))  # of columns and wide tables, or 0
        self.firsts = jax.new_ref(jnp.zeros(SPARSE * pool, jnp.uint32))  # the first row of each
        self.mean = jax.new_ref(jnp.zeros(pool))
        self.span = jax.new_ref(jnp.ones(pool, jnp.uint32))  # a wide table's width, and otherwise 1
        self.leaky = jax.new_ref(jnp.zeros(pool, bool))
        self.refused = jax.new_ref(jnp.bool(False))  # whether a listed clique of several variants has a leaky column
        self.end = jax.new_ref(jnp.uint32(design.n_fixed))

        def copy(j: Array) -> None:
            self.values[j] = design.fixed[j]

        repeat(0, design.n_fixed, copy)

    def count(self, graph: Graph) -> Array:
        return graph.fold_cliques(lambda n, members, role: n + self._style(members, role)[2], self.design.n_fixed)

    def list(self, graph: Graph, n: Array) -> Array:
        """Fill `rows` for a graph of n columns. Gives the row from which on the pool's columns are new."""

        def empty() -> None:
            self.end[...], self.keys[...] = jnp.uint32(self.design.n_fixed), jnp.zeros_like(self.keys[...])

        def add(j: Array, members: Array, role: Array) -> Array:
            def column(c: Array) -> None:
                first = self._find(variants, (shape, k - 1, c), span)
                repeat(jnp.uint32(0), span, lambda i: place(j + c + i, first + i))
                self.refused[...] |= (k > 1) & (span == 1) & self.leaky[first]

            def place(at: Array, row: Array) -> None:
                self.rows[at], self.precision[at] = row, 1 / scale**2

            shape, k, width, scale = self._style(members, role)
            variants = _in_order(graph, members, k)
            span = jnp.uint32(jnp.where(self.design.terms.wide[shape, k - 1], width, 1))
            repeat(jnp.uint32(0), jnp.uint32(width) // span, column)
            return j + jnp.uint32(width)

        when(self.end[...] + n > self.pool, empty)
        first_new, self.refused[...] = self.end[...], jnp.bool(False)
        graph.fold_cliques(add, jnp.uint32(self.design.n_fixed))
        return first_new

    def fold(self, n: Array, visit: Callable[[T, Array, Array], T], start: T) -> T:
        """Fold over the n listed columns, taking a wide table's together, by their place and their number."""

        def step(at: tuple[Array, T]) -> tuple[Array, T]:
            span = self.span[self.rows[at[0]]]
            return at[0] + span, visit(at[1], at[0], span)

        return lax.while_loop(lambda at: at[0] < n, step, (jnp.uint32(0), start))[1]

    def combine(self, n: Array, coefficients: jax.Ref, block: Array) -> Array:
        """A block of the listed columns' weighted sum."""

        def add(carry: tuple[Array, Array], j: Array, span: Array) -> tuple[Array, Array]:
            coefficient = (coefficients[j] * (span == 1)).astype(self.real)
            return carry[0] + coefficient * self.values[self.rows[j], block], carry[1] | (span > 1)

        def add_table(eta: Array, j: Array, span: Array) -> Array:
            def table(eta: Array) -> Array:
                mean = lax.fori_loop(j, j + span, lambda i, m: m + coefficients[i] * self.mean[self.rows[i]], 0.0)
                cells = self.cells[self.rows[j], block]
                effects = coefficients[...].at[j + jnp.where(cells < CELLS, cells, 0)].get(mode="promise_in_bounds")
                return eta + jnp.where(cells < CELLS, effects - mean, 0).astype(self.real)

            return maybe(span > 1, table, eta)

        eta, any_table = self.fold(n, add, (jnp.zeros(PEOPLE, self.real), jnp.bool(False)))
        return self.fold(n * any_table, add_table, eta)

    def column(self, first: Array, c: Array, block: Array) -> Array:
        """A block of the column c places after `first`, which is where `fold` visits."""
        row, cells = self.rows[first + c], self.cells[self.rows[first], block]
        indicator = jnp.where(cells < CELLS, (cells == c) - self.mean[row].astype(self.real), 0)
        return jnp.where(self.span[row] > 1, indicator, self.values[row, block])

    def set_vector(self, by_block: Callable[[Array], Array]) -> None:
        def fill(block: Array) -> None:
            self.vector[block] = by_block(block)

        repeat(jnp.uint32(0), self.design.n_blocks, fill)

    def dots(self, n: Array, wanted: Callable[[Array], Array], store: Callable[[Array, Array], None]) -> Array:
        """`store(i, product)` for the vector times each listed column whose place is wanted. Gives the work."""

        def visit(work: Array, j: Array, span: Array) -> Array:
            def table() -> None:
                called = self.sum_cells(self.rows[j], span)
                repeat(j, j + span, lambda i: store(i, self.in_cell[i - j] - self.mean[self.rows[i]] * called))

            needed = wanted(j)
            when(needed & (span == 1), lambda: store(j, self._dot(self.rows[j])))
            when(needed & (span > 1), table)
            return work + needed * jnp.where(span > 1, 8, 1)

        return self.fold(n, visit, jnp.int64(0))

    def sum_cells(self, row: Array, span: Array) -> Array:
        """Sum the vector within a wide table's cells, into `in_cell`. Gives the sum over them all."""

        def clear(cell: Array) -> None:
            self.bins[cell] = jnp.zeros(TURNS)

        def gather(block: Array) -> None:
            def put(group: Array) -> None:
                for turn in np.arange(TURNS, dtype=np.uint32):
                    person = group * TURNS + turn
                    self.bins[self.cells[row, block, person], turn] += self.vector[block, person]

            repeat(jnp.uint32(0), jnp.uint32(PEOPLE // TURNS), put)

        def add_up(cell: Array, so_far: Array) -> Array:
            self.in_cell[cell] = self.bins[cell].sum()
            return so_far + self.in_cell[cell]

        repeat(jnp.uint32(0), span, clear)
        repeat(jnp.uint32(0), self.design.n_blocks, gather)
        return lax.fori_loop(jnp.uint32(0), span, add_up, jnp.float64(0))

    def _dot(self, row: Array) -> Array:
        def add(block: Array, sums: Array) -> Array:
            return sum((self.values[row, block] * self.vector[block]).reshape(-1, 2 * LANES), sums)

        def add_run(run: Array, sums: Array) -> Array:
            stop = jnp.minimum((run + 1) * RUN, self.design.n_blocks)
            return sums + lax.fori_loop(run * RUN, stop, add, jnp.zeros(2 * LANES, self.real))

        return total(
            lax.fori_loop(jnp.uint32(0), (self.design.n_blocks + RUN - 1) // RUN, add_run, jnp.zeros(2 * LANES))
        )

    def _style(self, members: Array, role: Array) -> tuple[Array, Array, Array, Array]:
        """A clique's shape, size, number of columns and scale."""
        shape, scale = (part(role - 1, len(self.design.scales)) for part in (lax.div, lax.rem))
        k = jnp.minimum(members.sum(), LARGEST)
        return shape, k, self.design.terms.widths[shape, k - 1], self.design.scales[scale]

    def _find(self, variants: Array, term: Term, span: Array) -> Array:
        """The row of a clique's column, or the first of its wide table, which is built if the pool lacks it."""
        reads = self.design.terms.reads[term]

        def add(i: Array, key: Array) -> Array:
            return key + set_keys(variants[i]) * jnp.where(reads[i], 1, UNREAD * self.design.has_gaps[variants[i]])

        key = lax.fori_loop(0, term[1] + 1, add, self.design.terms.ids[term])
        entry = lax.while_loop(
            lambda at: (self.keys[at] != key) & (self.keys[at] != 0),
            lambda at: (at + 1) % len(self.keys),
            jnp.uint32(key % len(self.keys)),
        )

        def build(_: None) -> None:
            self.keys[entry], self.firsts[entry] = key, self.end[...]
            self.end[...] += span
            self._sort_into_cells(self.firsts[entry], variants, term)
            maybe(span > 1, lambda _: self._build_table(self.firsts[entry], span), None)
            maybe(span == 1, lambda _: self._build_column(self.firsts[entry], variants, term), None)

        maybe(self.keys[entry] == 0, build, None)
        return self.firsts[entry]

    def _sort_into_cells(self, row: Array, variants: Array, term: Term) -> None:
        """Number the cells with the first variant read as the slowest digit, and CELLS for any missing call."""
        shifts = jnp.arange(32, dtype=jnp.uint32)

        def add(i: Array, begun: Array) -> Array:
            def split(block: Array) -> None:
                one, two = (plane[:, None] >> shifts & 1 for plane in self.design.calls[variants[i], block])
                genotype = (one + 2 * two).ravel()
                before = jnp.where(begun, self.cells[row, block], 0)
                cell = jnp.where(read, 3 * before + genotype, before)
                self.cells[row, block] = jnp.uint8(jnp.where((genotype == 3) | (before == CELLS), CELLS, cell))

            read = self.design.terms.reads[term][i]
            matters = read | self.design.has_gaps[variants[i]]
            repeat(jnp.uint32(0), self.design.n_blocks * matters, split)
            return begun | matters

        lax.fori_loop(0, term[1] + 1, add, jnp.bool(False))

    def _build_table(self, first: Array, width: Array) -> None:
        def column(c: Array) -> None:
            self.span[first + c], self.mean[first + c] = width, self.in_cell[c] / jnp.maximum(called, 1)

        self.set_vector(lambda block: self.design.present[block])
        called = self.sum_cells(first, width)
        repeat(jnp.uint32(0), width, column)

    def _build_column(self, row: Array, variants: Array, term: Term) -> None:
        def fill(block: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            self.values[row, block] = values.at[self.cells[row, block]].get(mode="promise_in_bounds")
            return sums[0] + self.values[row, block], sums[1] + (self.cells[row, block] < CELLS)

        def centre(block: Array) -> None:
            self.values[row, block] -= jnp.float32(mean) * (self.cells[row, block] < CELLS)

        blocks, values = (jnp.uint32(0), self.design.n_blocks), self.design.terms.values[term]
        sums, called = lax.fori_loop(*blocks, fill, (jnp.zeros(PEOPLE, self.real), jnp.zeros(PEOPLE, jnp.int32)))
        self.mean[row] = mean = total(sums.astype(float)) / jnp.maximum(total(called), 1)
        self.span[row] = jnp.uint32(1)
        repeat(*blocks, centre)
        gaps = (self.design.has_gaps[variants] & (jnp.arange(LARGEST) <= term[1])).any() & ~self.design.linear
        self.leaky[row] = maybe(gaps, lambda _: self._leaks(row, jnp.abs(values), jnp.abs(mean)), jnp.bool(False))

    def _leaks(self, row: Array, sizes: Array, mean: Array) -> Array:
        """Whether a column, of these sizes by cell and this mean, would fit the trait by who lacks its calls.

        Centring sets those people apart from the many whose value is 0. If the few with other values nearly all share a
        state, nothing holds the coefficient back, and it grows until that small difference fits.
        """

        def add(block: Array, sums: tuple[Array, ...]) -> tuple[Array, ...]:
            cells = self.cells[row, block]
            parts = self.design.present[block], cells < CELLS, sizes.at[cells].get(mode="promise_in_bounds")
            terms = (part * people for part in parts for people in (1, self.design.trait[block]))
            return tuple(so_far + jnp.float32(term) for so_far, term in zip(sums, terms, strict=True))

        sums = lax.fori_loop(jnp.uint32(0), self.design.n_blocks, add, (jnp.zeros(PEOPLE, jnp.float32),) * 6)
        n, cases, called, called_cases, mass, in_cases = (total(part.astype(float)) for part in sums)
        slope = mean * (called * cases / n - called_cases)
        curvature = mean**2 * cases * (n - cases) * called * (n - called) / n**3 + self.design.scales.max() ** -2
        return (slope**2 / curvature / 2 > LEAK) & (jnp.where(slope > 0, mass - in_cases, in_cases) < 2 * abs(slope))


def _in_order(graph: Graph, members: Array, k: Array) -> Array:
    """A clique's k variants in the study's order, in the first of LARGEST places."""

    def add(i: Array, so_far: tuple[Array, Array]) -> tuple[Array, Array]:
        variant = jnp.where(members & (graph.variants > so_far[1]), graph.variants, np.int32(1 << 30)).min()
        return so_far[0].at[i].set(variant), variant

    return lax.fori_loop(0, k, add, (jnp.zeros(LARGEST, jnp.int32), jnp.int32(-1)))[0]


def total(values: Array) -> Array:
    return values.reshape(-1, LANES).sum(axis=0).sum()
