"""Exhaustive scans of pairs and triples."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from numbers import Integral

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from epibeam.data.study import Study
from epibeam.errors import InputError
from epibeam.runtime import jax_settings, on_all_cores
from epibeam.scans.sweep import Best, Layout, Piece, Sweep, merge

STATS = ("interaction", "joint")
MAX_TOP, MAX_SETS = 10**6, 10**14
WAVE = 128  # the most pieces that run between two merges
TRIAL = 0.5  # seconds of a wave that are enough for an estimate


def scan(
    study: Study,
    *,
    order: int = 2,
    stat: str = "interaction",
    top: int = 100,
    snps: Sequence[str] | None = None,
    against: Sequence[str] | None = None,
    progress: bool = False,
    on_estimate: Callable[[int, float], object] | None = None,
) -> pd.DataFrame:
    """The `top` pairs or triples by a likelihood-ratio χ², on the people who have all of a set's calls.

    `stat="joint"` tests the full genotype table against no association, and `"interaction"` tests it against every
    lower-order term. A set has one member in `snps` and the rest in `against`; each defaults to every variant.
    With covariates or strata the statistics are exact, but the sets come from an approximate screen.

    `on_estimate` is called early in a scan that lasts, with the number of sets and the seconds still to go.
    The columns are `id1 id2 [id3] statistic df p_value p_adjusted people`; `attrs["sets"]` counts the sets scanned.
    """
    if not isinstance(order, Integral) or order not in (2, 3):
        raise InputError(f"order must be 2 or 3, not {order!r}")
    if stat not in STATS:
        raise InputError(f"stat must be {' or '.join(STATS)}, not {stat!r}")
    layout = Layout.of(study, int(order), _chosen(study, snps), _chosen(study, against))
    n_sets, name = layout.n_sets, "pairs" if order == 2 else "triples"
    if n_sets == 0:
        raise InputError(f"there are no {name} to scan: too few different SNPs were given")
    if n_sets > MAX_SETS:
        raise InputError(f"there are {n_sets:.1e} {name}, and the limit is {MAX_SETS:.0e}; choose some SNPs to scan")
    if not isinstance(top, Integral) or top < 1 or min(top, n_sets) > MAX_TOP:
        raise InputError(f"top must be a whole number from 1 to {MAX_TOP:,}, not {top!r}")

    with (
        jax_settings(),
        threadpool_limits(1, "blas"),  # its threads slow these small fits, tenfold on a busy machine
        tqdm(total=n_sets, unit=f" {name}", unit_scale=True, leave=False, disable=not progress) as bar,
    ):
        sweep = Sweep(study, layout, stat, min(int(top), n_sets))
        best = sweep.finish(_run(sweep, bar, on_estimate))
        df, people = sweep.ratios.df_and_people(best.sets)
    statistic = best.values * (df > 0)
    p_value = np.maximum(_chi2_tail(statistic, df), np.finfo(float).tiny)
    table = pd.DataFrame({f"id{i}": study.variants[members] for i, members in enumerate(best.sets.T, 1)})
    table = table.assign(statistic=statistic, df=df, p_value=p_value, p_adjusted=np.minimum(p_value * n_sets, 1))
    table = table.assign(people=people).sort_values("statistic", ascending=False, kind="stable", ignore_index=True)
    table.attrs["sets"] = n_sets
    return table


def _chi2_tail(statistic: np.ndarray, df: np.ndarray) -> np.ndarray:
    """As a finite sum for whole df, since importing SciPy's would take a twentieth of a short scan's time."""
    half = np.maximum(statistic / 2, 1e-300)
    tail = np.where(df % 2, np.vectorize(math.erfc)(np.sqrt(half)), df == 0)
    for twice in range(df.max() - 1):
        term = np.exp(twice / 2 * np.log(half) - half - math.lgamma(twice / 2 + 1))
        tail += term * ((twice % 2 == df % 2) & (twice < df - 1))
    return np.minimum(tail, 1)


def _chosen(study: Study, snps: Sequence[str] | None) -> np.ndarray:
    return np.arange(study.n_variants) if snps is None else study.index([snps] if isinstance(snps, str) else snps)


def _run(sweep: Sweep, bar: tqdm, on_estimate: Callable[[int, float], object] | None) -> Best:
    """In growing waves of pieces, each of which starts from the floor that the earlier ones reached."""

    def run(piece: Piece, floor: float) -> Best:
        found = sweep.run(piece, floor)
        bar.update(found.seen)
        return found

    pieces, size = sweep.layout.pieces(), 2
    best = run(next(pieces), -1.0)  # it also compiles, so it says little of the speed
    while wave := list(islice(pieces, size)):
        start, seen = time.perf_counter(), best.seen
        best = merge([best, *on_all_cores(partial(run, floor=sweep.floor(best)), wave)], sweep.keep)
        if on_estimate and (seconds := time.perf_counter() - start) > TRIAL:
            with bar.external_write_mode():
                on_estimate(sweep.layout.n_sets, seconds * (sweep.layout.n_sets - best.seen) / (best.seen - seen))
            on_estimate = None
        size = min(2 * size, WAVE)
    return best
