"""Score tests of every variant at a regression's fit: alone, and joined to a clique. They only inform proposals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from epibeam.graphs.cliques import Clique
from epibeam.models.design import PEOPLE, Design, Reference

JOINING = -3.0  # about the log prior odds of joining a clique, against standing alone
NEW_COLUMN = 0.7  # about the nats that a clique loses for each column, when it takes the shape of a table
PRODUCT = -5.0  # about the log prior odds of a product with one more variant, against its standing alone
FOLLOWED, THIRDS = 16, 4  # pairs whose product meets every variant, and the best variants kept for each
CHUNK, TOGETHER = 1 << 20, 16  # calls, and blocks of people, that are unpacked at once


class Gains(NamedTuple):
    """Rough log odds of entering a graph, before the inclusion prior."""

    hosts: np.ndarray  # some of the graph's variants
    by_variant: np.ndarray  # (1 + host, variant): alone, and beside each host
    of_sets: dict[Clique, float]


@threadpool_limits.wrap(1)  # idle BLAS threads spin
def score_tests(
    design: Design,
    reference: Reference,
    n_variants: int,
    cliques: Sequence[tuple[Clique, int]],
    pairs: Sequence[Clique],
) -> tuple[np.ndarray, dict[Clique, float]]:
    """(1 + clique, variant): rough log Bayes factors, where a clique comes with its number of columns.

    Also those of the best `pairs` as products, and of the best triples that they make.
    A missing call counts as no minor allele.
    """
    calls, weights, residuals, fixed = fitted(design, reference)
    n = len(weights)
    means = np.ravel(design.trait)[:n] - residuals
    skew = 1e-3 if design.linear else max(weights @ abs(1 - 2 * means) / weights.sum(), 1e-3)
    basis = np.linalg.qr((fixed * np.sqrt(weights)).T)[0] * np.sqrt(weights)[:, None]
    precision = np.asarray(design.scales, np.float32)[:, None] ** -2

    def gain(score: np.ndarray, information: np.ndarray) -> np.ndarray:
        """(..., scale, variant), by Bennett's exponent: χ²/2 would make too much of a few badly predicted people."""
        spread = np.maximum(information, 0)[..., None, :] + precision
        u = np.float32(skew) * abs(score)[..., None, :] / spread
        return spread * u**2 / np.float32(skew**2) / (2 + 2 * u / 3) - np.log(spread / precision) / 2

    def split(sums: np.ndarray) -> np.ndarray:
        """From (genotype, 2, cell, variant) sums of residuals and weights: a level for each genotype in each cell."""
        return (gain(*sums.swapaxes(0, 1)).sum(axis=0) - gain(*sums.sum(axis=0))).sum(axis=0)

    def slope(sums: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The same for x times the allele count, given the cells' levels."""
        score, weight = sums[1] + 2 * sums[2]
        total = sums.sum(axis=0)
        mean = weight / np.maximum(total[1], 1e-9)
        return gain(x @ (score - mean * total[0]), x**2 @ (sums[1, 1] + 4 * sums[2, 1] - mean * weight))

    def product(score: np.ndarray, mean: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """From a column's sums with the residuals and the weights, and its square's with the weights."""
        return _log_mean(gain(score, squares - mean**2 / np.float32(weights.sum())))

    def sums_of(x: np.ndarray) -> np.ndarray:
        return np.stack([x * residuals, x * weights, x**2 * weights])

    def totals(x: np.ndarray) -> list[float]:
        return [x @ residuals, x @ weights, x**2 @ weights]

    paired = product(*np.reshape([totals(_product(calls, pair)) for pair in pairs], (-1, 3)).T) + PRODUCT
    sets = {pairs[i]: float(paired[i]) for i in np.argsort(-paired, kind="stable")[:FOLLOWED]}
    tables = [_cells(calls, members) for members in [[], *(members for members, _ in cliques)]]
    against = np.vstack([*(part * cells for cells, _ in tables for part in (residuals, weights)), basis.T])
    against = np.vstack([against, *(sums_of(_product(calls, pair)) for pair in sets)], dtype=np.float32)
    ends = np.cumsum([*(2 * len(x) for _, x in tables), basis.shape[1]])
    everyone = against.sum(axis=1)[:, None]
    gains, step = np.empty((len(tables) + len(sets), n_variants), np.float32), CHUNK // min(n, TOGETHER * PEOPLE)
    for rows in (slice(start, min(start + step, n_variants)) for start in range(0, n_variants, step)):
        rarer = np.zeros((2, len(against), rows.stop - rows.start), np.float32)
        for first in range(0, calls.shape[1], TOGETHER):
            carriers = _carriers(calls[rows, first : first + TOGETHER])
            rarer += against[:, first * PEOPLE : (first + TOGETHER) * PEOPLE] @ carriers.swapaxes(1, 2)
        by_genotype = np.concatenate([[everyone - rarer.sum(axis=0)], rarer])
        *by_table, explained, by_pair = np.split(by_genotype, ends, axis=1)
        alone, *joined = (sums.reshape(3, 2, -1, sums.shape[2]) for sums in by_table)
        (one, weight_one), (two, weight_two) = alone[1:, :, 0]
        additive = gain(one + 2 * two, weight_one + 4 * weight_two - ((explained[1] + 2 * explained[2]) ** 2).sum(0))
        gains[0, rows] = _log_mean(additive, split(alone))
        for row, (sums, (_, x), (_, width)) in enumerate(zip(joined, tables[1:], cliques, strict=True), 1):
            main_and_product = additive + slope(sums, x - x @ sums[:, 1, :, 0].sum(axis=0) / np.float32(weights.sum()))
            gains[row, rows] = JOINING + _log_mean(
                main_and_product - 1, split(sums) + 1 - NEW_COLUMN * (len(x) - width)
            )
        for row, sums in enumerate(by_pair.reshape(3, len(sets), 3, alone.shape[-1]).swapaxes(0, 1), len(tables)):
            gains[row, rows] = product(*sums[1] + sums[2] * np.array([[2], [2], [4]], np.float32)) + PRODUCT + JOINING
    for pair, thirds in zip(list(sets), gains[len(tables) :], strict=True):
        best = np.argpartition(-thirds, min(THIRDS, n_variants - 1))[:THIRDS].tolist()
        sets |= {tuple(sorted((*pair, third))): float(thirds[third]) for third in best if third not in pair}
    return gains[: len(tables)], sets


def fitted(design: Design, reference: Reference) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The calls, weights, residuals and fixed columns of the people in use. Linear residuals are standardised."""
    calls, n = np.asarray(design.calls)[:, : design.n_blocks], int(design.n_blocks) * PEOPLE
    weights, residuals = (np.ravel(part)[:n].astype(float) for part in (reference.weights, reference.residuals))
    if design.linear:
        residuals /= np.sqrt(residuals @ residuals / weights.sum())
    fixed = np.asarray(design.fixed)[: design.n_fixed].reshape(int(design.n_fixed), -1)[:, :n]
    return calls, weights, residuals, fixed


def allele_counts(calls: np.ndarray) -> np.ndarray:
    """(variant, person), with 0 for a missing call."""
    one, two = _carriers(calls)
    return one + 2 * two


def _carriers(calls: np.ndarray) -> np.ndarray:
    """(2, variant, person): 1 for those with one minor allele, and with two."""
    one, two = np.moveaxis(calls, 2, 0)
    octets = np.stack([one & ~two, two & ~one]).reshape(2, len(one), -1).view(np.uint8)
    return np.unpackbits(octets, axis=2, bitorder="little").astype(np.float32)


def _product(calls: np.ndarray, members: Sequence[int]) -> np.ndarray:
    return allele_counts(calls[list(members)]).prod(axis=0)


def _cells(calls: np.ndarray, members: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """(cell, person) indicators, and each cell's product of allele counts."""
    n = calls.shape[1] * PEOPLE
    cells, products = np.ones((1, n), bool), np.ones(1, np.float32)
    for variant in members:
        cells = (cells[:, None] & (allele_counts(calls[[variant]]) == np.arange(3)[:, None])).reshape(-1, n)
        products = np.outer(products, np.arange(3, dtype=np.float32)).ravel()
    return cells, products


def _log_mean(*gains: np.ndarray) -> np.ndarray:
    """Over shapes and scales."""
    stacked = np.concatenate(gains)
    top = stacked.max(axis=0)
    return top + np.log(np.exp(np.maximum(stacked - top, -30)).mean(axis=0))
