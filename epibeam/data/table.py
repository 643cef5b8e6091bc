"""A plain table with a row for each person and a column for each variant."""

from functools import lru_cache
from itertools import compress
from pathlib import Path

import numpy as np

from epibeam.data import bits
from epibeam.data.columns import Column
from epibeam.data.phenotypes import TRAIT_COLUMNS, People, id_columns, trait_column
from epibeam.data.source import Source
from epibeam.data.text import NO_VALUE, find_column, plain, read_rows
from epibeam.errors import InputError

PEDIGREE_COLUMNS = ("pat", "mat", "sex")
UNREADABLE = 3


def read_table(path: Path, *, has_trait: bool, trait: str | None, others: list[str]) -> Source:
    """Every column is a variant but those of IDs, pedigree, the trait and the named `others`."""
    rows = read_rows(path)
    first_line, header = next(rows)
    if all(_call(cell) != UNREADABLE for cell in header[len(header) // 2 :]):
        raise InputError(f"{path}: line {first_line} holds genotypes, but a header must name every column")
    family, person = id_columns(header)
    roles = {
        "family": family,
        "person": person,
        "trait": trait_column(path, header, trait, list(range(len(header)))) if has_trait else None,
        **{f"column {name}": find_column(path, header, name) for name in others},
    }
    places = {role: i for role, i in roles.items() if i is not None}
    is_variant = [name.casefold() not in (*TRAIT_COLUMNS, *PEDIGREE_COLUMNS) for name in header]
    for i in places.values():
        is_variant[i] = False
    variants = list(compress(header, is_variant))
    if not variants:
        raise InputError(f"{path}: no column holds genotypes")

    calls = []
    cells: dict[str, list[str]] = {role: [] for role in places}
    for number, row in rows:
        calls.append(np.fromiter(map(_call, compress(row, is_variant)), np.int8))
        if calls[-1].max() == UNREADABLE:
            name, cell = list(compress(zip(header, row, strict=True), is_variant))[calls[-1].argmax()]
            raise InputError(f"{path}: line {number}, column {name!r}: {cell!r} is not 0, 1, 2 or a missing call")
        for role, i in places.items():
            cells[role].append(row[i])
    if not calls:
        raise InputError(f"{path}: the table has a header and no people")

    columns = {role: Column(cells[role], f"{path}, column {header[i]!r}") for role, i in places.items()}
    people = People(cells["person"], cells.get("family")) if "person" in cells else None
    packed = bits.pack(np.stack(calls, axis=1))
    asked = tuple(columns[f"column {name}"] for name in others)
    return Source(packed, {"variants": variants}, people, columns.get("trait"), asked)


@lru_cache(1024)
def _call(cell: str) -> int:
    word = plain(cell)
    return bits.MISSING if word in NO_VALUE or word == "-1" else {"0": 0, "1": 1, "2": 2}.get(word, UNREADABLE)
