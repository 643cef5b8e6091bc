"""The exact likelihood-ratio test of given sets of variants, on the people who have all their calls."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np

from epibeam.data import bits
from epibeam.data.study import Study
from epibeam.errors import InputError
from epibeam.inference.tiles import cell_masks
from epibeam.scans import regression
from epibeam.scans.rows import Channels, state_masks

NUMBERS = 1 << 19  # in the largest array of one batch of fits
PERFECT = 1e-16  # a residual sum of squares counts as at least this share of the trait's


class Data(NamedTuple):
    """A batch of regressions, whose rows are the cells of a table, or people where there are covariates."""

    design: np.ndarray  # (set, row, term) of the full model, with the null model's terms first
    people: np.ndarray  # (set, row)
    trait: np.ndarray  # (set, row, state) counts, or (set, row) means
    within: np.ndarray | float = 0.0  # (set,) squares about those means


class Ratios:
    """Tests for one study. Strata enter as a categorical covariate."""

    def __init__(self, study: Study, order: int, stat: str) -> None:
        self.packed, self.quantitative = study.packed, study.trait_kind == "quantitative"
        strata = study.stratum_codes()[1]
        basis = regression.span(np.column_stack([np.eye(strata.max() + 1)[strata], study.covariates]))
        self.covariates = basis[:, basis.any(axis=0)] * np.sqrt(study.n_people)
        self.adjusted = self.covariates.shape[1] > 1

        # A term names a genotype, 1 or 2, for some of the members, and is 1 in the cells that have them all.
        cells = np.array(list(product(range(3), repeat=order)))
        terms = cells[np.argsort((cells > 0).sum(axis=1), kind="stable")]
        self.coding = ((cells[:, None] == terms) | (terms == 0)).all(axis=2).astype(float)
        self.n_tested = 3**order - 1 if stat == "joint" else 2**order

        if self.quantitative:
            self.trait = _unit(study.trait - np.median(study.trait))
            left = regression.residual(self.covariates, self.trait)
            if left @ left < PERFECT:
                raise InputError("the covariates and strata predict the trait exactly, which leaves nothing to scan")
            screened = _unit(left) if self.adjusted else self.trait
            self.channels = Channels(np.zeros(study.n_people, int), np.array([screened, screened**2], np.float32))
            return
        self.trait, self.states = np.eye(study.states.max() + 1)[study.states], state_masks(study.states)
        self.start, chances = np.zeros((1, 0, len(self.states) - 1)), np.empty((0, study.n_people))
        if self.adjusted:
            _, self.start = regression.logistic(self.covariates[None], self.trait[None], self.start)
            chances = np.exp(regression.log_chances(self.covariates[None], self.start))[0, :, 1:].T
        self.channels = Channels(study.states, chances.astype(np.float32))

    def statistic(self, sets: np.ndarray) -> np.ndarray:
        """Twice the log likelihood ratio of each row of variants."""
        return self._in_batches(self._linear if self.quantitative else self._logistic, sets)

    def df_and_people(self, sets: np.ndarray) -> np.ndarray:
        """(2, set). The degrees of freedom are the difference in rank, for each trait state after the first."""

        def count(data: Data) -> np.ndarray:
            design = data.design * (data.people > 0)[..., None]
            df = regression.rank(design) - regression.rank(design[..., : -self.n_tested])
            if not self.quantitative:
                df *= np.maximum(data.trait.any(axis=1).sum(axis=1) - 1, 0)
            return np.column_stack([df, data.people.sum(axis=1)]).astype(int)

        return self._in_batches(count, sets).T

    def _logistic(self, data: Data) -> np.ndarray:
        null, beta = regression.logistic(data.design[..., : -self.n_tested], data.trait, self.start)
        if self.adjusted:
            full, _ = regression.logistic(data.design, data.trait, beta)
        else:
            shares = np.maximum(data.trait, 1) / np.maximum(data.people, 1)[..., None]
            full = (data.trait * np.log(shares)).sum(axis=(1, 2))
        return np.maximum(2 * (full - null), 0)

    def _linear(self, data: Data) -> np.ndarray:
        """n log(RSS of the null model / RSS of the full one), or 0 where the full one has a term for each person."""
        root, people = np.sqrt(data.people), data.people.sum(axis=1)
        design, trait = data.design * root[..., None], data.trait * root
        null = regression.residual(design[..., : -self.n_tested], trait)
        full = regression.residual(design, trait) if self.adjusted else np.zeros_like(null)
        ratio = ((null - full) ** 2).sum(axis=1) / np.maximum((full**2).sum(axis=1) + data.within, PERFECT)
        few = people <= design.shape[2]
        ratio[few] *= people[few] > regression.rank(design[few])
        return people * np.log1p(ratio)

    def _in_batches(self, function: Callable[[Data], np.ndarray], sets: np.ndarray) -> np.ndarray:
        n_cells, (n_people, n_terms) = len(self.coding), self.covariates.shape
        if self.adjusted:
            gather, size = self._by_person, n_people * (n_terms + n_cells)
        elif self.quantitative:
            gather, size = self._means, n_people + n_cells**2
        else:
            gather, size = (
                self._counts,
                (n_people // bits.WORD + n_cells * len(self.states)) * n_cells * len(self.states),
            )
        step = max(NUMBERS // size, 1)
        return np.concatenate([function(gather(sets[at : at + step])) for at in range(0, len(sets), step)])

    def _counts(self, sets: np.ndarray) -> Data:
        genotypes = bits.indicators(self.packed[sets.ravel()]).reshape(*sets.shape, 3, -1)
        counts = np.bitwise_count(cell_masks(genotypes)[:, :, None] & self.states).sum(axis=3, dtype=float)
        return Data(self._cell_design(len(sets)), counts.sum(axis=2), counts)

    def _means(self, sets: np.ndarray) -> Data:
        cell, complete = self._cells(sets)
        index = cell + len(self.coding) * np.arange(len(sets))[:, None]

        def total(values: np.ndarray) -> np.ndarray:
            return np.bincount(index.ravel(), values.ravel(), len(sets) * len(self.coding)).reshape(len(sets), -1)

        people = total(complete)
        means = total(complete * self.trait) / np.maximum(people, 1)
        within = (complete * (self.trait - means.ravel()[index]) ** 2).sum(axis=1)
        return Data(self._cell_design(len(sets)), people, means, within)

    def _by_person(self, sets: np.ndarray) -> Data:
        cell, complete = self._cells(sets)
        covariates = np.broadcast_to(self.covariates, (len(sets), *self.covariates.shape))
        trait = complete * self.trait if self.quantitative else complete[..., None] * self.trait
        return Data(np.concatenate([covariates, self.coding[cell, 1:]], axis=2), complete.astype(float), trait)

    def _cells(self, sets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(set, person): each person's cell, and whether they have every call."""
        calls = bits.unpack(self.packed[sets.T.ravel()], len(self.trait)).reshape(*sets.T.shape, -1)
        complete = (calls != bits.MISSING).all(axis=0)
        return complete * sum(3**i * member for i, member in enumerate(calls[::-1])), complete

    def _cell_design(self, n_sets: int) -> np.ndarray:
        return np.broadcast_to(self.coding, (n_sets, *self.coding.shape))


def _unit(values: np.ndarray) -> np.ndarray:
    values = values / abs(values).max()  # so that squaring cannot overflow
    return values / np.sqrt(values @ values)
