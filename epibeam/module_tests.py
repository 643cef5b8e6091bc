"""P-values for the modules of a fit, by the two methods of Tang et al. (2009)."""

from dataclasses import replace
from math import comb
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from epibeam.checkpoints import Place
from epibeam.data.study import Study
from epibeam.diagnostics.export import InferenceData, require_fitted
from epibeam.diagnostics.modules import find_modules
from epibeam.diagnostics.summaries import module_table, run_record
from epibeam.errors import InputError
from epibeam.fitting import check_options
from epibeam.inference.adapt import Kin
from epibeam.inference.chains import MAX_CAPACITY, Chains
from epibeam.inference.search import PAIR_BUDGET, Reach
from epibeam.jobs import Workers
from epibeam.models.model import Model
from epibeam.runtime import jax_settings
from epibeam.significance.counting import count_table

DRAWS = 128  # of one chain, for each permutation
BATCH, FEW_VARIANTS = 20, 5000  # in a small study, this many shuffles make a job, and share what they learn of LD
IN_MEMORY = 1 << 28  # bytes of genotypes, summed over the shuffles that one machine fits at once
MOST_TESTED = 10  # variants in a χ² table


def permutation_test(
    idata: InferenceData,
    study: Study,
    model: Model,
    *,
    permutations: int = 1000,
    seed: int = 0,
    progress: bool = False,
    checkpoint: Place | None = None,
    client: Any = None,
) -> pd.DataFrame:
    """Each module of a fit, against the likeliest modules when the trait is shuffled within strata.

    `study` and `model` are those that were fitted. `p_value` compares a module with those of its own size, and
    `p_adjusted` with those of any size. Covariates move with the trait. `checkpoint` and `client` are as for `fit`.
    """
    check_options(permutations=permutations, seed=seed)
    if model.name != run_record(idata)["model"]:
        raise InputError(f"the fit is of {run_record(idata)['model']}, not of {model.name}")
    search = run_record(idata)["search"]
    if search.get("seeds"):
        raise InputError("a scan seeded the fit, and no shuffle would have that help; fit with search_pairs instead")
    modules, pairs = _modules(idata, study), search.get("pairs", PAIR_BUDGET)
    sizes, chances = modules["size"].to_numpy(int), modules["p_cores"].to_numpy()
    total, step = permutations * (len(modules) > 0), BATCH if study.n_variants <= FEW_VARIANTS else 1
    batches = [range(max(start, 0), min(start + step, total)) for start in range(1 - step, total, step) if total]
    exceeded, at_once = np.zeros((2, len(modules))), max(IN_MEMORY // study.packed.nbytes, 1)
    with (
        jax_settings(),
        Workers(
            client, checkpoint, task="permutations", data=study, model=model, seed=seed, search_pairs=pairs
        ) as workers,
        workers.bar(total, "permutations", progress) as bar,
    ):
        for rivals in workers.map(_shuffles, batches, (study, model, int(seed), pairs), key=repr, at_once=at_once):
            for best in rivals:
                exceeded += [best[sizes] >= chances, best.max() >= chances]
            bar.update(len(rivals))
    p_value, p_adjusted = (1 + exceeded) / (1 + permutations)
    return modules.assign(p_value=p_value, p_adjusted=p_adjusted)


def _shuffles(numbers: range, shared: tuple[Study, Model, int, float]) -> np.ndarray:
    study, model, seed, pairs = shared
    kin: Kin = {}
    return np.array([_shuffle(study, model, pairs, np.random.default_rng([number, seed]), kin) for number in numbers])


def _shuffle(study: Study, model: Model, pairs: float, random: np.random.Generator, kin: Kin) -> np.ndarray:
    """By size, the chance of the likeliest module in one shuffle of the trait."""
    stratum = study.stratum_codes()[1]
    order = np.empty(study.n_people, int)
    order[np.argsort(stratum, kind="stable")] = np.lexsort((random.random(study.n_people), stratum))
    moved = {name: study.dataset[name].variable[order] for name in ("trait", "covariates")}
    shuffled = replace(study, dataset=study.dataset.assign(moved))
    chains = Chains(shuffled, model, 1, int(random.integers(1 << 62)), lambda _: None, reach=Reach(pairs), kin=kin)
    chains.warm_up(rounds=1)
    found = find_modules(chains.sample(DRAWS, until_spent=1), study.variants).query("kind == 'epistatic'")
    best = np.zeros(MAX_CAPACITY + 1)
    np.maximum.at(best, found["size"].to_numpy(int), found["p_cores"].to_numpy(float))
    return best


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
    require_fitted(idata, study)
    table = module_table(idata).query("kind == 'epistatic'").drop_duplicates("cores")
    return table[["cores", "size", "p_cores"]].sort_values("p_cores", ascending=False, kind="stable", ignore_index=True)
