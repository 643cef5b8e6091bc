"""Exact tests of tables of counts."""

from collections.abc import Iterable, Iterator
from itertools import combinations, islice
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from epibeam.errors import MAX_SEED, InputError, whole
from epibeam.runtime import jax_settings
from epibeam.significance.bases import basis_of
from epibeam.significance.enumeration import enumerate_tail, fits, is_alone
from epibeam.significance.fibre import Fibre
from epibeam.significance.metropolis import CHAINS, DRAWS, WARMUP, walk_chi2, walk_p_value
from epibeam.significance.nulls import AXES, Null, null_model
from epibeam.significance.sampling import SMALLEST_P, sample_tail
from epibeam.significance.tree import Tree

METHODS = ("auto", "enumerate", "sample", "walk")
# In inner nodes of the tree. Up to CHEAP × df², enumerating takes about as long as sampling.
CHEAP, MOST_CHEAP, AFFORDABLE = 1500, 400_000, 200_000_000
MAX_PEOPLE = 10_000_000
MAX_DRAWS = 1 << 28
WALKED_TOGETHER = 64
ROUGH = 0.2


class ExactTest(NamedTuple):
    """`p_error` is the standard error of `p_value`, and 0 where the method is "enumerate" or "none".

    `df` is the fibre's dimension, `n` the people counted, and `r2` the largest r² between two of the SNPs. `note`
    says why there was nothing to test, or that `p_value` is rough or only an upper bound.
    """

    chi2: float
    p_value: float
    p_error: float
    method: str
    df: int
    n: int
    r2: float
    note: str


def exact_test(
    table: ArrayLike,
    *,
    null: str | ArrayLike | None = None,
    method: str = "auto",
    stratified: bool = False,
    seed: int = 0,
) -> ExactTest:
    """The chance, on the table's fibre, of a Pearson χ² at least as large as the table's own.

    `table[i, j, k]` or `table[i, j, l, k]` counts the people with those genotypes and trait state k. If `stratified`,
    or if it has a dimension `stratum`, a first axis runs over strata. `null` is a name or a (statistic, cell) design
    matrix, and by default fixes every margin short of the whole table. `method` is "enumerate", "sample", "walk", or
    "auto" for the cheaper of the first two.
    """
    counts = _counts(table) if stratified or _has_strata(table) else _counts(table)[None]
    return next(run_tests([counts], null_model(null, counts.shape[1:]), method, seed))


def walk(
    tables: ArrayLike | xr.DataArray,
    *,
    null: str | ArrayLike | None = None,
    stratified: bool = False,
    chains: int = CHAINS,
    draws: int = DRAWS,
    warmup: int = WARMUP,
    seed: int = 0,
) -> Any:
    """The paper's walk on the fibres of (table, ...) counts, such as `count_tables` gives, as InferenceData.

    `posterior` has `chi2` (chain, draw, table). The group `tests` has each table's observed `chi2`, `p_value` and
    `p_error`. If `stratified`, or if the tables have a dimension `stratum`, their second axis runs over strata.
    """
    from epibeam.diagnostics.export import for_arviz

    counts = _counts(tables)
    counts = counts if stratified or _has_strata(tables) else counts[:, None]
    model = null_model(null, counts.shape[2:])
    if chains < 1 or draws < 100 or warmup < 0 or len(counts) * chains * draws > MAX_DRAWS:
        raise InputError(f"a walk needs a chain or more, each of 100 draws or more, and at most {MAX_DRAWS:,} in all")
    whole("seed", seed, 0, MAX_SEED)
    fibres = [_fibres(table, model) for table in counts]
    with jax_settings():
        chi2 = walk_chi2(fibres, basis_of(model).moves, chains, draws, warmup, seed)
    observed = [sum(fibre.chi2 for fibre in strata) for strata in fibres]
    p_value, p_error = zip(*map(walk_p_value, chi2, observed), strict=True)
    labels = {"table": tables[tables.dims[0]].data if isinstance(tables, xr.DataArray) else np.arange(len(counts))}
    posterior = xr.Dataset(
        {"chi2": (("chain", "draw", "table"), chi2.transpose(1, 2, 0))},
        {"chain": np.arange(chains), "draw": np.arange(draws), **labels},
        {"inference_library": "epibeam", "null": model.name},
    )
    columns = {"chi2": observed, "p_value": p_value, "p_error": p_error}
    tests = xr.Dataset({name: ("table", list(values)) for name, values in columns.items()}, labels)
    return for_arviz(xr.DataTree.from_dict({"posterior": posterior, "tests": tests}))


