"""Values for each person: a file's column joined by ID, and a trait's coding."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from epibeam.data.text import NO_VALUE, find_column, listed, plain, read_rows
from epibeam.errors import InputError

PERSON_COLUMNS = ("iid", "id", "sample", "sample_id", "sampleid", "sample id", "person", "individual", "subject", "")
TRAIT_COLUMNS = ("phenotype", "pheno", "pheno1", "trait", "status", "class", "target", "case")
CODINGS = (
    ("0", "1"),
    ("1", "2"),
    ("control", "case"),
    ("controls", "cases"),
    ("unaffected", "affected"),
    ("no", "yes"),
    ("false", "true"),
)


class People(NamedTuple):
    """Their IDs, and their families' IDs where the file has those."""

    ids: list[str]
    families: list[str] | None


class Column(NamedTuple):
    """A cell for each person of the study, and where the cells came from, for messages."""

    cells: list[str]
    source: str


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


def join(path: Path, name: str | None, people: People) -> tuple[Column, int]:
    """A column of a phenotype or covariate file in the people's order, and how many of them it lists.

    A file with no header is read as PLINK reads it: FID, IID, then columns named PHENO1, PHENO2 and so on.
    """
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
    column = trait_column(path, header, name, [i for i in range(len(header)) if i not in (family, person)])

    if family is None or people.families is None:
        wanted, keys = people.ids, [row[person] for row in rows]
    else:
        wanted = [f"{fid} {iid}" for fid, iid in zip(people.families, people.ids, strict=True)]
        keys = [f"{row[family]} {row[person]}" for row in rows]
    values = dict(zip(keys, (row[column] for row in rows), strict=True))
    shared = values.keys() & wanted
    if not shared:
        raise InputError(f"{path}: no ID matches the study's, such as {wanted[0]!r}; it has {listed(keys[:3])}")
    for where, ids in (("this file", keys), ("the study", wanted)):
        if repeated := [key for key, count in Counter(ids).items() if count > 1 and key in shared]:
            raise InputError(f"{path}: the ID {repeated[0]!r} stands more than once in {where}")
    return Column([values.get(key, "") for key in wanted], f"{path}, column {header[column]!r}"), len(shared)


def code_trait(column: Column, *, zero_is_missing: bool) -> tuple[np.ndarray, str]:
    """1 for a case, 0 for a control and -1 for no value; and a note of the coding.

    With `zero_is_missing`, 0 means no value where some people have a 2, as in PLINK.
    """
    words = [plain(cell) for cell in column.cells]
    values = set(words) - NO_VALUE
    if zero_is_missing and "2" in values and values <= {"0", "1", "2"}:
        values.discard("0")
    if len(values) < 2:
        found = f"only one class ({values.pop()})" if values else "no values"
        raise InputError(f"{column.source}: the trait has {found}; it needs both cases and controls")
    for control, case in CODINGS:
        if values == {control, case}:
            trait = np.array([{control: 0, case: 1}.get(word, -1) for word in words], np.int8)
            return trait, f"{column.source}: {case} is a case and {control} a control"
    raise InputError(
        f"{column.source}: the trait must be coded 0/1, 1/2 or control/case, but it has {listed(sorted(values))}"
    )
