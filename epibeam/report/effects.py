"""The report's tables of what each joint genotype does."""

from contextlib import suppress
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import xarray as xr

from epibeam.data.study import Study
from epibeam.errors import InputError
from epibeam.significance.counting import count_table
from epibeam.significance.effects import genotype_effects

MOST_TABLES, MOST_SNPS = 8, 4


def interacting_sets(graph: nx.Graph, variants: xr.Dataset) -> list[list[str]]:
    """For each clique of the consensus graph, surest first: the variant of each locus that is most often joint."""
    ids, locus, p_joint = (variants[name].to_numpy() for name in ("variant", "locus", "p_joint"))

    def weakest(clique: list[str]) -> float:
        return min(chance for *_, chance in graph.subgraph(clique).edges(data="p_pair"))

    cliques = sorted((sorted(c) for c in nx.find_cliques(graph) if len(c) > 1), key=lambda c: (-weakest(c), c))
    best = {lead: np.argmax(p_joint * (locus == number)) for lead, number in graph.nodes(data="locus") if graph[lead]}
    return [ids[sorted(best[lead] for lead in clique)].tolist() for clique in cliques]


def observed_effects(study: Study, snps: list[str]) -> dict[str, Any]:
    """The people in each state and joint genotype; for a binary trait, with the odds ratio if there is a baseline."""
    counts = count_table(study, snps, np.zeros(study.n_people, int)).reshape(3 ** len(snps), -1)
    cells = pd.DataFrame({"people": list(counts), "odds_ratio": np.nan})
    if study.trait_kind == "binary":
        with suppress(InputError):
            cells = genotype_effects(study, snps).reset_index(drop=True).assign(people=list(counts))
    with np.errstate(divide="ignore"):
        sure = (cells["low"] > 1) | (cells["high"] < 1) if "low" in cells else False
        cells["shade"] = np.nan_to_num(np.clip(np.log(cells["odds_ratio"]) / 3, -1, 1) * sure)
    records, states = cells.to_dict("records"), study.state_names
    rows = [(cell, records[3 * i : 3 * i + 3]) for i, cell in enumerate(np.ndindex((3,) * (len(snps) - 1)))]
    alleles = study.dataset["allele"].to_numpy()[study.index(snps)]
    return {"snps": snps, "alleles": alleles, "rows": rows, "states": states, "has_odds": "low" in cells}


def modelled_effects(effects: xr.Dataset) -> list[pd.DataFrame]:
    """A fit's own `effects`, as a table for each set of variants: interactions first, then by chance."""
    tables = [table for _, table in effects.to_dataframe().groupby("snps", sort=False)]
    return sorted(tables, key=lambda table: ("," not in table["snps"].iloc[0], -table["pip"].iloc[0]))
