"""A regression's coefficients for each draw, and its effects by genotype."""

from collections import defaultdict

import numpy as np
import pandas as pd
import xarray as xr

from epibeam.data import bits
from epibeam.data.study import Study
from epibeam.diagnostics.loci import LISTED, Loci
from epibeam.graphs.cliques import Clique, Cliques, cliques_of
from epibeam.graphs.graph import Graph
from epibeam.graphs.shapes import LARGEST
from epibeam.inference.draws import Draws
from epibeam.models.design import Design
from epibeam.models.regression import Coefficients, draw_coefficients, fixed_basis, fixed_terms, is_flipped
from epibeam.runtime import padded

COLUMNS = ["snps", "alleles", "pip", "genotype", "people", "effect", "low", "high"]
ENOUGH = 400  # draws behind an interval


def by_clique(graphs: Graph, cell_effects: np.ndarray) -> dict[Clique, tuple[np.ndarray, np.ndarray]]:
    """For each clique, the graphs that have it, and its (graph, cell) effects in them."""
    found, offsets = defaultdict(list), [0] * len(cell_effects)
    for graph, members, _ in cliques_of(graphs):
        found[members].append((graph, offsets[graph]))
        offsets[graph] += 3 ** len(members)
    places = {members: np.array(pairs).T for members, pairs in found.items()}
    return {
        m: (rows, cell_effects[rows[:, None], at[:, None] + np.arange(3 ** len(m))]) for m, (rows, at) in places.items()
    }


def cells_of(minor_calls: np.ndarray) -> np.ndarray:
    """Each person's cell from (variant, person) calls, or -1 where one is missing."""
    cells = np.ravel_multi_index(tuple(minor_calls.clip(0)), (3,) * len(minor_calls))
    return np.where((minor_calls >= 0).all(axis=0), cells, -1)


def flip(calls: np.ndarray, flipped: np.ndarray) -> np.ndarray:
    """(variant, person) calls, counting the other allele where `flipped`."""
    return np.where(flipped[:, None] & (calls >= 0), 2 - calls, calls)


class Effects:
    """Draws the coefficients of a fit's graphs. Use it under `jax_settings`."""

    def __init__(self, study: Study, structure: Cliques, design: Design, capacity: int, seed: int) -> None:
        self.study, self.design, self.capacity, self.random = study, design, capacity, np.random.default_rng(seed)
        self.flipped, self.linear = is_flipped(study), study.trait_kind == "quantitative"
        self.unit = study.trait.std() if self.linear else 1.0
        shapes = [[shape.matrix(k + 1) for k in range(LARGEST)] for shape in structure.shapes]
        self.matrices = [by_size for by_size in shapes for _ in structure.scales]

    def groups(self, draws: Draws, loci: Loci) -> tuple[xr.Dataset, pd.DataFrame]:
        """The coefficients by chain and draw, in the trait's units; and the table of effects."""
        graphs, sample = draws.graphs(), ("chain", "draw")
        drawn, cell_effects = self._draw(graphs)
        fixed = self.unit * drawn.drawn[:, : int(self.design.n_fixed)] @ fixed_basis(self.study).T
        fixed[:, 0] += self.study.trait.mean() * self.linear
        coefficients = xr.Dataset(
            {
                "fixed": ((*sample, "term"), fixed.reshape(*draws.shape, -1)),
                "cell_effect": ((*sample, "cell"), cell_effects.reshape(*draws.shape, -1)),
            },
            {"term": fixed_terms(self.study).columns.to_numpy(str)},
        )
        if self.linear:
            coefficients["sigma"] = sample, self.unit * drawn.sigma.reshape(draws.shape)
        return coefficients, self._table(graphs, cell_effects, loci)

    def _draw(self, graphs: Graph) -> tuple[Coefficients, np.ndarray]:
        """Also each graph's cliques' effects by cell, one clique after another."""
        n, drawn = len(graphs.size), draw_coefficients(self.design, graphs.with_room(self.capacity), self.random)
        effects: list[list[np.ndarray]] = [[np.zeros(0)] for _ in range(n)]
        columns = [int(self.design.n_fixed)] * n
        for graph, members, role in cliques_of(graphs):
            matrix = self.matrices[role - 1][len(members) - 1]
            own = graph, slice(columns[graph], columns[graph] + matrix.shape[1])
            effects[graph].append(((matrix - drawn.means[own]) * drawn.drawn[own]).sum(axis=1))
            columns[graph] += matrix.shape[1]
        rows = [np.concatenate(parts) for parts in effects]
        width = max(*map(len, rows), 1)
        return drawn, self.unit * np.array([padded(row, width, fill=np.nan) for row in rows])

    def _table(self, graphs: Graph, cell_effects: np.ndarray, loci: Loci) -> pd.DataFrame:
        """Cliques that join the same loci compete, and the likeliest stands for them."""
        cliques, rivals = by_clique(graphs, cell_effects), defaultdict(list)
        for members in cliques:
            if 0 not in (joined := frozenset(loci.of_variant[list(members)].tolist())):
                rivals[joined].append(members)
        pip = {
            key: len(np.unique(np.concatenate([cliques[m][0] for m in group]))) / len(cell_effects)
            for key, group in rivals.items()
        }
        best_of_locus = {max((key for key in pip if locus in key), key=pip.__getitem__) for locus in set().union(*pip)}
        tables = []
        for key in sorted(pip, key=lambda key: (-pip[key], sorted(key))):
            if pip[key] >= LISTED or key in best_of_locus:
                members = max(rivals[key], key=lambda members: len(cliques[members][0]))
                rows, effects = cliques[members]
                if len(rows) < ENOUGH:
                    again = graphs.take(np.sort(np.resize(rows, ENOUGH)))
                    effects = by_clique(again, self._draw(again)[1])[members][1]
                tables.append(self._rows(list(members), pip[key], effects - effects[:, :1]))
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=COLUMNS)

    def _rows(self, members: list[int], pip: float, effects: np.ndarray) -> pd.DataFrame:
        study, flipped = self.study, self.flipped[members]
        cells = cells_of(flip(bits.unpack(study.packed[members], study.n_people), flipped))
        alleles = np.where(flipped, *(study.dataset[name].to_numpy()[members] for name in ("other_allele", "allele")))
        values = (
            ",".join(study.variants[members]),
            ",".join(np.where(alleles == ".", "minor", alleles)),
            pip,
            [" ".join(map(str, cell)) for cell in np.ndindex((3,) * len(members))],
            np.bincount(cells[cells >= 0], minlength=effects.shape[1]),
            np.median(effects, axis=0),
            *np.quantile(effects, [0.025, 0.975], axis=0),
        )
        return pd.DataFrame(dict(zip(COLUMNS, values, strict=True)))
