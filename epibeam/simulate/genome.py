"""What a design asks of a source of genotypes.

Calls are drawn in two steps. The causal SNPs come first, for as many people as it takes to find the cases. The other
SNPs are drawn given those, for the chosen people alone.
"""

from typing import NamedTuple, Protocol

import numpy as np

from epibeam.data.sites import Sites

CHROMOSOMES = 22  # a higher number would be read as a sex chromosome
NO_PAIRS = np.empty((0, 2), int)


class Layout(NamedTuple):
    """The SNPs, hidden ones included. The other fields index them."""

    sites: Sites
    causal: np.ndarray
    hidden: np.ndarray
    markers: np.ndarray  # for each causal SNP, the typed one that best stands for it
    ld_sets: np.ndarray  # (pair, 2): a marker and its proxy
    ld_modules: np.ndarray  # (pair, 2): SNPs in LD that do nothing


class Genome(Protocol):
    layout: Layout
    strata: list[str]
    notes: list[str]

    def causal(self, strata: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """(SNP, person) causal genotypes, and (..., person) whatever `fill` must know of how they came about."""

    def fill(self, strata: np.ndarray, known: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """The packed calls of the SNPs that are not hidden."""


def numbered(count: int) -> list[str]:
    return [f"snp{j}" for j in range(count)]


def lots(random: np.random.Generator, *shape: int) -> np.ndarray:
    """Uniform 16-bit numbers, which are several times quicker to draw than floats."""
    size = int(np.prod(shape))
    return random.bit_generator.random_raw(-(-size // 4)).view(np.uint16)[:size].reshape(shape)


def cut(chance: np.ndarray) -> np.ndarray:
    """What `lots` are below with this chance."""
    return np.minimum(np.rint(chance * 2**16), 2**16 - 1).astype(np.uint16)
