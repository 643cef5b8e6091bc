"""PLINK 1 binary files: .bed, .bim and .fam."""

from pathlib import Path

import numpy as np
from bed_reader import open_bed

from epibeam.data import bits
from epibeam.data.columns import Column
from epibeam.data.phenotypes import People
from epibeam.data.source import Source
from epibeam.data.text import read_lines
from epibeam.errors import InputError

MAGIC = b"\x6c\x1b"


def read_bed(bed: Path) -> Source:
    """Genotypes count allele A1, the fifth column of the .bim."""
    bim, fam = (bed.with_suffix(suffix.upper() if bed.suffix.isupper() else suffix) for suffix in (".bim", ".fam"))
    chrom, variants, _, pos, _, _ = _six_columns(bim)
    families, ids, _, _, _, trait = _six_columns(fam)
    _check_length(bed, len(variants), len(ids))
    try:
        positions = np.array(pos, float)
    except ValueError as error:
        raise InputError(f"{bim}: a position is not a number ({error})") from error

    packed = np.empty((len(variants), 2, -(-len(ids) // bits.WORD)), np.uint64)
    with open_bed(bed, iid_count=len(ids), sid_count=len(variants), skip_format_check=True, num_threads=1) as file:
        for rows in bits.chunks(len(variants), len(ids)):
            packed[rows] = bits.pack(np.maximum(file.read(np.s_[:, rows], dtype="int8").T, bits.MISSING))
    labels = {"variants": variants, "chrom": chrom, "pos": np.nan_to_num(positions)}
    return Source(packed, labels, People(ids, families), Column(trait, str(fam)))


def _six_columns(path: Path) -> list[list[str]]:
    rows = [(number, line.split()) for number, line in read_lines(path)]
    for number, cells in rows:
        if len(cells) != 6:
            raise InputError(f"{path}: line {number} has {len(cells)} columns, and PLINK's format has 6")
    return [[cells[column] for _, cells in rows] for column in range(6)]


def _check_length(bed: Path, n_variants: int, n_people: int) -> None:
    try:
        with bed.open("rb") as file:
            header = file.read(3)
    except OSError as error:
        raise InputError(f"{bed}: {error.strerror}") from error
    if header not in (MAGIC + b"\x01", MAGIC + b"\x00"):
        raise InputError(f"{bed}: not a PLINK .bed file (its first three bytes are wrong or absent)")
    rows, columns = (n_variants, n_people) if header[2] else (n_people, n_variants)
    size, expected = bed.stat().st_size, 3 + rows * -(-columns // 4)
    if size != expected:
        raise InputError(
            f"{bed}: the file is {'truncated' if size < expected else 'too long'}: it has {size:,} bytes, but "
            f"the {n_variants:,} variants in its .bim and {n_people:,} people in its .fam need {expected:,}"
        )
