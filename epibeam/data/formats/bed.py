"""PLINK 1 binary files: .bed, .bim and .fam. Genotypes count allele A1, the fifth column of the .bim."""

from collections.abc import Sequence
from functools import partial
from mmap import ACCESS_READ, mmap
from pathlib import Path

import numpy as np

from epibeam.data import bits
from epibeam.data.phenotypes import Sheet
from epibeam.data.sites import Sites
from epibeam.data.source import Request, Source, indexed
from epibeam.data.text import beside, read_columns, read_positions
from epibeam.errors import InputError

MAGIC = b"\x6c\x1b"
FAM = ("FID", "IID", "PAT", "MAT", "SEX", "PHENOTYPE")
CACHED = 1 << 17  # bytes converted at once, so that they stay in the processor's cache


def read(bed: Path, request: Request) -> Source:
    bim, fam = beside(bed, ".bim"), beside(bed, ".fam")
    by_variant = _is_by_variant(bed)
    chrom, ids, _, pos, allele, other = read_columns(bim, 6)
    sheet = pedigree(fam, read_columns(fam, 6))
    shape = len(ids), sheet.n_people
    rows, columns = shape if by_variant else shape[::-1]
    size, expected = bed.stat().st_size, 3 + rows * -(-columns // 4)
    if size != expected:
        raise InputError(
            f"{bed}: the file is {'truncated' if size < expected else 'too long'}: it has {size:,} bytes, but "
            f"the {shape[0]:,} variants in its .bim and {shape[1]:,} people in its .fam need {expected:,}"
        )
    sites = Sites.of(ids, chrom, read_positions(bim, pos), allele, other)
    calls = partial(_variant_rows if by_variant else _person_rows, bed, *shape)
    cost = sheet.n_people // 8 if by_variant else sheet.n_people
    return Source(sheet, indexed(sites, cost, request, calls), zero_is_missing=True)


def pedigree(path: Path, columns: Sequence[Sequence[str]]) -> Sheet:
    """The six columns of a .fam, which also begin the lines of a .ped."""
    sheet = Sheet.of(path, FAM, columns)
    return sheet._replace(columns=[*sheet.columns[:-1], sheet.columns[-1]._replace(source=str(path))])


def _is_by_variant(bed: Path) -> bool:
    with bed.open("rb") as file:
        header = file.read(3)
    if header not in (MAGIC + b"\x01", MAGIC + b"\x00"):
        raise InputError(f"{bed}: not a PLINK .bed file (its first three bytes are wrong or absent)")
    return bool(header[2])


def _variant_rows(bed: Path, n_variants: int, n_people: int, index: np.ndarray) -> np.ndarray:
    """The file's two bits a call become the two planes, with no byte ever spent on a call.

    As (high, low) bits, 00 is genotype 2, 01 missing, 10 genotype 1 and 11 genotype 0.
    """
    width, words = -(-n_people // 4), -(-n_people // bits.WORD)
    with bed.open("rb") as handle:
        file = np.frombuffer(mmap(handle.fileno(), 0, access=ACCESS_READ), np.uint8, offset=3).reshape(
            n_variants, width
        )
    packed = np.empty((len(index), 2, words * 8), np.uint8)
    octets = np.zeros((min(max(CACHED // width, 1), len(index)), words * 16), np.uint8)
    scratch = np.empty((2, len(octets), words * 8), np.uint16)
    for start in range(0, len(index), len(octets)):
        rows = index[start : start + len(octets)]
        octets[: len(rows), :width] = file[rows[0] : rows[-1] + 1] if rows[-1] - rows[0] < len(rows) else file[rows]
        low, pairs = octets[: len(rows)].view("<u2"), scratch[:, : len(rows)]
        high = np.right_shift(low, 1, out=pairs[1])
        np.bitwise_xor(low, high, out=pairs[0])
        np.invert(high, out=high)
        # Each product slides every other run of bits up against its neighbour, and cannot carry.
        for mask, factor in ((0x5555, 3), (0x6666, 5), (0x7878, 17)):
            pairs &= mask
            pairs *= factor
        pairs >>= 7
        packed[start : start + len(rows)] = pairs.swapaxes(0, 1)
    planes = packed.view(np.uint64)
    planes[:, :, -1] |= np.uint64(2**64 - 2 ** ((n_people - 1) % bits.WORD + 1))
    return planes


def _person_rows(bed: Path, n_variants: int, n_people: int, index: np.ndarray) -> np.ndarray:
    """The layout of PLINK before 1.0, with a row for each person."""
    from bed_reader import open_bed

    with open_bed(bed, iid_count=n_people, sid_count=n_variants, skip_format_check=True, num_threads=1) as file:
        return bits.pack(np.maximum(file.read(np.s_[:, index], dtype="int8").T, bits.MISSING))
