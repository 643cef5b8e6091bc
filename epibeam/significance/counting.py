"""A study's tables of genotypes against the trait."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from epibeam.data import bits
from epibeam.data.study import Study
from epibeam.errors import InputError

ID_COLUMNS = ("id1", "id2", "id3")
Sets: TypeAlias = pd.DataFrame | Iterable[Sequence[str]]


def count_tables(study: Study, sets: Sets) -> xr.DataArray:
    """(table, [stratum,] genotype1, genotype2, [genotype3,] state) counts of the people with every call of each set."""
    require_testable(study)
    ids = listed_sets(study, sets)
    genotypes = {f"genotype{i + 1}": [0, 1, 2] for i in range(ids.shape[1])}
    names, strata = study.stratum_codes()
    coords = {"table": [":".join(row) for row in ids], "stratum": names, **genotypes, "state": list(study.state_names)}
    tables = xr.DataArray([count_table(study, row, strata) for row in ids], coords, list(coords), name="count")
    return tables if len(names) > 1 else tables.squeeze("stratum", drop=True)


def count_table(study: Study, snps: Sequence[str], strata: np.ndarray) -> np.ndarray:
    """(stratum, genotype, ..., state)."""
    calls = calls_of(study, snps)
    shape = (strata.max() + 1, *(3,) * len(calls), len(study.state_names))
    cells = np.vstack([strata, calls, study.states])[:, (calls != bits.MISSING).all(axis=0)]
    return np.bincount(np.ravel_multi_index(tuple(cells), shape), minlength=np.prod(shape)).reshape(shape)


def calls_of(study: Study, snps: Sequence[str]) -> np.ndarray:
    """(SNP, person)."""
    return bits.unpack(study.packed[study.index(snps)], study.n_people)


def listed_sets(study: Study, sets: Sets) -> np.ndarray:
    """(set, SNP) IDs of pairs or of triples, each once, from a list or from a table's columns id1, id2 and id3."""
    if isinstance(sets, pd.DataFrame):
        if not {*ID_COLUMNS[:2]} <= {*sets}:
            raise InputError("a table of SNP sets needs the columns id1 and id2")
        sets = sets[[name for name in ID_COLUMNS if name in sets]].to_numpy()
    distinct: dict[frozenset[str], Sequence[str]] = {}
    for snps in sets:
        if isinstance(snps, str):
            raise InputError(f"give a list of sets, such as [({snps!r}, 'rs2')], and not a single set")
        distinct.setdefault(frozenset(ids := checked_set(snps)), ids)
    if {len(ids) for ids in distinct} not in ({2}, {3}):
        raise InputError("give one or more sets of SNPs: all pairs, or all triples")
    table = np.array(list(distinct.values()), object)
    study.index(list(table.ravel()))
    return table


def checked_set(snps: Sequence[str]) -> list[str]:
    ids = [snps] if isinstance(snps, str) else list(map(str, snps))
    if len(set(ids)) < len(ids):
        raise InputError(f"a SNP is named twice in {', '.join(ids)}")
    return ids


def require_testable(study: Study) -> None:
    study.require("an exact test", kinds=("binary", "categorical"))
