"""BGEN, through the bgen package. Genotypes count the second allele."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from epibeam.data import calls
from epibeam.data.phenotypes import Sheet
from epibeam.data.sites import MULTIALLELIC, POLYPLOID, UNKNOWN, UNKNOWN_CHROM, Sites
from epibeam.data.source import Request, Source, extra, refusing, streamed
from epibeam.data.text import read_rows
from epibeam.errors import InputError

SAMPLE_COLUMNS = {"id_1": "FID", "id_2": "IID"}


def read(path: Path, request: Request) -> Source:
    bgen = extra("bgen", "bgen", path)
    with refusing(path, "not a BGEN file, or a damaged one"):
        file = bgen.BgenReader(str(path.absolute()), delay_parsing=True)
        n_people, ids = file.header.nsamples, file.samples if file.header.has_sample_ids else None
    sample = path.with_suffix(".sample")
    if sample.is_file():
        sheet = _samples(sample, n_people, ids)
    elif ids:
        sheet = Sheet.of(path, ["IID"], [ids])
    else:
        raise InputError(f"{path}: it does not name its samples, and there is no {sample.name} beside it")
    request.note_probabilities()
    return Source(sheet, streamed(_records(path, file, request), n_people, request))


def _samples(path: Path, n_people: int, ids: list[str] | None) -> Sheet:
    """The second line of a .sample file gives each column's type, and D is a discrete one."""
    header, *rows = (cells for _, cells in read_rows(path))
    if len(rows) != n_people + 1:
        raise InputError(
            f"{path}: it has {max(len(rows) - 1, 0)} people under its two headers, and the .bgen {n_people}"
        )
    names = [SAMPLE_COLUMNS.get(name.casefold(), name) for name in header]
    if "IID" not in names:
        names[0] = "IID"
    sheet = Sheet.of(path, names, list(zip(*rows[1:], strict=True))).without(["missing"])
    assert sheet.people is not None
    if ids and ids != sheet.people.ids and sorted(ids) == sorted(sheet.people.ids):
        raise InputError(f"{path}: it lists the people in another order than the .bgen does")
    types = dict(zip(names, rows[0], strict=True))
    factors = [c._replace(is_factor=types[name] == "D") for name, c in zip(sheet.header, sheet.columns, strict=True)]
    return sheet._replace(columns=factors)


def _records(path: Path, file: Any, request: Request) -> Iterator[tuple]:
    with refusing(path, "the file is damaged"), file:
        for site in file:
            first, *others = site.alleles
            name = next((name for name in (site.rsid, site.varid) if name not in ("", UNKNOWN)), UNKNOWN)
            fields = name, site.chrom or UNKNOWN_CHROM, site.pos, ",".join(others) or UNKNOWN, first
            # Unwanted variants are never decompressed.
            if not len(request.select(Sites.of(*([field] for field in fields[:3])))):
                continue
            reason = MULTIALLELIC if len(others) > 1 else POLYPLOID if site.ploidy.max() > 2 else ""
            yield *fields, reason, None if reason else calls.from_probabilities(_genotypes(site), request.within)


def _genotypes(site: Any) -> np.ndarray:
    """(person, genotype) probabilities. Phased data has a pair of columns for each haplotype."""
    p = site.probabilities
    if not site.is_phased or p.shape[1] < 4:
        return p
    one, other = p[:, 1], p[:, 3]
    diploid = np.column_stack([(1 - one) * (1 - other), one + other - 2 * one * other, one * other])
    return np.where(site.ploidy[:, None] == 1, p[:, :3], diploid)
