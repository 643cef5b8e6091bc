"""The rule that keeps a weak model of LD from reporting LD itself as interaction."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epibeam.data.study import Study
from epibeam.errors import InputError
from epibeam.runtime import by_variant


class Spacing(NamedTuple):
    """No two variants less than `distance` base pairs apart may be together."""

    places: Array
    distance: Array

    @classmethod
    def of(cls, study: Study, distance: int) -> "Spacing":
        if distance < 0:
            raise InputError(f"the spacing must not be negative, as {distance} is")
        return cls(*jax.device_put((by_variant(study.places()), np.int64(distance))))

    def log_weight(self, variants: Array, members: Array) -> Array:
        """0 or -inf, for the slots in a mask."""

        def crowded(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            slot = jnp.where(carry[0], jnp.arange(len(members)), 0).max()
            left = carry[0].at[slot].set(False)
            return left, (left & (jnp.abs(self.places[variants] - self.places[variants[slot]]) < self.distance)).any()

        _, found = lax.while_loop(lambda carry: carry[0].any() & ~carry[1], crowded, (members, jnp.bool(False)))
        return jnp.where(found, -jnp.inf, 0)
