"""Studies like the BEAM3 paper's first simulation (section 3.1), as mosaics of real haplotypes."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

import epibeam as eb

REGIONS = ((1000, 1), (2000, 2), (2000, 2), (2000, 2), (3000, 3))  # variants, and causal ones among them
SWITCH, ERROR = 1 / 150, 0.001  # for each variant: the chance to change template, and to miscopy


@cache
def haplotypes(vcf):
    """Positions, and (variant, haplotype) minor alleles, of a phased VCF's common variants."""
    table = pd.read_csv(vcf, sep="\t", comment="#", header=None, dtype=str, nrows=20_000)
    alleles = (
        table.iloc[:, 9:].to_numpy().astype("S3", order="C").view("S1").reshape(len(table), -1, 3)[..., ::2] == b"1"
    )
    alleles = alleles.reshape(len(table), -1)
    alleles ^= alleles.mean(axis=1, keepdims=True) > 0.5
    common = alleles.mean(axis=1) > 0.01
    return table[1].to_numpy(int)[common], alleles[common]


def mosaic_study(vcf, seed, *, maf=0.2, people=2000):
    """The study, and its ten causal variants: three marginal, two pairs and a triple."""
    random = np.random.default_rng(seed)
    pos, panel = haplotypes(vcf)
    pool = 8 * people
    starts = np.cumsum([0] + [size for size, _ in REGIONS]) + random.integers(len(panel) - 10_000)
    rows = np.arange(starts[0], starts[-1])
    genotypes = np.empty((len(rows), pool), np.int8)
    template = np.zeros(2 * pool, int)
    for j, row in enumerate(rows):
        switches = slice(None) if row in starts else random.integers(2 * pool, size=int(2 * pool * SWITCH))
        template[switches] = random.integers(panel.shape[1], size=len(template[switches]))
        copied = panel[row, template]
        copied[random.integers(2 * pool, size=int(2 * pool * ERROR))] ^= True
        genotypes[j] = copied.reshape(2, pool).sum(axis=0)

    suitable = np.flatnonzero(abs(panel[rows].mean(axis=1) - maf) < 0.02)
    chrom = np.repeat(np.arange(1, 6), [size for size, _ in REGIONS])
    causal = np.concatenate(
        [random.choice(suitable[chrom[suitable] == c], n, replace=False) for c, (_, n) in enumerate(REGIONS, 1)]
    )
    x = genotypes[causal].astype(float)
    logit = 0.5 * x[:3].sum(axis=0) + x[3] * x[4] + x[5] * x[6] + 1.5 * x[7] * x[8] * x[9]
    affected = random.random(pool) < expit(logit - 3.4)
    chosen = np.concatenate([np.flatnonzero(affected == state)[: people // 2] for state in (True, False)])
    study = eb.Study.from_arrays(genotypes[:, chosen].T, affected[chosen].astype(int), chrom=chrom, pos=pos[rows])
    return study, causal
