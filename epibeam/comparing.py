"""`compare`: several models on one study."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from epibeam.checkpoints import within
from epibeam.data.panel import Panel
from epibeam.data.study import Study
from epibeam.diagnostics.loci import LISTED, any_of, find_loci
from epibeam.diagnostics.summaries import run_record, stored_draws, variant_table
from epibeam.errors import InputError
from epibeam.fitting import fit
from epibeam.inference.draws import Draws
from epibeam.inference.search import one_study
from epibeam.models.model import Model
from epibeam.runtime import jax_settings

PLACE = ("chrom", "start", "end", "lead")


def compare(study: Study, models: Sequence[Model] | Mapping[str, Model], **options: Any) -> xr.Dataset:
    """Fit each model with `fit`'s options, and set the results side by side along `model`.

    The result has `pip`, `p_joint` and `mcse` by `variant`; `locus_pip` and `locus_p_joint` by `locus`; and
    `converged` and `seconds`. The loci come from all draws together, and some model gives each 0.1 or more.
    """
    named = models if isinstance(models, Mapping) else {model.name: model for model in models}
    if not 0 < len(named) == len(models):
        raise InputError("compare needs models with different names; give them as {name: model}")
    checkpoint = options.pop("checkpoint", None)
    with one_study():
        fits = [fit(study, model, checkpoint=within(checkpoint, name), **options) for name, model in named.items()]
    draws, tables, records = [*map(stored_draws, fits)], [*map(variant_table, fits)], [*map(run_record, fits)]

    pooled = Draws.join([d._replace(ties=d.ties[:, :, :0]) for d in draws], axis=1)
    with jax_settings():
        loci = find_loci(study, Panel.of(study), pooled, LISTED * min(d.shape[1] for d in draws) / pooled.shape[1])
    groups = [np.flatnonzero(loci.of_variant == number) for number in loci.table["locus"]]
    pip, p_joint = (
        np.array([any_of(d.indicators(study.n_variants, joint=joint), groups).toarray().mean(axis=0) for d in draws])
        for joint in (False, True)
    )
    listed = pip.max(axis=0) >= LISTED

    arrays: dict[str, Any] = {
        name: (("model", "variant"), np.array([table[name] for table in tables])) for name in ("pip", "p_joint", "mcse")
    }
    arrays["locus_pip"] = ("model", "locus"), pip[:, listed]
    arrays["locus_p_joint"] = ("model", "locus"), p_joint[:, listed]
    arrays["converged"] = "model", [record["converged"] for record in records]
    arrays["seconds"] = "model", [sum(record["timings"].values()) for record in records]
    coords = {"model": list(named), "variant": study.variants, "locus": np.arange(listed.sum()) + 1}
    return xr.Dataset(arrays, coords | {name: ("locus", loci.table[name].to_numpy()[listed]) for name in PLACE})


def comparison_table(comparison: xr.Dataset) -> pd.DataFrame:
    """A row for each locus and model of `compare`'s result."""
    values = {"locus_pip": "pip", "locus_p_joint": "p_joint", "converged": "converged", "seconds": "seconds"}
    table = comparison[list(values)].to_dataframe(["locus", "model"]).reset_index()
    return table[["locus", *PLACE, "model", *values]].rename(columns=values)
