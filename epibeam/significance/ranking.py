"""Stage one: the SNPs most associated with the trait by themselves."""

import numpy as np
import pandas as pd
from scipy.special import chdtrc, gammaln, xlogy

from epibeam.data import bits
from epibeam.data.panel import Panel
from epibeam.data.study import Study
from epibeam.errors import InputError
from epibeam.runtime import jax_settings
from epibeam.significance.counting import require_testable
from epibeam.significance.tree import log_factorials

FISHER_TIE = 1e-7
CELLS_PER_CHUNK = 1 << 18


def rank_variants(study: Study, *, top: int = 10) -> pd.DataFrame:
    """The `top` SNPs, best first, with the `p_value` of Fisher's exact test on the 2 × 3 table.

    With strata, or with three or more states, the test is the likelihood-ratio χ², summed over strata.
    """
    require_testable(study)
    if top < 1:
        raise InputError(f"top must be 1 or more, not {top}")
    with jax_settings():
        panel = Panel.of(study)
    packed, bounds = np.asarray(panel.packed), np.asarray(panel.bounds)[: int(panel.n_strata)]
    chunks = (_tables(packed[rows], bounds) for rows in bits.chunks(study.n_variants, panel.n_seats))
    if bounds.shape == (1, 3):
        index, log_p = _best_by_fisher(np.concatenate(list(chunks))[:, 0], top)
    else:
        index, log_p = np.arange(study.n_variants), np.concatenate(list(map(_likelihood_ratio, chunks)))
    best = np.lexsort((index, log_p.round(9)))[:top]
    return pd.DataFrame({"id": study.variants[index[best]], "p_value": np.exp(log_p[best]).clip(1e-300, 1)})


def _tables(packed: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """(variant, stratum, genotype, state) counts, from a panel's arrays."""
    per_block = np.bitwise_count(bits.indicators(packed[:, : bounds.max()].swapaxes(1, 2))).sum(axis=-1, dtype=int)
    before = np.pad(per_block.cumsum(axis=-1), ((0, 0), (0, 0), (1, 0)))
    return np.diff(before[..., bounds], axis=-1).swapaxes(1, 2)


def _likelihood_ratio(tables: np.ndarray) -> np.ndarray:
    """Log p-values. Past the range of a float, the leading term of the χ² tail keeps the order."""
    genotypes, states, totals = tables.sum(axis=3), tables.sum(axis=2), tables.sum(axis=(2, 3))
    whole, rows, columns, total = (
        xlogy(n, n).reshape(len(n), -1).sum(axis=1) for n in (tables, genotypes, states, totals)
    )
    half = np.maximum(whole - rows - columns + total, 1e-300)
    df = ((np.count_nonzero(genotypes, axis=2) - 1).clip(0) * (np.count_nonzero(states, axis=2) - 1)).sum(axis=1)
    p = np.where(df > 0, chdtrc(np.maximum(df, 1), 2 * half), 1)
    return np.where(p > 1e-300, np.log(p.clip(1e-300)), xlogy(df / 2 - 1, half) - half - gammaln(df.clip(1) / 2))


def _best_by_fisher(tables: np.ndarray, top: int) -> tuple[np.ndarray, np.ndarray]:
    """Indices that include the `top` least p-values of (variant, genotype, state) tables, and their log p-values.

    The tables near the observed one bound p from below, which rules out most SNPs long before their sums are complete.
    """
    tables = np.take_along_axis(tables, tables.sum(axis=2).argsort(axis=1)[..., None], axis=1)
    cutoff = _fisher(tables[np.argsort(_likelihood_ratio(tables[:, None]))[:top]]).max() + 1e-6
    index, radius = np.arange(len(tables)), 0
    while radius**2 < tables.sum(axis=(1, 2)).max():
        box = np.arange(-radius, radius + 1)
        parts = np.array_split(tables[index], 1 + len(index) * len(box) ** 2 // CELLS_PER_CHUNK)
        bounds = [_mass(part, *(part[:, genotype, 1:] + box for genotype in (0, 1))) for part in parts]
        index, radius = index[np.concatenate(bounds) <= cutoff], 3 * radius + 1
    return index, _fisher(tables[index])


def _fisher(tables: np.ndarray) -> np.ndarray:
    distinct, inverse = np.unique(tables, axis=0, return_inverse=True)
    log_p = []
    for table in distinct:
        sizes, cases, factorial = table.sum(axis=1), table[:, 1].sum(), log_factorials(int(table.sum()))
        observed = _log_choose(factorial, sizes, table[:, 1]).sum()
        axes = []
        for size in sizes[:2]:
            # Values whose whole hypergeometric chance is far below the observed table's add nothing.
            n = np.arange(size + 1)
            chance = _log_choose(factorial, size, n) + _log_choose(factorial, sizes.sum() - size, cases - n)
            axes.append(n[None, chance > observed - 30])
        parts = np.array_split(axes[0], 1 + axes[0].size * axes[1].size // CELLS_PER_CHUNK, axis=1)
        log_p.append(np.logaddexp.reduce([_mass(table[None], part, axes[1])[0] for part in parts]))
    return np.array(log_p)[inverse]


def _mass(tables: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The log chance of the tables that are no likelier than each observed one, among those with these case counts."""
    sizes, cases = tables.sum(axis=2), tables[..., 1].sum(axis=1)
    factorial = log_factorials(int(sizes.sum(axis=1).max(initial=0)))
    observed = _log_choose(factorial, sizes, tables[..., 1]).sum(axis=1)
    counts = first[:, :, None], second[:, None], cases[:, None, None] - first[:, :, None] - second[:, None]
    relative = -observed[:, None, None]
    for size, n in zip(sizes.T, counts, strict=True):
        relative = relative + _log_choose(factorial, size[:, None, None], n)
    mass = np.exp(np.where(relative <= FISHER_TIE, relative, -np.inf)).sum(axis=(1, 2))
    return np.log(mass.clip(1e-300)) + observed - _log_choose(factorial, sizes.sum(axis=1), cases)


def _log_choose(factorial: np.ndarray, n: np.ndarray, k: np.ndarray) -> np.ndarray:
    ways = factorial[n] - factorial.take(k, mode="clip") - factorial.take(n - k, mode="clip")
    return np.where((k >= 0) & (k <= n), ways, -np.inf)
