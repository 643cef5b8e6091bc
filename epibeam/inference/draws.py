"""Draws of several chains, held sparsely: by slot, not by variant."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import networkx as nx
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from epibeam.graphs.graph import EMPTY, Graph, State, to_networkx
from epibeam.models.posterior import Target
from epibeam.runtime import padded


class Draws(NamedTuple):
    variants: np.ndarray  # (chain, draw, slot), EMPTY where unused
    links: np.ndarray  # (chain, draw, slot, slot)
    log_posterior: np.ndarray  # (chain, draw)
    at_limit: np.ndarray  # (chain, draw): whether the structure can grow no further
    ties: np.ndarray  # (chain, draw, tie, 2): a peripheral variant and its core; no tie at all without LD sets

    @classmethod
    def of(cls, states: State, log_posterior: np.ndarray, at_limit: np.ndarray) -> "Draws":
        """From a kernel's states by chain and draw, without the slots that no draw uses."""
        variants, links = np.asarray(states.graph.variants), np.asarray(states.graph.links)
        width = max((variants != EMPTY).sum(axis=2).max(), 1)
        ties = np.zeros((*variants.shape[:2], 0, 2), np.int32)
        if states.cores is not None:
            cores = np.asarray(states.cores)
            tied = cores != np.arange(cores.shape[2])
            counts = tied.sum(axis=2)[..., None]
            ties = padded(ties, *variants.shape[:2], max(counts.max(), 1), fill=EMPTY)
            ties[np.arange(ties.shape[2]) < counts] = np.column_stack([np.nonzero(tied)[2], cores[tied]])
        # The order of slots shows in the last digits, and ranks would magnify that.
        return cls(variants[..., :width], links[..., :width, :width], log_posterior.round(6), at_limit, ties)

    @classmethod
    def join(cls, parts: Sequence["Draws"], axis: int) -> "Draws":
        """Concatenate chains (axis 0) or draws (axis 1)."""
        width, ties = max(part.variants.shape[2] for part in parts), max(part.ties.shape[2] for part in parts)
        return cls(
            np.concatenate([padded(p.variants, *p.shape, width, fill=EMPTY) for p in parts], axis),
            np.concatenate([padded(p.links, *p.shape, width, width) for p in parts], axis),
            np.concatenate([p.log_posterior for p in parts], axis),
            np.concatenate([p.at_limit for p in parts], axis),
            np.concatenate([padded(p.ties, *p.shape, ties, fill=EMPTY) for p in parts], axis),
        )

    def settled(self) -> "Draws":
        """With one log posterior for each graph. An iterative score's last digits would pass for poor mixing."""
        if self.ties.size:
            return self
        keys = np.random.default_rng(0).integers(1 << 63, size=self.variants.max() + 2, dtype=np.uint64)[self.variants]
        graph = np.einsum("cdi,cdij,cdj->cd", keys, self.links, keys, dtype=np.uint64, casting="unsafe")
        _, first, which = np.unique(graph, return_index=True, return_inverse=True)
        return self._replace(log_posterior=self.log_posterior.ravel()[first][which].reshape(self.shape))

    def graphs(self) -> Graph:
        """With one leading axis for chain and draw."""
        return Graph(*jax.tree.map(np.concatenate, (self.variants, self.links, self.size)))

    def to_networkx(self, at: tuple[int, int], ids: np.ndarray, roles: Sequence[str], kinds: Sequence[str]) -> nx.Graph:
        """The draw at (chain, draw), given the study's variant IDs."""
        used = self.variants[at] != EMPTY
        cores = {str(ids[x]): str(ids[z]) for x, z in self.ties[at] if x != EMPTY}
        return to_networkx(ids[self.variants[at][used]].tolist(), self.links[at][used][:, used], cores, roles, kinds)

    @property
    def shape(self) -> tuple[int, int]:
        return self.log_posterior.shape

    @property
    def size(self) -> np.ndarray:
        return (self.variants != EMPTY).sum(axis=2)

    def indicators(self, n_variants: int, *, joint: bool = False) -> sparse.csc_array:
        """(chain × draw, variant): 1 where the variant is associated, or is so together with another."""
        chosen = np.count_nonzero(self.links, axis=3) > 1 if joint else self.variants != EMPTY
        return _marked(self.variants, chosen, n_variants)

    def ld_indicators(self, n_variants: int) -> tuple[sparse.csc_array, sparse.csc_array, sparse.csc_array]:
        """As `indicators`: the peripherals of epistatic modules, and the peripherals and the cores of LD modules."""
        peripheral, core = self.ties[..., 0], self.ties[..., 1]
        offset = n_variants * np.arange(self.log_posterior.size).reshape(*self.shape, 1)
        epistatic = np.isin(core + offset, (self.variants + offset)[self.variants != EMPTY]) & (core != EMPTY)
        outside = ~epistatic & (core != EMPTY)
        ld_cores = _marked(core, outside, n_variants).minimum(1)
        return _marked(peripheral, epistatic, n_variants), _marked(peripheral, outside, n_variants), ld_cores

    def modules(self) -> np.ndarray:
        """(chain, draw, slot): a number, shared by no other draw, for each connected part of a graph."""
        chain, draw, i, j = np.nonzero(self.links)
        first = (chain * self.shape[1] + draw) * self.variants.shape[2]
        edges = sparse.coo_array((np.ones(len(i)), (first + i, first + j)), shape=(self.variants.size,) * 2)
        return csgraph.connected_components(edges, directed=False)[1].reshape(self.variants.shape)


def _marked(variants: np.ndarray, chosen: np.ndarray, n_variants: int) -> sparse.csc_array:
    chain, draw, _ = np.nonzero(chosen)
    where = (chain * chosen.shape[1] + draw, variants[chosen])
    return sparse.csc_array((np.ones(len(draw)), where), shape=(chosen.shape[0] * chosen.shape[1], n_variants))


def further_columns(target: Target, draws: Draws, weights: np.ndarray, n_variants: int) -> dict[str, np.ndarray]:
    """A model's own results by variant, as means over draws with these weights."""
    columns = target.rules.columns(draws.graphs(), weights, target.set_score)
    if draws.ties.size:
        peripheral, ld_peripheral, ld_core = draws.ld_indicators(n_variants)
        columns |= {"p_peripheral": weights @ peripheral, "p_ld_module": weights @ (ld_peripheral + ld_core)}
    return columns


def pair_frequencies(labels: np.ndarray, links: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (pair, 2) slot labels that were ever together, the smaller first, and in what share of the draws."""
    chain, draw, i, j = np.nonzero((links > 0) & (labels[..., None] < labels[..., None, :]))
    codes = labels[chain, draw, i].astype(np.int64) << 32 | labels[chain, draw, j]
    codes, pair = np.unique(codes, return_inverse=True)
    once = np.unique((chain * labels.shape[1] + draw) * len(codes) + pair)  # labels may repeat in a draw
    counts = np.bincount(once % max(len(codes), 1))
    return np.column_stack(np.divmod(codes, 1 << 32)), counts / labels[..., 0].size
