"""Delimited text as people save it: any common separator, quotes, empty rows and a title above the header."""

import csv
import gzip
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from epibeam.errors import InputError

SEPARATORS = "\t;,| "
SAMPLE_LINES = 50
Row = tuple[int, list[str]]


def read_lines(path: Path) -> list[str]:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            return list(file)
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def read_rows(path: Path) -> Iterator[Row]:
    """Each row's line number and cells, from the header on. All rows have the same length."""
    lines = [(n, line) for n, line in enumerate(read_lines(path), 1) if line.strip(SEPARATORS + '\n"')]
    if not lines:
        raise InputError(f"{path}: the file is empty")
    try:
        separator = max(SEPARATORS, key=lambda mark: _fit(lines[:SAMPLE_LINES], mark))
        sample = [_split(line, separator) for _, line in lines[:SAMPLE_LINES]]
        usual = _usual([sum(map(bool, cells)) for cells in sample])
        start = next(i for i, cells in enumerate(sample) if not _is_title(cells, sample[-1], usual))
        width = len(sample[start])
        while not any(any(cells[width - 1 : width]) for cells in sample[start:]):
            width -= 1
        for number, line in lines[start:]:
            cells = _split(line, separator)
            if len(cells) < width or any(cells[width:]):
                raise InputError(
                    f"{path}: line {number} has {len(cells)} cells, but line {lines[start][0]} has {width}"
                )
            yield number, cells[:width]
    except csv.Error as error:
        raise InputError(f"{path}: not a table ({error})") from error


def find_column(path: Path, header: list[str], name: str) -> int:
    """The column with this name; failing that, with it in another letter case."""
    found = [i for i, cell in enumerate(header) if cell == name] or [
        i for i, cell in enumerate(header) if cell.casefold() == name.casefold()
    ]
    if len(found) > 1:
        raise InputError(f"{path}: {len(found)} columns are named {name!r}")
    if not found:
        raise InputError(f"{path}: no column is named {name!r}; it has {listed(header)}")
    return found[0]


def listed(names: list[str]) -> str:
    """A list short enough for a message."""
    return ", ".join(names if len(names) <= 14 else [*names[:6], "...", *names[-6:]])


def _split(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = line.replace("\t", " ").strip()
    return list(map(str.strip, next(csv.reader([line], delimiter=separator, skipinitialspace=True))))


def _usual(widths: list[int]) -> int:
    """The commonest width; of equally common ones the last, since titles come first."""
    return Counter(reversed(widths)).most_common(1)[0][0]


def _fit(lines: list[tuple[int, str]], separator: str) -> tuple[bool, bool]:
    """Whether the separator splits most lines, and whether it leaves no cell that another would split."""
    rows = [_split(line, separator) for _, line in lines[len(lines) // 2 :] if len(line) < 1 << 17 or separator in line]
    splits = bool(rows) and _usual([len(cells) for cells in rows]) > 1
    return splits, splits and not all(" " in cells[0] for cells in rows)


def _is_title(cells: list[str], last: list[str], usual: int) -> bool:
    filled = sum(map(bool, cells))
    return filled < usual and (filled == 1 or len(cells) != len(last) or cells[0].startswith("#"))
