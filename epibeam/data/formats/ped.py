"""PLINK 1 text files: .ped and .map. Genotypes count the rarer allele, as PLINK's do."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from epibeam.data import bits, calls
from epibeam.data.formats.bed import FAM, pedigree
from epibeam.data.sites import MULTIALLELIC, UNKNOWN, Sites
from epibeam.data.source import Block, Request, Source
from epibeam.data.text import beside, read_columns, read_lines, read_positions
from epibeam.errors import InputError


def read(ped: Path, request: Request) -> Source:
    map_file = beside(ped, ".map")
    chrom, ids, *_, pos = read_columns(map_file, 4, 3)
    sites = Sites.of(ids, chrom, read_positions(map_file, pos))
    chosen = request.select(sites)
    codes: dict[str, int] = defaultdict(lambda: len(codes), {"0": 0, UNKNOWN: 0})
    seen = np.zeros((3, len(chosen)), int)  # each site's first three alleles
    people = []

    def rows() -> Iterator[np.ndarray]:
        for number, line in read_lines(ped):
            cells = line.split()
            if cells[0].startswith("#"):
                continue
            letters = cells[len(FAM) :]
            if len(letters) == len(ids) and set(map(len, letters)) == {2}:
                letters = list("".join(letters))
            if len(letters) != 2 * len(ids):
                raise InputError(
                    f"{ped}: line {number} has {len(cells)} columns, but the {len(ids):,} variants in its .map "
                    f"need {len(FAM) + 2 * len(ids):,}"
                )
            people.append(cells[: len(FAM)])
            pairs = np.fromiter(map(codes.__getitem__, letters), int).reshape(-1, 2)[chosen]
            for new in pairs.T:
                for slot in seen:
                    np.copyto(slot, new, where=slot == 0)
                    new = np.where(new == slot, 0, new)
            yield calls.from_alleles(np.where(pairs == 0, -1, pairs == seen[1, :, None]))

    packed = bits.pack_people(rows())
    if not people:
        raise InputError(f"{ped}: the file has no people")
    zeros, _, twos = np.bitwise_count(bits.indicators(packed)).sum(axis=2).T
    flip = twos > zeros
    packed[flip, 1] = ~(packed[flip, 0] ^ packed[flip, 1])
    names = np.array([UNKNOWN, *list(codes)[1:]], object)
    other, allele = names[np.where(flip, seen[1::-1], seen[:2])]
    reason = np.where(seen[2] > 0, MULTIALLELIC, "").astype(object)
    block = Block(sites.take(chosen)._replace(allele=allele, other_allele=other, reason=reason), packed)
    return Source(pedigree(ped, list(zip(*people, strict=True))), [block], zero_is_missing=True)
