"""Delimited text as people save it: any common separator, quotes, empty rows, a title above the header."""

import csv
import gzip
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from statistics import multimode
from typing import IO

import numpy as np

from epibeam.errors import InputError

SEPARATORS = "\t;,|"
BEAM_HEADER = ["id", "chr", "pos"]
BLANKS = {" ", "\t"}
SAMPLE = 50  # lines from which the layout is judged
MAX_POSITION = 1 << 35
NO_VALUE = frozenset({"", ".", "?", "-9", "na", "n/a", "#n/a", "nan", "null", "none"})


@contextmanager
def _opened(path: Path) -> Iterator[IO[str]]:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def beside(path: Path, *suffixes: str) -> Path:
    """The file of the same name that has the first of these suffixes that any has."""
    bare = path.with_suffix("") if path.suffix.lower() == ".gz" else path
    files = [bare.with_suffix(suffix.upper() if bare.suffix.isupper() else suffix) for suffix in suffixes]
    return next((file for file in files if file.is_file()), files[0])


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that hold something, each with its number."""
    with _opened(path) as file:
        lines = ((n, line) for n, line in enumerate(file, 1) if line.strip(SEPARATORS + ' \n"'))
        if (first := next(lines, None)) is None:
            raise InputError(f"{path}: the file is empty")
        yield first
        yield from lines


def read_columns(path: Path, *widths: int, start: int = 1) -> list[list[str]]:
    """The columns of one of PLINK's own files, where blanks separate one of these numbers of cells."""
    width = widths[0]
    if start == 1:
        # One split of the whole text is several times quicker than one of each line. A mark stands for a line's end.
        with _opened(path) as file:
            text = file.read().rstrip() + "\n"
        cells, n_lines = text.replace("\n", " \0 ").split(), text.count("\n")
        if len(cells) == (width + 1) * n_lines and cells[width :: width + 1].count("\0") == n_lines:
            return [cells[i :: width + 1] for i in range(width)]
    rows = [(n, line.split()) for n, line in read_lines(path) if n >= start]
    width = len(rows[0][1]) if len(rows[0][1]) in widths else width
    for n, cells in rows:
        if len(cells) != width:
            raise InputError(f"{path}: line {n} has {len(cells)} columns, and PLINK's format has {width}")
    return [[cells[i] for _, cells in rows] for i in range(width)]


def read_positions(path: Path, cells: Sequence[str]) -> np.ndarray:
    try:
        positions = np.fromiter(map(int if "".join(cells).isdecimal() else float, cells), float, len(cells))
    except (ValueError, OverflowError) as error:
        raise InputError(f"{path}: a position is not a number ({error})") from error
    positions[np.isnan(positions)] = 0
    if np.abs(positions).max() >= MAX_POSITION:
        raise InputError(f"{path}: the position {cells[np.abs(positions).argmax()]} is longer than any chromosome")
    return positions.astype(np.int64)


def words(line: str) -> list[str]:
    """The entries on a line of a list."""
    return re.findall(r'[^\s,;"]+', line)


def read_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and cells, from the header on. All rows have the same length."""
    rest = read_lines(path)
    lines = list(islice(rest, SAMPLE))
    separator = _separator([line for _, line in lines])
    try:
        sample = [_split(line, separator) for _, line in lines]
        start = _first_row(sample)
        width = _filled_width(sample[start]) if start + 1 < len(sample) else len(sample[start])
        for row, line in chain(lines[start:], rest):
            cells = _split(line, separator)
            if len(cells) != width and line.count('"') % 2:
                raise InputError(f"{path}: line {row} leaves a quote open; a cell cannot hold a line break")
            if len(cells) < width or any(cells[width:]):
                raise InputError(f"{path}: line {row} has {len(cells)} cells, but line {lines[start][0]} has {width}")
            yield row, cells[:width]
    except csv.Error as error:
        raise InputError(f"{path}: not a table ({error})") from error


def find_column(path: object, header: list[str], name: str) -> int:
    """The column with this name; failing that, with it in another letter case."""
    found = [i for i, cell in enumerate(header) if cell == name]
    found = found or [i for i, cell in enumerate(header) if cell.casefold() == name.casefold()]
    if len(found) > 1:
        raise InputError(f"{path}: {len(found)} columns are named {name!r}")
    if not found:
        raise InputError(f"{path}: no column is named {name!r}; it has {listed(header)}")
    return found[0]


def listed(names: list[str]) -> str:
    """A list short enough for a message."""
    return ", ".join(names if len(names) <= 14 else [*names[:6], "...", *names[-6:]])


def number(cell: str) -> float | None:
    """With a decimal point or a decimal comma."""
    try:
        return None if "_" in cell else float(cell.replace(",", "."))
    except ValueError:
        return None


@lru_cache(1024)
def plain(cell: str) -> str:
    """In lower case, and a number in its shortest form."""
    value = number(cell)
    return cell.casefold() if value is None else f"{value:.15g}"


def _separator(lines: list[str]) -> str:
    """The first mark that most lines have, unless spaces split those lines at least as finely."""
    for mark in SEPARATORS:
        marks = _usual([line.count(mark) for line in lines])
        rows = [line for line in lines if line.count(mark) == marks]
        spaced = all(" " in row.split(mark)[0].strip() and len(row.split()) > marks for row in rows)
        if marks and (rows[-1].lstrip().startswith('"') or not spaced):
            return mark
    return " "


def _split(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = line.replace("\t", " ").strip()
    if (
        '"' not in line
        and line.isascii()
        and (separator == " " or not any(blank in line for blank in BLANKS - {separator}))
    ):
        return line.split() if separator == " " else line.rstrip("\n").split(separator)
    return list(map(str.strip, next(csv.reader([line], delimiter=separator, skipinitialspace=True))))


def _first_row(sample: list[list[str]]) -> int:
    """The header, or the first row where there is none. A title is narrower or wider than the rows."""
    least, most = _usual([_filled_width(row) for row in sample]), _usual([len(row) for row in sample])
    starts = [[cell.casefold().lstrip("#") for cell in row[:3]] for row in sample]
    named = (i for i, start in enumerate(starts) if start[0] in ("fid", "iid") or start == BEAM_HEADER)
    wide = (i for i, row in enumerate(sample) if least <= _filled_width(row) <= most and row[0][:1] != "#")
    return next(named, next(wide, 0))


def _filled_width(cells: list[str]) -> int:
    return max((i for i, cell in enumerate(cells, 1) if cell), default=0)


def _usual(values: list[int]) -> int:
    """The commonest value; of equally common ones the last seen, since titles come first."""
    return multimode(values)[-1]
