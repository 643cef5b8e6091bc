"""P-values for the modules of a fit, by the two methods of Tang et al. (2009)."""

from dataclasses import replace
from math import comb

import numpy as np
import pandas as pd
from scipy.special import chdtrc
from tqdm import trange

from epibeam.data.study import Study
from epibeam.diagnostics.export import InferenceData, group
from epibeam.diagnostics.modules import find_modules
from epibeam.diagnostics.summaries import module_table, run_record
from epibeam.errors import InputError
from epibeam.fitting import check_options
from epibeam.inference.adapt import Kin
from epibeam.inference.chains import Chains
from epibeam.models.model import Model
from epibeam.runtime import jax_settings
from epibeam.significance.counting import count_table

DRAWS = 128  # of one chain, for each permutation
MOST_TESTED = 10  # variants in a χ² table


def permutation_test(
    idata: InferenceData, study: Study, model: Model, *, permutations: int = 1000, seed: int = 0, progress: bool = False
) -> pd.DataFrame:
    """Each module of a fit, against the likeliest modules when the trait is shuffled within strata.

    `study` and `model` are those that were fitted. `p_value` compares a module with those of its own size, and
    `p_adjusted` with those of any size. Covariates move with the trait.
    """
    check_options(permutations=permutations, seed=seed)
    if model.name != run_record(idata)["model"]:
        raise InputError(f"the fit is of {run_record(idata)['model']}, not of {model.name}")
    modules, random = _modules(idata, study), np.random.default_rng(seed)
    stratum, exceeded = study.stratum_codes()[1], np.zeros((2, len(modules)))
    kin: Kin = {}
    with jax_settings():
        for _ in trange(permutations * (len(modules) > 0), unit=" permutations", leave=False, disable=not progress):
            order = np.empty(study.n_people, int)
            order[np.argsort(stratum, kind="stable")] = np.lexsort((random.random(study.n_people), stratum))
            moved = {name: study.dataset[name].variable[order] for name in ("trait", "covariates")}
            shuffled = replace(study, dataset=study.dataset.assign(moved))
            chains = Chains(shuffled, model, 1, int(random.integers(1 << 62)), lambda _: None, kin)
            chains.warm_up(rounds=1)
            found = find_modules(chains.sample(DRAWS, until_spent=1), study.variants).query("kind == 'epistatic'")
            best = found.groupby("size")["p_cores"].max()
            rivals = best.reindex(modules["size"], fill_value=0).to_numpy(), best.to_numpy().max(initial=0)
            exceeded += [rival >= modules["p_cores"].to_numpy() for rival in rivals]
    p_value, p_adjusted = (1 + exceeded) / (1 + permutations)
    return modules.assign(p_value=p_value, p_adjusted=p_adjusted)


def select_test_correct(idata: InferenceData, study: Study, *, threshold: float = 0.2) -> pd.DataFrame:
    """Select the modules whose cores reach the threshold, test each table by Pearson's χ², and correct.

    The correction is Bonferroni's for every set of the module's size, since the fit chose among them all. Strata
    add their χ² and `df`.
    """
    study.require("the χ² test of a module", kinds=("binary", "categorical"))
    modules = _modules(idata, study)
    modules, rows = modules[modules["p_cores"] >= threshold], []
    for cores, size in zip(modules["cores"], modules["size"], strict=True):
        if size > MOST_TESTED:
            raise InputError(f"a module has {size} cores, and a χ² table takes {MOST_TESTED} at most")
        tables = count_table(study, cores.split(","), study.stratum_codes()[1])
        tables = tables.reshape(len(tables), -1, tables.shape[-1])
        cells, states = tables.sum(axis=2), tables.sum(axis=1)
        expected = cells[:, :, None] * states[:, None] / np.maximum(cells.sum(axis=1), 1)[:, None, None]
        chi2 = ((tables - expected)[expected > 0] ** 2 / expected[expected > 0]).sum()
        df = np.prod([(np.count_nonzero(margin, axis=1) - 1).clip(0) for margin in (cells, states)], axis=0).sum()
        p = max(chdtrc(df, chi2), np.finfo(float).tiny) if df else 1.0
        rows.append((chi2, df, p, min(1.0, p * comb(study.n_variants, size))))
    return modules.join(pd.DataFrame(rows, modules.index, ["chi2", "df", "p_value", "p_adjusted"]))


def _modules(idata: InferenceData, study: Study) -> pd.DataFrame:
    if not np.array_equal(study.variants, group(idata, "variants")["variant"]):
        raise InputError("the study is not the one that was fitted: its variants differ")
    table = module_table(idata).query("kind == 'epistatic'").drop_duplicates("cores")
    return table[["cores", "size", "p_cores"]].sort_values("p_cores", ascending=False, kind="stable", ignore_index=True)
