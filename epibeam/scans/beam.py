"""BEAM's B statistic (Zhang and Liu 2007), which tests a set of variants for association."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import chdtrc, gammaln, xlogy

from epibeam.data import bits
from epibeam.data.study import Study
from epibeam.errors import InputError, whole
from epibeam.rising import log_rising

METHODS = ("auto", "asymptotic", "permutation")
MAX_SNPS, MAX_PERMUTATIONS = 12, 10**8
PRIOR = 0.5  # the Dirichlet count in each cell
DENSE = 5  # the least expected count of a dense table
LINKED = 3.0  # nats by which the controls must favour dependence, for that to be settled
UNLINKED = 0.1  # the least p-value of independence, for that to be settled


def b_statistic(
    study: Study,
    snps: Sequence[str],
    *,
    given: Sequence[str] = (),
    method: str = "auto",
    permutations: int = 9999,
    seed: int = 0,
) -> pd.Series:
    """B for a set M of variants, or the conditional B of M given some of them, T.

    B = ln {m(M; D) [ind(U) + m(M; U)] / [ind(D+U) + m(M; D+U)]}, where ind multiplies the variants' own scores.
    `statistic` is 2(B + c), less T's, on the people with every call; it tends to χ² with `df` degrees of freedom.
    "auto" permutes the trait, within strata and T's genotypes, where that limit is not to be trusted.

    The entries are `b statistic df p_value p_error method p_asymptotic people`.
    """
    study.require("the B statistic")
    subset = list(dict.fromkeys([given] if isinstance(given, str) else given))
    members = list(dict.fromkeys([*subset, *([snps] if isinstance(snps, str) else snps)]))
    if not len(subset) < len(members) <= MAX_SNPS:
        raise InputError(f"the B statistic takes 1 to {MAX_SNPS} SNPs, with at least one that is not given")
    if method not in METHODS:
        raise InputError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    whole("permutations", permutations, 1, MAX_PERMUTATIONS)

    calls = bits.unpack(study.packed[study.index(members)], study.n_people).T
    strata = study.stratum_codes()[1]
    called = calls != bits.MISSING
    complete = called.all(axis=1)

    def table(variants: slice, people: np.ndarray) -> _Table:
        return _Table(calls[people, variants], study.trait[people], strata[people])

    full, part = table(slice(None), complete), table(slice(len(subset)), complete)
    b = full.b() - part.b()
    statistic, df = 2 * (b + full.c - part.c), full.df - part.df
    for j in range(len(subset), len(members)):  # each variant is also scored on those who lack another's call
        if (called[:, j] > complete).any():
            b += table(slice(j, j + 1), called[:, j]).b() - table(slice(j, j + 1), complete).b()

    asymptotic = max(chdtrc(df, max(statistic, 0)), np.finfo(float).tiny) if df else 1.0
    if method == "auto":
        method = "asymptotic" if df == 0 or (full.is_regular() and part.is_regular()) else "permutation"
    p_value, p_error = asymptotic, np.nan
    if method == "permutation":
        shuffles = full.permuted(len(subset), int(permutations), np.random.default_rng(seed))
        observed = full.b() - 1e-9 * np.maximum(abs(full.b()), 1)
        p_value = (1 + sum((full.b(cases) >= observed).sum() for cases in shuffles)) / (1 + permutations)
        p_error = np.sqrt(p_value * (1 - p_value) / permutations)
    entries = {"b": b, "statistic": statistic, "df": df, "p_value": p_value, "p_error": p_error, "method": method}
    return pd.Series(entries | {"p_asymptotic": asymptotic, "people": int(complete.sum())})


class _Table:
    """The occupied cells of a set's table in each stratum. A stratum that lacks cases or controls says nothing."""

    def __init__(self, calls: np.ndarray, trait: np.ndarray, strata: np.ndarray) -> None:
        useful = np.isin(strata, strata[trait == 0]) & np.isin(strata, strata[trait == 1])
        self.k, self.d = calls.shape[1], 3 ** calls.shape[1]
        labels, stratum = np.unique(strata[useful], return_inverse=True)
        powers = 3 ** np.arange(self.k)[::-1]
        self.codes, cell = np.unique(stratum * self.d + calls[useful] @ powers, return_inverse=True)
        self.everyone, self.cases = np.bincount(cell), np.bincount(cell, trait[useful]).astype(int)
        self.log_rising = log_rising(PRIOR, np.arange(useful.sum() + 1))

        # Matrices that add cells up to strata, and to each stratum's genotypes of each variant.
        self.strata = np.eye(len(labels))[self.codes // self.d]
        columns = (self.codes[:, None] // self.d * self.k + np.arange(self.k)) * 3 + self.codes[:, None] // powers % 3
        places = np.repeat(np.arange(len(columns)), self.k), columns.ravel()
        self.margins = csr_array((np.ones(columns.size, int), places), (len(columns), len(labels) * self.k * 3))

        self.pooled = self._joint(self.everyone), self._independent(self.everyone)
        self.linked = self.pooled[0] >= self.pooled[1]
        self.df = len(labels) * (self.d - 1)
        n_cases, n = self.sizes = self.cases @ self.strata, self.everyone @ self.strata
        shift = (self.d - 1) / 2 * np.log(n_cases * (n - n_cases) / (2 * np.pi * n))
        shift += self.d * gammaln(0.5) - gammaln(self.d / 2)
        self.c = (shift - (not self.linked) * (self.d - 2 * self.k - 1) / 2 * np.log(1 - n_cases / n)).sum()

    def b(self, cases: np.ndarray | None = None) -> np.ndarray:
        """For the study's cases, or for other (..., cell) counts of them."""
        cases = self.cases if cases is None else cases
        controls = np.logaddexp(self._independent(self.everyone - cases), self._joint(self.everyone - cases))
        return self._joint(cases) + controls - np.logaddexp(*self.pooled)

    def is_regular(self) -> bool:
        """Whether the table is dense, and its variants plainly dependent or plainly not, as the χ² limit assumes."""
        n_cases, n = self.sizes
        expected = self.everyone * (self.strata @ (np.minimum(n_cases, n - n_cases) / n))
        if len(expected) < len(n) * self.d or expected.min() < DENSE:
            return False
        if self.k < 2:
            return True
        if self.linked:
            controls = self.everyone - self.cases
            return bool(self._joint(controls) - self._independent(controls) > LINKED)
        joint, apart, totals = (xlogy(x, x).sum() for x in (self.everyone, self.everyone @ self.margins, n))
        return chdtrc(len(n) * (self.d - 2 * self.k - 1), 2 * (joint - apart + (self.k - 1) * totals)) > UNLINKED

    def permuted(self, n_given: int, times: int, random: np.random.Generator) -> Iterator[np.ndarray]:
        """Batches of (permutation, cell) cases, shuffled within strata and the first variants' genotypes."""
        _, starts = np.unique(self.codes // 3 ** (self.k - n_given), return_index=True)
        groups = list(zip(np.split(self.everyone, starts[1:]), np.split(self.cases, starts[1:]), strict=True))
        for batch in bits.chunks(times, len(self.codes) + self.margins.shape[1]):
            size = batch.stop - batch.start
            yield np.hstack([random.multivariate_hypergeometric(n, cases.sum(), size) for n, cases in groups])

    def _joint(self, counts: np.ndarray) -> np.ndarray:
        return self.log_rising[counts].sum(axis=-1) - self._totals(counts, self.d)

    def _independent(self, counts: np.ndarray) -> np.ndarray:
        return self.log_rising[counts @ self.margins].sum(axis=-1) - self.k * self._totals(counts, 3)

    def _totals(self, counts: np.ndarray, n_cells: int) -> np.ndarray:
        return log_rising(n_cells * PRIOR, counts @ self.strata).sum(axis=-1)
