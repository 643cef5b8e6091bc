"""A value for each person, as it was typed: which cells are missing, and which are numbers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from epibeam.data.text import NO_VALUE, number, plain
from epibeam.errors import InputError

MINUS_NINE = ("missing", "value")
MANY = 16  # more distinct numbers than this are measurements, not codes
GROUPED = re.compile(r"-?[1-9]\d{0,2}([,.'\s]\d{3})+([.,]\d+)?")


class Column(NamedTuple):
    """A cell for each person of the study, and where the cells came from, for messages."""

    cells: list[str]
    source: str
    is_factor: bool = False  # its numbers are labels
    minus_nine: str | None = None  # what -9 means among numbers that reach it

    @classmethod
    def of(cls, values: Any, source: str) -> "Column":
        """From an array, a Series or a list, where NaN and None are missing."""
        if isinstance(values, Column):
            return values
        array = np.asarray(values)
        if array.ndim != 1:
            raise InputError(f"{source} must have one value for each person, not the shape {array.shape}")
        cells = np.where(pd.isna(array), "", array.astype(float if array.dtype.kind == "f" else object).astype(str))
        return cls(cells.tolist(), source, isinstance(getattr(values, "dtype", None), pd.CategoricalDtype), "value")

    def labels(self) -> np.ndarray:
        """The cells, each in the commonest spelling of its label, and "" for no value. "none" can be a label."""
        spelling: dict[str, str] = {}
        label = {
            cell: ""
            if plain(cell) in NO_VALUE - {"none"}
            else spelling.setdefault(label_key(cell), cell.removesuffix(".0"))
            for cell, _ in Counter(self.cells).most_common()
        }
        return np.array([label[cell] for cell in self.cells], object)

    def numbers(self) -> np.ndarray | None:
        """The values, with NaN where there is none; or None if the cells are labels."""
        parsed = {cell: number(cell) for cell in self.cells if cell.casefold() not in NO_VALUE - {"-9"}}
        words = [cell for cell, value in parsed.items() if value is None or not np.isfinite(value)]
        n_numbers = len(parsed) - len(words)
        if not self.is_factor and (grouped := _grouped(list(parsed), words)):
            raise InputError(f"{self.source}: {grouped!r} seems to have a thousands separator; save it without")
        if words and not self.is_factor and n_numbers > max(MANY, 2 * len(words)):
            raise InputError(f"{self.source}: {words[0]!r} is not a number, but most of the column's values are")
        if words or self.is_factor:
            return None
        values = np.array([parsed.get(cell, np.nan) for cell in self.cells], float)
        coded = values == -9
        within = bool((values[~coded] <= -8).any())
        if coded.any() and within and self.minus_nine is None:
            raise InputError(
                f"{self.source}: -9 could be a value or mean that there is none, since other values go as low; "
                "say which with --minus-nine value or --minus-nine missing"
            )
        return values if within and self.minus_nine == "value" else np.where(coded, np.nan, values)


def label_key(cell: str) -> str:
    """What two spellings of one label share. A doubled letter keeps its case, which tells `Aa` from `aa`."""
    text = unicodedata.normalize("NFKC", cell)
    return text if len(text) == 2 and text.isalpha() and text[0].lower() == text[1].lower() else plain(text)


def _grouped(cells: list[str], words: list[str]) -> str | None:
    """`1,234.5` is no number here; and beside `950`, `1,234` is not likely to be a little more than one."""
    marked = words or [cell for cell in cells if not cell.lstrip("-").isdecimal()]
    is_likely = bool(words) or any(len(cell) == 3 and cell.isdecimal() for cell in cells)
    return marked[0] if marked and is_likely and all(map(GROUPED.fullmatch, marked)) else None


def in_order(labels: Iterable[str]) -> tuple[str, ...]:
    """The distinct labels but "": numbers by their value, then words."""
    return tuple(sorted(set(labels) - {""}, key=lambda word: (number(word) is None, number(word) or 0, word)))
