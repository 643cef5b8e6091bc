"""A study's design, and retrospective sampling from it."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from epibeam import memory
from epibeam.data import bits
from epibeam.data.cohort import MAX_STRATA
from epibeam.data.study import Study
from epibeam.errors import MAX_SEED, InputError, whole
from epibeam.simulate.diseases import Linear, Logistic, Penetrance
from epibeam.simulate.genome import Genome, cut, lots
from epibeam.simulate.mosaic import Mosaic
from epibeam.simulate.settings import MAX_PEOPLE, reals, settle
from epibeam.simulate.truth import Truth
from epibeam.simulate.unlinked import Unlinked

SITE = 600  # bytes for the labels of a SNP
BATCH = 1 << 19  # causal genotypes drawn at once
MAX_DRAWN = 2e9  # causal genotypes drawn to find the cases and controls


@dataclass(frozen=True)
class Design:
    """How to simulate a study. People are drawn from the population until there are enough cases and controls.

    `strata` splits the population into equal parts with these relative odds of disease. `missing` is the share of
    calls that are lost, or the shares in controls and in cases. With a `Linear` trait there are `cases + controls`
    people, none is selected, and a stratum adds the log of its odds.
    """

    genotypes: Unlinked | Mosaic
    disease: Logistic | Penetrance | Linear
    _: KW_ONLY
    cases: int = 1000
    controls: int = 1000
    strata: Any = (1.0,)
    missing: Any = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.genotypes, Unlinked | Mosaic):
            raise InputError(f"genotypes must be Unlinked or Mosaic, not {self.genotypes!r}")
        if not isinstance(self.disease, Logistic | Penetrance | Linear):
            raise InputError(f"disease must be Logistic, Penetrance or Linear, not {self.disease!r}")
        settle(self, **{name: whole(name, getattr(self, name), 1, MAX_PEOPLE) for name in ("cases", "controls")})
        settle(self, strata=reals("strata", self.strata, 1e-3, 1e3))
        settle(self, missing=reals("missing", self.missing, 0, 0.99, count=2))
        whole("the number of strata", len(self.strata), 1, MAX_STRATA)

    def draw(self, seed: int = 0) -> tuple[Study, Truth]:
        """A study with its cases first, and what was planted in it. The same seed gives the same study."""
        seed = whole("seed", seed, 0, MAX_SEED)
        size = self.genotypes.variants * (SITE + (self.cases + self.controls) / 4)
        memory.require(size + 64 * len(self.disease.maf) * (self.cases + self.controls), "this study", "simulate less")
        where, who, calls, gaps = np.random.default_rng(seed).spawn(4)
        genome: Genome = self.genotypes.genome(self.disease.maf, len(self.strata), where)
        sites = genome.layout.sites.take(np.delete(np.arange(len(genome.layout.sites.id)), genome.layout.hidden))
        trait, strata, known = self._people(genome, who)
        packed = genome.fill(strata, known, calls)
        if any(self.missing):
            lost = cut(np.repeat(self.missing[::-1], (self.cases, self.controls)))
            for rows in bits.chunks(len(packed), len(trait)):
                packed[rows] |= bits.mask(lots(gaps, rows.stop - rows.start, len(trait)) < lost)[:, None]
        study = Study.from_packed(
            packed,
            trait,
            trait_kind="quantitative" if isinstance(self.disease, Linear) else "binary",
            strata=np.array(genome.strata)[strata] if len(self.strata) > 1 else None,
            variants=sites.id,
            **{name: getattr(sites, name) for name in ("chrom", "pos", "allele", "other_allele")},
            notes=genome.notes,
        )
        return study, Truth.of(genome.layout, self.disease.names, self.disease.terms, repr(self), seed)

    def _people(self, genome: Genome, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each person's trait and stratum, and what the genome knows of their causal SNPs."""
        odds = np.array(self.strata) / np.exp(np.log(self.strata).mean())
        if isinstance(self.disease, Linear):
            strata = random.integers(len(odds), size=self.cases + self.controls)
            genotypes, known = genome.causal(strata, random)
            return self.disease.values(genotypes, random) + np.log(odds)[strata], strata, known

        width = max(len(self.disease.maf), 4)
        wanted = np.array([self.cases, self.controls])
        found: tuple[list, list] = [], []
        size = min(BATCH // width, 8 * wanted.sum())
        while wanted.any():
            strata = random.integers(len(odds), size=size)
            genotypes, known = genome.causal(strata, random)
            risk = self.disease.risk(genotypes)
            risk = risk * odds[strata] / (1 - risk + risk * odds[strata])
            if size == BATCH // width and (wanted * width > MAX_DRAWN * np.array([risk.mean(), 1 - risk.mean()])).any():
                raise InputError(f"a prevalence of {risk.mean():.2g} is too extreme to find so many cases and controls")
            affected = random.random(size) < risk
            for state, people in enumerate((affected, ~affected)):
                chosen = np.flatnonzero(people)[: wanted[state]]
                found[state].append((strata[chosen], known[..., chosen]))
                wanted[state] -= len(chosen)
            size = min(BATCH // width, 2 * size)
        strata, known = (np.concatenate(parts, axis=-1) for parts in zip(*found[0], *found[1], strict=True))
        return np.repeat(np.array([1, 0], np.int8), (self.cases, self.controls)), strata, known
