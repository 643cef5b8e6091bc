"""Genotypes with a real panel's LD: each haplotype is a mosaic of the panel's (Li and Stephens 2003)."""

import os
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from epibeam.data import bits
from epibeam.data.sites import Sites
from epibeam.data.text import read_rows
from epibeam.errors import InputError, whole
from epibeam.simulate.genome import CHROMOSOMES, NO_PAIRS, Layout, numbered
from epibeam.simulate.haplotypes import Haplotypes, read_panel
from epibeam.simulate.settings import MAX_VARIANTS, real, settle, several

JOIN = 1_000_000  # base pairs, where a region passes from one of the panel's chromosomes to the next
UNLINKED = 1e6  # cM there, and between regions
APART = 100_000  # base pairs between causal SNPs, where the region allows
NEAR_MAF = 0.1  # a causal SNP's frequency is within this share of the one asked for, where the region allows
REACH = 200  # SNPs to each side of a hidden one, among which its marker is found
ALL = np.uint64(2**64 - 1)


@dataclass(frozen=True)
class Mosaic:
    """Mosaics of the haplotypes in one or more phased VCF files.

    `regions` gives the SNPs on each simulated chromosome. Each is a random stretch of the panel, which is used again,
    independently, if it runs out. Without `regions` the study has the panel's own chromosomes, IDs and positions.
    `placement` numbers, from 1, the region of each causal SNP; by default they take turns. `hidden` leaves the causal
    SNPs out of the study. `thin` keeps one site in so many.

    The map is `genetic_map`, or else `CM` in INFO. A haplotype that copies from H changes its template 4 `ne` / H times
    in a morgan. Each stratum copies from one population, as a table of sample and population gives them.
    """

    panel: Any
    _: KW_ONLY
    regions: Any = None
    placement: Any = None
    hidden: bool = False
    thin: int = 1
    genetic_map: Any = ()
    populations: Any = None
    ne: float = 10_000.0

    def __post_init__(self) -> None:
        settle(self, panel=_paths("panel", self.panel), genetic_map=_paths("genetic_map", self.genetic_map or ()))
        settle(self, populations=self.populations and _paths("populations", self.populations)[0])
        settle(self, hidden=bool(self.hidden), thin=whole("thin", self.thin, 1, 10_000), ne=real("ne", self.ne, 1, 1e6))
        for name, most in (("regions", MAX_VARIANTS), ("placement", CHROMOSOMES)):
            if (values := getattr(self, name)) is not None:
                settle(self, **{name: tuple(whole(name, value, 1, most) for value in several(values))})
        if not self.panel:
            raise InputError("panel must name a VCF file")
        if self.regions is not None:
            whole("the number of regions", len(self.regions), 1, CHROMOSOMES)
            whole("variants", sum(self.regions), 1, MAX_VARIANTS)

    @property
    def variants(self) -> int:
        return sum(self.regions or [len(read_panel(self.panel, self.genetic_map).maf[:: self.thin])])

    def genome(self, maf: tuple[float, ...], n_strata: int, random: np.random.Generator) -> "_Genome":
        return _Genome(self, maf, n_strata, random)


def _paths(name: str, values: Any) -> tuple[str, ...]:
    if not all(isinstance(value, str | os.PathLike) for value in several(values)):
        raise InputError(f"{name} must be a path or a list of paths, not {values!r}")
    return tuple(dict.fromkeys(map(os.fspath, several(values))))


