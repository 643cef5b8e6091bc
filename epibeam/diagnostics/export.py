"""A fit as ArviZ data. This is the one module that knows ArviZ 0.23 from 1.x."""

import json
from os import PathLike
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr

from epibeam.data.study import Study
from epibeam.diagnostics.convergence import estimate
from epibeam.diagnostics.loci import Loci
from epibeam.diagnostics.modules import module_counts
from epibeam.errors import InputError
from epibeam.graphs.structure import Structure
from epibeam.inference.draws import Draws, pair_frequencies

InferenceData = Any  # arviz.InferenceData under ArviZ 0.23, and xarray.DataTree under 1.x

FORMAT = 1
TRACES = 38  # with the two scalars, the 40 panels that ArviZ draws by default
ALWAYS_TRACED = 0.1
LISTED_PAIR = 0.01
FIXED_WIDTH = 100  # netCDF compresses text only at a fixed width, which one long allele would make too dear


def export(
    study: Study,
    structure: Structure,
    draws: Draws,
    hyperparameters: dict[str, np.ndarray],
    further: dict[str, np.ndarray],
    loci: Loci,
    record: dict[str, Any],
    effects: tuple[xr.Dataset, pd.DataFrame] | None = None,
) -> InferenceData:
    """`hyperparameters` are by chain and draw, and the model's `further` results by variant."""
    n_chains, n_draws = draws.shape
    found = estimate(draws.indicators(study.n_variants), n_chains)
    p_joint = draws.indicators(study.n_variants, joint=True).sum(axis=0) / (n_chains * n_draws)
    columns = {"pip": found.mean, "p_marginal": found.mean - p_joint, "p_joint": p_joint, "mcse": found.mcse}
    columns |= {"r_hat": found.r_hat, "ess": found.ess, "locus": loci.of_variant} | further
    variants = xr.Dataset({name: ("variant", v) for name, v in columns.items()}, study.dataset["variant"].coords)

    pairs, p_pair = pair_frequencies(draws.variants, draws.links)
    best = np.argsort(-p_pair, kind="stable")[: (p_pair > LISTED_PAIR).sum()]
    ids = study.variants[pairs[best]]
    pair_table = pd.DataFrame({"id1": ids[:, 0], "id2": ids[:, 1], "p_pair": p_pair[best]})

    sample = ("chain", "draw")
    coords = {"chain": np.arange(n_chains), "draw": np.arange(n_draws)}
    graphs = xr.Dataset(
        {"member": ((*sample, "slot"), draws.variants), "links": ((*sample, "slot", "other_slot"), draws.links)},
        coords,
        {"roles": " ".join(structure.roles), "kinds": " ".join(structure.kinds)},
    )
    if draws.ties.size:
        graphs["ties"] = (*sample, "tie", "end"), draws.ties
        hyperparameters = module_counts(draws, study.n_variants) | hyperparameters
    vital = (found.mean >= ALWAYS_TRACED) | np.isin(np.arange(study.n_variants), study.index(loci.table["lead"]))
    room = TRACES - sum(values[0, 0].size for values in hyperparameters.values())
    traced = np.sort(np.argsort(-(found.mean + vital), kind="stable")[: max(room, vital.sum(), 1)])
    posterior = xr.Dataset(
        {
            "log_posterior": (sample, draws.log_posterior),
            "size": (sample, draws.size),
            "included": indicator_traces(graphs, variants, traced),
        },
        attrs={"inference_library": "epibeam", "epibeam_format": FORMAT, "run": json.dumps(record)},
    )
    for name, values in hyperparameters.items():
        posterior[name] = (*sample, *(f"{name}_dim_{axis}" for axis in range(values.ndim - 2))), values
    groups = {"posterior": posterior, "graphs": graphs, "variants": variants}
    groups |= {"pairs": _from_frame(pair_table, "pair"), "loci": _from_frame(loci.table, "row")}
    if effects is not None:
        groups |= {"coefficients": effects[0].assign_coords(coords), "effects": _from_frame(effects[1], "effect_row")}
    if len(study.dropped):
        groups["dropped"] = _from_frame(study.dropped, "dropped_variant")
    return for_arviz(xr.DataTree.from_dict(groups))


def indicator_traces(graphs: xr.Dataset, variants: xr.Dataset, index: np.ndarray) -> xr.DataArray:
    """(chain, draw, variant) int8: whether each of these variants is associated."""
    member = graphs["member"].to_numpy()
    distinct, columns = np.unique(index, return_inverse=True)
    chain, draw, _ = where = np.nonzero(np.isin(member, distinct))
    included = np.zeros((*member.shape[:2], len(distinct)), np.int8)
    included[chain, draw, np.searchsorted(distinct, member[where])] = 1
    coords = {"chain": graphs["chain"], "draw": graphs["draw"], "variant": variants["variant"].to_numpy()[index]}
    return xr.DataArray(included[..., columns], coords, ("chain", "draw", "variant"), name="included")


def group(idata: InferenceData, name: str) -> xr.Dataset:
    return idata[name].to_dataset() if isinstance(idata, xr.DataTree) else idata[name]


def require_fitted(idata: InferenceData, study: Study) -> None:
    if not np.array_equal(study.variants, group(idata, "variants")["variant"]):
        raise InputError("the study is not the one that was fitted: its variants differ")


def as_tree(idata: InferenceData) -> xr.DataTree:
    return idata if isinstance(idata, xr.DataTree) else idata.to_datatree()


def as_netcdf(idata: InferenceData) -> memoryview:
    """The content of `posterior.nc`, with the draws and the table of variants compressed."""

    def encoding(array: xr.Variable) -> dict[str, Any]:
        is_text = array.dtype.kind in "OU"
        if is_text and max(map(len, array.to_numpy().tolist())) > FIXED_WIDTH:
            return {}
        return {"zlib": True, "complevel": 1} | ({"dtype": "S1"} if is_text else {})

    tree = as_tree(idata)
    large = {
        f"/{name}": {n: encoding(v) for n, v in group(tree, name).variables.items()} for name in ("graphs", "variants")
    }
    return tree.to_netcdf(engine="h5netcdf", encoding=large)


def load(path: str | PathLike[str]) -> InferenceData:
    """Open a `posterior.nc`."""
    try:
        with xr.open_datatree(path, engine="h5netcdf") as tree:
            tree.load()
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be opened as netCDF ({error})") from error
    version = tree["posterior"].attrs.get("epibeam_format") if "posterior" in tree else None
    if version is None:
        raise InputError(f"{path}: not a result of epibeam")
    if version > FORMAT:
        raise InputError(f"{path}: it has format {version}, and this epibeam reads up to {FORMAT}; upgrade epibeam")
    return for_arviz(tree)


def _from_frame(frame: pd.DataFrame, dimension: str) -> xr.Dataset:
    def values(column: pd.Series) -> np.ndarray:
        return column.to_numpy(None if pd.api.types.is_numeric_dtype(column) else str)

    return xr.Dataset({name: (dimension, values(column)) for name, column in frame.items()})


def for_arviz(tree: xr.DataTree) -> InferenceData:
    return az.from_datatree(tree) if az.__version__.startswith("0.") else tree
