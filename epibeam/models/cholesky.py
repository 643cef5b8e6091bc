"""Cholesky's method in scalar loops, for a matrix whose size is known only as a kernel runs."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from epibeam.runtime import repeat

RUN = 16  # entries of a row that are worked on side by side


class Cholesky:
    """A = UᵀU for the leading n rows and columns. A's upper triangle goes in `upper`. Indices are uint32.

    Both `upper` and `solution` are solved for in place.
    """

    def __init__(self, most: int) -> None:
        self.upper, self.solution = jax.new_ref(jnp.zeros((most, most + RUN))), jax.new_ref(jnp.zeros(most))

    def factor(self, n: Array) -> Array:
        """Gives half the log determinant."""

        def row(i: Array, half_log_det: Array) -> Array:
            def run(r: Array, pivot: Array) -> Array:
                def take(k: Array, rest: Array) -> Array:
                    return rest - self.upper[k, i] * self.upper[k, columns]

                columns = jax.ds(i + r * RUN, RUN)
                rest = lax.fori_loop(jnp.uint32(0), i, take, self.upper[i, columns])
                pivot = jnp.where(r == 0, jnp.sqrt(rest[0]), pivot)
                self.upper[i, columns] = jnp.where(i + r * RUN + jnp.arange(RUN) < n, rest * (1 / pivot), 0)
                return pivot

            return half_log_det + jnp.log(lax.fori_loop(jnp.uint32(0), (n - i + RUN - 1) // RUN, run, jnp.float64(1)))

        return lax.fori_loop(jnp.uint32(0), n, row, jnp.float64(0))

    def forward(self, n: Array, vector: Callable[[Array], Array]) -> Array:
        """Set the solution to U⁻ᵀ v, and give its squared length."""

        def fill(i: Array, length: Array) -> Array:
            rest = vector(i) - _sum(0, i, lambda k: self.upper[k, i] * self.solution[k])
            self.solution[i] = rest / self.upper[i, i]
            return length + self.solution[i] ** 2

        return lax.fori_loop(jnp.uint32(0), n, fill, jnp.float64(0))

    def backward(self, n: Array) -> None:
        """Multiply the solution by U⁻¹."""

        def fill(back: Array) -> None:
            i = n - 1 - back
            rest = self.solution[i] - _sum(i + 1, n, lambda k: self.upper[i, k] * self.solution[k])
            self.solution[i] = rest / self.upper[i, i]

        repeat(jnp.uint32(0), n, fill)


def _sum(start: Array | int, stop: Array, term: Callable[[Array], Array]) -> Array:
    return lax.fori_loop(jnp.uint32(start), stop, lambda k, total: total + term(k), jnp.float64(0))
