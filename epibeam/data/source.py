"""What every genotype reader takes and gives."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from epibeam.data import bits
from epibeam.data.calls import HARD_CALL
from epibeam.data.phenotypes import Sheet
from epibeam.data.sites import Selection, Sites
from epibeam.errors import InputError

SITES_PER_CHUNK = 4096


class Request(NamedTuple):
    select: Selection
    hard_call: float | None
    has_trait: bool  # whether the trait must come from the genotype file
    trait: str | None
    columns: list[str]  # its other columns that are not variants
    notes: list[str]

    @property
    def within(self) -> float:
        return HARD_CALL if self.hard_call is None else self.hard_call

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def note_dosages(self) -> None:
        self.note(f"a dosage within {self.within:g} of 0, 1 or 2 is that call, and any other is missing")

    def note_probabilities(self) -> None:
        self.note(f"a genotype with a probability of {1 - self.within:g} or more is called, and any other is missing")


class Block(NamedTuple):
    sites: Sites
    packed: np.ndarray
    total: int = 0  # the variants in all blocks, where that is known


class Source(NamedTuple):
    """The people come first, so that a bad phenotype file is refused before the calls are read."""

    sheet: Sheet
    blocks: Iterable[Block]  # the selected variants, in the file's order
    zero_is_missing: bool = False  # in the sheet's trait, as in PLINK


def indexed(sites: Sites, cost: int, request: Request, read: Callable[[np.ndarray], np.ndarray]) -> Iterator[Block]:
    """Blocks of a format in which `read` can give the packed calls of any variants. A variant costs as `cost` calls."""
    chosen = request.select(sites)
    for rows in bits.chunks(len(chosen), cost):
        yield Block(sites.take(rows if len(chosen) == len(sites.id) else chosen[rows]), read(chosen[rows]), len(chosen))


def streamed(records: Iterator[tuple], n_people: int, request: Request) -> Iterator[Block]:
    """Blocks of a format that is read from start to end. A record has the fields of `Sites`, then its calls or None."""
    no_calls = np.full(n_people, bits.MISSING, np.int8)
    while batch := list(islice(records, min(max(bits.CALLS_PER_CHUNK // n_people, 1), SITES_PER_CHUNK))):
        *fields, calls = zip(*batch, strict=True)
        sites = Sites.of(*fields)
        if len(chosen := request.select(sites)):
            rows = [no_calls if calls[j] is None else calls[j] for j in chosen]
            yield Block(sites.take(chosen), bits.pack(np.array(rows)))


def extra(module: str, name: str, path: Path) -> Any:
    """A reader that is not installed with epibeam."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{path}: this format needs {module}; install it with `pip install 'epibeam[{name}]'`"
        ) from error


@contextmanager
def refusing(path: Path, what: str) -> Iterator[None]:
    """Name the file when its reader fails. Some readers raise plain `Exception`."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{path}: {what} ({' '.join(_text(error).split())})") from error


def _text(error: Exception) -> str:
    return error.args[0].decode(errors="replace") if error.args and isinstance(error.args[0], bytes) else str(error)
