"""The score of a set of variants, over strata and with missing calls."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from epibeam.data.panel import MAX_TABLE, CellWalk, Panel
from epibeam.models.scores import TableScore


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

        def visit(sums: tuple[Array, Array], counts: Array) -> tuple[Array, Array]:
            return sums[0] + score.cell(counts, order), sums[1] + counts

        cells, people = walk.fold(stratum, counted, order, visit, (jnp.zeros(2), jnp.zeros(panel.n_states, int)))
        return total + jnp.where((table == 0) | own_people, 1, -1) * (cells + score.total(people, order))

    total = lax.fori_loop(0, panel.n_strata * n_tables, add_table, jnp.zeros(2))
    return jnp.where(size > MAX_TABLE, -jnp.inf, total)
