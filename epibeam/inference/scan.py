"""A fast, crude screen of sets of variants against every other variant. It only informs proposals.

A set's screen is a rough log posterior odds: χ²/2 of its genotype table against the trait, less what a
Dirichlet score charges for the table, plus the log prior odds. A missing call counts as the commonest
genotype.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epibeam.data import bits
from epibeam.data.panel import BLOCK, Panel
from epibeam.inference.tiles import LANES, STRIPS, TILE, Counter, at, cell_masks, rarer_two, tile_of
from epibeam.runtime import bucket, native, on_all_cores, padded, repeat, when

MASKS = 1024  # genotype cells in one kernel call
TWIN, TWIN_REACH = 0.05, 32  # a twin differs in this share of each genotype's carriers, this many variants on
CELL_COST = (0.0, -0.35, 1.8, 2.7, 3.5)  # nats for an occupied cell and each state past the first, by size of set


class Tiles(NamedTuple):
    """Each variant's two rarer genotypes, laid out so that the variant is the fastest axis."""

    planes: Array  # as `Counter` takes them
    margins: Array  # (tile, stratum, state, strip, 2 × lane)
    offset: Array  # (tile, strip, lane): what a variant adds to a set's gain
    bounds: Array  # (stratum, state + 1), in blocks
    sizes: Array  # (stratum, state)
    n_strata: Array


class Hits(NamedTuple):
    sets: np.ndarray  # (hit, k + 1) variants
    screen: np.ndarray
    gain: np.ndarray  # the screen, less the better of nothing and each side alone
    own: np.ndarray  # (row,) the screen of each row's set by itself


