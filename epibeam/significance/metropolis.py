"""Malaspinas and Uhler's Metropolis walk on the fibre, for many tables and chains at once."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epibeam.significance.fibre import Fibre
from epibeam.significance.tree import log_factorials, threshold

CHAINS, DRAWS, WARMUP = 3, 30_000, 10_000  # the paper's
STEPS = 1000  # in one call of the kernel
BATCHES = 10  # in each chain


def walk_chi2(
    fibres: Sequence[Sequence[Fibre]], moves: np.ndarray, chains: int, draws: int, warmup: int, seed: int
) -> np.ndarray:
    """(table, chain, draw) values of χ², from a fibre for each (table, stratum)."""
    tables = np.array([[fibre.table for fibre in strata] for strata in fibres], np.int32)
    expected = np.array([[fibre.expected for fibre in strata] for strata in fibres])
    moves = moves.reshape(len(moves), tables.shape[-1]) if len(moves) else np.zeros((1, tables.shape[-1]), np.int8)
    fixed = jax.device_put((expected, moves, log_factorials(int(tables.sum(axis=-1).max()))))
    state, key = jnp.asarray(np.repeat(tables[:, None], chains, axis=1)), jax.random.key(seed)
    # With no heed to weights, the first stretch scatters the chains' starting points.
    state, _ = _stretch(state, *fixed, key, 0.0)
    n_warm, kept = -(-warmup // STEPS), []
    for stretch in range(n_warm + -(-draws // STEPS)):
        state, chi2 = _stretch(state, *fixed, jax.random.fold_in(key, stretch), 1.0)
        kept += [chi2] * (stretch >= n_warm)
    return np.concatenate(kept, axis=-1)[..., :draws]


def walk_p_value(chi2: np.ndarray, observed: float) -> tuple[float, float]:
    """From (chain, draw) values: the p-value, which counts the observed table once, and its standard error.

    The error is from batch means and the gaps between chains. A walk that seldom met the tail cannot show its error
    that way, so the error is at least the binomial one for the effective sample size of χ² itself.
    """
    hits = chi2 >= threshold(observed)
    p = (hits.sum() + 1) / (hits.size + 1)
    one_draw = _squared_error(chi2) / chi2.var() if np.ptp(chi2) > 1e-9 * (1 + observed) else 1 / hits.size
    return float(p), float(np.sqrt(max(_squared_error(hits), (p * (1 - p) + one_draw) * one_draw)))


def _squared_error(values: np.ndarray) -> float:
    batches = np.array([part.mean(axis=1) for part in np.array_split(values, BATCHES, axis=1)])
    return max(means.var(ddof=1) / means.size for means in (batches, batches.mean(axis=0)) if means.size > 1)


@jax.jit
def _stretch(
    tables: Array, expected: Array, moves: Array, log_factorial: Array, key: Array, power: Array
) -> tuple[Array, Array]:
    """Advance (table, chain, stratum, cell) counts. A step adds or subtracts one move in one stratum."""

    def chain(expected: Array, table: Array, key: Array) -> tuple[Array, Array]:
        scale = jnp.where(expected > 0, 1 / expected, 0)

        def step(table: Array, drawn: tuple[Array, ...]) -> tuple[Array, Array]:
            choice, log_uniform = drawn
            stratum, move = divmod(choice // 2, len(moves))
            old = table[stratum]
            new = old + (1 - 2 * (choice % 2)).astype(old.dtype) * moves[move].astype(old.dtype)
            log_ratio = jnp.where(new < 0, -jnp.inf, power * (log_factorial[old] - log_factorial[new])).sum()
            table = table.at[stratum].set(jnp.where(log_uniform < log_ratio, new, old))
            return table, ((table - expected) ** 2 * scale).sum()

        choices, uniforms = jax.random.uniform(key, (2, STEPS))
        return lax.scan(step, table, ((choices * (2 * len(moves) * len(table))).astype(int), jnp.log(uniforms)))

    return jax.vmap(jax.vmap(chain, (None, 0, 0)))(expected, tables, jax.random.split(key, tables.shape[:2]))
