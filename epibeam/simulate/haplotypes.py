"""A panel of phased haplotypes from VCF files, with its genetic map."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from epibeam.data.sites import Sites, chromosome
from epibeam.data.text import number, read_lines, read_positions, read_rows
from epibeam.errors import InputError

MIN_MAF = 0.01
CM_PER_BASE = 1e-6  # where there is no map
SITES_PER_CHUNK = 512
CM = re.compile(r"(?:^|;)CM=([-+.0-9eE]+)(?:;|$)")
OTHER_FIELDS = re.compile(r":[^\t\n]*")
MAP_COLUMNS = (r"#?chr.*", r"(pos|bp|ppos).*", r"(.*map.*|.*[(_])?cm\)?")


class Haplotypes(NamedTuple):
    """The common biallelic sites, in genome order. `sites.allele` is the minor one."""

    sites: Sites
    alleles: np.ndarray  # (site, haplotype / 8) bits
    maf: np.ndarray
    cm: np.ndarray
    people: list[str]
    notes: list[str]


def read_panel(files: tuple[str, ...], maps: tuple[str, ...]) -> Haplotypes:
    """Read once in each process, unless a file changes."""
    try:
        versions = tuple((s.st_ino, s.st_mtime_ns, s.st_size) for s in (Path(name).stat() for name in files + maps))
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from error
    return _read_panel(tuple(map(Path, files)), tuple(map(Path, maps)), versions)


@lru_cache(2)
def _read_panel(files: tuple[Path, ...], maps: tuple[Path, ...], _versions: object) -> Haplotypes:
    people: list[str] = []
    chunks = []
    for path in files:
        if path.suffix.lower() in (".bcf", ".bgz"):
            raise InputError(f"{path}: a panel is a .vcf or .vcf.gz file, which `bcftools view` can write")
        lines = read_lines(path)
        header = next((line for _, line in lines if not line.startswith("##")), "")
        if not header.startswith("#CHROM") or not (samples := header.rstrip().split("\t")[9:]):
            raise InputError(f"{path}: not a VCF file with samples")
        if (people := people or samples) != samples:
            raise InputError(f"{path}: its samples differ from those of {files[0]}")
        chunks += list(_chunks(path, lines, len(people)))
    if not sum(len(chunk[1]) for chunk in chunks):
        raise InputError(f"{files[0]}: no site has two alleles, every call, and a frequency of {MIN_MAF:.0%} or more")
    sites = Sites.join([chunk[0] for chunk in chunks])
    order = sites.genome_order()
    alleles, maf, cm = (np.concatenate([chunk[i] for chunk in chunks])[order] for i in (1, 2, 3))
    sites, notes = sites.take(order), []
    points = pd.concat(map(_read_map, maps)) if maps else None
    for name, rows in pd.Series(sites.chrom).groupby(sites.chrom, sort=False).indices.items():
        pos = sites.pos[rows]
        known = pd.DataFrame({"pos": pos, "cm": cm[rows]}).dropna()
        if points is not None:
            known = points[points["chrom"] == chromosome(name)].sort_values("pos", kind="stable")
        if known["cm"].nunique() > 1:
            cm[rows] = np.maximum.accumulate(np.interp(pos, known["pos"], known["cm"]))
        elif maps:
            raise InputError(f"{maps[0]}: the genetic map has no distances for chromosome {name}")
        else:
            cm[rows] = pos * CM_PER_BASE
            notes.append(f"the panel has no CM in INFO for chromosome {name}, so 1 cM a megabase was taken")
    return Haplotypes(sites, alleles, maf, cm, people, notes)


def _chunks(path: Path, lines: Iterator[tuple[int, str]], n_people: int) -> Iterator[tuple]:
    """Calls such as `0|1` have one width, so a chunk of them is an array. That is three times quicker than htslib."""
    while batch := list(islice(lines, SITES_PER_CHUNK)):
        records = []
        for n, line in batch:
            cells = (line if line[-1] == "\n" else line + "\n").split("\t", 9)
            if len(cells) == 10 and cells[8] != "GT":
                cells[9] = OTHER_FIELDS.sub("", cells[9])
            regular = len(cells) == 10 and len(cells[9]) == 4 * n_people and cells[9].isascii()
            if not regular and (len(cells) < 10 or cells[9].count("\t") != n_people - 1):
                raise InputError(f"{path}: line {n} does not have a call for each of the {n_people} samples")
            if regular and "," not in cells[4] and cells[8][:2] == "GT":
                records.append(cells)
        if not records:
            continue
        chrom, pos, ids, ref, alt, _, _, info, _, calls = zip(*records, strict=True)
        text = np.frombuffer("".join(calls).encode(), np.uint8).reshape(len(records), -1)
        codes = np.ascontiguousarray(text[:, ::2])
        whole = ((codes | 1) == ord("1")).all(axis=1)
        if "/" in "".join(calls):
            loose = whole & ((text[:, 1::4] == ord("/")) & (codes[:, ::2] != codes[:, 1::2])).any(axis=1)
            if loose.any():
                raise InputError(f"{path}: the calls at {chrom[loose.argmax()]}:{pos[loose.argmax()]} are not phased")
        alleles = np.packbits(codes & 1, axis=1, bitorder="little")
        share = np.bitwise_count(alleles).sum(axis=1) / (2 * n_people)
        flip, maf = share > 0.5, np.minimum(share, 1 - share)
        alleles[flip] ^= 255
        minor, major = np.where(flip, *(np.array(pair, object) for pair in ((ref, alt), (alt, ref))))
        cm = np.array([(found := CM.search(cell)) and number(found[1]) for cell in info], float)
        keep = whole & (maf >= MIN_MAF)
        yield (
            Sites.of(ids, chrom, read_positions(path, pos), minor, major).take(keep),
            alleles[keep],
            maf[keep],
            cm[keep],
        )


def _read_map(path: Path) -> pd.DataFrame:
    """PLINK's .map, or a table whose header names the chromosome, the position and cM."""
    header, *rows = (cells for _, cells in read_rows(path))
    names = [cell.casefold() for cell in header]
    columns = [[i for i, name in enumerate(names) if re.fullmatch(pattern, name)] for pattern in MAP_COLUMNS]
    if len(header) == 4 and number(header[3]) is not None:
        columns, rows = [[0], [3], [2]], [header, *rows]
    if not all(columns) or not rows:
        raise InputError(f"{path}: a genetic map is a PLINK .map, or has columns named chr, position and cM")
    chrom, pos, cm = ([row[found[-1 if i == 2 else 0]] for row in rows] for i, found in enumerate(columns))
    distances = np.array(list(map(number, cm)), float)
    if not np.isfinite(distances).all():
        raise InputError(f"{path}: {cm[np.isfinite(distances).argmin()]!r} is not a number of cM")
    short = {name: chromosome(name) for name in set(chrom)}
    return pd.DataFrame({"chrom": list(map(short.get, chrom)), "pos": read_positions(path, pos), "cm": distances})
