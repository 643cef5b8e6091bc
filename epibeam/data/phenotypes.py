"""Phenotype and covariate files, joined to a study by ID."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from epibeam.data.columns import Column
from epibeam.data.text import find_column, listed, read_rows
from epibeam.errors import InputError

PERSON_COLUMNS = ("iid", "id", "sample", "sample_id", "sampleid", "sample id", "person", "individual", "subject", "")
TRAIT_COLUMNS = ("phenotype", "pheno", "pheno1", "trait", "status", "class", "target", "case")
NOT_COVARIATES = ("sid", "pat", "mat")


class People(NamedTuple):
    """Their IDs, and their families' IDs where the file has those."""

    ids: list[str]
    families: list[str] | None


class Sheet(NamedTuple):
    """A file's rows in the order of the study's people. A person whom it does not list has empty cells."""

    path: Path
    header: list[str]
    values: list[int]  # the columns that are not IDs
    rows: list[list[str]]
    matched: int

    def column(self, name: str) -> Column:
        return self._at(find_column(self.path, self.header, name))

    def trait(self, name: str | None) -> Column:
        return self._at(trait_column(self.path, self.header, name, self.values))

    def covariate_names(self) -> list[str]:
        return [self.header[i] for i in self.values if self.header[i].casefold() not in NOT_COVARIATES]

    def _at(self, i: int) -> Column:
        return Column([row[i] for row in self.rows], f"{self.path}, column {self.header[i]!r}")


def id_columns(header: list[str]) -> tuple[int | None, int | None]:
    """Where the family's and the person's ID stand."""
    names = [cell.casefold().lstrip("#") for cell in header]
    person = next((names.index(name) for name in PERSON_COLUMNS if name in names), None)
    return names.index("fid") if "fid" in names else None, person


def trait_column(path: Path, header: list[str], name: str | None, candidates: list[int]) -> int:
    """The named column; or the only candidate; or the only one that is named like a trait."""
    if name is not None:
        return find_column(path, header, name)
    likely = candidates if len(candidates) == 1 else [i for i in candidates if header[i].casefold() in TRAIT_COLUMNS]
    if len(likely) != 1:
        raise InputError(f"{path}: say with --trait which column is the trait; it has {listed(header)}")
    return likely[0]


def join(path: Path, people: People) -> Sheet:
    """A file with no header is read as PLINK reads it: FID, IID, then columns named PHENO1, PHENO2 and so on."""
    header, *rows = (cells for _, cells in read_rows(path))
    n_ids = min(len(header) - 1, 2)
    if n_ids and header[n_ids - 1] in people.ids:
        rows = [header, *rows]
        header = ["FID", "IID"][-n_ids:] + [f"PHENO{i + 1}" for i in range(len(header) - n_ids)]
    family, person = id_columns(header)
    person = int(family == 0) if person is None else person
    if len(header) < 2 + (family is not None):
        raise InputError(f"{path}: it needs a column of IDs and a column of values; it has {listed(header)}")
    if not rows:
        raise InputError(f"{path}: it has a header and no people")

    if family is None or people.families is None:
        wanted, keys = people.ids, [row[person] for row in rows]
    else:
        wanted = [f"{fid} {iid}" for fid, iid in zip(people.families, people.ids, strict=True)]
        keys = [f"{row[family]} {row[person]}" for row in rows]
    listing = dict(zip(keys, rows, strict=True))
    shared = listing.keys() & wanted
    if not shared:
        raise InputError(f"{path}: no ID matches the study's, such as {wanted[0]!r}; it has {listed(keys[:3])}")
    for where, ids in (("this file", keys), ("the study", wanted)):
        if repeated := [key for key, count in Counter(ids).items() if count > 1 and key in shared]:
            raise InputError(f"{path}: the ID {repeated[0]!r} stands more than once in {where}")
    values, empty = [i for i in range(len(header)) if i not in (family, person)], [""] * len(header)
    return Sheet(path, header, values, [listing.get(key, empty) for key in wanted], len(shared))
