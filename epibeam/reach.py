"""From a user's options to the reach of a fit's search."""

from numbers import Real
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from epibeam.data.study import Study
from epibeam.errors import InputError
from epibeam.inference.search import KEPT, PAIR_BUDGET, Reach, Variants
from epibeam.significance.counting import listed_sets
from epibeam.significance.hits import read_hits

Scan: TypeAlias = pd.DataFrame | str | PathLike[str]


def reach_for(study: Study, pairs: float | None, scan: Scan | None, progress: bool) -> Reach:
    """Of a long scan, the first `KEPT` rows count."""
    if pairs is not None and not (isinstance(pairs, Real) and float(pairs) >= 0):
        raise InputError(f"search_pairs must be a number of pairs, from 0 to infinity, not {pairs!r}")
    seeds: list[Variants] = []
    if scan is not None:
        ids = listed_sets(
            study, read_hits(Path(scan), study, KEPT) if isinstance(scan, str | PathLike) else scan[:KEPT]
        )
        seeds = [tuple(row) for row in np.sort(study.index(list(ids.ravel())).reshape(ids.shape)).tolist()]
    return Reach(float(PAIR_BUDGET if pairs is None else pairs), seeds, progress)
