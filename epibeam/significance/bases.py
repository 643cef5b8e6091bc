"""Markov bases: sets of moves that connect every fibre of a null model."""

import shutil
import subprocess
from collections import Counter
from dataclasses import dataclass
from importlib.resources import files
from itertools import combinations
from math import comb
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import ArrayLike

from epibeam.errors import InputError
from epibeam.significance.nulls import CUSTOM, DOSAGE_MODELS, Null, null_model

SHIPPED = "bases.npz"
PROGRAMS = ("4ti2-markov", "markov")  # Debian's name, and 4ti2's own
MAX_ENTRIES = 1 << 27
# A 3 × 3 × K table needs no move on more than five states under no three-way interaction (Aoki and Takemura 2003).
LIFTED, LIFTED_STATES = "XY,XD,YD", 5


@dataclass(frozen=True, eq=False, repr=False)
class MarkovBasis:
    """`moves` is (move, *table shape). Adding or subtracting one leaves `design @ table.ravel()` as it was."""

    null: str
    design: np.ndarray
    moves: np.ndarray
    source: str

    @property
    def degrees(self) -> np.ndarray:
        """How many people each move shifts."""
        return self.moves.clip(0).sum(axis=tuple(range(1, self.moves.ndim)))

    def __len__(self) -> int:
        return len(self.moves)

    def __repr__(self) -> str:
        return f"MarkovBasis(null={self.null!r}, shape={self.moves.shape[1:]}, moves={len(self)}, {self.source})"


def markov_basis(null: str | ArrayLike | None = None, *, shape: tuple[int, ...] = (3, 3, 2)) -> MarkovBasis:
    """A minimal Markov basis of a named null, or of a (statistic, cell) design matrix.

    A basis that is neither shipped nor constructed here is left to 4ti2, which must then be on the PATH.
    """
    return basis_of(null_model(null, tuple(shape)))


def basis_of(null: Null) -> MarkovBasis:
    with files(__package__).joinpath(SHIPPED).open("rb") as file, np.load(file) as shipped:
        if (name := key(null.name, null.shape)) in shipped:
            moves, source = shipped[name], "shipped"
        elif null.name == LIFTED and null.shape[:2] == (3, 3) and null.shape[2] > LIFTED_STATES:
            moves, source = _lifted(shipped[key(LIFTED, (3, 3, LIFTED_STATES))], null.shape[2]), "constructed"
        elif _decomposable(null.name):
            moves, source = _swaps(null.design), "constructed"
        else:
            moves, source = run_4ti2(null), "4ti2"
    return MarkovBasis(null.name, null.design, moves.reshape(-1, *null.shape), source)


def key(name: str, shape: tuple[int, ...]) -> str:
    return f"{name} {'x'.join(map(str, shape))}"


def run_4ti2(null: Null) -> np.ndarray:
    """(move, cell), from 4ti2's `markov`."""
    program = next(filter(None, map(shutil.which, PROGRAMS)), None)
    if program is None:
        raise InputError(
            f"the Markov basis of the {null.name} null for tables of shape {null.shape} needs 4ti2, and neither "
            f"{' nor '.join(PROGRAMS)} is on the PATH. Install 4ti2, or use the default method, which needs no basis"
        )
    with TemporaryDirectory() as folder:
        project = Path(folder, "null")
        np.savetxt(
            project.with_suffix(".mat"), null.design, "%d", header="{} {}".format(*null.design.shape), comments=""
        )
        run = subprocess.run([program, "-q", project.name], cwd=folder, capture_output=True, text=True)
        if run.returncode or not project.with_suffix(".mar").exists():
            raise InputError(f"{program} found no Markov basis: {(run.stderr or run.stdout).strip()}")
        _, n_cells, *entries = map(int, project.with_suffix(".mar").read_text().split())
    return np.array(entries, np.int64).reshape(-1, n_cells)


def _decomposable(name: str) -> bool:
    """Graham's test: dropping axes that are in one margin, and margins that are inside another, leaves nothing."""
    if name in (CUSTOM, *DOSAGE_MODELS):
        return False
    margins = set(map(frozenset, name.split(",")))
    while len(margins) > 1:
        uses = Counter(axis for margin in margins for axis in margin)
        trimmed = {frozenset(axis for axis in margin if uses[axis] > 1) for margin in margins}
        trimmed = {margin for margin in trimmed if not any(margin < other for other in trimmed)}
        if trimmed == margins:
            return False
        margins = trimmed
    return True


def _swaps(design: np.ndarray) -> np.ndarray:
    """Moves that connect all tables of two people, which is enough for a decomposable model (Dobra 2003)."""
    first: dict[bytes, tuple[int, int]] = {}
    swaps = []
    columns = design.T.astype(np.int8)
    for pair in combinations(range(len(columns)), 2):
        if (other := first.setdefault((columns[pair[0]] + columns[pair[1]]).tobytes(), pair)) != pair:
            swaps.append(pair + other)
    _check_size(len(swaps), len(columns))
    moves = np.zeros((len(swaps), len(columns)), np.int8)
    np.put_along_axis(moves, np.array(swaps, int).reshape(-1, 4), np.array([1, 1, -1, -1], np.int8), axis=1)
    return moves


def _lifted(moves: np.ndarray, n_states: int) -> np.ndarray:
    """Each move that uses just the first few states, placed on every choice of as many states."""
    moves = moves.reshape(len(moves), -1, LIFTED_STATES)
    used = moves.any(axis=1)
    cores = {n: moves[(used == (np.arange(LIFTED_STATES) < n)).all(axis=1), :, :n] for n in range(2, LIFTED_STATES + 1)}
    _check_size(sum(len(core) * comb(n_states, n) for n, core in cores.items()), moves.shape[1] * n_states)
    placings = np.eye(n_states, dtype=np.int8)
    return np.concatenate(
        [core @ placings[list(states)] for n, core in cores.items() for states in combinations(range(n_states), n)]
    )


def _check_size(n_moves: int, n_cells: int) -> None:
    if n_moves * n_cells > MAX_ENTRIES:
        raise InputError(f"this Markov basis has {n_moves:,} moves, too many to hold; the default method needs none")
