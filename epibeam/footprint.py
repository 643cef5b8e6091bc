"""The memory that a fit needs beside its study. docs/scale.md compares it with what fits took."""

from collections.abc import Iterable
from math import prod

import numpy as np

from epibeam.data import bits
from epibeam.data.panel import panel_shape
from epibeam.data.study import Study
from epibeam.memory import require
from epibeam.models.model import Model
from epibeam.models.scores import WholeScore
from epibeam.runtime import cores

KERNELS = 3.5e8  # compiling them, and their own tables
PER_VARIANT = 300  # screens, proposals and the tables of results
PER_SEAT = 1500  # for each thread of the search: a tile, and the cells of its rows
PER_PERSON = 4096  # for each running chain under a score of whole graphs


def fit_bytes(models: Iterable[Model], chains: int, n_variants: int, people: int | np.ndarray) -> float:
    """For the dearest of the models. `people` is their number, or that in each stratum and trait state."""
    sizes = np.full(2, people // 2 + 1) if isinstance(people, int) else people
    shape, n_people = panel_shape(n_variants, sizes), int(sizes.sum())
    seats = shape[1] * shape[3] * bits.WORD

    def own(model: Model) -> float:
        whole = n_variants * n_people / 4 + PER_PERSON * n_people * min(chains, cores())
        return whole * isinstance(model.score, WholeScore) + n_variants * getattr(model.structure, "footprint", 0)

    return KERNELS + 8 * prod(shape) + PER_VARIANT * n_variants + PER_SEAT * seats * cores() + max(map(own, models))


def require_room(study: Study, model: Model, chains: int) -> None:
    sizes = np.bincount(study.stratum_codes()[1] * (int(study.states.max()) + 1) + study.states.astype(int))
    job = f"a {model.name} fit of {study.n_variants:,} SNPs and {study.n_people:,} people"
    require(fit_bytes([model], chains, study.n_variants, sizes), job)