class Scanner:
    """`single` is each variant's screen; `extend` finds the best variants to add to given sets.

    `tags` leaves out each variant that all but repeats a neighbour. They come first in the tiles.
    """

    def __init__(self, panel: Panel, log_odds: np.ndarray) -> None:
        n_variants, n_strata, n_blocks = len(log_odds), int(panel.n_strata), panel.packed.shape[1]
        self.bounds, self.sizes = np.asarray(panel.bounds)[:n_strata], np.asarray(panel.sizes)[:n_strata]
        self.log_odds = log_odds
        free = (self.sizes > 0).sum(axis=1) - 1
        spread = np.log(np.maximum(self.sizes, 1)).sum(axis=1) - np.log(self.sizes.sum(axis=1))
        self.table_cost = np.maximum(spread, 0).sum() + free.max()

        rare = np.empty((n_variants, 2, n_blocks * BLOCK), np.uint64)
        margins = np.empty((n_variants, 2, *self.sizes.shape), np.float32)
        self.single = log_odds.copy()
        for rows in bits.chunks(n_variants, panel.n_seats):
            masks = bits.indicators(np.asarray(panel.packed)[rows].swapaxes(1, 2)).reshape(-1, 3, rare.shape[2])
            counts = self._count(masks)
            rarer = rarer_two(masks)
            rare[rows], margins[rows] = masks[rarer], counts[rarer]
            self.single[rows] += self._screen(counts, 1)
        self.imputed = self._screen(self._completed(margins), 1) + log_odds

        twin = _twins(rare, margins.sum(axis=(2, 3)))
        self.tags, self.order = np.flatnonzero(~twin), np.argsort(twin, kind="stable")
        self.place = np.argsort(self.order)

        def by_lane(array: np.ndarray, fill: float = 0) -> np.ndarray:
            """(tile, strip, lane, ...) from (variant, ...)."""
            return padded(array[self.order], n_tiles * TILE, fill=fill).reshape(-1, STRIPS, LANES, *array.shape[1:])

        self.rare, strata, n_tiles = rare, bucket(n_strata, 1), -(-len(panel.packed) // TILE)
        planes = np.zeros((n_tiles, *tile_of(rare[:0]).shape), np.uint32)
        for tile, start in enumerate(range(0, n_variants, TILE)):
            planes[tile] = tile_of(rare[self.order[start : start + TILE]])
        margins = by_lane(padded(margins, n_variants, 2, strata)).transpose(0, 4, 5, 1, 3, 2)
        arrays = (
            planes,
            margins.reshape(*margins.shape[:4], -1),
            by_lane((log_odds - np.maximum(self.imputed, 0)).astype(np.float32), -np.inf),
            padded(self.bounds, strata),
            padded(self.sizes, strata).astype(np.float32),
            np.int64(n_strata),
        )
        self.tiles = Tiles(*jax.device_put(arrays))

    def extend(self, sets: np.ndarray, *, keep: int, later_tags: bool = False) -> Hits:
        """For each row of (row, k) variants, the `keep` others that gain most by joining it.

        With `later_tags`, only the tags after the row's last are tried, so that each set is seen once.
        """
        step = MASKS // 3 ** sets.shape[1]
        first, *jobs = (sets[start : start + step] for start in range(0, len(sets), step))
        run = partial(self._extend, keep=keep, later_tags=later_tags)
        return Hits(*map(np.concatenate, zip(run(first), *on_all_cores(run, jobs), strict=True)))

    def _extend(self, sets: np.ndarray, keep: int, later_tags: bool) -> Hits:
        n_rows, k = sets.shape
        masks = self._cells(sets)
        counts = self._completed(self._count(masks[:, :-1]))
        after = self.place[sets].max(axis=1) if later_tags else np.full(n_rows, -1)
        best, where = jax.device_get(
            _best_by_lane(
                self.tiles,
                padded(masks.reshape(n_rows * 3**k, -1), MASKS),
                padded(counts.reshape(-1, *self.sizes.shape).astype(np.float32), MASKS, len(self.tiles.sizes)),
                padded(after.astype(np.int32), MASKS // 3),
                -(-len(self.tags if later_tags else self.order) // TILE),
                n_rows,
                3**k,
                np.float32(CELL_COST[k + 1]),
            )
        )
        pick = np.arange(n_rows)[:, None], np.argpartition(-best[:n_rows], keep, axis=1)[:, :keep]
        best, where = best[pick], self.order.take(where[pick], mode="clip")
        row, column = np.nonzero(np.isfinite(best) & (where[..., None] != sets[:, None]).all(axis=2))
        joined, prior = where[row, column], self.log_odds[sets].sum(axis=1)
        own = self._screen(counts, k) + prior
        net = best[row, column] + prior[row] - self.table_cost
        alone = np.maximum(own, np.maximum(self.imputed[sets], 0).sum(axis=1))
        screen = net + np.maximum(self.imputed[joined], 0)
        return Hits(np.column_stack([sets[row], joined]), screen, net - alone[row], own)

    def _cells(self, sets: np.ndarray) -> np.ndarray:
        """(row, cell, word): the people in each cell. The last cell also holds the padding."""
        rare = self.rare[sets]
        return cell_masks(np.concatenate([rare, ~(rare[:, :, :1] | rare[:, :, 1:])], axis=2))

    def _count(self, masks: np.ndarray) -> np.ndarray:
        """(..., stratum, state) counts of (..., word) masks."""
        running = np.zeros((*masks.shape[:-1], masks.shape[-1] + 1), np.int32)
        np.cumsum(np.bitwise_count(masks), axis=-1, out=running[..., 1:])
        return np.diff(running[..., self.bounds * BLOCK])

    def _completed(self, counts: np.ndarray) -> np.ndarray:
        """With a last cell for everyone else."""
        return np.concatenate([counts, self.sizes - counts.sum(axis=1, keepdims=True)], axis=1)

    def _screen(self, counts: np.ndarray, k: int) -> np.ndarray:
        totals = counts.sum(axis=1, keepdims=True)
        shares = totals / np.maximum(totals.sum(axis=3, keepdims=True), 1)
        terms = _cell_term(list(np.moveaxis(counts, 3, 0)), list(np.moveaxis(shares, 3, 0)), CELL_COST[k], np)
        return terms.sum(axis=(1, 2)) - self.table_cost


def _twins(rare: np.ndarray, carriers: np.ndarray) -> np.ndarray:
    """Whether both of a variant's rarer genotypes nearly match those of a recent variant that is no twin."""
    near = np.zeros((len(rare), TWIN_REACH), bool)
    for back in range(1, min(TWIN_REACH, len(rare))):
        later = back + np.flatnonzero((abs(carriers[back:] - carriers[:-back]) <= TWIN * carriers[back:]).all(1))
        differences = np.bitwise_count(rare[later] ^ rare[later - back]).sum(axis=2)
        near[later, back] = (differences <= TWIN * carriers[later]).all(axis=1)
    twin = [False] * len(rare)
    for variant, back in np.argwhere(near).tolist():
        twin[variant] = twin[variant] or not twin[variant - back]
    return np.array(twin)


def _cell_term(counts: Sequence[Any], shares: Sequence[Any], cost: Any, xp: Any) -> Any:
    """A cell's χ²/2 less its cost, from its count in each state and the states' shares of the stratum."""
    people = sum(counts[1:], counts[0])
    weights = [0.5 / xp.maximum(share, 1e-9) for share in shares]
    squares = sum((n - people * share) ** 2 * w for n, share, w in zip(counts, shares, weights, strict=True))
    free = xp.float32(sum((share > 0 for share in shares), -1))
    # A cell pays for the states past the first that it can show. Two states need no division, which is slow.
    shown = people > 0 if len(counts) == 2 else people / xp.maximum(people + free - 1, 1)
    return squares / xp.maximum(people, 1) - cost * free * shown


@native
def _best_by_lane(
    tiles: Tiles, masks: Array, counts: Array, after: Array, n_tiles: Array, n_rows: Array, n_cells: Array, cost: Array
) -> tuple[Array, Array]:
    """(row, place): the best value of the row's set joined by a variant at that place of a tile, and the variant."""
    states, counter = range(tiles.sizes.shape[1]), Counter(tiles.planes)

    def value(tile: Array, row: Array) -> Array:
        def add_stratum(stratum: Array, total: Array) -> Array:
            words, sizes = tiles.bounds[stratum] * BLOCK, tiles.sizes[stratum]

            def terms(cell: Array, rare: Array) -> Array:
                one, two = ([rare[s, :, lanes] for s in states] for lanes in (slice(LANES), slice(LANES, None)))
                common = [counts[cell, stratum, s] - one[s] - two[s] for s in states]
                first, *rest = (_cell_term(n, list(sizes / sizes.sum()), cost, jnp) for n in (common, one, two))
                return sum(rest, first)

            def add_cell(cell: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
                def count(state: Array, rare: Array) -> Array:
                    found = counter.count(tile, counter.call(partial(at, masks, cell), words[state], words[state + 1]))
                    return lax.dynamic_update_index_in_dim(rare, found.astype(jnp.float32), state, 0)

                rare = lax.fori_loop(0, len(states), count, carry[2])
                return carry[0] + terms(cell, rare), carry[1] - rare, rare

            last, margins = (row + 1) * n_cells - 1, tiles.margins[tile, stratum]
            total, left, _ = lax.fori_loop(row * n_cells, last, add_cell, (total, margins, margins))
            return total + terms(last, left)  # the last cell holds what the others leave of the margins

        return lax.fori_loop(0, tiles.n_strata, add_stratum, tiles.offset[tile])

    best = jax.new_ref(jnp.full((len(after), STRIPS, LANES), np.iinfo(np.int64).min))

    def visit(tile: Array, row: Array) -> None:
        def update() -> None:
            variants = jnp.int32(tile * TILE) + np.arange(TILE, dtype=np.int32).reshape(STRIPS, LANES)
            values = jnp.where(variants > after[row], value(tile, row), -jnp.inf)
            order = _sortable(lax.bitcast_convert_type(values, jnp.int32))
            best[row] = jnp.maximum(best[row], order.astype(jnp.int64) << 32 | variants)  # one write for both

        when((tile + 1) * TILE - 1 > after[row], update)

    repeat(0, n_tiles, lambda tile: repeat(0, n_rows, lambda row: visit(tile, row)))
    values = lax.bitcast_convert_type(_sortable((best[...] >> 32).astype(jnp.int32)), jnp.float32)
    return values.reshape(-1, TILE), best[...].astype(jnp.int32).reshape(-1, TILE)


def _sortable(float_bits: Array) -> Array:
    """Integers in the order of the floats with these bits. It is its own inverse."""
    return jnp.where(float_bits < 0, float_bits ^ 0x7FFFFFFF, float_bits)
