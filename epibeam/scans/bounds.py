"""Upper bounds on the likelihood-ratio statistic, for a strip of tables at once.

The statistic is the least deviance that the null model reaches, so the deviance of any fit of that model bounds it.
Each round of refitting tightens the bound. A table is (3, ..., 3, channel, lane), and a `Margins` lists, for each of
the null model's terms, the genotype axes that it sums over.
"""

from collections.abc import Callable, Iterable
from functools import reduce

import jax.numpy as jnp
from jax import Array, lax

Margins = tuple[tuple[int, ...], ...]

ROUNDS = 6
TINY = 1e-20
ROUNDING = 1e-5  # allowed for float32 sums of a trait of length 1


def null_margins(order: int, stat: str) -> Margins:
    return (tuple(range(order)),) if stat == "joint" else tuple((axis,) for axis in range(order))


def of_table(table: Array, row: Array, n_states: int, margins: Margins, floor: Array) -> Array:
    """(lane,) bounds for a (row's cell, genotype, channel, lane) table, with channels as `rows.Channels` says.

    `row` is the (cell, channel) table of the row alone. No effort goes into a bound that is below its lane's `floor`.
    """
    order = margins[-1][-1] + 1
    table = table.reshape(*[3] * order, *table.shape[2:])
    counts, sums = table[..., :n_states, :], table[..., n_states:, :]
    if n_states == 1:
        return _of_sums(counts, sums[..., :1, :], _total(sums[..., 1:, :]), margins, floor)
    if sums.size:
        expected = jnp.maximum(jnp.concatenate([_sum(counts, [order]) - _sum(sums, [order]), sums], order), 1e-6)
        return _of_counts(counts, expected, margins, floor)

    # The null model can give each cell the trait's shares in the row alone, or for a joint test in everyone.
    alone = _sum(row.reshape(*[3] * (order - 1), 1, n_states, 1), margins[-1])
    shares = alone / (_sum(alone, [order]) + TINY)
    people, by_state = _sum(counts, [order]), [lax.index_in_dim(counts, s, order) for s in range(n_states)]
    gaps = (_gap(n, people * lax.index_in_dim(shares, s, order)) for s, n in enumerate(by_state))
    bound = 2 * _total(reduce(lax.add, gaps))

    def closer() -> Array:
        return jnp.minimum(bound, _of_counts(counts, _sum(counts, [order]) * shares, margins, floor))

    return lax.cond(_is_open(bound, floor), closer, lambda: bound)


def _gap(n: Array, m: Array) -> Array:
    """At least n log(n / m) - n + m, and equal to it to second order, with no logarithm to compute."""
    return (n - m) ** 2 / (m + lax.select(n < m, n, m) + TINY)


def _of_counts(counts: Array, start: Array, margins: Margins, floor: Array) -> Array:
    """By iterative proportional fitting, which keeps any offset that the expected counts in `start` carry."""

    def refit(fit: Array, terms: Margins = ((counts.ndim - 2,), *margins)) -> Array:
        for axes in terms:
            fit = fit * (_sum(counts, axes) / (_sum(fit, axes) + TINY))
        return fit

    def deviance(fit: Array) -> Array:
        return 2 * _total(counts * jnp.log((counts + TINY) / (fit + TINY)) - counts + fit)

    fit = refit(start, margins)
    bound = 2 * _total(_gap(counts, fit))
    return lax.cond(_is_open(bound, floor), lambda: _tighten(bound, fit, refit, deviance, floor), lambda: bound)


def _of_sums(counts: Array, sums: Array, squares: Array, margins: Margins, floor: Array) -> Array:
    """By backfitting, for a trait of length 1, from its sum in each cell and the total of its squares."""

    def between(sums: Array) -> Array:
        return _total(sums**2 / lax.select(counts > 0, counts, counts + 1))

    def refit(residual: Array) -> Array:
        for axes in margins:
            residual = residual - counts * (_sum(residual, axes) / jnp.maximum(_sum(counts, axes), 1))
        return residual

    people, within = _total(counts), jnp.maximum(squares - between(sums) - ROUNDING, TINY)

    def deviance(residual: Array) -> Array:
        return people * jnp.log1p((jnp.sqrt(between(residual)) + ROUNDING) ** 2 / within)

    return _tighten(jnp.full_like(people, jnp.inf), sums, refit, deviance, floor)


def _tighten(bound: Array, fit: Array, refit: Callable, deviance: Callable, floor: Array) -> Array:
    def one_round(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        fit = refit(carry[1])
        return jnp.minimum(carry[0], deviance(fit)), fit, carry[2] + 1

    start = bound, fit, jnp.int32(0)
    return lax.while_loop(lambda carry: (carry[2] < ROUNDS) & _is_open(carry[0], floor), one_round, start)[0]


def _is_open(bound: Array, floor: Array) -> Array:
    return (bound > floor).any()


def _sum(array: Array, axes: Iterable[int]) -> Array:
    """A sum of slices, which XLA turns into vector code as it does not a reduction."""
    for axis in axes:
        array = reduce(lax.add, (lax.index_in_dim(array, i, axis) for i in range(array.shape[axis])))
    return array


def _total(table: Array) -> Array:
    return _sum(table, range(table.ndim - 1)).reshape(-1)
