"""Replicating a pair in a second study that typed other SNPs, as in Zhang (2012)."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from epibeam.data.study import Study
from epibeam.errors import InputError
from epibeam.significance.counting import calls_of, checked_set
from epibeam.significance.studies import exact_tests
from epibeam.significance.tables import correlation


def replicate(
    study: Study,
    pair: Sequence[str],
    *,
    reference: Study,
    window: int = 100_000,
    min_r: float = 0.2,
    null: str | ArrayLike | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """`exact_tests` in `study` of every proxy of one SNP of the pair with every proxy of the other.

    A proxy is a SNP of both `study` and `reference` that, in `reference`, is within `window` base pairs of its target
    and has |r| of `min_r` or more with it. `r_proxy1` and `r_proxy2` give r between the minor alleles there.
    """
    targets = checked_set(pair)
    if len(targets) != 2:
        raise InputError(f"replication takes a pair of SNPs, not {len(targets)}")
    if window < 0 or not 0 <= min_r <= 1:
        raise InputError(f"the window must be 0 or more and min_r from 0 to 1, not {window} and {min_r}")
    first, second = (_proxies(study, reference, target, window, min_r) for target in targets)
    # A SNP near both targets stands for the one that it tags better.
    for snp in first.keys() & second.keys():
        del (first if snp == targets[1] or abs(first[snp]) < abs(second[snp]) else second)[snp]
    for target, proxies in zip(targets, (first, second), strict=True):
        if not proxies:
            raise InputError(
                f"the study has no proxy for {target}: no SNP that the reference has within {window:,} bp "
                f"and with |r| of {min_r} or more"
            )
    tests = exact_tests(study, product(first, second), null=null, seed=seed)
    return tests.assign(r_proxy1=tests["id1"].map(first), r_proxy2=tests["id2"].map(second))


def _proxies(study: Study, reference: Study, target: str, window: int, min_r: float) -> dict[str, float]:
    if target not in reference.dataset.indexes["variant"]:
        raise InputError(f"the reference has no variant {target!r}")
    places = reference.places()
    near = reference.variants[abs(places - places[reference.index([target])]) <= min(window, 1 << 35)]
    typed = near[study.dataset.indexes["variant"].get_indexer(near) >= 0]
    own, *others = map(_minor_counts, calls_of(reference, [target, *typed]))
    r = [correlation(np.bincount((3 * own + other)[(own | other) >= 0], minlength=9).reshape(3, 3)) for other in others]
    return {snp: value for snp, value in zip(typed, r, strict=True) if abs(value) >= min_r - 1e-12}


def _minor_counts(calls: np.ndarray) -> np.ndarray:
    return np.where((calls >= 0) & ((calls == 2).sum() > (calls == 0).sum()), 2 - calls, calls)
