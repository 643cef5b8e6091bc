"""Independent SNPs, with pairs in LD where they are asked for."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from epibeam.data import bits
from epibeam.data.sites import Sites
from epibeam.errors import InputError, whole
from epibeam.simulate.diseases import MAF
from epibeam.simulate.genome import CHROMOSOMES, Layout, cut, lots, numbered
from epibeam.simulate.settings import MAX_VARIANTS, real, reals, settle

LENGTH = 2_000_000_000  # of a chromosome at most, for PLINK's sake
GAP = 2_000_000  # between unlinked SNPs, while that fits
BESIDE = 1000  # between SNPs in LD


@dataclass(frozen=True)
class Unlinked:
    """SNPs in Hardy-Weinberg equilibrium, with frequencies uniform on `maf`.

    With `r2` below 1, each causal SNP is hidden behind a marker of the same frequency, at that r². With `proxies`, each
    causal SNP or marker has a neighbour at `proxy_r2`. `ld_modules` adds such a pair, with no effect, at each of these
    frequencies. Between strata, frequencies differ by `fst` (Balding and Nichols).
    """

    variants: int = 1000
    _: KW_ONLY
    maf: Any = (0.05, 0.5)
    r2: float = 1.0
    proxies: bool = False
    ld_modules: Any = ()
    proxy_r2: float = 0.7
    fst: float = 0.01

    def __post_init__(self) -> None:
        settle(self, variants=whole("variants", self.variants, 1, MAX_VARIANTS), proxies=bool(self.proxies))
        settle(self, maf=tuple(sorted(reals("maf", self.maf, *MAF, count=2))), fst=real("fst", self.fst, 1e-6, 0.9))
        settle(self, r2=real("r2", self.r2, 0, 1), proxy_r2=real("proxy_r2", self.proxy_r2, 0, 1))
        settle(self, ld_modules=reals("ld_modules", self.ld_modules, *MAF))

    def genome(self, maf: tuple[float, ...], n_strata: int, random: np.random.Generator) -> "_Genome":
        return _Genome(self, maf, n_strata, random)


class _Genome:
    def __init__(self, source: Unlinked, maf: tuple[float, ...], n_strata: int, random: np.random.Generator) -> None:
        self.source, k = source, len(maf)
        self.strata, self.notes = [f"stratum{s + 1}" for s in range(n_strata)], list[str]()
        special = np.array(maf + source.ld_modules)
        paired = (np.arange(len(special)) >= k) | source.proxies
        n_loci = source.variants - int(paired.sum())
        if n_loci < len(special):
            raise InputError(f"variants must be at least {len(special) + paired.sum()} to hold this design's SNPs")

        # A locus is a typed SNP, with a proxy after it or a hidden causal SNP before it.
        loci = random.choice(n_loci, len(special), replace=False)
        frequency = random.uniform(source.maf[0], source.maf[1], (n_loci, 1))
        frequency[loci, 0] = special
        if n_strata > 1:
            mass = 1 / source.fst - 1
            frequency = random.beta(frequency * mass, (1 - frequency) * mass, (n_loci, n_strata))
        locus = np.sort(np.concatenate([np.arange(n_loci), loci[paired]]))
        self.frequency, self.rows, self.paired = frequency[locus], np.searchsorted(locus, loci), paired

        per_chrom = max(-(-n_loci // CHROMOSOMES), LENGTH // GAP)
        chrom, pos = 1 + locus // per_chrom, (1 + locus % per_chrom) * (LENGTH // per_chrom)
        pos[self.rows[paired] + 1] += BESIDE
        markers, ids = self.rows[:k], numbered(len(locus))
        behind = markers[: k * (source.r2 < 1)]
        hidden = len(locus) + np.arange(len(behind))
        sites = Sites.of(
            ids + [f"{ids[j]}_cause" for j in behind],
            np.append(chrom, chrom[behind]).astype(str).tolist(),
            np.append(pos, pos[behind] - BESIDE),
            *([base] * (len(ids) + len(behind)) for base in "AC"),
        )
        pairs = self.rows[:, None] + np.arange(2)
        self.layout = Layout(
            sites, hidden if len(hidden) else markers, hidden, markers, pairs[:k][paired[:k]], pairs[k:]
        )

    def causal(self, strata: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        alleles = self._alleles(self.layout.markers, strata, random)
        return alleles.sum(axis=1, dtype=np.int8), alleles

    def fill(self, strata: np.ndarray, known: np.ndarray, random: np.random.Generator) -> np.ndarray:
        packed = np.empty((len(self.frequency), 2, -(-len(strata) // bits.WORD)), np.uint64)
        for rows in bits.chunks(len(packed), len(strata)):
            p, lot = self.frequency[rows], lots(random, rows.stop - rows.start, len(strata))
            one, two = (cut(chance)[:, strata if p.shape[1] > 1 else [0]] for chance in (p * (2 - p), p * p))
            packed[rows] = bits.pack((lot < one).view(np.int8) + (lot < two))

        def linked(alleles: np.ndarray, rows: np.ndarray, r2: float) -> np.ndarray:
            """A copy with chance r, and otherwise a fresh allele of the same frequency, has correlation r."""
            return np.where(random.random(alleles.shape) < r2**0.5, alleles, self._alleles(rows, strata, random))

        markers = linked(known, self.layout.markers, self.source.r2)
        typed = np.concatenate([markers, self._alleles(self.rows[len(known) :], strata, random)])
        proxies = linked(typed[self.paired], self.rows[self.paired], self.source.proxy_r2)
        for places, alleles in ((self.rows, typed), (self.rows[self.paired] + 1, proxies)):
            packed[places] = bits.pack(alleles.sum(axis=1, dtype=np.int8))
        return packed

    def _alleles(self, rows: np.ndarray, strata: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """(SNP, 2, person)."""
        return lots(random, len(rows), 2, len(strata)) < cut(self.frequency[rows])[:, None, strata]
