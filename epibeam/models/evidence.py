"""A regression's evidence for a graph: Laplace's approximation if logistic, and exact if linear.

Newton's method starts at the peak of the likelihood's quadratic about the last accepted graph, whose products of
columns are known, and stops as soon as the result is clearly too low to be accepted. The design has a quadratic too,
whose weights never change. Its peak is the rough evidence, which needs no pass over the people for known columns.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epibeam.graphs.graph import Graph
from epibeam.graphs.structure import Total
from epibeam.models.cholesky import RUN, Cholesky
from epibeam.models.design import LANES, PEOPLE, Columns, Design, total
from epibeam.runtime import maybe, repeat, when

SLOW = 0.1  # an old Hessian is replaced once a step leaves this share of the gain
SHIFTED = 0.3  # or once the log of the total weight has moved this far
MOST_STEPS = 200
CROWDED = 27  # columns short of the limit
STEADY = np.uint32(2)  # the side of the design's quadratic


class Newton(NamedTuple):
    steps: Array
    height: Array  # the log likelihood less the penalty
    gain: Array  # what the last step promised
    half_log_det: Array
    weight: Array  # the sum of the people's weights
    factored_weight: Array  # the same, when the Hessian was taken
    stale: Array  # whether to take it again
    done: Array
    value: Array


class Evidence:
    """Call it for the log evidence, or for any value below `floor` where it is below that.

    Weights and products have three sides. The last accepted graph and the graph in hand take turns at the first two.
    """

    def __init__(self, design: Design, capacity: int) -> None:
        self.design, self.columns = design, Columns(design, capacity)
        most, pool = self.columns.most, self.columns.pool
        self.cholesky = Cholesky(most)
        self.weights, self.response = (jax.new_ref(jnp.stack([part] * 3)) for part in (design.weights, design.response))
        # By side and two rows of the pool, the later first; and each row's product with the response.
        self.products = jax.new_ref(jnp.full((3, pool, pool), jnp.nan))
        self.moments = jax.new_ref(jnp.full((3, pool), jnp.nan))
        self.side, self.epoch = jax.new_ref(jnp.uint32(0)), jax.new_ref(jnp.int64(0))  # of the last accepted graph
        self.stamp = jax.new_ref(jnp.full(pool, -1))  # the epoch in which a row was last that graph's
        # The steady side's evaluations are counted, and the rows of the last one have all their products there.
        self.meeting, self.met = jax.new_ref(jnp.int32(0)), jax.new_ref(jnp.full(pool, -1, jnp.int32))
        self.last = jax.new_ref(jnp.stack([self._over_people(design.weights), 0, 0, 0]))  # weight, n, signature, value
        self.lacking, self.wanted = (jax.new_ref(jnp.zeros(most, bool)) for _ in range(2))
        self.coefficients, self.gradient = (jax.new_ref(jnp.zeros(most)) for _ in range(2))
        self.n_people, self.squares = self._over_people(design.present), self._over_people(design.trait**2)
        self.residual_squares = jax.new_ref(jnp.float64(0))
        self.passes = jax.new_ref(jnp.int64(0))  # over the people, as a measure of work

    def __call__(self, graph: Graph, floor: Array, rough: Array) -> Total:
        """A `rough` value is off by an unknown constant too."""
        columns, n = self.columns, jnp.uint32(self.columns.count(graph))

        def forget(row: Array) -> None:
            self.products[STEADY, row], self.moments[STEADY, row] = jnp.full(columns.pool, jnp.nan), jnp.nan
            self.stamp[row] = self.met[row] = -1
            self.passes[...] += 8 * (columns.span[row] == 1)

        def fit(_: Array) -> Array:
            first_new = columns.list(graph, n)
            repeat(first_new, columns.end[...], forget)
            refused = columns.refused[...]
            return jnp.where(refused, -jnp.inf, self._fit(n, jnp.where(refused, jnp.inf, floor), rough))

        return Total(maybe(n <= columns.most, fit, jnp.float64(-jnp.inf)), n > columns.most - CROWDED)

    def _fit(self, n: Array, floor: Array, rough: Array) -> Array:
        columns, linear, kept_side = self.columns, self.design.linear, self.side[...]
        steady = rough | linear

        def clear(j: Array, sums: Array) -> Array:
            self.coefficients[j] = 0.0
            log_precision = jnp.where(j < self.design.n_fixed, 0, jnp.log(columns.precision[j]))
            return sums + jnp.stack(
                [log_precision / 2, ~self._kept(j), log_precision * jnp.sin(columns.rows[j] + np.float64(1))]
            )

        # The signature tells which column has which scale, in whatever order they are listed.
        volume, fresh, signature = lax.fori_loop(jnp.uint32(0), n, clear, jnp.zeros(3))

        def step(at: Newton) -> Newton:
            def slope(j: Array) -> Array:
                return jnp.where(first, self.moments[side, columns.rows[j]], self.gradient[j])

            first = at.steps == 0
            side = jnp.where(steady, STEADY, jnp.where(first, kept_side, 1 - kept_side))
            half_log_det = maybe(at.stale, lambda _: self._factor(n, side, first), at.half_log_det)
            factored_weight = jnp.where(at.stale, at.weight, at.factored_weight)
            gain = self.cholesky.forward(n, slope) / 2
            self.cholesky.backward(n * ~rough)

            self.residual_squares[...] = self.squares - 2 * gain
            exact = -(self.n_people - self.design.n_fixed) / 2 * jnp.log(self.residual_squares[...])
            value = jnp.where(linear, exact, at.height + gain) + volume - half_log_det
            # What an old Hessian and an unfinished climb can hide. docs/glm.md has how often it is too little.
            doubt = 1 + 2 * gain + jnp.where(at.stale, jnp.sqrt(fresh * gain), fresh / 3)
            doubt += n * jnp.abs(jnp.log(at.weight / factored_weight))
            converged = ~first & (gain < self.design.tolerance)
            hopeless = ~first & (value + doubt < floor) | ~jnp.isfinite(value)
            done = steady | hopeless | converged & at.stale | (at.steps == MOST_STEPS)
            height, weight = maybe(
                ~done & ~converged, lambda _: self._climb(n, 1 - kept_side, at.height, first), (at.height, at.weight)
            )
            shifted = jnp.abs(jnp.log(weight / factored_weight)) > SHIFTED
            stale = converged | shifted | ~first & (gain > SLOW * at.gain) | (at.steps == MOST_STEPS - 1)
            gain = jnp.where(first, jnp.inf, gain)
            return Newton(at.steps + 1, height, gain, half_log_det, weight, factored_weight, stale, done, value)

        zero, yes = jnp.float64(0), jnp.bool(True)
        weight, last_n, last_signature, last = self.last[...]
        same = ~steady & jnp.isfinite(floor) & (fresh == 0) & (n == last_n) & (abs(signature - last_signature) < 1e-11)
        start = Newton(jnp.int64(0), -self.n_people * np.log(2), zero, zero, weight, zero, yes, same, last)
        end = lax.while_loop(lambda at: ~at.done, step, start)

        def keep(_: None) -> None:
            def mark(j: Array) -> None:
                self.stamp[columns.rows[j]] = self.epoch[...]

            self.side[...], self.epoch[...] = 1 - kept_side, self.epoch[...] + 1
            self.last[...] = jnp.stack([end.weight, n, signature, end.value])
            repeat(jnp.uint32(0), n, mark)

        maybe(~steady & ~same & (end.value > floor), keep, None)
        return jnp.where(jnp.isfinite(end.value), end.value, -jnp.inf)

    def _kept(self, j: Array) -> Array:
        return self.stamp[self.columns.rows[j]] == self.epoch[...]

    def _factor(self, n: Array, side: Array, first: Array) -> Array:
        """Factor the Hessian under one side's weights. At the `first` step, some products are known."""
        columns, rows = self.columns, self.columns.rows

        def place(i: Array, j: Array) -> tuple[Array, Array, Array]:
            return side, jnp.maximum(rows[i], rows[j]), jnp.minimum(rows[i], rows[j])

        def store(i: Array, j: Array, product: Array) -> None:
            self.products[place(i, j)] = product

        def new(j: Array) -> Array:
            return (side != STEADY) & ~(first & self._kept(j))

        def unknown(i: Array, j: Array) -> Array:
            return new(i) | new(j) | (side == STEADY) & jnp.isnan(self.products[place(i, j)])

        def gives_vector(j: Array, i: Array) -> Array:
            """Of two tables the narrower does; of two columns a new one, or the later in the pool."""
            mine, other = (2 * columns.span[rows[k]] - new(k) for k in (j, i))
            return (mine < other) | (mine == other) & (rows[j] >= rows[i])

        def survey(_: None, j: Array, span: Array) -> None:
            def pair(i: Array) -> None:
                def mark() -> None:
                    self.lacking[jnp.where(gives_vector(j, i), j, i)] = True

                when(unknown(i, j), mark)

            familiar = jnp.where(side == STEADY, self.met[rows[j]] == self.meeting[...], self._kept(j))
            repeat(jnp.uint32(0), n * (first & ~familiar), pair)

        def reset(j: Array) -> None:
            self.lacking[j] = ~first

        def meet(j: Array) -> None:
            self.met[rows[j]] = self.meeting[...]

        def cross(_: None, j: Array, span: Array) -> None:
            def want(any_other: Array, i: Array, _: Array) -> Array:
                self.wanted[i] = gives_vector(j, i) & unknown(i, j)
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
                    (w, m), (v, u) = ((columns.in_cell[e], columns.mean[rows[j + e]]) for e in (c, d))
                    store(j + c, j + d, (c == d) * w - w * u - v * m + m * u * called)

                repeat(jnp.uint32(0), span, lambda c: repeat(jnp.uint32(0), c + 1, lambda d: fill(c, d)))

            def fill_in(_: None) -> None:
                repeat(jnp.uint32(0), span * columns.fold(n, want, jnp.bool(False)), one)
                maybe(self.wanted[j] & (span > 1), within, None)

            maybe(self.lacking[j], fill_in, None)

        def want_moment(any_so_far: Array, j: Array, _: Array) -> Array:
            self.wanted[j] = new(j) | jnp.isnan(self.moments[side, rows[j]])
            return any_so_far | self.wanted[j]

        def moment(i: Array, product: Array) -> None:
            self.moments[side, rows[i]] = product

        def new_moments(_: None) -> None:
            columns.set_vector(lambda block: self.response[side, block])
            self.passes[...] += columns.dots(n, lambda i: self.wanted[i], moment)

        def entries(i: Array, j: Array) -> Array:
            others = rows[jax.ds(j, RUN)]
            known = self.products[...].at[side, jnp.maximum(rows[i], others), jnp.minimum(rows[i], others)]
            diagonal = j + jnp.arange(RUN, dtype=jnp.uint32) == i
            return known.get(mode="promise_in_bounds") + diagonal * columns.precision[i]

        repeat(jnp.uint32(0), n, reset)
        columns.fold(n, survey, None)
        self.meeting[...] += side == STEADY
        repeat(jnp.uint32(0), n * (side == STEADY), meet)
        columns.fold(n, cross, None)
        maybe(columns.fold(n, want_moment, jnp.bool(False)), new_moments, None)
        self.passes[...] += n.astype(int) ** 2 * (n + 100) // 8000
        return self.cholesky.factor(n, entries)

    def _climb(self, n: Array, side: Array, height: Array, first: Array) -> tuple[Array, Array]:
        """Take the solved step, halved while it descends, or undone if it is the first. Gives height and weight."""
        columns = self.columns

        def attempt(at: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            share = jnp.where(at[0] == 0, 1, -jnp.abs(at[0]) / (2 - first))  # the whole way, and then back

            def move(j: Array, penalty: Array) -> Array:
                self.coefficients[j] += share * self.cholesky.solution[j]
                return penalty + columns.precision[j] * self.coefficients[j] ** 2 / 2

            penalty = lax.fori_loop(jnp.uint32(0), n, move, jnp.float64(0))
            likelihood, weight = self._predict(n, side)
            return share, likelihood - penalty, weight

        def descends(at: tuple[Array, Array, Array]) -> Array:
            return (at[0] == 0) | (at[1] < height - 8 * jnp.finfo(columns.real).eps * jnp.abs(height) - 1e-7) & (
                jnp.abs(at[0]) > 1e-9
            )

        def slope(j: Array, product: Array) -> None:
            self.gradient[j] = product - columns.precision[j] * self.coefficients[j]

        _, height, weight = lax.while_loop(descends, attempt, (jnp.float64(0), height, height))
        self.passes[...] += 30 + 2 * columns.dots(n, lambda _: jnp.bool(True), slope)
        return height, weight

    def _predict(self, n: Array, side: Array) -> tuple[Array, Array]:
        """Write the weights, and the residuals as the vector. Gives the log likelihood and the total weight."""

        def add(block: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            eta = self.columns.combine(n, self.coefficients, block)
            trait, present = self.design.trait[block], self.design.present[block]
            small = jnp.exp(-jnp.abs(eta)) * present
            large = 1 / (1 + small)
            self.weights[side, block] = small * large**2
            self.columns.vector[block] = (trait - jnp.where(eta > 0, 1, small) * large) * present
            self.response[side, block] = self.columns.vector[block] + self.weights[side, block] * eta
            # One logarithm serves a product of many people.
            likelihood = (trait * eta - jnp.maximum(eta, 0)).reshape(-1, LANES).sum(axis=0)
            likelihood += jnp.log(large.reshape(-1, LANES).prod(axis=0))
            return sums[0] + likelihood, sums[1] + self.weights[side, block]

        sums = lax.fori_loop(
            jnp.uint32(0), self.design.n_blocks, add, (jnp.zeros(LANES), jnp.zeros(PEOPLE, self.columns.real))
        )
        return total(sums[0]), total(sums[1]).astype(float)

    def _over_people(self, values: Array) -> Array:
        return total(
            lax.fori_loop(jnp.uint32(0), self.design.n_blocks, lambda b, sums: sums + values[b], jnp.zeros(PEOPLE))
        )
