"""A small case-control study with LD and a known answer."""

import numpy as np
from scipy.special import expit

from epibeam.data.study import Study

BLOCK = 20  # variants that share founder haplotypes
FOUNDERS = 8


def planted_study(*, variants: int = 600, people: int = 2000, seed: int = 0) -> tuple[Study, list[tuple[str, ...]]]:
    """A study of as many cases as controls on three chromosomes, and its causal sets of variants.

    logit Pr(case) = -3 + 0.7 a + 1.0 b c, for minor-allele counts a, b and c on one chromosome each.
    """
    random = np.random.default_rng(seed)
    genotypes = linked_genotypes(random, variants, 8 * people)
    thirds = np.array_split(np.arange(variants), 3)
    a, b, c = (third[np.argmin(abs(genotypes[:, third].mean(axis=0) / 2 - 0.3))] for third in thirds)
    risk = expit(-3 + 0.7 * genotypes[:, a] + 1.0 * genotypes[:, b] * genotypes[:, c])
    affected = random.random(len(risk)) < risk
    chosen = np.concatenate([np.flatnonzero(affected == state)[: people // 2] for state in (True, False)])
    study = Study.from_arrays(
        genotypes[chosen],
        affected[chosen].astype(np.int8),
        chrom=np.repeat(["1", "2", "3"], [len(third) for third in thirds]),
        pos=np.concatenate([1_000_000 + 5000 * np.arange(len(third)) for third in thirds]),
    )
    return study, [tuple(study.variants[[a]]), tuple(study.variants[[b, c]])]


def linked_genotypes(random: np.random.Generator, variants: int, people: int) -> np.ndarray:
    """(person, variant) counts. In each block a haplotype copies one of a few founders, with 2% error."""
    blocks = []
    for start in range(0, variants, BLOCK):
        founders = random.random((FOUNDERS, min(BLOCK, variants - start))) < 0.3
        haplotypes = founders[random.integers(FOUNDERS, size=(2, people))]
        blocks.append((haplotypes ^ (random.random(haplotypes.shape, np.float32) < 0.02)).sum(axis=0, dtype=np.int8))
    return np.concatenate(blocks, axis=1)
