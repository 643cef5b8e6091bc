"""A study laid out for counting, and the walk over a genotype table's occupied cells."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epibeam.data import bits
from epibeam.data.study import Study
from epibeam.runtime import bucket, padded, repeat

T = TypeVar("T")

MAX_TABLE = 16  # variants in one genotype table, which then has 43 million cells
EVERYONE = np.uint64(2**64 - 1)


class Panel(NamedTuple):
    """Packed genotypes with people sorted by stratum and trait state, each group on words of its own."""

    packed: Array  # (variant, 2, word), padded on both axes
    bounds: Array  # (stratum, state + 1): the first word of each group, then the stratum's end
    sizes: Array  # (stratum, state): the people in each group
    has_gaps: Array  # (variant,): whether any call is missing
    n_strata: Array

    @classmethod
    def of(cls, study: Study) -> "Panel":
        _, stratum = np.unique(study.dataset["stratum"].to_numpy(), return_inverse=True)
        n_strata, n_states = int(stratum.max()) + 1, int(study.trait.max()) + 1
        group = stratum * n_states + study.trait.astype(int)
        sizes = np.bincount(group, minlength=n_strata * n_states)
        words = np.concatenate([[0], np.cumsum(-(-sizes // bits.WORD))])
        seats = np.repeat(words[:-1] * bits.WORD - np.cumsum(sizes) + sizes, sizes) + np.arange(len(group))
        people = np.full(words[-1] * bits.WORD, -1)
        people[seats] = np.argsort(group, kind="stable")

        packed = bits.rearrange(study.packed, people)
        gaps = np.bitwise_count(packed[:, 0] & packed[:, 1]).sum(axis=1) > (people < 0).sum()
        bounds = words[np.arange(n_strata)[:, None] * n_states + np.arange(n_states + 1)]
        rows = bucket(study.n_variants, 1 << 14)
        arrays = (
            padded(packed, rows, 2, bucket(int(words[-1]), 64), fill=EVERYONE),
            padded(bounds, bucket(n_strata, 32)),
            padded(sizes.reshape(n_strata, n_states), bucket(n_strata, 32)),
            padded(gaps, rows),
            np.int64(n_strata),
        )
        return cls(*jax.device_put(arrays))

    @property
    def n_states(self) -> int:
        return self.bounds.shape[1] - 1

    @property
    def n_seats(self) -> int:
        """An upper bound on the number of people."""
        return self.packed.shape[2] * bits.WORD


class CellWalk:
    """Counts genotype tables depth first, skipping empty cells, so the cost never grows as 3^k."""

    def __init__(self, panel: Panel) -> None:
        self.panel = panel
        self.people = jax.new_ref(jnp.zeros((MAX_TABLE + 1, panel.packed.shape[2]), jnp.uint64))

    def restrict(self, stratum: Array, members: Array, k: Array) -> None:
        """Count, from now on, the stratum's people who have calls at the first k members."""
        packed, bounds = self.panel.packed, self.panel.bounds[stratum]

        def mark(word: Array) -> None:
            def called(i: Array, people: Array) -> Array:
                return people & ~(packed[members[i], 0, word] & packed[members[i], 1, word])

            self.people[0, word] = lax.fori_loop(0, k, called, EVERYONE)

        repeat(bounds[0], bounds[-1], mark)

    def fold(self, stratum: Array, members: Array, k: Array, visit: Callable[[T, Array], T], start: T) -> T:
        """Fold `visit` over the (state,) counts of each occupied cell of the first k members' table."""
        packed, bounds = self.panel.packed, self.panel.bounds[stratum]

        def node(carry: tuple[Array, Array, T]) -> tuple[Array, Array, T]:
            path, depth, result = carry  # a base-4 digit of path for each genotype chosen so far
            variant = members[depth].astype(jnp.uint32)
            flip = [jnp.where(path & 3 == genotype, np.uint64(0), EVERYONE) for genotype in (1, 2)]

            def narrow(word: Array, count: Array) -> Array:
                people = self.people[depth, word]
                for plane in range(2):
                    people &= packed[variant, plane, word] ^ flip[plane]
                self.people[depth + 1, word] = people
                return count + lax.population_count(people).astype(int)

            counts = jnp.stack(
                [lax.fori_loop(bounds[s], bounds[s + 1], narrow, 0) for s in range(self.panel.n_states)]
            )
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
