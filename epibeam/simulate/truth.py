"""What was planted in a simulated study."""

from dataclasses import dataclass

import networkx as nx
import pandas as pd

from epibeam.simulate.genome import Layout

Sets = tuple[tuple[str, ...], ...]


@dataclass(frozen=True, eq=False)
class Truth:
    """`causal` has a row for each causal SNP, in the disease model's order. Its columns are `name` in the model, `id`,
    `chrom`, `pos`, `hidden`, `marker` (the SNP itself, or the typed one that stands for it) and `group`.

    `terms` are the IDs in each term of the model. `groups` joins terms that share a SNP, so a SNP that acts alone is a
    group of one, and `group` indexes them. `ld_sets` pairs markers with their proxies, and `ld_modules` are the pairs
    in LD that do nothing. `design` and `seed` say how the study was drawn.
    """

    causal: pd.DataFrame
    terms: Sets
    groups: Sets
    ld_sets: Sets
    ld_modules: Sets
    design: str
    seed: int

    @classmethod
    def of(
        cls, layout: Layout, names: tuple[str, ...], terms: tuple[tuple[int, ...], ...], design: str, seed: int
    ) -> "Truth":
        sites, every = layout.sites.take(layout.causal), layout.sites.id
        groups = sorted(map(sorted, nx.connected_components(nx.Graph([(t[0], j) for t in terms for j in t]))))
        group = {j: g for g, members in enumerate(groups) for j in members}
        causal = pd.DataFrame({"name": list(names), "id": sites.id, "chrom": sites.chrom, "pos": sites.pos})
        causal["hidden"], causal["marker"] = layout.causal != layout.markers, every[layout.markers]
        causal["group"] = pd.Series(group, dtype=int)
        sets = (sites.id, terms), (sites.id, groups), (every, layout.ld_sets), (every, layout.ld_modules)
        named = [tuple(tuple(ids[list(members)]) for members in rows) for ids, rows in sets]
        return cls(causal, named[0], named[1], named[2], named[3], design, seed)

    def record(self) -> dict[str, object]:
        """For JSON."""
        return vars(self) | {"causal": self.causal["id"].tolist(), "variants": self.causal.to_dict("records")}
