"""Fibres listed cell by cell, with no code from the package."""

import numpy as np
from scipy.special import gammaln

PAIR_NULLS = ["XY,XD,YD", "X,Y,D", "XY,D", "XD,Y", "X,YD", "XY,YD", "XY,XD", "XD,YD", "additive", "multiplicative"]
TRIPLE_NULL = "XYZ,XYD,XZD,YZD"


def statistics(table, null):
    axes = "XYD" if table.ndim == 3 else "XYZD"
    if "," in null:
        others = [tuple(i for i, axis in enumerate(axes) if axis not in margin) for margin in null.split(",")]
        return np.concatenate([table.sum(axis=other).ravel() for other in others])
    *g, _ = np.indices(table.shape)
    terms = [1, *g]
    if null == "multiplicative":
        terms += [g[0] * g[1]] if len(g) == 2 else [g[0] * g[1], g[0] * g[2], g[1] * g[2], g[0] * g[1] * g[2]]
    by_state = [(term * table).reshape(-1, table.shape[-1]).sum(axis=0) for term in terms]
    return np.concatenate([table.sum(axis=-1).ravel(), *by_state])


def design(shape, null):
    return np.array([statistics(unit.reshape(shape), null) for unit in np.eye(np.prod(shape), dtype=int)]).T


def fibre(table, null):
    """(table, cell). A sum must be used up at the last cell that adds to it."""
    matrix = design(table.shape, null)
    tables, left = np.zeros((1, 0), int), (matrix @ table.ravel())[None]
    for cell, column in enumerate(matrix.T):
        values = np.arange((left[:, column > 0] // column[column > 0]).min(axis=1).max() + 1)
        left = (left[:, None] - values[:, None] * column).reshape(-1, len(column))
        tables = np.column_stack([np.repeat(tables, len(values), axis=0), np.tile(values, len(tables))])
        possible = (left >= 0).all(axis=1) & (left[:, ~matrix[:, cell + 1 :].any(axis=1)] == 0).all(axis=1)
        tables, left = tables[possible], left[possible]
    return tables


def distribution(table, null):
    """The observed χ², and the χ² and chance of each table of the fibre. The fit is by iterative scaling."""
    tables, matrix = fibre(table, null), design(table.shape, null)
    live = tables.any(axis=0)
    tables, matrix, counts = tables[:, live], matrix[:, live], table.ravel()[live]
    matrix = matrix[matrix.any(axis=1)]
    fit, sums = np.ones(live.sum()), matrix @ counts
    while abs(matrix @ fit / sums - 1).max() > 1e-13:
        for row, total in zip(matrix, sums, strict=True):
            fit *= (total / (row @ fit)) ** (row * (row @ fit) / (row**2 @ fit))
    weights = np.exp(gammaln(counts + 1).sum() - gammaln(tables + 1).sum(axis=1))
    return ((counts - fit) ** 2 / fit).sum(), ((tables - fit) ** 2 / fit).sum(axis=1), weights / weights.sum()


def plain_test(table, null):
    observed, chi2, chance = distribution(table, null)
    return observed, chance[chi2 >= observed * (1 - 1e-9) - 1e-12].sum()


def small_table(seed, shape, people):
    random = np.random.default_rng(seed)
    return random.multinomial(people, random.dirichlet(np.full(np.prod(shape), 3.0))).reshape(shape)
