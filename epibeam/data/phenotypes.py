"""Columns of values for people: a genotype file's own, or those of a file joined to it by ID."""

from collections import Counter
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from epibeam.data.columns import Column
from epibeam.data.text import find_column, listed, read_lines, read_rows, words
from epibeam.errors import InputError

PERSON_COLUMNS = ("iid", "id", "sample", "sample_id", "sampleid", "sample id", "person", "individual", "subject", "")
TRAIT_COLUMNS = ("phenotype", "pheno", "pheno1", "trait", "status", "class", "target", "case")
PEDIGREE_COLUMNS = ("sid", "pat", "mat", "sex")


class People(NamedTuple):
    """Their IDs, and their families' IDs where the file has those."""

    ids: Sequence[str]
    families: Sequence[str] | None = None

    def in_full(self, joint: str = " ") -> Sequence[str]:
        return self.ids if self.families is None else list(map(joint.join, zip(self.families, self.ids, strict=True)))


class Sheet(NamedTuple):
    """Named columns, with a cell for each person."""

    source: str
    n_people: int
    people: People | None
    header: list[str]
    columns: list[Column]

    @classmethod
    def of(cls, source: object, header: Sequence[str], cells: Sequence[Sequence[str] | Column]) -> "Sheet":
        """From a table's columns. Those of IDs become its `people`."""
        columns = [c if isinstance(c, Column) else Column(list(c), "") for c in cells]
        columns = [c._replace(source=f"{source}, column {name!r}") for name, c in zip(header, columns, strict=True)]
        family, person = id_columns(header)
        families = None if family is None else columns[family].cells
        people = None if person is None else People(columns[person].cells, families)
        others = [i for i in range(len(header)) if i not in (family, person)]
        n_people = len(columns[0].cells)
        return cls(str(source), n_people, people, [header[i] for i in others], [columns[i] for i in others])

    def has(self, name: str) -> bool:
        return name.casefold() in map(str.casefold, self.header)

    def column(self, name: str) -> Column:
        return self.columns[find_column(self.source, self.header, name)]

    def without(self, names: Iterable[str]) -> "Sheet":
        kept = [i for i, name in enumerate(self.header) if name.casefold() not in names]
        return self._replace(header=[self.header[i] for i in kept], columns=[self.columns[i] for i in kept])

    def trait(self, name: str | None) -> Column:
        return self.columns[trait_column(self.source, self.header, name)]


def id_columns(header: Sequence[str]) -> tuple[int | None, int | None]:
    """Where the family's and the person's ID stand."""
    names = [cell.casefold().lstrip("#") for cell in header]
    person = next((names.index(name) for name in PERSON_COLUMNS if name in names), None)
    return names.index("fid") if "fid" in names else None, person


def trait_column(source: object, header: list[str], name: str | None) -> int:
    """The named column; or the only one; or the only one that is named like a trait."""
    if name is not None:
        return find_column(source, header, name)
    likely = [i for i, cell in enumerate(header) if len(header) == 1 or cell.casefold() in TRAIT_COLUMNS]
    if len(likely) != 1:
        raise InputError(f"{source}: say with --trait which column is the trait; it has {listed(header)}")
    return likely[0]


def frame_sheet(frame: pd.DataFrame, source: str) -> Sheet:
    """IDs come from a column that is named like them, or else from the index."""
    header, cells = list(map(str, frame.columns)), [Column.of(values, source) for _, values in frame.items()]
    if id_columns(header)[1] is None:
        header, cells = ["IID", *header], [Column.of(frame.index.astype(str), source), *cells]
    return Sheet.of(source, header, cells)


def join(table: str | PathLike[str] | pd.DataFrame, option: str, study: Sheet, notes: list[str]) -> Sheet:
    """The table's columns for the study's people. A person whom it does not list has empty cells."""
    if study.people is None:
        raise InputError(f"{study.source}: it has no IID column by which to join {option}")
    if isinstance(table, pd.DataFrame | pd.Series):
        sheet = frame_sheet(pd.DataFrame(table), option.lstrip("-"))
    else:
        sheet = _read_sheet(Path(table), study.people)
    assert sheet.people is not None
    wanted, keys = _keys(study.people, sheet.people, sheet.source)
    row_of = {key: i for i, key in enumerate(keys)}
    shared = row_of.keys() & wanted
    for where, ids in (("this file", keys), ("the study", wanted)):
        if repeated := [key for key, count in Counter(ids).items() if count > 1 and key in shared]:
            raise InputError(f"{sheet.source}: the ID {repeated[0]!r} stands more than once in {where}")
    rows = [row_of.get(key) for key in wanted]
    notes.append(f"{sheet.source}: lists {len(shared)} of the study's {len(wanted)} people")
    columns = [c._replace(cells=["" if i is None else c.cells[i] for i in rows]) for c in sheet.columns]
    return study._replace(source=sheet.source, header=sheet.header, columns=columns)


def named(people: str | PathLike[str] | Iterable[str], option: str, study: Sheet, notes: list[str]) -> np.ndarray:
    """Who is in a list of IDs, or in a file whose lines have an ID or start with FID and IID."""
    if study.people is None:
        raise InputError(f"{study.source}: it has no IID column by which {option} could pick people")
    if isinstance(people, str | PathLike):
        source, known = str(people), set(study.people.ids)
        lines = [line.strip().strip('"') for _, line in read_lines(Path(people))]
        rows = [[line] if line in known else words(line) for line in lines]
        pairs = [row for row in rows if len(row) > 1]
        lists = [People([row[0] for row in rows]), People([row[1] for row in pairs], [row[0] for row in pairs])]
        listing = lists[sum(row[1] in known for row in pairs) >= max(sum(row[0] in known for row in rows), 1)]
    else:
        source, listing = "the list", People([str(person) for person in people])
    wanted, keys = _keys(study.people, listing, source)
    found = pd.Index(wanted).isin(keys)
    notes.append(f"{source}: {option} names {found.sum()} of the study's {len(found)} people")
    return found


def _read_sheet(path: Path, people: People) -> Sheet:
    """A file with no header is read as PLINK reads it: FID, IID, then columns named PHENO1, PHENO2 and so on."""
    header, *rows = (cells for _, cells in read_rows(path))
    n_ids = min(len(header) - 1, 2)
    if n_ids and header[n_ids - 1] in people.ids:
        rows = [header, *rows]
        header = ["FID", "IID"][-n_ids:] + [f"PHENO{i + 1}" for i in range(len(header) - n_ids)]
    family, person = id_columns(header)
    if len(header) < 2 + (family is not None):
        raise InputError(f"{path}: it needs a column of IDs and a column of values; it has {listed(header)}")
    if not rows:
        raise InputError(f"{path}: it has a header and no people")
    if person is None:
        header[int(family == 0)] = "IID"
    return Sheet.of(path, header, list(zip(*rows, strict=True)))


def _keys(study: People, other: People, source: str) -> tuple[Sequence[str], Sequence[str]]:
    """Comparable IDs for both sides. PLINK names a VCF's samples FID_IID."""
    if study.families is not None and other.families is not None:
        wanted, choices = study.in_full(), [other.in_full()]
    else:
        wanted, choices = study.ids, [other.ids, other.in_full("_")]
    for keys in choices:
        if not set(wanted).isdisjoint(keys):
            return wanted, keys
    found = listed(list(choices[0][:3])) or "none"
    raise InputError(f"{source}: no ID matches the study's, such as {wanted[0]!r}; it has {found}")
