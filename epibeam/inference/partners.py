"""Each variant's likeliest partners in an LD set, from which the moves on LD sets draw."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from threadpoolctl import threadpool_limits

from epibeam.data import bits
from epibeam.data.study import Study
from epibeam.inference.moves import draw_index
from epibeam.inference.proposal import Table
from epibeam.rising import log_rising
from epibeam.runtime import padded

KEPT = 16
ROWS, REACH, ALL_PAIRS = 256, 256, 2048  # variants in hand; how far either way they are compared, in a larger study
MOST_PEOPLE = 2048
LINKED = 12.0  # a gain, in nats, that a variant's best partner seldom reaches by chance
ANYONE = 0.2  # the share of partners drawn from the whole study


class Partners(NamedTuple):
    variants: Table  # one row, which favours the variants that are in LD with any
    partners: Array  # (variant, KEPT)
    chances: Array

    def draw_variant(self, u: Array) -> Array:
        return jnp.int32(self.variants.draw(jnp.int64(0), u))

    def weight(self, variant: Array) -> Array:
        return self.variants.chance(jnp.int64(0), variant)

    def draw_partner(self, variant: Array, u: Array) -> Array:
        listed = self.partners[variant, draw_index(self.chances[variant], u[1])]
        return jnp.where(u[0] < ANYONE, self.draw_variant(u[1]), listed)


@threadpool_limits.wrap(1)  # idle BLAS threads spin
def find_partners(study: Study, rows: int) -> tuple[Partners, int]:
    """The tables, padded to these rows, and the number of variants that are in LD with another."""
    n, people = study.n_variants, slice(None, None, -(-study.n_people // MOST_PEOPLE))
    reach = n if n <= ALL_PAIRS else REACH
    partners, gains = np.zeros((n, KEPT), np.int32), np.full((n, KEPT), -np.inf)
    for first in range(0, n, ROWS):
        start, own = max(first - reach, 0), np.arange(first, min(first + ROWS, n))
        values = _gains(bits.unpack(study.packed[start : first + ROWS + reach], study.n_people)[:, people], own - start)
        best = np.argpartition(-values, min(KEPT, values.shape[1]) - 1, axis=1)[:, :KEPT]
        partners[own, : best.shape[1]], gains[own, : best.shape[1]] = start + best, np.take_along_axis(values, best, 1)

    linked = gains.max(axis=1) > LINKED
    chances = np.logaddexp(0, np.maximum(gains + LINKED / 2 * (linked[partners] - 1), -30) / 2)
    weights = np.clip(2 * chances.max(axis=1) / LINKED, min(1, (4 + linked.sum()) / n), 1)
    tables = (padded(partners, rows), padded(chances / chances.sum(axis=1, keepdims=True), rows))
    return Partners(Table.of(weights, np.zeros(n), rows), *jax.device_put(tables)), int(linked.sum())


def _gains(calls: np.ndarray, own: np.ndarray) -> np.ndarray:
    """(own, variant): roughly log m(x | z) / m(x), with a missing call as genotype 0."""
    n_people = calls.shape[1]
    cell, total = (log_rising(a, np.arange(n_people + 1)) for a in (0.5, 1.5))
    carriers = np.stack([calls == 1, calls == 2])
    margins, carriers = carriers.sum(axis=2), carriers.astype(np.float32)
    inner = carriers[:, own].reshape(-1, n_people) @ carriers.reshape(-1, n_people).T
    counts = inner.astype(np.intp).reshape(2, len(own), 2, -1)
    of_x, of_z = margins[:, own, None], [*margins, n_people - margins.sum(axis=0)]
    given = [counts[:, :, 0], counts[:, :, 1], of_x - counts.sum(axis=2)]

    def log_m(rare: np.ndarray, people: np.ndarray | int) -> np.ndarray:
        return cell[rare[0]] + cell[rare[1]] + cell[people - rare[0] - rare[1]] - total[people]

    gains = sum(map(log_m, given, of_z), -log_m(of_x, n_people))
    gains[np.arange(len(own)), own] = -np.inf
    return gains
