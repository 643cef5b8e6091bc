"""PLINK 2 files: .pgen, .pvar and .psam, through pgenlib. Genotypes count the ALT allele."""

import os
from collections.abc import Iterator
from itertools import dropwhile
from pathlib import Path

import numpy as np

from epibeam.data import bits, calls
from epibeam.data.formats.bed import FAM, pedigree
from epibeam.data.phenotypes import Sheet
from epibeam.data.sites import MULTIALLELIC, Sites
from epibeam.data.source import Block, Request, Source, extra, indexed, refusing
from epibeam.data.text import beside, read_columns, read_lines
from epibeam.errors import InputError


def read(pgen: Path, request: Request) -> Source:
    pgenlib = extra("pgenlib", "pgen", pgen)
    pvar, sheet = beside(pgen, ".pvar", ".pvar.zst", ".bim"), _samples(beside(pgen, ".psam", ".fam"))

    def blocks() -> Iterator[Block]:
        with refusing(pvar, "cannot be read"):
            variants = pgenlib.PvarReader(os.fsencode(pvar))
            records = []
            for j in range(variants.get_variant_ct()):
                ref, *alts = (variants.get_allele_code(j, k).decode() for k in range(variants.get_allele_ct(j)))
                place = variants.get_variant_chrom(j).decode(), variants.get_variant_pos(j)
                reason = MULTIALLELIC if len(alts) > 1 else ""
                records.append((variants.get_variant_id(j).decode(), *place, ",".join(alts), ref, reason))
        with (
            refusing(pgen, "damaged, or not a match for its .pvar and .psam"),
            pgenlib.PgenReader(os.fsencode(pgen), raw_sample_ct=sheet.n_people, pvar=variants) as file,
        ):

            def packed(index: np.ndarray) -> np.ndarray:
                dosages = np.empty((len(index), sheet.n_people), np.float32)
                file.read_dosages_list(index.astype(np.uint32), dosages)
                whole = dosages.astype(np.int8)
                if (whole == dosages).all():
                    return bits.pack(whole | whole >> 7)  # -9 is missing
                request.note_dosages()
                return bits.pack(calls.from_dosages(dosages, request.within))

            yield from indexed(Sites.of(*zip(*records, strict=True)), sheet.n_people, request, packed)

    return Source(sheet, blocks(), zero_is_missing=True)


def _samples(psam: Path) -> Sheet:
    lines = list(dropwhile(lambda row: row[1][0] == "#" and row[1][1:4] not in ("FID", "IID"), read_lines(psam)))
    if not lines or not lines[0][1].startswith("#"):
        return pedigree(psam, read_columns(psam, len(FAM)))
    columns = read_columns(psam, len(lines[0][1].split()), start=lines[0][0])
    if len(lines) == 1:
        raise InputError(f"{psam}: it has a header and no people")
    return Sheet.of(psam, [column[0] for column in columns], [column[1:] for column in columns])
