"""The fibre of a table, laid out as a tree: each level adds a multiple of one lattice vector and settles some cells."""

from typing import NamedTuple

import numpy as np

from epibeam.errors import InputError

MAX_LATTICE_ENTRY = 1 << 16
NEWTON_STEPS = 500


class Level(NamedTuple):
    """A node is a column (1, t_0, ..., t_l-1) of the steps taken so far, and its children take t more steps here."""

    limits: np.ndarray  # (limit, l + 1): a child needs limits @ node + slopes t >= 0; the settled cells' counts lead
    slopes: np.ndarray
    expected: np.ndarray  # of the settled cells, smallest first
    score: np.ndarray  # the child adds (score @ node + t / spread)² to χ²
    spread: float  # the standard deviation of t, to first order
    most: float  # an upper bound on the first settled cell

    def span(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each node, the settled cells' counts at t = 0, and the least and greatest t."""
        values = self.limits @ nodes
        roots = values / -self.slopes[:, None]
        rising = self.slopes > 0
        return values[: len(self.expected)], np.ceil(roots[rising].max(axis=0)), np.floor(roots[~rising].min(axis=0))


class Fibre(NamedTuple):
    table: np.ndarray  # (cell,)
    expected: np.ndarray  # (cell,): the null's fit, which is 0 in the cells that are 0 throughout
    chi2: float
    levels: tuple[Level, ...]

    @classmethod
    def of(cls, table: np.ndarray, design: np.ndarray) -> "Fibre":
        live = np.flatnonzero(_support(table, design))
        expected = np.zeros(len(table))
        if len(live) == 0:
            return cls(table, expected, 0.0, ())
        expected[live] = _fit(table[live], design[:, live])
        # Small cells are far from Gaussian. Settled first, they leave a remainder that is easy to predict.
        live = live[np.argsort(expected[live], kind="stable")]
        levels = _levels(table[live], expected[live], design[:, live])
        chi2 = float(((table - expected)[live] ** 2 / expected[live]).sum()) if levels else 0.0
        return cls(table, expected, chi2, levels)


def _support(table: np.ndarray, design: np.ndarray) -> np.ndarray:
    """The cells that some table of the fibre fills."""
    sums = design @ table
    filled, possible = table > 0, (design <= sums[:, None]).all(axis=0)
    while (doubtful := possible & ~filled).any():
        from scipy.optimize import milp

        # Fill as many doubtful cells as one table can; each has a 0/1 unknown that is at most its count.
        cells, n = np.flatnonzero(possible), doubtful.sum()
        rows = np.block(
            [[design[:, cells], np.zeros((len(design), n))], [np.eye(len(cells))[doubtful[cells]], -np.eye(n)]]
        )
        marks = np.repeat([0, 1], [len(cells), n])
        best = milp(
            -marks,
            integrality=1,
            bounds=(0, np.where(marks, 1, table.sum())),
            constraints=(rows, np.append(sums, np.zeros(n)), np.append(sums, np.full(n, np.inf))),
            options={"mip_rel_gap": 0.9},  # any table that fills one will do
        )
        if best.fun > -0.5:
            break
        filled[cells] |= best.x[: len(cells)] > 0.5
    return filled


def _fit(table: np.ndarray, design: np.ndarray) -> np.ndarray:
    """The maximum-likelihood log-linear fit, by Newton's method. Ties in χ² need it to nearly all digits."""
    _, sizes, rows = np.linalg.svd(design, full_matrices=False)
    rows = rows[sizes > sizes[0] * 1e-11]
    weights = table + 0.5
    log_fit = np.linalg.solve(rows * weights @ rows.T, rows @ (weights * np.log(weights))) @ rows
    for _ in range(NEWTON_STEPS):
        fit = np.exp(log_fit)
        step = np.linalg.solve(rows * fit @ rows.T, rows @ (table - fit)) @ rows
        # No cell may grow more than e-fold past the larger of its fit and its count.
        room = 1 + np.maximum(np.log(weights) - log_fit, 0)
        log_fit += step / max((step / room).max(), abs(step).max() / 5, 1)
        if abs(step).max() < 1e-8:
            break
    return np.exp(log_fit)


def _levels(table: np.ndarray, expected: np.ndarray, design: np.ndarray) -> tuple[Level, ...]:
    moves = _lattice(design)
    if len(moves) == 0:
        return ()
    # Made orthogonal from the last to the first in the metric of χ², the moves split χ² into a square for each level.
    root = np.sqrt(expected)
    axes, lengths = np.linalg.qr((moves[::-1] / root).T)
    scores = axes.T[::-1] * np.sign(lengths.diagonal()[::-1, None]) @ (np.vstack([table - expected, moves]) / root).T
    counts = np.vstack([table, moves]).T.astype(float)
    last = np.where(moves != 0, np.arange(len(moves))[:, None], -1).max(axis=0)
    most = np.where(design > 0, (design @ table)[:, None] // np.maximum(design, 1), table.sum()).min(axis=0)
    levels = []
    for depth in range(len(moves)):
        settled, rest = last == depth, last > depth
        # What the unsettled cells must still give to each of the design's sums cannot be negative either.
        limits = np.vstack([counts[settled], design[:, rest] @ counts[rest]])[:, : depth + 2]
        limits = limits[limits[:, -1] != 0]
        score, spread = scores[depth, : depth + 1], 1 / scores[depth, depth + 1]
        levels.append(Level(limits[:, :-1], limits[:, -1], expected[settled], score, spread, most[settled][0]))
    return tuple(levels)


def _lattice(design: np.ndarray) -> np.ndarray:
    """A basis of the integer tables whose sums are all 0, in echelon form, by Euclid's algorithm on rows."""
    rows = np.hstack([design.T, np.eye(design.shape[1], dtype=np.int64)])
    spent = np.zeros(len(rows), bool)
    basis = []
    for column in range(rows.shape[1]):
        while len(active := np.flatnonzero(rows[:, column] * ~spent)) > 1:
            pivot = active[abs(rows[active, column]).argmin()]
            others = active[active != pivot]
            rows[others] -= (rows[others, column] // rows[pivot, column])[:, None] * rows[pivot]
            if abs(rows[others]).max() > MAX_LATTICE_ENTRY:
                raise InputError("the design matrix has entries too large for exact arithmetic on its fibre")
        spent[active] = True
        if column >= len(design):
            basis += list(rows[active, len(design) :] * np.sign(rows[active, column, None]))
    return np.array(basis, np.int64).reshape(-1, design.shape[1])
