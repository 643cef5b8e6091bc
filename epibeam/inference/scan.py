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
from epibeam.data.panel import Panel
from epibeam.inference.tiles import LANES, STRIPS, TILE, Counter, at, cell_masks, traced_tile
from epibeam.runtime import bucket, native, padded, repeat

MASKS, COLUMNS = 1024, 32 * TILE  # genotype cells and variants in one kernel call
SEGMENT = 32  # words of people in one tile
TWIN, TWIN_REACH = 0.05, 32  # a twin differs in this share of each genotype's carriers, this many variants on
CELL_COST = (0.0, -0.35, 1.8, 2.7, 3.5)  # nats for an occupied cell and each state past the first, by size of set


class Piece(NamedTuple):
    """The work of one kernel call: each row's set is joined by each of the columns after the row's place."""

    rows: np.ndarray  # (row, k) variants
    columns: np.ndarray  # variants
    after: np.ndarray  # (row,)

    @property
    def n_sets(self) -> int:
        return int((len(self.columns) - np.clip(self.after + 1, 0, len(self.columns))).sum())


class Columns(NamedTuple):
    """A piece's columns, by (tile, strip, lane). The kernel lays out their genotypes, one tile at a time."""

    variants: Any  # (tile, place)
    commonest: Any  # (tile, place): the genotype that is left to subtraction
    margins: Any  # (tile, stratum, state, strip, 2 × lane)
    offset: Any  # (tile, strip, lane): what a variant adds to a set's gain
    n_tiles: Any


class Hits(NamedTuple):
    sets: np.ndarray  # (hit, k + 1) variants
    screen: np.ndarray
    gain: np.ndarray  # the screen, less the better of nothing and each side alone
    own: np.ndarray  # (row,) the screen of each row's set by itself


def pieces(sets: np.ndarray, columns: np.ndarray, after: np.ndarray | None = None) -> list[Piece]:
    """The work of joining each of (row, k) variants with every column, or with those `after` a place among them."""
    step, after = MASKS // 3 ** sets.shape[1], np.full(len(sets), -1) if after is None else after
    batches = [slice(first, first + step) for first in range(0, len(sets), step)]
    return [
        Piece(sets[rows], columns[start : start + COLUMNS], after[rows] - start)
        for rows in batches
        for start in range(after[rows].min() + 1, len(columns), COLUMNS)
    ]


