"""The compiled screen: the table of each set of variants, and a bound on its statistic."""

from collections.abc import Callable, Iterator
from functools import cache, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epibeam.data.bits import WORD
from epibeam.inference.tiles import LANES, NOBODY, STRIPS, TILE, Counter, at, tile_of
from epibeam.runtime import native, padded, repeat
from epibeam.scans import bounds
from epibeam.scans.rows import ROWS, Channels, Plan, Planner, n_slots

COLUMNS = 4 * TILE  # in one call of the kernel


class Screen:
    """Bounds for sets of a study's packed variants, which stand in the places that `variants` gives."""

    def __init__(self, packed: np.ndarray, variants: np.ndarray, channels: Channels, order: int, stat: str) -> None:
        self.planner, self.n_places = Planner(packed, variants, channels, order), len(variants)
        self.kernel = _kernel(order, stat)
        weights = np.pad(channels.weights, ((0, 0), (NOBODY, 0)))
        self.weights = jax.device_put(padded(weights, max(len(weights), 1), NOBODY + self.planner.n_words * WORD))
        self.columns = []
        for start in range(0, self.n_places, COLUMNS):
            firsts = range(start, min(start + COLUMNS, self.n_places), TILE)
            tiles = np.array([tile_of(self.planner.people(slice(first, first + TILE))[:, 1:]) for first in firsts])
            self.columns.append(jax.device_put(padded(tiles, COLUMNS // TILE)))

    def above(
        self, rows: np.ndarray, after: np.ndarray, floor: Callable[[], float]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Batches of the sets whose bound exceeds `floor()`, which may rise between them, and their bounds.

        The sets are each row with each place past its `after`, which must not fall from one row to the next.
        """
        plan = jax.device_put(self.planner.plan(rows, after))
        for start in range((after[0] + 1) // COLUMNS * COLUMNS, self.n_places, COLUMNS):
            extent, level = np.array([start, self.n_places], np.int32), np.float32(floor())
            values = np.asarray(self.kernel(self.columns[start // COLUMNS], plan, self.weights, extent, level))
            values = values.reshape(-1, COLUMNS)[1 : 1 + len(rows)]
            row, column = np.divmod(np.flatnonzero(values > level), COLUMNS)
            yield np.column_stack([rows[row], start + column]), values[row, column]


@cache
def _kernel(order: int, stat: str) -> Callable[..., Array]:
    margins = bounds.null_margins(order, stat)

    @native
    def screen(columns: Array, plan: Plan, weights: Array, extent: Array, floor: Array) -> Array:
        """(step, strip, lane) bounds, with -inf where there is no set."""
        (start, n_places), n_planes = extent, columns.shape[2] // LANES
        (_, n_cells, n_channels), dtype = plan.sizes.shape, plan.sizes.dtype
        n_states, n_words = len(plan.masks) // len(plan.slots), plan.masks.shape[1]
        shape = n_slots(order, n_planes), n_channels, len(columns), STRIPS, n_planes * LANES
        slots = jax.new_ref(jnp.zeros(shape, dtype))
        out = jax.new_ref(jnp.full((ROWS + 1, COLUMNS // LANES, LANES), -jnp.inf, jnp.float32))
        counter = Counter(columns)

        def count(group: Array, state: Array, tiles: tuple[Array, Array]) -> None:
            slot, n_runs = at(plan.slots, group), counter.call(plan.masks, group * n_states + state, 0, n_words)

            def add_weight(tile: Array, w: Array) -> None:
                sums = counter.weigh(tile, n_runs, at(weights, w))
                slots[slot, n_states + w, tile] = sums + slots[slot, n_states + w, tile] * (state > 0)

            def count_tile(tile: Array) -> None:
                slots[slot, state, tile] = counter.count(tile, n_runs).astype(dtype)
                if n_channels > n_states:
                    repeat(np.uint32(0), at(plan.n_weights, group), lambda w: add_weight(tile, w))

            repeat(*tiles, count_tile)

        def subtract(rest: Array, tile: Array) -> None:
            into, whole, *parts = jnp.unstack(rest)
            slots[into, :, tile] = reduce(lax.sub, [slots[slot, :, tile] for slot in (whole, *parts)])

        def visit(step: Array, strip: Array) -> None:
            counts, sizes = (
                slots[:n_cells, :, lax.div(strip, np.uint32(STRIPS)), strip & STRIPS - 1],
                at(plan.sizes, step),
            )
            # Multiplying by constants makes vector code, which joining arrays does not.
            common, *planes = np.eye(4, 3, dtype=dtype)[..., None, None]
            table = common * sizes[:, None, :, None]
            for p in range(n_planes):
                table += (planes[p] - common) * counts[:, None, :, p * LANES : (p + 1) * LANES]

            places = start + jnp.int32(strip * LANES) + jnp.arange(LANES, dtype=jnp.int32)
            real = (places > at(plan.after, step)) & (places < n_places)
            floors = lax.select(real, jnp.full(LANES, floor), np.full(LANES, np.inf, np.float32))
            values = bounds.of_table(table, sizes, n_states, margins, floors)
            out[step, strip] = lax.select(real, values.astype(jnp.float32), -floors)

        def take_step(step: Array) -> None:
            def count_group(group: Array) -> None:
                repeat(np.uint32(0), np.uint32(n_states), lambda state: count(group, state, tiles))

            first, stop = at(plan.after, step) + 1 - start, n_places - start
            tiles, rests = _span(first, stop, TILE), at(plan.rests, step)
            repeat(at(plan.groups, step), at(plan.groups, step + 1), count_group)
            repeat(*tiles, lambda tile: repeat(0, len(rests), lambda i: subtract(at(rests, i), tile)))
            repeat(*_span(first, stop * (step > 0), LANES), lambda strip: visit(step, strip))

        repeat(np.uint32(0), plan.n_steps, take_step)
        return out[...]

    return screen


def _span(first: Array, stop: Array, width: int) -> tuple[Array, Array]:
    """The range of pieces of this width that overlap a range of a call's columns."""
    first, stop = (jnp.uint32(lax.clamp(np.int32(0), place, np.int32(COLUMNS))) for place in (first, stop))
    return lax.div(first, np.uint32(width)), lax.div(stop + (width - 1), np.uint32(width))
