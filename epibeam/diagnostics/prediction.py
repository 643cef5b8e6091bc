"""What a regression predicts for the study's people, or for new ones."""

import jax
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import expit

from epibeam.data import bits
from epibeam.data.study import Study
from epibeam.diagnostics.effects import by_clique, cells_of, flip
from epibeam.diagnostics.export import InferenceData, as_tree, for_arviz, group, require_fitted
from epibeam.diagnostics.summaries import run_record, stored_draws
from epibeam.errors import InputError
from epibeam.models.regression import fixed_terms, is_flipped

USED = 100  # draws of each chain


def effect_table(idata: InferenceData) -> pd.DataFrame:
    """For each locus and interaction, the effect of each genotype against none of the minor alleles."""
    return _group(idata, "effects").to_dataframe().reset_index(drop=True)


def predict(
    idata: InferenceData,
    study: Study,
    genotypes: Study | pd.DataFrame | None = None,
    *,
    covariates: pd.DataFrame | None = None,
    strata: ArrayLike | None = None,
) -> pd.DataFrame:
    """Each person's `mean` risk, or expected trait, over the posterior, with its 95% interval from `low` to `high`.

    `study` is the one that was fitted. New people's `genotypes` are a study, whose alleles are aligned by name, or a
    table with a column for each variant that counts the same alleles. They need `covariates` and `strata` if the fit
    had those. A clique adds nothing for a person who lacks one of its calls.
    """
    if genotypes is None:
        fixed = fixed_terms(study)
    else:
        people = genotypes.dataset.indexes["person"] if isinstance(genotypes, Study) else genotypes.index
        fixed = _new_terms(study, people, covariates, strata)
    means = _means(idata, study, fixed, study if genotypes is None else genotypes).reshape(-1, len(fixed))
    low, high = np.quantile(means, [0.025, 0.975], axis=0)
    return pd.DataFrame({"mean": means.mean(axis=0), "low": low, "high": high}, fixed.index)


def posterior_predictive(idata: InferenceData, study: Study, *, seed: int = 0) -> InferenceData:
    """The fit with the `trait` in `observed_data`, and in `posterior_predictive` for 100 draws of each chain."""
    means, random, used = _means(idata, study, fixed_terms(study), study), np.random.default_rng(seed), _used(idata)
    if study.trait_kind == "quantitative":
        traits = random.normal(means, _group(idata, "coefficients")["sigma"].to_numpy()[:, used, None])
    else:
        traits = (random.random(means.shape) < means).astype(np.int8)
    tree, people = as_tree(idata).copy(), {"person": study.dataset["person"].to_numpy()}
    sample = {"chain": np.arange(len(means)), "draw": np.arange(len(used))}
    tree["posterior_predictive"] = xr.Dataset({"trait": (("chain", "draw", "person"), traits)}, sample | people)
    tree["observed_data"] = xr.Dataset({"trait": ("person", study.trait)}, people)
    return for_arviz(tree)


def _group(idata: InferenceData, name: str) -> xr.Dataset:
    if name not in idata:
        raise InputError(f"{run_record(idata)['model']} has no {name}; glm has")
    return group(idata, name)


def _used(idata: InferenceData) -> np.ndarray:
    n_draws = _group(idata, "coefficients").sizes["draw"]
    return np.unique(np.arange(USED) * n_draws // USED)


def _means(idata: InferenceData, study: Study, fixed: pd.DataFrame, genotypes: Study | pd.DataFrame) -> np.ndarray:
    """(chain, draw, person)."""
    used = _used(idata)
    coefficients, draws = _group(idata, "coefficients").isel(draw=used), stored_draws(idata)
    require_fitted(idata, study)
    if not np.array_equal(fixed.columns, coefficients["term"]):
        raise InputError("the study is not the one that was fitted: its covariates differ")
    graphs = jax.tree.map(lambda part: part[:, used], draws).graphs()
    sums = np.concatenate(coefficients["fixed"].to_numpy()) @ fixed.to_numpy().T
    cliques = by_clique(graphs, np.concatenate(coefficients["cell_effect"].to_numpy()))
    needed = np.unique([variant for members in cliques for variant in members]).astype(int)
    calls = flip(_calls(study, needed, genotypes), is_flipped(study)[needed])
    for members, (rows, effects) in cliques.items():
        cells = cells_of(calls[np.searchsorted(needed, members)])
        sums[rows] += np.where(cells >= 0, effects[:, cells], 0)
    return (sums if "sigma" in coefficients else expit(sums)).reshape(-1, len(used), len(fixed))


def _calls(study: Study, needed: np.ndarray, genotypes: Study | pd.DataFrame) -> np.ndarray:
    """(needed variant, person), counting the study's alleles."""
    ids = study.variants[needed]
    if isinstance(genotypes, pd.DataFrame):
        if absent := [name for name in ids if name not in genotypes]:
            raise InputError(f"the genotypes lack {len(absent)} variants that the fit uses, such as {absent[0]!r}")
        calls = genotypes[ids].fillna(bits.MISSING).to_numpy().T
        if not np.isin(calls, (bits.MISSING, 0, 1, 2)).all():
            raise InputError("genotypes must be 0, 1 or 2, or -1 or NaN for a missing call")
        return calls.astype(np.int8)
    index = genotypes.index(ids)
    ours, theirs = (
        np.array([dataset[name].to_numpy()[at] for name in ("allele", "other_allele")])
        for dataset, at in ((study.dataset, needed), (genotypes.dataset, index))
    )
    same, swapped = (((ours == other) | (ours == ".") | (other == ".")).all(axis=0) for other in (theirs, theirs[::-1]))
    if not (same | swapped).all():
        raise InputError(f"{ids[np.argmin(same | swapped)]!r} has other alleles than in the study that was fitted")
    return flip(bits.unpack(genotypes.packed[index], genotypes.n_people), ~same)


def _new_terms(
    study: Study, people: pd.Index, covariates: pd.DataFrame | None, strata: ArrayLike | None
) -> pd.DataFrame:
    terms = pd.DataFrame(0.0, people, fixed_terms(study).columns).assign(intercept=1.0)
    n_covariates = study.covariates.shape[1]
    if n_covariates:
        if covariates is None or len(covariates) != len(people):
            raise InputError(f"the fit has covariates, so give them with a row for each of the {len(people)} people")
        by_id = people.is_unique and covariates.index.is_unique and people.isin(covariates.index).all()
        terms.iloc[:, 1 : 1 + n_covariates] = study.code_covariates(covariates.loc[people] if by_id else covariates)
    if len(levels := terms.columns[1 + n_covariates :]):
        given = levels.get_indexer([f"stratum={name}" for name in np.ravel([] if strata is None else strata)])
        if len(given) != len(people) or (given < 0).any():
            raise InputError(f"the fit has strata, so give one of them for each of the {len(people)} people")
        terms.iloc[:, 1 + n_covariates :] = np.eye(len(levels))[given]
    return terms
