"""Whole modules: the connected parts of the graphs that were drawn, with their LD sets."""

import numpy as np
import pandas as pd

from epibeam.graphs.graph import EMPTY
from epibeam.inference.draws import Draws

LISTED_MODULE = 0.01


def module_counts(draws: Draws, n_variants: int) -> dict[str, np.ndarray]:
    """(chain, draw) numbers of epistatic modules and of LD modules."""
    labels = np.sort(np.where(draws.variants == EMPTY, EMPTY, draws.modules()))
    return {
        "n_modules": np.count_nonzero(np.diff(labels, prepend=EMPTY), axis=2),
        "n_ld_modules": draws.ld_indicators(n_variants)[2].sum(axis=1).astype(int).reshape(draws.shape),
    }


def find_modules(draws: Draws, ids: np.ndarray, least: float = LISTED_MODULE) -> pd.DataFrame:
    """A row for each module with a chance above `least`: epistatic ones first, then by chance."""
    n_draws, n = draws.log_posterior.size, len(ids)
    offset = n * np.arange(n_draws).reshape(*draws.shape, 1)
    used, tied = draws.variants != EMPTY, draws.ties[..., 0] != EMPTY
    in_graph, tied_to = (draws.variants + offset)[used], (draws.ties[..., 1] + offset)[tied]
    cores = pd.Index(pd.unique(np.append(in_graph, tied_to)))  # each as its draw and variant
    labels = np.append(draws.modules()[used], used.size + np.arange(len(cores) - len(in_graph)))
    module, names = pd.factorize(labels)
    core, holder, peripheral = cores.to_numpy() % n, module[cores.get_indexer(tied_to)], draws.ties[..., 0][tied]

    # Sums of random keys tell modules apart without building each one.
    as_core, as_peripheral = np.random.default_rng(0).integers(1 << 63, size=(2, n), dtype=np.uint64)
    core_key = np.where(names < used.size, 0, 1).astype(np.uint64)
    np.add.at(core_key, module, as_core[core])
    whole_key = core_key.copy()
    np.add.at(whole_key, holder, as_peripheral[peripheral] * as_core[tied_to % n])
    _, first, counts = np.unique(whole_key, return_index=True, return_counts=True)
    listed = counts > least * n_draws
    shown = first[listed]

    def joined(owner: np.ndarray, variants: np.ndarray) -> np.ndarray:
        lists: dict[int, list[str]] = {module: [] for module in shown.tolist()}
        wanted = np.isin(owner, shown)
        for variant, module in sorted(zip(variants[wanted].tolist(), owner[wanted].tolist(), strict=True)):
            lists[module].append(ids[variant])
        return np.array([",".join(names) for names in lists.values()], object)

    table = pd.DataFrame(
        {
            "kind": np.where(names[shown] < used.size, "epistatic", "ld"),
            "size": np.bincount(module, minlength=len(names))[shown],
            "cores": joined(module, core),
            "peripherals": joined(holder, peripheral),
            "p_module": counts[listed] / n_draws,
            "p_cores": pd.Series(core_key).value_counts()[core_key[shown]].to_numpy() / n_draws,
        }
    )
    return table.sort_values(["kind", "p_module", "cores"], ascending=[True, False, True], ignore_index=True)
