"""A study laid out for counting, and the walk over a genotype table's occupied cells."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epibeam.data import bits
from epibeam.data.study import MAX_STRATA, Study
from epibeam.memory import aligned
from epibeam.runtime import bucket, padded, repeat

T = TypeVar("T")

MAX_TABLE = 16  # variants in one genotype table, which then has 43 million cells
BLOCK = 8  # words handled at once, unless that would leave a large panel mostly empty
SMALL = 1 << 20  # words in a plane of the panel that small studies share
EVERYONE = np.uint64(2**64 - 1)


class Panel(NamedTuple):
    """Packed genotypes with people sorted by stratum and trait state, each group in blocks of its own."""

    packed: Array  # (variant, block, 2, word), padded with missing calls
    bounds: Array  # (stratum, state + 1): the first block of each group, then the stratum's end
    sizes: Array  # (stratum, state): the people in each group
    has_gaps: Array  # (variant,): whether any call is missing
    n_strata: Array

    @classmethod
    def of(cls, study: Study) -> "Panel":
        _, stratum = study.stratum_codes()
        n_strata, n_states = int(stratum.max()) + 1, int(study.states.max()) + 1
        group = stratum * n_states + study.states.astype(int)
        sizes = np.bincount(group, minlength=n_strata * n_states)
        rows, _, _, words = shape = panel_shape(study.n_variants, sizes)
        width = words * bits.WORD
        blocks = np.append(0, np.cumsum(-(-sizes // width)))
        people = np.full(blocks[-1] * width, -1)
        seats = np.repeat(blocks[:-1] * width - np.cumsum(sizes) + sizes, sizes) + np.arange(len(group))
        people[seats] = np.argsort(group, kind="stable")

        packed = aligned(shape, np.uint64)
        packed[study.n_variants :] = packed[: study.n_variants, blocks[-1] :] = EVERYONE
        for variants, part in bits.rearranged(study.packed, people):
            packed[variants, : blocks[-1]] = part.reshape(len(part), 2, -1, words).swapaxes(1, 2)
        bounds = blocks[np.arange(n_strata)[:, None] * n_states + np.arange(n_states + 1)]
        arrays = (
            packed,
            padded(bounds.astype(np.uint32), MAX_STRATA),
            padded(sizes.reshape(n_strata, n_states), MAX_STRATA),
            padded(study.genotype_counts.sum(axis=1) < study.n_people, rows),
            np.int64(n_strata),
        )
        return cls(*jax.device_put(arrays))

    @property
    def n_states(self) -> int:
        return self.bounds.shape[1] - 1

    @property
    def n_seats(self) -> int:
        """An upper bound on the number of people."""
        return self.packed.shape[1] * self.packed.shape[3] * bits.WORD


def panel_shape(n_variants: int, sizes: np.ndarray) -> tuple[int, int, int, int]:
    """For groups of people of these sizes."""

    def blocks(words: int) -> int:
        return int((-(-sizes // (words * bits.WORD))).sum())

    n_blocks = bucket(blocks(BLOCK), 8)
    if n_variants * n_blocks * BLOCK <= 4 * SMALL:
        return bucket(n_variants, SMALL // BLOCK // n_blocks), n_blocks, 2, BLOCK
    words = next(words for words in (BLOCK, 4, 2, 1) if blocks(words) * words <= 1.5 * blocks(1))
    return bucket(n_variants, 1), bucket(blocks(words), 1), 2, words


def count(people: Array) -> Array:
    """The number of people in a block."""
    return lax.population_count(people).sum().astype(int)


class CellWalk:
    """Counts genotype tables depth first, skipping empty cells, so the cost never grows as 3^k.

    Indices are unsigned, which spares JAX's test for negative ones.
    """

    def __init__(self, panel: Panel) -> None:
        self.panel = panel
        self.people = jax.new_ref(jnp.zeros((MAX_TABLE + 1, *panel.packed.shape[1::2]), jnp.uint64))

    def restrict(self, stratum: Array, members: Array, k: Array) -> None:
        """Count, from now on, the stratum's people who have calls at the first k members."""
        packed, bounds = self.panel.packed, self.panel.bounds[stratum]

        def mark(block: Array) -> None:
            def called(i: Array, people: Array) -> Array:
                planes = packed[members[i], block]
                return people & ~(planes[0] & planes[1])

            self.people[0, block] = lax.fori_loop(0, k, called, jnp.full(packed.shape[3], EVERYONE))

        repeat(bounds[0], bounds[-1], mark)

    def fold(self, stratum: Array, members: Array, k: Array, visit: Callable[[T, Array], T], start: T) -> T:
        """Fold `visit` over the (state,) counts of each occupied cell of the first k members' table."""
        packed, bounds = self.panel.packed, self.panel.bounds[stratum]

        def node(carry: tuple[Array, Array, T]) -> tuple[Array, Array, T]:
            path, depth, result = carry  # a base-4 digit of path for each genotype chosen so far
            level = depth.astype(jnp.uint32)
            flip = [jnp.where(path & 3 == genotype, np.uint64(0), EVERYONE) for genotype in (1, 2)]

            def narrow(block: Array, total: Array) -> Array:
                planes = packed[members[level], block]
                self.people[level + 1, block] = (
                    self.people[level, block] & (planes[0] ^ flip[0]) & (planes[1] ^ flip[1])
                )
                # Read back: XLA would copy the whole ref to count from what it held before the write.
                return total + count(self.people[level + 1, block])

            counts = jnp.stack([lax.fori_loop(bounds[s], bounds[s + 1], narrow, 0) for s in range(self.panel.n_states)])
            occupied, leaf = counts.sum() > 0, depth == k - 1
            result = lax.cond(occupied & leaf, lambda: visit(result, counts), lambda: result)
            deeper = occupied & ~leaf
            path, depth = lax.while_loop(
                lambda at: at[0] & 3 == 3,
                lambda at: ((at[0] >> 2) + 1, at[1] - 1),
                (jnp.where(deeper, path << 2, path + 1), depth + deeper),
            )
            return path, depth, result

        return lax.while_loop(lambda carry: carry[1] >= 0, node, (jnp.int64(0), jnp.int64(0), start))[2]
