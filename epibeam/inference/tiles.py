"""The counting kernel of every scan: one group of people against a tile of variants at once.

A variant has a few planes, each a set of people, such as the carriers of a genotype. A tile lays its variants side by
side in four-bit fields, each of which holds four people. Counting adds up the fields of the group's own people, so it
costs in proportion to the group, and scans leave the commonest genotype to subtraction.

A tile's variants form `STRIPS` strips, one for each field of a 32-bit integer, of `LANES` lanes each.
"""

from collections.abc import Callable, Iterator
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epibeam.data.bits import WORD

STRIPS, LANES = 8, 64
TILE = STRIPS * LANES
RUN = 15  # people that a four-bit field can add up
RUNS = 17  # runs that a byte can add up
NOBODY = 4  # a tile starts with this many empty seats, which fill a group's last run


def rarer_two(genotypes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An index that drops each variant's commonest genotype from the people with each (variant, genotype, word)."""
    by_size = np.argsort(np.bitwise_count(genotypes).sum(axis=2), kind="stable")
    return np.arange(len(genotypes))[:, None], np.sort(by_size[:, :2])


def tile_of(planes: np.ndarray) -> np.ndarray:
    """A (four people, plane × lane) tile of up to `TILE` variants, from their (variant, plane, word) people."""
    octets = np.pad(planes, ((0, TILE - len(planes)), (0, 0), (0, 0))).view(np.uint8)
    strips = octets.reshape(STRIPS // 2, 2, LANES, *octets.shape[1:])
    even, odd = np.ascontiguousarray(strips.transpose(1, 4, 3, 2, 0)).view(np.uint32)[..., 0]
    low, high = np.uint32(0x0F0F0F0F), np.uint32(0xF0F0F0F0)
    fields = np.stack([even & low | odd << 4 & high, even >> 4 & low | odd & high], axis=1)
    return np.pad(fields.reshape(-1, planes.shape[1] * LANES), ((NOBODY // 4, 0), (0, 0)))


def traced_tile(planes_of: Callable[[Array, Array], Array], n_blocks: Array, shape: tuple[int, ...]) -> Array:
    """`tile_of` inside a `runtime.native` function, from a function that gives a place's (plane, word) in a block.

    `shape` is (block, plane, word), and only the first `n_blocks` are filled.
    """
    room, n_planes, n_words = shape
    zero, rows = jnp.uint32(0), n_words * WORD // 4

    def add_block(block: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        def add_variant(place: Array, strips: Array) -> Array:
            halves = lax.bitcast_convert_type(planes_of(place, block), jnp.uint32).reshape(n_planes, -1).T
            corner = lax.div(place, np.uint32(LANES)), zero, zero, lax.rem(place, np.uint32(LANES))
            return lax.dynamic_update_slice(strips, halves[None, :, :, None], corner)

        strips = lax.fori_loop(zero, jnp.uint32(TILE), add_variant, carry[1])
        shifts = np.arange(0, 32, 4, dtype=np.uint32)
        words = jnp.unstack(strips.reshape(STRIPS, -1, 1, n_planes * LANES))
        fields = ((word >> shifts[:, None] & 0xF) << shift for word, shift in zip(words, shifts, strict=True))
        filled = reduce(lax.bitwise_or, fields).reshape(rows, -1)
        return lax.dynamic_update_slice(carry[0], filled, (block * rows + NOBODY // 4, zero)), strips

    start = (NOBODY // 4 + room * rows, n_planes * LANES), (STRIPS, 2 * n_words, n_planes, LANES)
    return lax.fori_loop(zero, jnp.uint32(n_blocks), add_block, tuple(jnp.zeros(s, jnp.uint32) for s in start))[0]


def cell_masks(planes: np.ndarray) -> np.ndarray:
    """(row, cell, word): the people in one plane of each member of a set, from (row, member, plane, word)."""
    cells, *members = planes.swapaxes(0, 1)
    for member in members:
        cells = (cells[:, :, None] & member[:, None]).reshape(len(member), -1, member.shape[2])
    return cells


class Counter:
    """Counts against a stack of tiles, inside a `runtime.native` function. A result is (strip, plane × lane).

    It is written in `lax` with unsigned indices, which is several times quicker to trace.
    """

    def __init__(self, tiles: Array) -> None:
        self.tiles = tiles
        self.seats = jax.new_ref(jnp.zeros(4 * tiles.shape[1] + RUN, jnp.uint32))

    def call(self, people_in: Callable[[Array], Array], first: Array, stop: Array) -> Array:
        """List the people of a group, given word by word for a range of words, and return how many runs they fill."""

        def list_word(word: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            def list_four(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
                """What it writes past the word's last person is overwritten later."""
                seats, n, people = carry
                for i in range(4):
                    below = lax.sub(people, np.uint64(1))
                    bit = lax.population_count(lax.bitwise_and(lax.bitwise_not(people), below))
                    seat = lax.add(lax.convert_element_type(bit, np.uint32), first_seat)
                    seats = lax.dynamic_update_slice(seats, lax.broadcast(seat, [1]), [lax.add(n, np.uint32(i))])
                    people = lax.bitwise_and(people, below)
                return seats, n + 4, people

            people, first_seat = people_in(word), word * WORD + NOBODY
            seats, _, _ = lax.while_loop(lambda carry: carry[2] != 0, list_four, (*carry, people))
            return seats, carry[1] + jnp.uint32(lax.population_count(people))

        seats, n = lax.fori_loop(jnp.uint32(first), jnp.uint32(stop), list_word, (self.seats[...], jnp.uint32(0)))
        self.seats[...] = lax.dynamic_update_slice(seats, jnp.zeros(RUN, jnp.uint32), [n])
        return lax.div(n + (RUN - 1), np.uint32(RUN))

    def count(self, tile: Array, n_runs: Array) -> Array:
        """How many of the people just called are in each plane of the tile."""
        shape, strip = self.tiles.shape[2:], np.arange(STRIPS, dtype=np.uint32)[:, None]

        def widened(fields: Array) -> Array:
            return fields >> 4 * strip[:2] & 0x0F0F0F0F

        def add_run(run: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            # A run is widened a step late, or XLA would add it up again for each half of a byte.
            ones = jnp.full(shape, 0x11111111, jnp.uint32)
            fields = (lax.bitwise_and(fields, ones) for _, fields in self._run(tile, run))
            return carry[0] + widened(carry[1]), reduce(lax.add, fields)

        def add_runs(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            start, total = carry
            zeros = jnp.zeros((2, *shape), jnp.uint32), jnp.zeros(shape, jnp.uint32)
            octets, last = lax.fori_loop(start, lax.min(start + RUNS, n_runs), add_run, zeros)
            counts = (jnp.where(strip % 2, octets[1], octets[0]) >> strip // 2 * 8 & 0xFF) + (last >> 4 * strip & 0xF)
            return start + RUNS, total + counts.astype(jnp.int32)

        start = jnp.uint32(0), jnp.zeros((STRIPS, *shape), jnp.int32)
        return lax.while_loop(lambda carry: carry[0] < n_runs, add_runs, start)[1]

    def weigh(self, tile: Array, n_runs: Array, weights: Array) -> Array:
        """As `count`, but it adds up float32 weights, given for `NOBODY` empty seats and then for each person."""
        shape = (STRIPS, *self.tiles.shape[2:])

        def add_run(run: Array, total: Array) -> Array:
            shifts = jnp.broadcast_to(np.arange(0, 32, 4, dtype=np.uint32)[:, None], shape)
            for seat, fields in self._run(tile, run, shifts):
                flags = lax.convert_element_type(lax.bitwise_and(fields, np.uint32(1)), np.int32)
                total = lax.add(total, lax.mul(lax.convert_element_type(flags, np.float32), at(weights, seat)))
            return total

        def add_runs(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            start, total = carry
            some = lax.fori_loop(start, lax.min(start + RUNS, n_runs), add_run, jnp.zeros(shape, jnp.float32))
            return start + RUNS, total + some

        return lax.while_loop(lambda carry: carry[0] < n_runs, add_runs, (jnp.uint32(0), jnp.zeros(shape)))[1]

    def _run(self, tile: Array, run: Array, shifts: Array | None = None) -> Iterator[tuple[Array, Array]]:
        """Each person's seat, and the tile's fields shifted to put that person in their lowest bits."""
        for seat in jnp.unstack(self.seats[jax.ds(run * RUN, RUN)]):
            fields = at(self.tiles, tile, lax.shift_right_logical(seat, np.uint32(2)))
            shift = lax.bitwise_and(seat, np.uint32(3))
            if shifts is not None:
                fields, shift = lax.broadcast(fields, [STRIPS]), lax.add(shift, shifts)
            yield seat, lax.shift_right_logical(fields, shift)


def at(array: Array, *index: Array) -> Array:
    """`array[index]`, without the test for a negative index, which costs time to trace and to run."""
    rest = array.shape[len(index) :]
    start = [lax.convert_element_type(i, np.uint32) for i in index] + [np.uint32(0)] * len(rest)
    return lax.squeeze(lax.dynamic_slice(array, start, (1,) * len(index) + rest), range(len(index)))
