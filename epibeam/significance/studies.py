"""Exact tests of many sets of SNPs in a study, adjusted for their number."""

from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from tqdm import tqdm

from epibeam.data.study import Study
from epibeam.errors import InputError
from epibeam.significance.counting import ID_COLUMNS, Sets, count_table, listed_sets, require_testable
from epibeam.significance.nulls import AXES, Null, null_model
from epibeam.significance.ranking import rank_variants
from epibeam.significance.tables import run_tests

MAX_SETS = 1_000_000
COLUMNS = ["chi2", "p_value", "p_error", "method", "p_adjusted", "n_tests", "df", "n", "r2", "note"]


def exact_tests(
    study: Study,
    sets: Sets,
    *,
    null: str | ArrayLike | None = None,
    method: str = "auto",
    n_tests: int | None = None,
    seed: int = 0,
    progress: bool = False,
) -> pd.DataFrame:
    """`exact_test` for each pair or triple, least p-value first, with `p_adjusted` = min(1, `n_tests` × p).

    A list of sets is taken as chosen without these data, so `n_tests` defaults to its length. A DataFrame with the
    columns id1, id2 and perhaps id3 is taken as the hits of a search, so it defaults to all such sets in the study.
    """
    require_testable(study)
    ids = listed_sets(study, sets)
    order = ids.shape[1]
    if n_tests is None:
        n_tests = comb(study.n_variants, order) if isinstance(sets, pd.DataFrame) else len(ids)
    if n_tests < len(ids):
        raise InputError(f"the number of tests to adjust for is {n_tests}, but {len(ids)} sets are tested")
    _check_count(len(ids))
    _, strata = study.stratum_codes()
    tables = (count_table(study, snps, strata) for snps in ids)
    results = run_tests(tables, _null(study, null, order), method, seed)
    tests = pd.DataFrame(tqdm(results, total=len(ids), unit="test", delay=1, leave=False, disable=not progress))
    tests["p_adjusted"], tests["n_tests"] = np.minimum(tests["p_value"] * float(n_tests), 1), n_tests
    table = pd.DataFrame(ids, columns=ID_COLUMNS[:order]).join(tests[COLUMNS])
    return table.sort_values("p_value", kind="stable", ignore_index=True)


def two_stage(
    study: Study,
    *,
    top: int = 10,
    order: int | None = None,
    null: str | ArrayLike | None = None,
    method: str = "auto",
    seed: int = 0,
    progress: bool = False,
) -> pd.DataFrame:
    """`exact_tests` of all pairs, or triples, of the `top` SNPs of `rank_variants`.

    The ranking reads each SNP's table against the trait. A null that fixes those tables is conditioned on it, and
    is adjusted for the sets tested. Any other null is adjusted for all sets in the study. `order` defaults to 2, or
    to 3 if the null names Z.
    """
    require_testable(study)
    if order is None:
        order = 3 if isinstance(null, str) and "Z" in null.upper() else 2
    if order not in (2, 3):
        raise InputError(f"the order must be 2 or 3, not {order}")
    if min(top, study.n_variants) < order:
        raise InputError(f"sets of {order} need {order} SNPs, but top is {top} and the study has {study.n_variants}")
    _check_count(comb(min(top, study.n_variants), order))
    model = _null(study, null, order)
    conditioned = all(model.fixes(f"{snp}D") for snp in AXES[order + 1][:-1])
    sets = combinations(rank_variants(study, top=top)["id"], order)
    n_tests = None if conditioned else comb(study.n_variants, order)
    return exact_tests(study, sets, null=null, method=method, n_tests=n_tests, seed=seed, progress=progress)


def _null(study: Study, null: str | ArrayLike | None, order: int) -> Null:
    return null_model(null, (*(3,) * order, len(study.state_names)))


def _check_count(n_sets: int) -> None:
    if n_sets > MAX_SETS:
        raise InputError(f"{n_sets:,} exact tests are asked for, and the limit is {MAX_SETS:,}; scan first")
