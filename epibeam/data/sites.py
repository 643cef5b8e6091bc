"""What is known of variants apart from their calls, and which of them a user asks for."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from epibeam.errors import InputError

UNKNOWN_CHROM = "0"
UNKNOWN = "."
MULTIALLELIC = "more than two alleles"
POLYPLOID = "more than two copies in a call"
NO_GENOTYPES = "no genotypes"
PLINK_CODES = {"23": "X", "24": "Y", "25": "XY", "26": "MT"}


class Sites(NamedTuple):
    """An array for each field. A genotype counts `allele`; `reason` says why a site's calls cannot be read."""

    id: np.ndarray
    chrom: np.ndarray
    pos: np.ndarray
    allele: np.ndarray
    other_allele: np.ndarray
    reason: np.ndarray

    @classmethod
    def of(
        cls, id: Any, chrom: Any = None, pos: Any = None, allele: Any = None, other: Any = None, reason: Any = None
    ) -> "Sites":
        def text(values: Any, default: str) -> np.ndarray:
            return (
                np.array([default], object).repeat(len(id)) if values is None else np.fromiter(values, object, len(id))
            )

        places = np.zeros(len(id), np.int64) if pos is None else np.asarray(pos).astype(np.int64)
        alleles = text(allele, UNKNOWN), text(other, UNKNOWN)
        sites = cls(text(id, UNKNOWN), text(chrom, UNKNOWN_CHROM), places, *alleles, text(reason, ""))
        if UNKNOWN in id:
            for j in np.flatnonzero((sites.id == UNKNOWN) & (places > 0)):
                sites.id[j] = f"{sites.chrom[j]}:{places[j]}"
        return sites

    @classmethod
    def join(cls, parts: Sequence["Sites"]) -> "Sites":
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, index: np.ndarray | slice) -> "Sites":
        return Sites(*(field[index] for field in self))

    def genome_order(self) -> np.ndarray:
        """By position within each chromosome, and the chromosomes as they first appear."""
        return np.lexsort((np.where(self.chrom == UNKNOWN_CHROM, 0, self.pos), pd.factorize(self.chrom)[0]))

    def distinct(self, notes: list[str]) -> "Sites":
        """With a suffix on each ID that repeats an earlier one."""
        taken = set(self.id)
        if len(taken) == len(self.id):
            return self
        notes.append(f"{len(self.id) - len(taken)} repeated variant IDs were given a suffix (_2, _3, ...)")
        ids = self.id.copy()
        repeats: Counter[str] = Counter()
        for j in np.flatnonzero(pd.Index(self.id).duplicated()):
            while ids[j] in taken:
                repeats[self.id[j]] += 1
                ids[j] = f"{self.id[j]}_{repeats[self.id[j]] + 1}"
            taken.add(ids[j])
        return self._replace(id=ids)


def chromosome(name: str) -> str:
    """One spelling for `chr1`, `01` and `1`, and for `chrX` and PLINK's `23`."""
    short = name.upper().removeprefix("CHR").lstrip("0")
    return "MT" if short == "M" else PLINK_CODES.get(short, short)


def on_chromosomes(chrom: np.ndarray, *wanted: str) -> np.ndarray:
    """Which variants lie on X, say. In a species with more than 26 numbered chromosomes, 23 is an autosome."""
    codes, names = pd.factorize(chrom)
    short = [chromosome(name) for name in names]
    human = not any(name.isdecimal() and int(name) > 26 for name in short)
    found = [s in wanted and (human or not name[-1].isdigit()) for name, s in zip(names, short, strict=True)]
    return np.array(found)[codes]


class Region(NamedTuple):
    chrom: str
    start: float = -np.inf
    end: float = np.inf

    @classmethod
    def parse(cls, texts: str | Iterable[str]) -> tuple["Region", ...]:
        """From `7`, `7,9` or `chr7:80,000,000-90,000,000`, or a list of those."""
        regions = []
        for text in [texts] if isinstance(texts, str) else map(str, texts):
            if ":" not in text:
                regions += [cls(chromosome(name.strip())) for name in text.split(",")]
                continue
            found = re.fullmatch(r"([^:]+):(\d+)[-–](\d+)", re.sub(r"[,_\s](?=\d{3})(?![^:]*:)|\s", "", text))
            if not found or int(found[2]) > int(found[3]):
                raise InputError(f"--region {text}: give a chromosome, or one span such as 7:80000000-90000000")
            regions.append(cls(chromosome(found[1]), int(found[2]), int(found[3])))
        return tuple(regions)


@dataclass(frozen=True)
class Selection:
    """The variants in any of the regions, and in `extract`, but not in `exclude`."""

    regions: tuple[Region, ...] = ()
    extract: frozenset[str] | None = None
    exclude: frozenset[str] = frozenset()

    def __call__(self, sites: Sites) -> np.ndarray:
        """Their indices."""
        wanted = np.full(len(sites.id), not self.regions)
        if self.regions:
            codes, names = pd.factorize(sites.chrom)
            short = np.array([chromosome(name) for name in names], object)
            for chrom, start, end in self.regions:
                wanted |= (short == chrom)[codes] & (sites.pos >= start) & (sites.pos <= end)
        if self.extract is not None:
            wanted &= np.array([name in self.extract for name in sites.id], bool)
        if self.exclude:
            wanted &= np.array([name not in self.exclude for name in sites.id], bool)
        return np.flatnonzero(wanted)