class Scanner:
    """`single` is each variant's screen, and `run` finds the best variants to add to given sets.

    It holds no genotypes but the panel's. `carriers` counts each variant's two rarer genotypes.
    """

    def __init__(self, panel: Panel, log_odds: np.ndarray) -> None:
        n_variants, n_strata = len(log_odds), int(panel.n_strata)
        self.panel, self.log_odds = panel, log_odds
        self.bounds, self.sizes = np.asarray(panel.bounds)[:n_strata], np.asarray(panel.sizes)[:n_strata]
        free = (self.sizes > 0).sum(axis=1) - 1
        spread = np.log(np.maximum(self.sizes, 1)).sum(axis=1) - np.log(self.sizes.sum(axis=1))
        self.table_cost = np.maximum(spread, 0).sum() + free.max()

        self.commonest = np.empty(n_variants, np.int8)
        self.margins = np.empty((n_variants, 2, *self.sizes.shape), np.float32)
        self.single, self.imputed = log_odds.copy(), log_odds.copy()
        seats = np.diff(self.bounds) * panel.packed.shape[3] * bits.WORD
        for rows in bits.chunks(n_variants, panel.n_seats):
            one, two = self._planes(rows)
            ones, twos, gaps = map(self._count, (one, two, one & two))
            counts = np.stack([seats - ones - twos + gaps, ones - gaps, twos - gaps], axis=1)
            by_size = np.argsort(counts.sum(axis=(2, 3)), kind="stable")
            rarer = counts[np.arange(len(counts))[:, None], np.sort(by_size[:, :2])]
            self.commonest[rows], self.margins[rows] = by_size[:, 2], rarer
            self.single[rows] += self._screen(counts, 1)
            self.imputed[rows] += self._screen(self._completed(rarer), 1)
        self.carriers = self.margins.sum(axis=(2, 3))

    def tags(self) -> np.ndarray:
        """The variants but for twins, both of whose rarer genotypes nearly match those of a recent tag."""
        n = len(self.carriers)
        twin, backs = [False] * n, np.arange(1, TWIN_REACH)
        before = np.pad(self.carriers, ((len(backs), 0), (0, 0)), constant_values=np.inf)
        recent = np.lib.stride_tricks.sliding_window_view(before, len(backs), axis=0)[..., ::-1]
        for rows in bits.chunks(n, self.panel.n_seats):
            first, carriers = max(rows.start - len(backs), 0), self.carriers[rows, :, None]
            later, back = np.nonzero(np.logical_and(*(abs(recent[rows] - carriers) <= TWIN * carriers).swapaxes(0, 1)))
            later += rows.start
            earlier, rare = later - backs[back], self._rare(slice(first, rows.stop))
            differences = bits.count(rare[later - first] ^ rare[earlier - first])
            near = (differences <= TWIN * self.carriers[later]).all(axis=1)
            for variant, other in zip(later[near].tolist(), earlier[near].tolist(), strict=True):
                twin[variant] = twin[variant] or not twin[other]
        return np.flatnonzero(np.logical_not(twin))

    def screen(self, sets: np.ndarray) -> np.ndarray:
        """Of each of (row, k) variants."""
        batches = (sets[rows] for rows in bits.chunks(len(sets), self.panel.n_seats * 3 ** sets.shape[1]))
        return np.concatenate([self._tables(batch)[2] for batch in batches])

    def run(self, piece: Piece, *, keep: int, present: bool = False, floor: float = -np.inf) -> Hits:
        """For each row, the `keep` columns that gain most by joining it, where the gain is above the `floor`.

        If the rows are `present` in graphs, each counts for its own screen however low that is.
        """
        (n_rows, k), sets, strata = piece.rows.shape, piece.rows, bucket(len(self.sizes), 1)
        masks, counts, own = self._tables(sets)
        best, where = jax.device_get(
            _best_by_lane(
                self.panel,
                self._columns(piece.columns, strata),
                padded(masks.reshape(n_rows * 3**k, -1), MASKS),
                padded(counts.reshape(-1, *self.sizes.shape).astype(np.float32), MASKS, strata),
                padded(piece.after.astype(np.int32), MASKS // 3),
                n_rows,
                3**k,
                np.float32(CELL_COST[k + 1]),
            )
        )
        pick = np.arange(n_rows)[:, None], np.argpartition(-best[:n_rows], keep, axis=1)[:, :keep]
        best, where = best[pick], piece.columns.take(where[pick], mode="clip")
        net = best + (self.log_odds[sets].sum(axis=1) - self.table_cost)[:, None]
        alone = (own if present else np.maximum(own, np.maximum(self.imputed[sets], 0).sum(axis=1)))[:, None]
        hit = np.nonzero(np.isfinite(net) & (net - alone > floor) & (where[..., None] != sets[:, None]).all(axis=2))
        screen = net[hit] + np.maximum(self.imputed[where[hit]], 0)
        return Hits(np.column_stack([sets[hit[0]], where[hit]]), screen, (net - alone)[hit], own)

    def _columns(self, variants: np.ndarray, strata: int) -> Columns:
        margins = padded(self.margins[variants], COLUMNS, 2, strata)
        margins = margins.reshape(-1, STRIPS, LANES, *margins.shape[1:]).transpose(0, 4, 5, 1, 3, 2)
        offset = (self.log_odds[variants] - np.maximum(self.imputed[variants], 0)).astype(np.float32)
        return Columns(
            padded(variants.astype(np.uint32), COLUMNS).reshape(-1, TILE),
            padded(self.commonest[variants], COLUMNS).reshape(-1, TILE),
            margins.reshape(*margins.shape[:4], -1),
            padded(offset, COLUMNS, fill=-np.inf).reshape(-1, STRIPS, LANES),
            -(-len(variants) // TILE),
        )

    def _planes(self, variants: np.ndarray | slice) -> np.ndarray:
        """(plane, variant, word)."""
        packed = np.asarray(self.panel.packed)[variants]
        return packed.transpose(2, 0, 1, 3).reshape(2, len(packed), -1)

    def _rare(self, variants: np.ndarray | slice) -> np.ndarray:
        """(variant, 2, word): the people with each of the two rarer genotypes."""
        one, two = self._planes(variants)
        return np.stack(_rarer(one, two, self.commonest[variants, None], np), axis=1)

    def _tables(self, sets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The people in each (row, cell), their counts, and each row's screen. The last cell holds the padding too."""
        rare = self._rare(sets.ravel()).reshape(*sets.shape, 2, -1)
        masks = cell_masks(np.concatenate([rare, ~(rare[:, :, :1] | rare[:, :, 1:])], axis=2))
        counts = self._completed(self._count(masks[:, :-1]))
        return masks, counts, self._screen(counts, sets.shape[1]) + self.log_odds[sets].sum(axis=1)

    def _count(self, masks: np.ndarray) -> np.ndarray:
        """(..., stratum, state) counts of (..., word) masks."""
        edges, filled = self.bounds * self.panel.packed.shape[3], self.sizes > 0
        counts = np.zeros((*masks.shape[:-1], *filled.shape), np.int32)
        by_word = np.bitwise_count(masks[..., : edges.max()])
        counts[..., filled] = np.add.reduceat(by_word, edges[:, :-1][filled], axis=-1, dtype=np.int32)
        return counts

    def _completed(self, counts: np.ndarray) -> np.ndarray:
        """With a last cell for everyone else."""
        return np.concatenate([counts, self.sizes - counts.sum(axis=1, keepdims=True)], axis=1)

    def _screen(self, counts: np.ndarray, k: int) -> np.ndarray:
        totals = counts.sum(axis=1, keepdims=True)
        shares = totals / np.maximum(totals.sum(axis=3, keepdims=True), 1)
        terms = _cell_term(list(np.moveaxis(counts, 3, 0)), list(np.moveaxis(shares, 3, 0)), CELL_COST[k], np)
        return terms.sum(axis=(1, 2)) - self.table_cost


def _rarer(one: Any, two: Any, commonest: Any, xp: Any) -> tuple[Any, Any]:
    """The people with each genotype but the commonest, in order, from the two planes."""
    hets = one & ~two
    return xp.where(commonest == 0, hets, ~(one | two)), xp.where(commonest == 2, hets, two & ~one)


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
    panel: Panel,
    columns: Columns,
    masks: Array,
    counts: Array,
    after: Array,
    n_rows: Array,
    n_cells: Array,
    cost: Array,
) -> tuple[Array, Array]:
    """(row, place): the best value of the row's set joined by a column at that place of a tile, and the column."""
    states, words = range(panel.n_states), panel.packed.shape[3]
    span, zero = SEGMENT // words, jnp.uint32(0)
    found = jax.new_ref(jnp.zeros((MASKS, len(states), STRIPS, 2 * LANES), jnp.float32))
    totals = jax.new_ref(jnp.zeros((len(after), STRIPS, LANES), jnp.float32))
    best = jax.new_ref(jnp.full((len(after), STRIPS, LANES), np.iinfo(np.int64).min))

    def cells(tile: Array, row: Array) -> tuple[Array, Array]:
        """The range of a row's cells but the last; empty if the tile holds none of its columns."""
        return row * n_cells, row * n_cells + (n_cells - 1) * ((tile + 1) * TILE - 1 > after[row])

    def count(tile: Array, stratum: Array, state: Array) -> None:
        """A segment of people at a time, whose part of the tile stays in the processor's cache for every row."""
        start, stop = panel.bounds[stratum, state], panel.bounds[stratum, state + 1]

        def add_segment(segment: Array) -> None:
            first = start + segment * span
            n_blocks = jnp.minimum(stop - first, span)

            def planes_of(place: Array, block: Array) -> Array:
                one, two = jnp.unstack(at(panel.packed, at(columns.variants, tile, place), first + block))
                return jnp.stack(_rarer(one, two, at(columns.commonest, tile, place), jnp))

            def add_cell(cell: Array) -> None:
                runs = counter.call(lambda word: at(masks, cell, first * words + word), zero, n_blocks * words)
                found[cell, state] = jnp.float32(counter.count(zero, runs)) + (segment > 0) * found[cell, state]

            counter = Counter(traced_tile(planes_of, n_blocks, (span, 2, words))[None])
            repeat(0, n_rows, lambda row: repeat(*cells(tile, row), add_cell))

        repeat(zero, jnp.maximum((stop - start + span - 1) // span, 1), add_segment)

    def score(tile: Array, stratum: Array, row: Array) -> None:
        sizes, (first, last) = jnp.float32(panel.sizes[stratum]), cells(tile, row)

        def add_cell(cell: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            rare = jnp.where(cell < last, found[cell], carry[1])  # the last holds what the others leave of the margins
            one, two = ([rare[s, :, lanes] for s in states] for lanes in (slice(LANES), slice(LANES, None)))
            common = [counts[cell, stratum, s] - one[s] - two[s] for s in states]
            terms = (_cell_term(n, list(sizes / sizes.sum()), cost, jnp) for n in (common, one, two))
            return sum(terms, carry[0]), carry[1] - rare

        start = jnp.where(stratum > 0, totals[row], columns.offset[tile]), columns.margins[tile, stratum]
        totals[row] = lax.fori_loop(first, last + (last > first), add_cell, start)[0]

    def keep_best(tile: Array, row: Array) -> None:
        variants = jnp.int32(tile * TILE) + np.arange(TILE, dtype=np.int32).reshape(STRIPS, LANES)
        order = _sortable(lax.bitcast_convert_type(jnp.where(variants > after[row], totals[row], -jnp.inf), jnp.int32))
        best[row] = jnp.maximum(best[row], order.astype(jnp.int64) << 32 | variants)  # one write for both

    def sweep(tile: Array) -> None:
        def add_stratum(stratum: Array) -> None:
            repeat(0, len(states), partial(count, tile, stratum))
            repeat(0, n_rows, partial(score, tile, stratum))

        repeat(0, panel.n_strata, add_stratum)
        repeat(0, n_rows, partial(keep_best, tile))

    repeat(0, columns.n_tiles, sweep)
    values = lax.bitcast_convert_type(_sortable((best[...] >> 32).astype(jnp.int32)), jnp.float32)
    return values.reshape(-1, TILE), best[...].astype(jnp.int32).reshape(-1, TILE)


def _sortable(float_bits: Array) -> Array:
    """Integers in the order of the floats with these bits. It is its own inverse."""
    return jnp.where(float_bits < 0, float_bits ^ 0x7FFFFFFF, float_bits)
