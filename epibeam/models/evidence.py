"""A regression's evidence for a graph: Laplace's approximation if logistic, and exact if linear.

A proposal shares most of its columns with the last accepted graph. It starts from that graph's weights and
products of columns, and Newton's method stops as soon as the result is clearly too low to be accepted.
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
from epibeam.runtime import maybe, repeat

SAMPLING, ENUMERATING = 1e-6, 1e-12  # the gain that Newton's method may leave
SLOW = 0.1  # an old Hessian is replaced once a step leaves this share of the gain
SHIFTED = 0.3  # or once the log of the total weight has moved this far
MOST_STEPS = 200
CROWDED = 27  # columns short of the limit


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

    Weights and products have two sides: that of the last accepted graph, and that of the graph in hand.
    """

    def __init__(self, design: Design, capacity: int) -> None:
        self.design, self.columns = design, Columns(design, capacity)
        most, pool, linear = self.columns.most, 2 * self.columns.most, design.linear
        self.cholesky = Cholesky(most)
        self.weights = jax.new_ref(jnp.stack([design.present * jnp.where(linear, 1, 0.25)] * 2))
        self.response = jax.new_ref(jnp.stack([design.present * (design.trait - jnp.where(linear, 0, 0.5))] * 2))
        self.products, self.moments = jax.new_ref(jnp.zeros((2, pool, pool))), jax.new_ref(jnp.zeros((2, pool)))
        self.coefficients, self.gradient = (jax.new_ref(jnp.zeros(most)) for _ in range(2))
        self.n_people, self.squares = self._over_people(design.present), self._over_people(design.trait**2)
        self.side = jax.new_ref(jnp.uint32(0))
        self.last = jax.new_ref(jnp.stack([-1, 0, self.n_people / 4]))  # its columns, evidence and weight
        self.residual_squares = jax.new_ref(jnp.float64(0))
        self.passes = jax.new_ref(jnp.int64(0))  # over the people, as a measure of work

    def __call__(self, graph: Graph, floor: Array, *, again: bool = False) -> Total:
        """With `again`, the coefficients and the factor are worked out even if the graph is the last one."""
        n = self.columns.count(graph)
        fits = n <= self.columns.most
        built = maybe(fits, lambda _: self.columns.list(graph), jnp.int64(0))
        same = fits & (built == 0) & (n == self.last[0]) & (not again)
        known = jnp.where(same, self.last[1], -jnp.inf)
        value = maybe(fits & ~same, lambda _: self._fit(jnp.uint32(n), built, floor), known)
        return Total(value, n > self.columns.most - CROWDED)

    def _fit(self, n: Array, built: Array, floor: Array) -> Array:
        columns, linear, kept_side = self.columns, self.design.linear, self.side[...]
        tolerance = jnp.where(jnp.isfinite(floor), SAMPLING, ENUMERATING)

        def clear(j: Array, sum_of_logs: Array) -> Array:
            self.coefficients[j] = 0.0
            return sum_of_logs + jnp.where(j < self.design.n_fixed, 0, jnp.log(columns.precision[columns.rows[j]]))

        volume = lax.fori_loop(jnp.uint32(0), n, clear, jnp.float64(0)) / 2

        def step(at: Newton) -> Newton:
            first = at.steps == 0
            side = jnp.where(first, kept_side, 1 - kept_side)
            half_log_det = maybe(at.stale, lambda _: self._factor(n, side, first), at.half_log_det)
            factored_weight = jnp.where(at.stale, at.weight, at.factored_weight)
            # From zero, the first step goes to the peak of the last graph's quadratic.
            gain = (
                self.cholesky.forward(
                    n, lambda j: jnp.where(first, self.moments[side, columns.rows[j]], self.gradient[j])
                )
                / 2
            )
            self.cholesky.backward(n)

            self.residual_squares[...] = self.squares - 2 * gain
            exact = -(self.n_people - self.design.n_fixed) / 2 * jnp.log(self.residual_squares[...])
            value = jnp.where(linear, exact, at.height + gain) + volume - half_log_det
            # What an old Hessian and an unfinished climb can hide. docs/glm.md has how often it is too little.
            doubt = (
                1
                + 2 * gain
                + jnp.where(at.stale, jnp.sqrt(built * gain), built / 3)
                + n * jnp.abs(jnp.log(at.weight / factored_weight))
            )
            converged = ~first & (gain < tolerance)
            hopeless = ~first & (value + doubt < floor) | ~jnp.isfinite(value)
            done = linear | hopeless | converged & at.stale | (at.steps == MOST_STEPS)
            height, weight = maybe(
                ~done & ~converged, lambda _: self._climb(n, 1 - kept_side, at.height, first), (at.height, at.weight)
            )
            shifted = jnp.abs(jnp.log(weight / factored_weight)) > SHIFTED
            stale = converged | shifted | ~first & (gain > SLOW * at.gain) | (at.steps == MOST_STEPS - 1)
            return Newton(
                at.steps + 1,
                height,
                jnp.where(first, jnp.inf, gain),
                half_log_det,
                weight,
                factored_weight,
                stale,
                done,
                value,
            )

        zero, yes = jnp.float64(0), jnp.bool(True)
        start = Newton(jnp.int64(0), -self.n_people * np.log(2), zero, zero, self.last[2], zero, yes, ~yes, zero)
        end = lax.while_loop(lambda at: ~at.done, step, start)

        def keep(_: None) -> None:
            columns.keep(n)
            self.side[...] = jnp.where(linear, kept_side, 1 - kept_side)
            self.last[...] = jnp.stack([n, end.value, end.weight])

        maybe(end.value > floor, keep, None)
        return jnp.where(jnp.isfinite(end.value), end.value, -jnp.inf)

    def _factor(self, n: Array, side: Array, only_new: Array) -> Array:
        """Factor the Hessian under one side's weights, whose products of kept columns may be known."""
        columns = self.columns

        def new(j: Array) -> Array:
            return ~(only_new & columns.kept(columns.rows[j]))

        def store(i: Array, j: Array, product: Array) -> None:
            self.products[side, columns.rows[i], columns.rows[j]] = product
            self.products[side, columns.rows[j], columns.rows[i]] = product

        def cross(_: None, j: Array, span: Array) -> None:
            """Of two tables the narrower gives the vector; of two columns, a new one."""

            def wanted(i: Array, width: Array) -> Array:
                return jnp.where(
                    width == span, new(j) & (~new(i) | (i < j + (span == 1))), (width > span) & (new(i) | new(j))
                )

            def one(c: Array) -> None:
                columns.set_vector(lambda block: columns.column(j, c, block) * self.weights[side, block])
                self.passes[...] += 2 + columns.dots(n, wanted, lambda i, product: store(i, j + c, product))

            def within(_: None) -> None:
                columns.set_vector(lambda block: self.weights[side, block])
                called = columns.sum_cells(j, span)

                def fill(c: Array, d: Array) -> None:
                    (w, m), (v, u) = ((columns.in_cell(e), columns.mean[columns.rows[j + e]]) for e in (c, d))
                    store(j + c, j + d, (c == d) * w - w * u - v * m + m * u * called)

                repeat(jnp.uint32(0), span, lambda c: repeat(jnp.uint32(0), c + 1, lambda d: fill(c, d)))

            needed = maybe(
                (span > 1) | ~new(j) & any_new_table,
                lambda _: columns.fold(n, lambda found, i, width: found | wanted(i, width), jnp.bool(False)),
                new(j),
            )
            repeat(jnp.uint32(0), span * needed, one)
            maybe(new(j) & (span > 1), within, None)

        def moment(i: Array, product: Array) -> None:
            self.moments[side, columns.rows[i]] = product

        def entry(i: Array, j: Array) -> Array:
            row = columns.rows[i]
            return self.products[side, row, columns.rows[j]] + jnp.where(i == j, columns.precision[row], 0)

        any_new_table = columns.fold(n, lambda found, j, span: found | (span > 1) & new(j), jnp.bool(False))
        columns.fold(n, cross, None)
        columns.set_vector(lambda block: self.response[side, block])
        self.passes[...] += columns.dots(n, lambda i, _: new(i), moment)
        self.passes[...] += n.astype(int) ** 2 * (n + 40) // 4000
        return self.cholesky.factor(n, entry)

    def _climb(self, n: Array, side: Array, height: Array, first: Array) -> tuple[Array, Array]:
        """Take the solved step, halved while it descends, or undone if it is the first. Gives height and weight."""
        columns = self.columns

        def attempt(at: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            share = jnp.where(at[0] == 0, 1, -jnp.abs(at[0]) / (2 - first))  # the whole way, and then back

            def move(j: Array, penalty: Array) -> Array:
                self.coefficients[j] += share * self.cholesky.solution[j]
                return penalty + columns.precision[columns.rows[j]] * self.coefficients[j] ** 2 / 2

            penalty = lax.fori_loop(jnp.uint32(0), n, move, jnp.float64(0))
            likelihood, weight = self._predict(n, side)
            return share, likelihood - penalty, weight

        def descends(at: tuple[Array, Array, Array]) -> Array:
            return (at[0] == 0) | (at[1] < height - 1e-9 * jnp.abs(height)) & (jnp.abs(at[0]) > 1e-9)

        def slope(j: Array, product: Array) -> None:
            self.gradient[j] = product - columns.precision[columns.rows[j]] * self.coefficients[j]

        _, height, weight = lax.while_loop(descends, attempt, (jnp.float64(0), height, height))
        self.passes[...] += 30 + 2 * columns.dots(n, lambda *_: jnp.bool(True), slope)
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

        sums = lax.fori_loop(jnp.uint32(0), self.design.n_blocks, add, (jnp.zeros(LANES), jnp.zeros(PEOPLE)))
        return total(sums[0]), total(sums[1])

    def _over_people(self, values: Array) -> Array:
        return total(
            lax.fori_loop(jnp.uint32(0), self.design.n_blocks, lambda b, sums: sums + values[b], jnp.zeros(PEOPLE))
        )
