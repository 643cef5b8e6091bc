"""Text tables: a row for each person, plain or as PLINK's .raw; or the BEAM program's, with a row for each variant."""

import re
from collections.abc import Iterator
from itertools import compress
from pathlib import Path

import numpy as np

from epibeam.data import bits, calls
from epibeam.data.phenotypes import PEDIGREE_COLUMNS, TRAIT_COLUMNS, Sheet, id_columns, trait_column
from epibeam.data.sites import UNKNOWN, Sites
from epibeam.data.source import Block, Request, Source, streamed
from epibeam.data.text import BEAM_HEADER, NO_VALUE, find_column, number, plain, read_positions, read_rows
from epibeam.errors import InputError

UNREADABLE = 3
RAW_NAME = re.compile(r"(.+)_([^_(]+)(?:\(/(.+)\))?")

Rows = Iterator[tuple[int, list[str]]]


class Cells(dict[str, int]):
    """A cell's call, as the byte that holds it. Few spellings occur, so each is parsed once."""

    def __init__(self, within: float | None = None, *, others_are_missing: bool = False) -> None:
        self.within, self.others_are_missing, self.has_dosages = within, others_are_missing, False

    def __missing__(self, cell: str) -> int:
        call = self._parse(cell) & 0xFF
        if len(self) < 1 << 16:
            self[cell] = call
        return call

    def _parse(self, cell: str) -> int:
        value = number(cell)
        if value in (0, 1, 2):
            return int(value)
        if value == bits.MISSING or plain(cell) in NO_VALUE:
            return bits.MISSING
        if value is None or not 0 < value < 2:
            return bits.MISSING if value is not None and self.others_are_missing else UNREADABLE
        if self.within is None:
            return UNREADABLE
        self.has_dosages = True
        return int(calls.from_dosages(np.array(value), self.within))

    def row(self, cells: list[str], names: list[str], where: str, request: Request) -> np.ndarray:
        found = bytes(map(self.__getitem__, cells))
        if (i := found.find(UNREADABLE)) >= 0:
            is_dosage = 0 < (number(cells[i]) or 0) < 2
            advice = "; if these are dosages, give --hard-call 0.1" if is_dosage else ""
            raise InputError(f"{where}, column {names[i]!r}: {cells[i]!r} is not 0, 1, 2 or a missing call{advice}")
        if self.has_dosages:
            request.note_dosages()
        return np.frombuffer(found, np.int8)


def read(path: Path, request: Request) -> Source:
    rows = read_rows(path)
    first_line, header = next(rows)
    if [name.casefold().lstrip("#") for name in header[:3]] == BEAM_HEADER and len(header) > 3:
        return _by_variant(path, header, rows, request)
    if UNREADABLE not in map(Cells().__getitem__, header[len(header) // 2 :]):
        raise InputError(f"{path}: line {first_line} holds genotypes, but a header must name every column")
    return _by_person(path, header, rows, request)


def people_columns(source: object, header: list[str], request: Request) -> list[bool]:
    """Which columns are not variants: IDs, pedigree, the trait and those asked for."""
    named = {*id_columns(header), *(find_column(source, header, name) for name in request.columns)}
    if request.has_trait:
        named.add(trait_column(source, header, request.trait))
    of_people = [i in named or name.casefold() in (*TRAIT_COLUMNS, *PEDIGREE_COLUMNS) for i, name in enumerate(header)]
    if all(of_people):
        raise InputError(f"{source}: no column holds genotypes")
    return of_people


def _by_person(path: Path, header: list[str], rows: Rows, request: Request) -> Source:
    is_raw = ".raw" in (suffix.lower() for suffix in path.suffixes[-2:])
    of_people = people_columns(path, header, request)
    columns = np.flatnonzero(np.logical_not(of_people))
    sites = Sites.of([header[i] for i in columns])
    if is_raw:
        parts = [found.groups(UNKNOWN) if (found := RAW_NAME.fullmatch(n)) else (n, UNKNOWN, UNKNOWN) for n in sites.id]
        ids, allele, other = zip(*parts, strict=True)
        additive = np.array(allele) != "HET"  # `--recode AD` adds a column for each variant's dominance
        sites, columns = Sites.of(ids, None, None, allele, other).take(additive), columns[additive]
    chosen = request.select(sites)
    is_variant = np.isin(np.arange(len(header)), columns[chosen]).tolist()
    names, cells, people = (
        list(compress(header, is_variant)),
        Cells(request.within if is_raw else request.hard_call),
        [],
    )

    def genotypes() -> Iterator[np.ndarray]:
        for line, row in rows:
            people.append(list(compress(row, of_people)))
            yield cells.row(list(compress(row, is_variant)), names, f"{path}: line {line}", request)

    packed = bits.pack_people(genotypes())
    if not people:
        raise InputError(f"{path}: the table has a header and no people")
    sheet = Sheet(str(path), len(people), None, [], [])
    if any(of_people):
        sheet = Sheet.of(path, list(compress(header, of_people)), list(zip(*people, strict=True)))
    return Source(sheet, [Block(sites.take(chosen), packed)], zero_is_missing=is_raw)


def _by_variant(path: Path, header: list[str], rows: Rows, request: Request) -> Source:
    """The first row is `ID Chr Pos` and each person's status. A code below 0 or above 2 is a missing call."""
    status, cells = header[3:], Cells(request.hard_call, others_are_missing=True)
    if words := [cell for cell in status if number(cell) is None and plain(cell) not in NO_VALUE]:
        raise InputError(
            f"{path}: after ID, Chr and Pos the first row must hold each person's status, not {words[0]!r}"
        )
    names = [str(i + 1) for i in range(3, len(header))]

    def records() -> Iterator[tuple]:
        for line, (name, chrom, pos, *row) in rows:
            place = read_positions(path, [pos])[0]
            yield name, chrom, place, UNKNOWN, UNKNOWN, "", cells.row(row, names, f"{path}: line {line}", request)

    return Source(Sheet.of(path, ["status"], [status]), streamed(records(), len(status), request))
