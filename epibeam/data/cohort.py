"""The people of a study: those who have a trait, a stratum and every covariate."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from epibeam.data import covariates as covars
from epibeam.data.columns import Column
from epibeam.data.text import listed
from epibeam.data.trait import Trait
from epibeam.errors import InputError

MAX_STRATA = 128


class Cohort(NamedTuple):
    rows: np.ndarray  # where each person stands in the input
    trait: Trait
    strata: np.ndarray
    coding: tuple[covars.Covariate, ...]
    design: np.ndarray


def gather(
    trait: Trait,
    strata: Column | None,
    covariates: Mapping[str, Column],
    notes: list[str],
    chosen: np.ndarray | None = None,
) -> Cohort:
    """Each person who is left out, and each covariate that is dropped, is counted in `notes`."""
    n_people = len(trait.values)
    strata = strata or Column(["all"] * n_people, "strata")
    for column in (strata, *covariates.values()):
        if len(column.cells) != n_people:
            raise InputError(f"{column.source} must have {n_people} entries, not {len(column.cells)}")

    values, groups = covars.parse(covariates, notes), np.array(strata.cells, object)
    keep = np.ones(n_people, bool) if chosen is None else chosen.copy()
    for name, cells in (("trait", trait.values), ("stratum", groups), *values.items()):
        if lacking := int((keep & ~covars.known(cells)).sum()):
            notes.append(f"{lacking} people with no {name} were left out")
        keep &= covars.known(cells)
    trait, groups, values = trait.among(keep), groups[keep], {name: v[keep] for name, v in values.items()}
    if (n_strata := len(set(groups))) > MAX_STRATA:
        raise InputError(f"{strata.source}: there are {n_strata} strata, and the limit is {MAX_STRATA}")

    coding = covars.choose(values, groups, notes)
    for covariate in coding:
        covars.refuse_predictor(covariates[covariate.name].source, values[covariate.name], trait)
    if coding:
        described = [f"{c.name} ({len(c.levels)} levels)" if c.levels else c.name for c in coding]
        notes.append(f"the covariates are {listed(described)}")
    return Cohort(np.flatnonzero(keep), trait, groups, tuple(coding), covars.design(coding, values, len(groups)))
