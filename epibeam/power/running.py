"""`run`: designs × methods × replicates."""

from collections.abc import Callable, Mapping, Sequence
from inspect import signature
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, Protocol
from zlib import crc32

import numpy as np
import xarray as xr

from epibeam.data.study import Study
from epibeam.errors import InputError
from epibeam.fingerprints import fingerprint
from epibeam.fitting import check_options
from epibeam.jobs import map_jobs
from epibeam.models.model import Model
from epibeam.power.findings import Method, Posterior, Snps
from epibeam.power.measures import measure
from epibeam.power.trial import Trial
from epibeam.simulate.truth import Truth

Drawn = tuple[Study, Truth | Sequence[Snps]]

MOST_REPLICATES = 100_000
KEPT_BYTES = 1 << 30  # of one design's studies, for its next method


class Design(Protocol):
    def draw(self, seed: int) -> Drawn:
        """A study with its truth, or with its sets of variants that act together."""


def run(
    designs: Mapping[str, Design],
    methods: Mapping[str, Model | Method],
    *,
    replicates: int | Mapping[str, int] = 50,
    seed: int = 0,
    window: int = 5000,
    pair_window: int = 50_000,
    level: float = 0.05,
    checkpoint: str | PathLike[str] | None = None,
    client: Any = None,
    progress: bool = False,
) -> xr.Dataset:
    """Try each method on the same studies of each design, and give the measures of docs/power.md with intervals.

    A method is a model, or a function from a study and a seed to `Findings`. `replicates` may name a number for each
    method. A causal variant is captured within `window` base pairs, and a pair within `pair_window`. `level` is
    family-wise. The `checkpoint` folder keeps finished replicates for a later call, which may add designs, methods or
    replicates, or change the measures' options. `client` is a Dask client.
    """
    check_options(seed=seed)
    _check_named("designs", designs, "have a method draw(seed)", lambda design: hasattr(design, "draw"))
    _check_named("methods", methods, "be a Model or a function of a study and a seed", _is_method)
    counts: Mapping[str, Any] = replicates if isinstance(replicates, Mapping) else dict.fromkeys(methods, replicates)
    counts = {name: counts.get(name) for name in methods}
    for name, count in counts.items():
        if not (isinstance(count, Integral) and 1 <= int(count) <= MOST_REPLICATES):
            raise InputError(f"replicates must be a whole number from 1 to {MOST_REPLICATES:,}, not {count} for {name}")
    if not (window >= 0 and pair_window >= 0 and 0 < level < 1):
        raise InputError("window and pair_window must be 0 or more, and level must be between 0 and 1")

    # The name enters the seeds so that designs are independent, and can be pooled.
    streams = (np.random.SeedSequence([seed, crc32(str(name).encode())]) for name in designs)
    seeds = [stream.generate_state(max(counts.values())) for stream in streams]
    table = []
    for (design_name, design), own in zip(designs.items(), seeds, strict=True):
        row = []
        drawn: dict[int, Drawn] | None = None if client or len(methods) == 1 else {}
        for name, given in methods.items():
            method = Posterior(given) if isinstance(given, Model) else given
            identity = {"design": design, "analysis": method, "names": (design_name, name), "seed": seed}
            texts = map_jobs(
                _trial,
                own[: counts[name]].tolist(),
                *(design, method, drawn),
                client=client,
                checkpoint=None if checkpoint is None else Path(checkpoint, fingerprint(identity)),
                identity=identity,
                progress=progress,
                unit=f"studies ({design_name}, {name})",
            )
            row.append(measure([Trial.from_json(text) for text in texts], window, pair_window, level))
        table.append(row)
    # Methods lie along `analysis`, since `method` is a keyword of xarray's `sel`.
    result = xr.combine_nested(table, ["design", "analysis"], join="outer", data_vars="all", coords="minimal")
    causal = list(dict.fromkeys(name for row in table for name in row[0]["snp"].to_numpy()))
    result = result.reindex(snp=causal, partner=causal).transpose("design", "analysis", ...)
    result = result.assign_coords(design=list(designs), analysis=list(methods))
    result["seed"] = ("design", "replicate"), np.array(seeds, np.int64)
    return result.assign_attrs(window=window, pair_window=pair_window, level=level)


def _trial(seed: int, design: Design, method: Method, drawn: dict[int, Drawn] | None) -> str:
    study, truth = drawn[seed] if drawn and seed in drawn else design.draw(seed)
    if drawn is not None and len(drawn) * study.packed.nbytes < KEPT_BYTES:
        drawn[seed] = study, truth
    return Trial.of(study, truth, method(study, seed ^ 1)).to_json()


def _is_method(given: Any) -> bool:
    try:
        return isinstance(given, Model) or bool(signature(given).bind("study", "seed"))
    except TypeError:
        return False


def _check_named(what: str, given: object, must: str, fits: Callable[[Any], bool]) -> None:
    if not (isinstance(given, Mapping) and given):
        raise InputError(f"{what} must be a dict of one or more, by name")
    for name, value in given.items():
        if not fits(value):
            raise InputError(f"{what}: {name} must {must}, and is a {type(value).__name__}")
