"""The score of a set of variants, or of one given another, over strata and with missing calls."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from epibeam.data.panel import EVERYONE, MAX_TABLE, CellWalk, Panel, count
from epibeam.graphs.memo import NULL
from epibeam.models.scores import TableScore, for_table


@jax.jit
def set_score(panel: Panel, score: TableScore, variants: Array, chosen: Array) -> Array:
    """log m(A) for the chosen slots' variants, with and without association.

    m(A; W) = m(A; W_A) · Π_j m(x_j; W_j) / m(x_j; W_A), where W_A has every call in A: each variant is scored
    on everyone who has its call, and their dependence on those who have all of them.
    """
    walk, slots = CellWalk(panel), jnp.arange(len(variants), dtype=jnp.int32)
    size = chosen.sum()
    k = jnp.minimum(size, MAX_TABLE)

    def collect(i: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        members, left, gaps = carry
        slot = jnp.where(left, slots, 0).max()
        return (
            members.at[i].set(jnp.uint32(variants[slot])),
            left & (slots != slot),
            gaps | panel.has_gaps[variants[slot]],
        )

    members, _, gaps = lax.fori_loop(0, k, collect, (jnp.zeros(MAX_TABLE, jnp.uint32), chosen, False))
    n_tables = jnp.where(gaps & (k > 1), 1 + 2 * k, 1)

    def add_table(task: Array, total: Array) -> Array:
        """A stratum's tables: the joint one, then each member's among W_A, then each among its own W_j."""
        stratum, table = lax.div(task, n_tables), lax.rem(task, n_tables)
        own_people = table > k
        counted = jnp.where(table == 0, members, members[jnp.where(own_people, table - k, table) - 1])
        order = jnp.where(table == 0, k, 1)
        walk.restrict(stratum, jnp.where(own_people, counted, members), jnp.where(own_people, 1, k))
        own = for_table(score, lambda: _by_state(panel, stratum, lambda block: count(walk.people[0, block])))

        def visit(sums: tuple[Array, Array], counts: Array) -> tuple[Array, Array]:
            return sums[0] + own.cell(counts, order), sums[1] + counts

        cells, people = walk.fold(stratum, counted, order, visit, (jnp.zeros(2), jnp.zeros(panel.n_states, int)))
        return total + jnp.where((table == 0) | own_people, 1, -1) * (cells + own.total(people, order))

    total = lax.fori_loop(0, panel.n_strata * n_tables, add_table, jnp.zeros(2))
    return jnp.where(size > MAX_TABLE, -jnp.inf, total)


@jax.jit
def conditional_gain(panel: Panel, score: TableScore, x: Array, z: Array) -> Array:
    """log m(x | z) with and without association, less log m(x) without.

    m(x | z; W) = Π_g m(x; those of W with z = g) · m(x; W_x) / m(x; W_xz).
    """

    def add_table(task: Array, total: Array) -> Array:
        """A stratum's tables of x: among those with each genotype of z, among all of these, and among everyone."""
        stratum, table, one = lax.div(task, 5), lax.rem(task, 5), jnp.int64(1)

        def counts(block: Array) -> Array:
            (x1, x2), (z1, z2) = panel.packed[x, block], panel.packed[z, block]
            flip = [jnp.where(table == genotype, 0, EVERYONE) for genotype in (1, 2)]
            among = jnp.where(table < 3, (z1 ^ flip[0]) & (z2 ^ flip[1]), jnp.where(table == 3, ~(z1 & z2), EVERYONE))
            return jnp.stack([count(among & genotype) for genotype in (~(x1 | x2), x1 & ~x2, x2 & ~x1)])

        cells = _by_state(panel, stratum, counts, (3,))
        own = for_table(score, lambda: cells.sum(axis=0))
        value = own.total(cells.sum(axis=0), one) + sum(jnp.where(n.any(), own.cell(n, one), 0) for n in cells)
        return total + jnp.where(table == 3, -value, value - jnp.where(table == 4, value[NULL], 0))

    return lax.fori_loop(0, panel.n_strata * 5, add_table, jnp.zeros(2))


def _by_state(panel: Panel, stratum: Array, counts: Callable[[Array], Array], shape: tuple[int, ...] = ()) -> Array:
    """(..., state): the sums of a function over the blocks of each state."""
    bounds, zero = panel.bounds[stratum], jnp.zeros(shape, int)
    sums = [lax.fori_loop(bounds[s], bounds[s + 1], lambda b, n: n + counts(b), zero) for s in range(panel.n_states)]
    return jnp.stack(sums, axis=-1)
