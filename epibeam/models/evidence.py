"""A regression's evidence for a graph: Laplace's approximation if logistic, and exact if linear.

Newton's method starts at the peak of the design's quadratic, whose weights never change. That peak also gives a
rough evidence, which needs no pass over the people once the products of a graph's columns are known.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epibeam.graphs.graph import Graph
from epibeam.graphs.structure import Total
from epibeam.models.cholesky import Cholesky
from epibeam.models.design import LANES, PEOPLE, Columns, Design, total
from epibeam.runtime import maybe, repeat, when

SAMPLING, ENUMERATING = 1e-6, 1e-12  # the gain that Newton's method may leave
SLOW = 0.1  # an old Hessian is replaced once a step leaves this share of the gain
MOST_STEPS = 200
CROWDED = 27  # columns short of the limit
QUADRATIC, FITTED = np.uint32(0), np.uint32(1)  # whose weights


class Newton(NamedTuple):
    steps: Array
    height: Array  # the log likelihood less the penalty
    gain: Array  # what the last step promised
    half_log_det: Array
    stale: Array  # whether to take the Hessian again
    done: Array
    value: Array


class Evidence:
    """Call it for a graph's log evidence. It lasts for one kernel call."""

    def __init__(self, design: Design, capacity: int) -> None:
        self.design, self.columns = design, Columns(design, capacity)
        most, pool = self.columns.most, self.columns.pool
        self.cholesky = Cholesky(most)
        self.weights = jax.new_ref(jnp.stack([design.weights] * 2))
        # By weights and two rows of the pool, the later first; and each row's product with the response.
        self.products = jax.new_ref(jnp.full((2, pool, pool), jnp.nan))
        self.moments = jax.new_ref(jnp.full(pool, jnp.nan))
        self.lacking, self.wanted = (jax.new_ref(jnp.zeros(most, bool)) for _ in range(2))
        self.coefficients, self.gradient = (jax.new_ref(jnp.zeros(most)) for _ in range(2))
        self.n_people, self.squares = self._over_people(design.present), self._over_people(design.trait**2)
        self.residual_squares = jax.new_ref(jnp.float64(0))
        self.passes = jax.new_ref(jnp.int64(0))  # over the people, as a measure of work

    def __call__(self, graph: Graph, rough: Array, tolerance: Array) -> Total:
        """A `rough` value is off by an unknown constant too."""
        columns, n = self.columns, jnp.uint32(self.columns.count(graph))

        def forget(row: Array) -> None:
            self.products[QUADRATIC, row], self.moments[row] = jnp.full(columns.pool, jnp.nan), jnp.nan
            self.passes[...] += 8 * (columns.span[row] == 1)

        def fit(_: Array) -> Array:
            first_new = columns.list(graph, n)
            repeat(first_new, columns.end[...], forget)
            return self._fit(n, rough, tolerance)

        return Total(maybe(n <= columns.most, fit, jnp.float64(-jnp.inf)), n > columns.most - CROWDED)

    def _fit(self, n: Array, rough: Array, tolerance: Array) -> Array:
        columns, linear = self.columns, self.design.linear

        def clear(j: Array, sum_of_logs: Array) -> Array:
            self.coefficients[j] = 0.0
            return sum_of_logs + jnp.where(j < self.design.n_fixed, 0, jnp.log(columns.precision[j]))

        volume = lax.fori_loop(jnp.uint32(0), n, clear, jnp.float64(0)) / 2

        def step(at: Newton) -> Newton:
            def slope(j: Array) -> Array:
                return jnp.where(first, self.moments[columns.rows[j]], self.gradient[j])

            first = at.steps == 0
            side = jnp.where(first, QUADRATIC, FITTED)
            half_log_det = maybe(at.stale, lambda _: self._factor(n, side), at.half_log_det)
            gain = self.cholesky.forward(n, slope) / 2
            self.cholesky.backward(n * ~rough)

            self.residual_squares[...] = self.squares - 2 * gain
            exact = -(self.n_people - self.design.n_fixed) / 2 * jnp.log(self.residual_squares[...])
            value = jnp.where(linear, exact, at.height + gain) + volume - half_log_det
            converged = ~first & (gain < tolerance)
            done = rough | linear | ~jnp.isfinite(value) | converged & at.stale | (at.steps == MOST_STEPS)
            height = maybe(~done & ~converged, lambda _: self._climb(n, at.height, first), at.height)
            stale = converged | ~first & (gain > SLOW * at.gain) | (at.steps == MOST_STEPS - 1)
            return Newton(at.steps + 1, height, jnp.where(first, jnp.inf, gain), half_log_det, stale, done, value)

        zero, yes = jnp.float64(0), jnp.bool(True)
        start = Newton(jnp.int64(0), -self.n_people * np.log(2), zero, zero, yes, ~yes, zero)
        value = lax.while_loop(lambda at: ~at.done, step, start).value
        return jnp.where(jnp.isfinite(value), value, -jnp.inf)

    def _factor(self, n: Array, side: Array) -> Array:
        """Factor the Hessian under one side's weights. Under the quadratic's, products are worked out only once."""
        columns, rows = self.columns, self.columns.rows

        def place(i: Array, j: Array) -> tuple[Array, Array, Array]:
            return side, jnp.maximum(rows[i], rows[j]), jnp.minimum(rows[i], rows[j])

        def store(i: Array, j: Array, product: Array) -> None:
            self.products[place(i, j)] = product

        def gives_vector(j: Array, i: Array) -> Array:
            """Of two tables the narrower does; of two columns, the later in the pool."""
            mine, other = columns.span[rows[j]], columns.span[rows[i]]
            return (mine < other) | (mine == other) & (rows[j] >= rows[i])

        def survey(_: None, j: Array, span: Array) -> None:
            def pair(i: Array) -> None:
                def mark() -> None:
                    self.lacking[jnp.where(gives_vector(j, i), j, i)] = True

                when(jnp.isnan(self.products[place(i, j)]), mark)

            self.lacking[j] = side == FITTED
            repeat(jnp.uint32(0), (j + 1) * (side == QUADRATIC), pair)

        def cross(_: None, j: Array, span: Array) -> None:
            def want(any_other: Array, i: Array, _: Array) -> Array:
                self.wanted[i] = gives_vector(j, i) & ((side == FITTED) | jnp.isnan(self.products[place(i, j)]))
                return any_other | self.wanted[i] & other(i)

            def other(i: Array) -> Array:
                return (i != j) | (span == 1)

            def one(c: Array) -> None:
                columns.set_vector(lambda block: columns.column(j, c, block) * self.weights[side, block])
                work = columns.dots(n, lambda i: self.wanted[i] & other(i), lambda i, product: store(i, j + c, product))
                self.passes[...] += 2 + work

            def within(_: None) -> None:
                columns.set_vector(lambda block: self.weights[side, block])
                called = columns.sum_cells(rows[j], span)

                def fill(c: Array, d: Array) -> None:
                    (w, m), (v, u) = ((columns.in_cell(e), columns.mean[rows[j + e]]) for e in (c, d))
                    store(j + c, j + d, (c == d) * w - w * u - v * m + m * u * called)

                repeat(jnp.uint32(0), span, lambda c: repeat(jnp.uint32(0), c + 1, lambda d: fill(c, d)))

            def fill_in(_: None) -> None:
                repeat(jnp.uint32(0), span * columns.fold(n, want, jnp.bool(False)), one)
                maybe(self.wanted[j] & (span > 1), within, None)

            maybe(self.lacking[j], fill_in, None)

        def want_moment(any_so_far: Array, j: Array, _: Array) -> Array:
            self.wanted[j] = jnp.isnan(self.moments[rows[j]])
            return any_so_far | self.wanted[j]

        def moment(i: Array, product: Array) -> None:
            self.moments[rows[i]] = product

        def new_moments(_: None) -> None:
            columns.set_vector(lambda block: self.design.response[block])
            self.passes[...] += columns.dots(n, lambda i: self.wanted[i], moment)

        def gather(i: Array) -> None:
            def entry(j: Array) -> None:
                self.cholesky.upper[i, j] = self.products[place(i, j)]

            repeat(i, n, entry)
            self.cholesky.upper[i, i] += columns.precision[i]

        columns.fold(n, survey, None)
        columns.fold(n, cross, None)
        maybe(columns.fold(n, want_moment, jnp.bool(False)), new_moments, None)
        repeat(jnp.uint32(0), n, gather)
        self.passes[...] += n.astype(int) ** 2 * (n + 100) // 8000
        return self.cholesky.factor(n)

    def _climb(self, n: Array, height: Array, first: Array) -> Array:
        """Take the solved step, halved while it descends, or undone if it is the first. Gives the height."""
        columns = self.columns

        def attempt(at: tuple[Array, Array]) -> tuple[Array, Array]:
            share = jnp.where(at[0] == 0, 1, -jnp.abs(at[0]) / (2 - first))  # the whole way, and then back

            def move(j: Array, penalty: Array) -> Array:
                self.coefficients[j] += share * self.cholesky.solution[j]
                return penalty + columns.precision[j] * self.coefficients[j] ** 2 / 2

            penalty = lax.fori_loop(jnp.uint32(0), n, move, jnp.float64(0))
            return share, self._predict(n) - penalty

        def descends(at: tuple[Array, Array]) -> Array:
            return (at[0] == 0) | (at[1] < height - 1e-9 * jnp.abs(height)) & (jnp.abs(at[0]) > 1e-9)

        def slope(j: Array, product: Array) -> None:
            self.gradient[j] = product - columns.precision[j] * self.coefficients[j]

        _, height = lax.while_loop(descends, attempt, (jnp.float64(0), height))
        self.passes[...] += 30 + 2 * columns.dots(n, lambda _: jnp.bool(True), slope)
        return height

    def _predict(self, n: Array) -> Array:
        """Write the weights, and the residuals as the vector. Gives the log likelihood."""

        def add(block: Array, sums: Array) -> Array:
            eta = self.columns.combine(n, self.coefficients, block)
            trait, present = self.design.trait[block], self.design.present[block]
            small = jnp.exp(-jnp.abs(eta)) * present
            large = 1 / (1 + small)
            self.weights[FITTED, block] = small * large**2
            self.columns.vector[block] = (trait - jnp.where(eta > 0, 1, small) * large) * present
            # One logarithm serves a product of many people.
            likelihood = (trait * eta - jnp.maximum(eta, 0)).reshape(-1, LANES).sum(axis=0)
            likelihood += jnp.log(large.reshape(-1, LANES).prod(axis=0))
            return sums + likelihood

        return total(lax.fori_loop(jnp.uint32(0), self.design.n_blocks, add, jnp.zeros(LANES)))

    def _over_people(self, values: Array) -> Array:
        return total(
            lax.fori_loop(jnp.uint32(0), self.design.n_blocks, lambda b, sums: sums + values[b], jnp.zeros(PEOPLE))
        )
