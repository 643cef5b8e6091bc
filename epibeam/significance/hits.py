"""Reading a scan's hits back."""

from itertools import islice
from pathlib import Path

import pandas as pd

from epibeam.data.study import Study
from epibeam.data.text import find_column, read_rows
from epibeam.errors import InputError
from epibeam.significance.counting import ID_COLUMNS


def read_hits(path: Path, study: Study, top: int | None) -> pd.DataFrame:
    """The IDs in the first `top` rows of a table with the columns id1, id2 and perhaps id3."""
    rows = read_rows(path)
    _, header = next(rows)
    names = ID_COLUMNS[: 2 + (ID_COLUMNS[2] in map(str.casefold, header))]
    columns, known = [find_column(path, header, name) for name in names], study.dataset.indexes["variant"]
    sets = []
    for line, cells in islice(rows, top):
        # Tables are written with a quote before an ID that a spreadsheet would run.
        ids = [cells[column] if cells[column] in known else cells[column].removeprefix("'") for column in columns]
        if strangers := [snp for snp in ids if snp not in known]:
            raise InputError(f"{path}: line {line}: the study has no variant {strangers[0]!r}")
        if len(set(ids)) < len(ids):
            raise InputError(f"{path}: line {line} names a SNP twice")
        sets.append(ids)
    if not sets:
        raise InputError(f"{path}: it lists no set of SNPs")
    return pd.DataFrame(sets, columns=names)