class _Genome:
    def __init__(self, source: Mosaic, maf: tuple[float, ...], n_strata: int, random: np.random.Generator) -> None:
        self.panel = panel = read_panel(source.panel, source.genetic_map)
        self.notes = list(panel.notes)
        self.strata, groups = _populations(panel.people, source.populations, n_strata)
        self.sizes = np.array([len(group) for group in groups])
        self.templates, self.firsts = np.concatenate(groups), self.sizes.cumsum() - self.sizes
        self.length = 100 * self.sizes / (4 * source.ne)  # of a segment, in cM, on average
        watterson = 1 / (1 / np.arange(1, 2 * len(panel.people))).sum()
        self.miscopy = watterson / (2 * (2 * len(panel.people) + watterson))

        homes = np.array(source.placement or 1 + np.arange(len(maf)), int) - 1
        if source.regions is None:
            self.rows = np.arange(0, len(panel.maf), source.thin)
            sites = panel.sites.take(self.rows).distinct(self.notes)
            region = pd.factorize(sites.chrom)[0]
            breaks = np.diff(region, prepend=-1) > 0
            homes = homes if source.placement else homes % (region[-1] + 1)
        else:
            homes = homes if source.placement else homes % len(source.regions)
            extra = np.bincount(homes, minlength=len(source.regions))[: len(source.regions)] * source.hidden
            self.rows, region, breaks, sites = _stretches(panel, source.regions + extra, source.thin, random)
        if len(homes) != len(maf) or (homes > region[-1]).any():
            raise InputError(
                f"placement must put each of {len(maf)} causal SNPs in a region from 1 to {region[-1] + 1}"
            )
        self.cm = np.where(breaks, UNLINKED, np.diff(panel.cm[self.rows], prepend=0)).cumsum()
        self.edges = np.append(np.flatnonzero(breaks), len(breaks))

        causal = _choose(panel.maf[self.rows], region, sites.pos, homes, maf, random)
        for wanted, found in zip(maf, panel.maf[self.rows[causal]], strict=True):
            if abs(found / wanted - 1) > 2 * NEAR_MAF:
                self.notes.append(f"a causal SNP has the frequency {found:.3g}, as its region has none near {wanted:g}")
        self.anchors, self.ranks = np.unique(causal, return_inverse=True)
        hidden = causal[: len(causal) * source.hidden]
        markers = np.array([self._marker(j, region, hidden) for j in causal], int)
        self.layout = Layout(sites, causal, hidden, markers, NO_PAIRS, NO_PAIRS)

    def causal(self, strata: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """What `fill` must know is the template of the segment that covers each causal SNP, and where it ends."""
        both = np.tile(strata, 2)
        known = np.empty((2, len(self.anchors), len(both)))
        genotypes = np.empty((len(self.anchors), len(strata)), np.int8)
        template, end = np.zeros(len(both), int), np.full(len(both), -np.inf)
        for i, j in enumerate(self.anchors):
            moved = np.flatnonzero(end <= self.cm[j])
            template[moved], end[moved] = self._segments(both[moved], self.cm[j], random)
            known[:, i] = template, end
            genotypes[i] = self._alleles(j)[template].reshape(2, -1).sum(axis=0)
        return genotypes[self.ranks], known.reshape(2, len(self.anchors), 2, len(strata))

    def fill(self, strata: np.ndarray, known: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """A word holds 64 SNPs of one haplotype, so a change of template costs one masked copy."""
        n, n_words = len(strata), -(-len(strata) // bits.WORD)
        both, typed = np.tile(strata, 2), np.ones(len(self.rows), bool)
        typed[self.layout.hidden] = False
        exact = np.isin(np.arange(len(typed)), self.anchors)
        templates, ends = known.reshape(2, len(self.anchors), 2 * n)
        anchors = np.append(self.cm[self.anchors], np.inf)
        packed, done = np.empty((typed.sum(), 2, n_words), np.uint64), 0
        template, end = np.zeros(2 * n, int), np.zeros(2 * n)
        for first, last in zip(self.edges, self.edges[1:], strict=False):
            end[:] = self.cm[first]
            for start in range(first, last, bits.WORD):
                block = slice(start, min(start + bits.WORD, last))
                cm, source = self.cm[block], bits.mask(self._alleles(block).T)[:, 0]
                words = source[template]
                moved = np.flatnonzero(end <= cm[-1])
                while len(moved):
                    # The process has no memory, so the switches up to the next SNP count as one, at that SNP.
                    offset = np.searchsorted(cm, end[moved])
                    template[moved], end[moved] = self._segments(both[moved], cm[offset], random)
                    ahead = np.searchsorted(anchors, cm[offset])
                    covers = anchors[ahead] < end[moved]  # a causal SNP, where the segment is drawn already
                    at = ahead[covers], moved[covers]
                    template[at[1]], end[at[1]] = templates[at], ends[at]
                    words[moved] ^= (words[moved] ^ source[template[moved]]) & (ALL << offset.astype(np.uint64))
                    moved = moved[end[moved] <= cm[-1]]
                slips = random.integers(2 * n * len(cm), size=random.poisson(2 * n * len(cm) * self.miscopy))
                slips = slips[~exact[start + slips // (2 * n)]]
                words[slips % (2 * n)] ^= np.uint64(1) << (slips // (2 * n)).astype(np.uint64)

                planes = np.full((2, n_words * bits.WORD), ALL)
                planes[:, :n] = words[:n] ^ words[n:], words[:n] & words[n:]
                tiles = planes.reshape(2, n_words, bits.WORD).transpose(2, 0, 1).copy()
                bits._transpose(tiles)
                kept = tiles[: len(cm)][typed[block]]
                packed[done : done + len(kept)] = kept
                done += len(kept)
        return packed

    def _segments(self, strata: np.ndarray, start: Any, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A template for each haplotype, and where it stops copying that."""
        chosen = self.firsts[strata] + (random.random(len(strata)) * self.sizes[strata]).astype(int)
        end = start + random.standard_exponential(len(strata)) * self.length[strata]
        return self.templates[chosen], np.maximum(end, np.nextafter(start, np.inf))

    def _alleles(self, sites: Any) -> np.ndarray:
        octets = self.panel.alleles[self.rows[sites]]
        return np.unpackbits(octets, axis=-1, count=2 * len(self.panel.people), bitorder="little")

    def _marker(self, site: int, region: np.ndarray, hidden: np.ndarray) -> int:
        if not len(hidden):
            return site
        near = np.setdiff1d(np.arange(max(site - REACH, 0), min(site + REACH + 1, len(region))), hidden)
        if not len(near := near[region[near] == region[site]]):
            raise InputError(f"region {region[site] + 1} has no SNP beside its hidden ones")
        return near[abs(np.corrcoef(self._alleles(np.append(site, near)))[0, 1:]).argmax()]


def _stretches(
    panel: Haplotypes, sizes: np.ndarray, thin: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray, Sites]:
    """The panel's row for each SNP, its region, whether it is unlinked to the one before, and the sites."""
    usable, total = np.arange(0, len(panel.maf), thin), sizes.sum()
    region = np.repeat(np.arange(len(sizes)), sizes)
    skipped = np.sort(random.integers(max(len(usable) - total, 0) + 1, size=len(sizes)))
    rows = usable[(np.arange(total) + skipped[region]) % len(usable)]
    sites, starts = panel.sites.take(rows), np.diff(region, prepend=-1) > 0
    breaks = starts | (np.diff(rows, prepend=0) <= 0) | (sites.chrom != np.roll(sites.chrom, 1))
    line = np.where(breaks, JOIN, np.diff(sites.pos, prepend=0)).cumsum()
    pos = line - (line - np.maximum(sites.pos, 1))[starts][region]
    names = np.array([str(r + 1) for r in range(len(sizes))], object)
    return rows, region, breaks, sites._replace(id=np.array(numbered(total), object), chrom=names[region], pos=pos)


def _choose(
    frequency: np.ndarray,
    region: np.ndarray,
    pos: np.ndarray,
    homes: np.ndarray,
    maf: tuple[float, ...],
    random: np.random.Generator,
) -> np.ndarray:
    """A site for each causal SNP in its region: of about its frequency first, and then away from the others."""
    chosen: list[int] = []
    crowded, free = np.zeros(len(pos), bool), np.ones(len(pos), bool)
    for home, wanted in zip(homes, maf, strict=True):
        sites = random.permutation(np.flatnonzero((region == home) & free))
        if not len(sites):
            raise InputError(f"region {home + 1} has fewer SNPs than the causal ones that it must hold")
        miss = np.maximum(abs(frequency[sites] / wanted - 1) - NEAR_MAF, 0)
        chosen.append(site := sites[np.argmin(miss + crowded[sites] * NEAR_MAF)])
        crowded[sites] |= abs(pos[sites] - pos[site]) < APART
        free[site] = False
    return np.array(chosen, int)


def _populations(people: list[str], table: str | None, n_strata: int) -> tuple[list[str], list[np.ndarray]]:
    """Each stratum's name and haplotypes. Without a table, the panel's people are cut in order into equal parts."""
    if table is None or n_strata == 1:
        of = np.array([f"stratum{i * n_strata // len(people) + 1}" for i in range(len(people))], object)
    else:
        listed = {cells[0]: cells[1] for _, cells in read_rows(Path(table)) if len(cells) > 1}
        of = np.array([listed.get(person) for person in people], object)
    codes, names = pd.factorize(of)
    if len(names) != n_strata:
        raise InputError(f"{table or 'the panel'}: {n_strata} strata need as many populations, not {len(names)}")
    return list(names), [np.flatnonzero(np.repeat(codes, 2) == s) for s in range(n_strata)]
