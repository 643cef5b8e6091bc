"""A beam search for cliques whose product adds most to their members' main effects. It only informs proposals."""

from collections.abc import Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from epibeam.graphs.cliques import Clique
from epibeam.graphs.shapes import LARGEST
from epibeam.models.design import Design, Reference
from epibeam.models.screen import allele_counts, fitted

BEAM = 1500  # cliques of each size that are kept, and meet every variant
MOST_CUBIC = 0.5  # the share by which the likelihood's third derivative may change a gain


@threadpool_limits.wrap(1)  # idle BLAS threads spin
def best_products(design: Design, reference: Reference, variants: Sequence[int]) -> dict[Clique, float]:
    """Log Bayes factors by score tests, where `reference` is the fit of these variants' main effects."""
    calls, weights, residuals, fixed = fitted(design, reference)
    x, root = np.ascontiguousarray(allele_counts(calls[list(variants)]).T), np.sqrt(weights)[:, None]
    basis = np.linalg.qr(np.hstack([fixed.T, x]) * root)[0] * root
    against, weights = np.column_stack([residuals, basis]).astype(np.float32), weights.astype(np.float32)
    means = np.ravel(design.trait)[: len(weights)] - residuals
    skews = (weights * (1 - 2 * means) * (not design.linear)).astype(np.float32)
    carries, precision = x.T > 0, float(np.min(design.scales)) ** -2

    def gains(members: Clique) -> np.ndarray:
        """With each variant as one more member."""
        people = np.flatnonzero(carries[list(members)].all(axis=0))
        columns = x[people]
        columns *= columns[:, members].prod(axis=1, keepdims=True)
        sums, squares = against[people].T @ columns, columns**2
        spread = np.maximum(weights[people] @ squares - (sums[1:] ** 2).sum(axis=0), 0) + precision
        squares *= columns
        cubic = np.clip(skews[people] @ squares * sums[0] / spread**2 / 3, -MOST_CUBIC, MOST_CUBIC)
        found = ((1 - cubic) * sums[0] ** 2 / spread - np.log(spread / precision)) / 2
        found[list(members)] = -np.inf
        return found

    beam: list[Clique] = [(i,) for i in range(len(variants))]
    best: dict[Clique, float] = {}
    for size in range(2, min(LARGEST, len(variants)) + 1):
        table = np.array([gains(members) for members in beam])
        rows, added = np.unravel_index(np.argsort(-table, axis=None, kind="stable")[: size * BEAM], table.shape)
        found = zip(rows.tolist(), added.tolist(), table[rows, added].tolist(), strict=True)
        grown = {tuple(sorted((*beam[row], new))): gain for row, new, gain in found if gain > -np.inf}
        beam = list(grown)[:BEAM]
        best |= {tuple(sorted(variants[i] for i in members)): grown[members] for members in beam}
    return best