def run_tests(tables: Iterable[np.ndarray], null: Null, method: str, seed: int) -> Iterator[ExactTest]:
    """Test (stratum, ...) tables."""
    if method not in METHODS:
        raise InputError(f"the method {method!r} is not one of {', '.join(METHODS)}")
    whole("seed", seed, 0, MAX_SEED)
    moves = basis_of(null).moves if method == "walk" else None
    tables = iter(tables)
    while batch := list(islice(tables, 1 if moves is None else WALKED_TOGETHER)):
        fibres = [_fibres(table, null) for table in batch]
        with jax_settings():
            walked = [None] if moves is None else walk_chi2(fibres, moves, CHAINS, DRAWS, WARMUP, seed)
            results = [_test(*each, method, seed) for each in zip(batch, fibres, walked, strict=True)]
        yield from results


def correlation(table: np.ndarray) -> float:
    """Pearson's r between the row and column numbers of a two-way table of counts; 0 if either is constant."""
    n, (x, y) = max(table.sum(), 1), np.indices(table.shape)
    x, y = x - (table * x).sum() / n, y - (table * y).sum() / n
    spread = (table * x**2).sum() * (table * y**2).sum()
    return float((table * x * y).sum() / np.sqrt(spread)) if spread else 0.0


def _test(table: np.ndarray, fibres: list[Fibre], walked: np.ndarray | None, method: str, seed: int) -> ExactTest:
    chi2, df = sum(fibre.chi2 for fibre in fibres), sum(len(fibre.levels) for fibre in fibres)
    pooled = table.sum(axis=0)
    facts = df, int(pooled.sum()), _largest_r2(pooled)
    if df == 0 or is_alone(tree := Tree.of(fibres)):
        return ExactTest(chi2, 1.0, 0.0, "none", *facts, _why_alone(pooled))
    if walked is not None:
        p, error = walk_p_value(walked, chi2)
        return ExactTest(chi2, p, error, "walk", *facts, "")
    if method != "sample" and fits(tree, min(CHEAP * df**2, MOST_CHEAP) if method == "auto" else AFFORDABLE):
        method, log_p, error = "enumerate", enumerate_tail(tree), 0.0
    elif method == "enumerate":
        raise InputError("a fibre is too large to enumerate; the default method samples it")
    else:
        method, (log_p, error) = "sample", sample_tail(tree, np.random.default_rng(seed))
    p = float(np.clip(np.exp(log_p), SMALLEST_P, 1))
    note = f"p is below {SMALLEST_P}" if p == SMALLEST_P else "p is rough: the sampler hit its limit" * (error > ROUGH)
    return ExactTest(chi2, p, p * error, method, *facts, note)


def _why_alone(table: np.ndarray) -> str:
    if table.sum() == 0:
        return "nobody has every call"
    for axis, letter in enumerate(AXES.get(table.ndim, "")):
        if np.count_nonzero(np.moveaxis(table, axis, 0).reshape(table.shape[axis], -1).sum(axis=1)) == 1:
            return "the trait has one state" if letter == "D" else f"SNP {axis + 1} has one genotype"
    return "no other table has these margins"


def _largest_r2(table: np.ndarray) -> float:
    axes = range(table.ndim)
    return max(
        (correlation(table.sum(axis=tuple(set(axes) - set(pair)))) ** 2 for pair in combinations(axes[:-1], 2)),
        default=float("nan"),
    )


def _fibres(table: np.ndarray, null: Null) -> list[Fibre]:
    if table.sum() > MAX_PEOPLE:
        raise InputError(f"a table counts {table.sum():,} people, and the limit is {MAX_PEOPLE:,}")
    return [Fibre.of(stratum.ravel(), null.design) for stratum in table]


def _counts(table: ArrayLike) -> np.ndarray:
    try:
        counts = np.asarray(table, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"a table must be a rectangular array of counts: {error}") from error
    if (
        counts.size == 0
        or counts.ndim == 0
        or not ((counts >= 0) & (counts < 2**40) & (counts == counts.round())).all()
    ):
        raise InputError("a table must be an array of whole numbers, none of them negative")
    return counts.astype(np.int64)


def _has_strata(table: ArrayLike) -> bool:
    return isinstance(table, xr.DataArray) and "stratum" in table.dims
