"""Exhaustive scans of pairs and triples."""

import math
import time
from collections.abc import Callable, Sequence
from itertools import count, islice, repeat
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from epibeam.checkpoints import Place
from epibeam.data.study import Study
from epibeam.errors import InputError
from epibeam.fingerprints import fingerprint
from epibeam.jobs import Bar, Workers
from epibeam.runtime import jax_settings
from epibeam.scans.sweep import Best, Layout, Piece, Sweep, merge

STATS = ("interaction", "joint")
MAX_TOP, MAX_SETS = 10**6, 10**14
GROWTH = 4  # of each wave of pieces over the last
TRIAL = 1.0  # seconds that are enough for an estimate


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
    checkpoint: Place | None = None,
    client: Any = None,
) -> pd.DataFrame:
    """The `top` pairs or triples by a likelihood-ratio χ², on the people who have all of a set's calls.

    `stat="joint"` tests the full genotype table against no association, and `"interaction"` tests it against every
    lower-order term. A set has one member in `snps` and the rest in `against`; each defaults to every variant.
    With covariates or strata the statistics are exact, but the sets come from an approximate screen.

    `on_estimate` is called early in a scan that lasts, with the number of sets and the seconds still to go.
    `checkpoint` and `client` are as for `fit`.
    The columns are `id1 id2 [id3] statistic df p_value p_adjusted people`; `attrs["sets"]` counts the sets scanned.
    """
    if not isinstance(order, Integral) or order not in (2, 3):
        raise InputError(f"order must be 2 or 3, not {order!r}")
    if stat not in STATS:
        raise InputError(f"stat must be {' or '.join(STATS)}, not {stat!r}")
    chosen = {"snps": _chosen(study, snps), "against": _chosen(study, against)}
    layout = Layout.of(study, int(order), *chosen.values())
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
        Workers(client, checkpoint, task="scan", data=study, order=order, stat=stat, top=top, **chosen) as workers,
        workers.bar(n_sets, name, progress, unit_scale=True) as bar,
    ):
        sweep = Sweep(study, layout, stat, min(int(top), n_sets))
        best = sweep.finish(_run(sweep, workers, bar, on_estimate))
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
    if snps is None:
        return np.arange(study.n_variants)
    return np.unique(study.index([snps] if isinstance(snps, str) else snps))


def _run(sweep: Sweep, workers: Workers, bar: Bar, on_estimate: Callable[[int, float], object] | None) -> Best:
    """In growing waves of pieces, each of which starts from the floor that the earlier ones reached.

    The waves are the same for any workers, so that even the last digits of the statistics are.
    """
    pieces, layout, n_sets = sweep.layout.pieces(), fingerprint(sweep.layout), sweep.layout.n_sets
    lists, listed, seen = [sweep.nothing], 0, 0
    start, seen_before = time.perf_counter(), 0
    for size in (GROWTH**wave for wave in count(1)):
        jobs = zip(islice(pieces, size), repeat(float(sweep.floor(lists[0]))))
        for found in workers.map(_piece, jobs, sweep, key=lambda job: (layout, job)):
            lists.append(found)
            listed, seen = listed + len(found.values) + 1, seen + found.seen
            if listed > sweep.keep:
                lists, listed = [merge(lists, sweep.keep)], 0
            bar.update(found.seen)
            if size == GROWTH or workers.reusing:  # the first wave also compiles, so it says little of the speed
                start, seen_before = time.perf_counter(), seen
            elif on_estimate and (seconds := time.perf_counter() - start) > TRIAL:
                with bar.external_write_mode():
                    on_estimate(n_sets, seconds * (n_sets - seen) / (seen - seen_before))
                on_estimate = None
        lists = [merge(lists, sweep.keep)]
        if seen == n_sets:
            break
    return lists[0]


def _piece(job: tuple[Piece, float], sweep: Sweep) -> Best:
    return sweep.run(*job)
