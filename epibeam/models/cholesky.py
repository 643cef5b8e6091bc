"""Cholesky's method in scalar loops, for a matrix whose size is known only as a kernel runs."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from epibeam.runtime import repeat

RUN = 32  # entries of a row that are worked on side by side; LLVM unrolls fewer, and then leaves them scalar
DEPTH = 4  # earlier rows that are taken from them at once


class Cholesky:
    """A = UᵀU for the leading n rows and columns. Indices are uint32."""

    def __init__(self, most: int) -> None:
        self.upper = jax.new_ref(jnp.zeros((most + DEPTH, most + RUN)))
        self.solution = jax.new_ref(jnp.zeros(most + RUN))

    def factor(self, n: Array, entries: Callable[[Array, Array], Array]) -> Array:
        """`entries(i, j)` is RUN entries of A's row i from column j on, of any value past n. Gives log det U."""

        def row(i: Array, log_det: Array) -> Array:
            def run(r: Array, pivot: Array) -> Array:
                def take(group: Array, rest: Array) -> Array:
                    for k in (group * DEPTH + d for d in range(DEPTH)):
                        rest -= jnp.where(k < i, self.upper[k, i] * self.upper[k, columns], 0)
                    return rest

                columns = jax.ds(i + r * RUN, RUN)
                rest = lax.fori_loop(jnp.uint32(0), (i + DEPTH - 1) // DEPTH, take, entries(i, i + r * RUN))
                pivot = jnp.where(r == 0, jnp.sqrt(rest[0]), pivot)
                self.upper[i, columns] = jnp.where(i + r * RUN + jnp.arange(RUN) < n, rest * (1 / pivot), 0)
                return pivot

            return log_det + jnp.log(lax.fori_loop(jnp.uint32(0), _runs(n - i), run, jnp.float64(1)))

        return lax.fori_loop(jnp.uint32(0), n, row, jnp.float64(0))

    def forward(self, n: Array, vector: Callable[[Array], Array]) -> Array:
        """Set the solution to U⁻ᵀ v, and give its squared length."""

        def start(i: Array) -> None:
            self.solution[i] = vector(i)

        def fill(i: Array, length: Array) -> Array:
            def take(r: Array) -> None:
                columns = jax.ds(i + r * RUN, RUN)
                self.solution[columns] -= solved * self.upper[i, columns]

            solved = self.solution[i] / self.upper[i, i]
            repeat(jnp.uint32(0), _runs(n - i), take)
            self.solution[i] = solved
            return length + solved**2

        repeat(jnp.uint32(0), n, start)
        return lax.fori_loop(jnp.uint32(0), n, fill, jnp.float64(0))

    def backward(self, n: Array) -> None:
        """Multiply the solution by U⁻¹."""

        def fill(back: Array) -> None:
            i = n - 1 - back
            known = lax.fori_loop(i + 1, n, lambda k, total: total + self.upper[i, k] * self.solution[k], 0.0)
            self.solution[i] = (self.solution[i] - known) / self.upper[i, i]

        repeat(jnp.uint32(0), n, fill)


def _runs(length: Array) -> Array:
    return (length + RUN - 1) // RUN
