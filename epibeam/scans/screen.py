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

TILES = {2: 4, 3: 2}  # by order: in one call of the kernel


class Screen:
    """Bounds for sets of a study's packed variants, which stand in the places that `variants` gives."""

    def __init__(self, packed: np.ndarray, variants: np.ndarray, channels: Channels, order: int, stat: str) -> None:
        self.planner, self.n_places = Planner(packed, variants, channels, order), len(variants)
        self.kernel = _kernel(order, stat)
        weights = np.pad(channels.weights, ((0, 0), (NOBODY, 0)))
        self.weights = jax.device_put(padded(weights, max(len(weights), 1), NOBODY + self.planner.n_words * WORD))
        # Every row meets the last tile, so it is the first that has the empty places.
        firsts, n_tiles = range(-(-self.n_places % TILE), self.n_places, TILE), TILES[order]
        self.calls = []
        for some in (firsts[i : i + n_tiles] for i in range(0, len(firsts), n_tiles)):
            places = np.maximum(np.add.outer(some, np.arange(TILE)), 0)
            tiles = np.array([tile_of(self.planner.people(tile)[:, 1:]) for tile in places])
            self.calls.append((some[0], some[-1] + TILE, jax.device_put(padded(tiles, n_tiles))))

    def above(
        self, rows: np.ndarray, after: np.ndarray, floor: Callable[[], float]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Batches of the sets whose bound exceeds `floor()`, which may rise between them, and their bounds.

        The sets are each row with each place past its `after`, which must not fall from one row to the next.
        """
        plan = self.planner.plan(rows, after)
        for start, stop, tiles in self.calls:
            if stop > after[0] + 1:
                level = np.float32(floor())
                values = np.asarray(self.kernel(tiles, plan, self.weights, np.array([start, stop], np.int32), level))
                values = values.reshape(ROWS + 1, -1)[1 : 1 + len(rows)]
                row, column = np.divmod(np.flatnonzero(values > level), values.shape[1])
                yield np.column_stack([rows[row], start + column]), values[row, column]


@cache
def _kernel(order: int, stat: str) -> Callable[..., Array]:
    margins = bounds.null_margins(order, stat)

    @native
    def screen(columns: Array, plan: Plan, weights: Array, extent: Array, floor: Array) -> Array:
        """(step, tile, strip, lane) bounds, with -inf where there is no set."""
        (start, stop), n_planes = extent, columns.shape[2] // LANES
        (_, n_cells, n_channels), dtype = plan.sizes.shape, plan.sizes.dtype
        n_states = len(plan.words)
        slot_shape = n_channels, STRIPS, n_planes * LANES
        slots = jax.new_ref(jnp.zeros((n_slots(order, n_planes), *slot_shape), dtype))
        rests = jax.new_ref(jnp.zeros((plan.rests.shape[1] + 1, *slot_shape), dtype))
        out = jax.new_ref(jnp.full((ROWS + 1, len(columns), STRIPS, LANES), -jnp.inf, jnp.float32))
        counter, zero = Counter(columns), np.uint32(0)

        def count(tile: Array, group: Array, state: Array) -> None:
            def add_weight(w: Array) -> None:
                sums = counter.weigh(tile, n_runs, at(weights, w))
                slots[slot, n_states + w] = sums + slots[slot, n_states + w] * (state > 0)

            slot, words = at(plan.slots, group), jnp.unstack(at(plan.words, state))
            n_runs = counter.call(lambda word: at(plan.masks, group, word) & at(plan.states, state, word), *words)
            slots[slot, state] = counter.count(tile, n_runs).astype(dtype)
            if n_channels > n_states:
                repeat(zero, at(plan.n_weights, group), add_weight)

        def subtract(step: Array, i: Array) -> None:
            # By way of another array, or XLA would first copy each slot that it reads.
            into, whole, *parts = jnp.unstack(at(plan.rests, step, i))
            rests[i] = reduce(lax.sub, [slots[slot] for slot in (whole, *parts)])
            slots[into] = rests[i]

        def visit(tile: Array, step: Array, strip: Array) -> None:
            counts, sizes = slots[:n_cells, :, strip], at(plan.sizes, step)
            # Multiplying by constants makes vector code, which joining arrays does not.
            common, *planes = np.eye(4, 3, dtype=dtype)[..., None, None]
            table = common * sizes[:, None, :, None]
            for p in range(n_planes):
                table += (planes[p] - common) * counts[:, None, :, p * LANES : (p + 1) * LANES]

            real = np.arange(LANES, dtype=np.int32) >= first_place(tile, step) - jnp.int32(strip * LANES)
            floors = lax.select(real, jnp.full(LANES, floor), np.full(LANES, np.inf, np.float32))
            values = bounds.of_table(table, sizes, n_states, margins, floors)
            out[step, tile, strip] = lax.select(real, values.astype(jnp.float32), -floors)

        def first_place(tile: Array, step: Array) -> Array:
            """The first place in the tile that may join the step's row."""
            return lax.max(at(plan.after, step) + 1 - start - jnp.int32(tile * TILE), np.int32(0))

        def take_steps(tile: Array) -> None:
            def count_group(group: Array) -> None:
                repeat(zero, np.uint32(n_states), lambda state: count(tile, group, state))

            def take(step: Array) -> Array:
                repeat(at(plan.groups, step), at(plan.groups, step + 1), count_group)
                repeat(zero, np.uint32(plan.rests.shape[1]), lambda i: subtract(step, i))
                first_strip = lax.div(jnp.uint32(first_place(tile, step)), np.uint32(LANES))
                repeat(first_strip, jnp.uint32(STRIPS * (step > 0)), lambda strip: visit(tile, step, strip))
                return step + 1

            lax.while_loop(lambda step: (step < plan.n_steps) & (first_place(tile, step) < TILE), take, jnp.uint32(0))

        repeat(zero, lax.div(jnp.uint32(stop - start), np.uint32(TILE)), take_steps)
        return out[...]

    return screen
