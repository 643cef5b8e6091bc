"""Chain against chain: where one chain's probability is far from that of the others."""

import numpy as np
import pandas as pd
from scipy import sparse

from epibeam.diagnostics.convergence import part_means
from epibeam.diagnostics.loci import by_locus
from epibeam.inference.draws import Draws, pair_frequencies

MAX_GAP = 0.3
NAMED = 5


def chain_chances(draws: Draws, ids: np.ndarray, of_variant: np.ndarray, leads: np.ndarray) -> pd.DataFrame:
    """A column for each chain, and a row by `kind` and `name` for each locus, pair of loci and variant drawn."""
    n_chains, loci = draws.shape[0], by_locus(draws, of_variant)
    included = draws.indicators(len(ids))
    drawn = np.flatnonzero(included.sum(axis=0))
    together = pd.DataFrame({chain: _pair_chances(loci, chain) for chain in range(n_chains)}).fillna(0.0)
    parts = {
        "locus": pd.DataFrame(part_means(locus_indicators(loci, len(leads)), n_chains).T, leads),
        "pair": together.set_axis([f"{leads[one]} and {leads[other]}" for one, other in together.index]),
        "variant": pd.DataFrame(part_means(included[:, drawn], n_chains).T, ids[drawn]),
    }
    return pd.concat(parts, names=["kind", "name"]).rename_axis(columns="chain").round(12)


def locus_indicators(loci: Draws, n_loci: int) -> sparse.csc_array:
    """(chain × draw, locus), from the result of `by_locus`."""
    return loci.indicators(n_loci).minimum(1)


def of_others(chances: np.ndarray) -> np.ndarray:
    """(row, chain): the mean of the other chains. A lone chain has only itself."""
    n_chains = chances.shape[1]
    return (chances.sum(axis=1, keepdims=True) - chances) / (n_chains - 1) if n_chains > 1 else chances


def disagreements(chances: pd.DataFrame) -> pd.DataFrame:
    """The rows of `chain_chances` whose furthest `chain` is more than MAX_GAP from the mean of the `others`.

    This needs no variance, so it holds where R-hat and ESS do not: on an indicator that never changes in a chain.
    """
    values = chances.to_numpy()
    others = of_others(values)
    at = np.arange(len(values)), abs(values - others).argmax(axis=1)
    table = pd.DataFrame({"chain": at[1], "chance": values[at], "others": others[at]}, chances.index)
    table["stuck"] = np.isin(values[at], (0, 1))
    return table[abs(table["chance"] - table["others"]) > MAX_GAP].reset_index()


def disagreement_faults(table: pd.DataFrame) -> list[str]:
    subjects = {"locus": "the locus at {}", "pair": "the loci at {} together", "variant": "{}"}
    table = table.drop_duplicates(["name", "chain"])  # a lead repeats its locus
    faults = [
        f"chain {row.chain} {'is stuck: it gives' if row.stuck else 'gives'} {subjects[row.kind].format(row.name)} "
        f"a chance of {row.chance:.2f}, and the others {row.others:.2f}"
        for row in table.head(NAMED).itertuples()
    ]
    return faults + [f"the chains disagree on {len(table) - NAMED} more"] * (len(table) > NAMED)


def _pair_chances(loci: Draws, chain: int) -> pd.Series:
    pairs, chances = pair_frequencies(loci.variants[[chain]], loci.links[[chain]])
    return pd.Series(chances, pd.MultiIndex.from_arrays(pairs.T))
