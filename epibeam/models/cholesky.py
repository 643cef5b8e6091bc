"""Cholesky's method in scalar loops, for a matrix whose size is known only as a kernel runs."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from epibeam.runtime import repeat

RUN = 8  # entries of a row that are multiplied side by side


class Cholesky:
    """A = L Lᵀ for the leading n rows and columns. `solution` is solved for in place. Indices are uint32."""

    def __init__(self, most: int) -> None:
        self.lower, self.solution = jax.new_ref(jnp.zeros((most, most))), jax.new_ref(jnp.zeros(most))

    def factor(self, n: Array, entry: Callable[[Array, Array], Array]) -> Array:
        """Factor the matrix with these entries, and give half its log determinant."""

        def row(i: Array, half_log_det: Array) -> Array:
            def fill(j: Array) -> None:
                whole = j // RUN

                def run(r: Array, sums: Array) -> Array:
                    return sums + self.lower[i, jax.ds(r * RUN, RUN)] * self.lower[j, jax.ds(r * RUN, RUN)]

                rest = entry(i, j) - lax.fori_loop(jnp.uint32(0), whole, run, jnp.zeros(RUN)).sum()
                rest -= _sum(whole * RUN, j, lambda k: self.lower[i, k] * self.lower[j, k])
                self.lower[i, j] = jnp.where(i == j, jnp.sqrt(rest), rest / self.lower[j, j])

            repeat(jnp.uint32(0), i + 1, fill)
            return half_log_det + jnp.log(self.lower[i, i])

        return lax.fori_loop(jnp.uint32(0), n, row, jnp.float64(0))

    def forward(self, n: Array, vector: Callable[[Array], Array]) -> Array:
        """Set the solution to L⁻¹ v, and give its squared length."""

        def fill(i: Array, length: Array) -> Array:
            rest = vector(i) - _sum(0, i, lambda k: self.lower[i, k] * self.solution[k])
            self.solution[i] = rest / self.lower[i, i]
            return length + self.solution[i] ** 2

        return lax.fori_loop(jnp.uint32(0), n, fill, jnp.float64(0))

    def backward(self, n: Array) -> None:
        """Multiply the solution by L⁻ᵀ."""

        def fill(back: Array) -> None:
            i = n - 1 - back
            rest = self.solution[i] - _sum(i + 1, n, lambda k: self.lower[k, i] * self.solution[k])
            self.solution[i] = rest / self.lower[i, i]

        repeat(jnp.uint32(0), n, fill)


def _sum(start: Array | int, stop: Array, term: Callable[[Array], Array]) -> Array:
    return lax.fori_loop(jnp.uint32(start), stop, lambda k, total: total + term(k), jnp.float64(0))
