"""From dosages, probabilities and pairs of alleles to calls. A haploid call counts twice, as in PLINK."""

import numpy as np

from epibeam.data.bits import MISSING

HARD_CALL = 0.1
ROUNDING = 1e-6  # so that 0.9 in single precision is still within 0.1 of 1


def from_dosages(dosages: np.ndarray, within: float) -> np.ndarray:
    """The nearest of 0, 1 and 2, where it is `within` of the dosage. NaN is missing."""
    nearest = np.rint(dosages)
    called = (np.abs(dosages - nearest) <= within + ROUNDING) & (nearest >= 0) & (nearest <= 2)
    return np.where(called, nearest, MISSING).astype(np.int8)


def from_probabilities(probabilities: np.ndarray, within: float) -> np.ndarray:
    """The genotype whose probability is `within` of 1. The last axis has three, or two and NaN for one copy."""
    first, second = (probabilities[..., i] >= 1 - within - ROUNDING for i in (0, 1))
    third = probabilities[..., 2] if probabilities.shape[-1] > 2 else np.full(first.shape, np.nan)
    two = (third >= 1 - within - ROUNDING) | (second & np.isnan(third))
    return np.select([two, second, first], [2, 1, 0], MISSING).astype(np.int8)


def from_alleles(alleles: np.ndarray) -> np.ndarray:
    """The count of allele 1 on the last axis, where -1 is an unknown allele and -2 fills a haploid call."""
    one, other = alleles[..., 0], alleles[..., min(alleles.shape[-1] - 1, 1)]
    other = np.where(other == -2, one, other)
    return np.where((one < 0) | (other < 0), MISSING, (one == 1).astype(np.int8) + (other == 1)).astype(np.int8)
