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


def module_study(*, variants: int = 1000, people: int = 2000, seed: int = 0) -> tuple[Study, dict[str, list[tuple]]]:
    """Unlinked variants with two interacting pairs, after the extended models of Tang et al. (2009).

    Carrying both alleles of a pair, each of frequency 0.2, triples the odds. Each of these four variants, and four
    that do nothing, has a proxy with r² = 0.7 next to it. The truth has `modules`, `ld_sets` and `ld_modules`.
    """
    random = np.random.default_rng(seed)
    frequency = np.array([0.2, 0.2, 0.2, 0.2, 0.05, 0.1, 0.2, 0.5])
    cores, others = random.random((2, 2, 20 * people, len(frequency))) < frequency
    proxies = np.where(random.random(cores.shape) < np.sqrt(0.7), cores, others)
    carrier = cores.any(axis=0)
    affected = random.random(len(carrier)) < expit(-3.5 + np.log(3) * (carrier[:, [0, 2]] & carrier[:, [1, 3]]).sum(1))
    chosen = np.concatenate([np.flatnonzero(affected == state)[: people // 2] for state in (True, False)])
    genotypes = random.binomial(2, random.uniform(0.05, 0.5, variants), (len(chosen), variants))
    places = 2 * random.choice(variants // 2, len(frequency), replace=False) + np.arange(2)[:, None]
    gaps = np.where(np.isin(np.arange(variants), places[1]), 5000, 2_000_000)
    genotypes[:, places[0]], genotypes[:, places[1]] = cores.sum(axis=0)[chosen], proxies.sum(axis=0)[chosen]
    study = Study.from_arrays(genotypes, affected[chosen].astype(np.int8), chrom=["1"] * variants, pos=gaps.cumsum())
    ids = study.variants[places]
    sets = list(zip(*ids, strict=True))
    return study, {"modules": [tuple(ids[0, :2]), tuple(ids[0, 2:4])], "ld_sets": sets[:4], "ld_modules": sets[4:]}
