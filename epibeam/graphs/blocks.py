"""BEAM2's structure: BEAM1's groups, with the variants cut into LD blocks (after Zhang, Zhang and Liu 2011).

The blocks are summed out, so they never hold a chain back. A graph weighs the mean, over the blocks' posterior
without association, of Π_blocks f. A lone associated variant has the same f in any block. Only a cluster of
near ones needs the sum, which is a recursion along the chromosome.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from epibeam.data.panel import MAX_TABLE
from epibeam.data.study import Study
from epibeam.errors import InputError
from epibeam.fingerprints import fingerprint
from epibeam.graphs.block_chain import BlockChain, boundary_prior
from epibeam.graphs.block_scores import block_scores
from epibeam.graphs.graph import EMPTY, Graph
from epibeam.graphs.groups import JOINT, MARGINAL, Groups, TwoGroups, joint_group
from epibeam.graphs.memo import ALT, NULL, SetScores
from epibeam.graphs.spacing import Spacing
from epibeam.graphs.structure import Structure
from epibeam.runtime import LOG_ZERO, bucket, native, padded, repeat

MEMORY = 512  # variants; blocks further apart than this count as independent
LONGEST = 256
SWEPT = 1 << 20  # variants passed in working out p_boundary
NOWHERE = np.int32(1 << 30)


@dataclass(frozen=True)
class Blocks(Structure):
    """s(M) · Π_blocks m(B) f, with f = s(A) / (s0(A) s(J)), summed over all ways to cut the variants into blocks.

    M is the joint group, no two of whose variants are less than `spacing` base pairs apart. A is the associated
    variants of block B, and J those of them in M. s and s0 are the score with and without association, and m is a
    Dirichlet score of everyone, of this `mass`. A block has at most `longest` variants. One of several variants
    shows at most `patterns` × people combinations of genotypes. `boundary` is the prior chance of one in a gap.
    """

    mass: float = 1.5
    boundary: float | None = None
    patterns: float = 0.1
    longest: int = 128
    spacing: int = 1_000_000
    _chains: dict[str, BlockChain] = field(default_factory=dict, init=False, repr=False, compare=False)

    roles, kinds = Groups.roles, Groups.kinds
    footprint = 4000  # bytes for each variant, while the chain is worked out

    def __post_init__(self) -> None:
        if not (self.mass > 0 and 1 <= self.longest <= LONGEST and (self.boundary is None or 0 < self.boundary < 1)):
            raise InputError(f"{self} needs mass > 0, longest from 1 to {LONGEST}, and 0 < boundary < 1")

    def bind(self, study: Study, capacity: int) -> "BlockRules":
        # The chain takes seconds and does not depend on the trait, so the last one is kept.
        key = fingerprint([study.dataset[name].to_numpy() for name in ("packed", "stratum", "chrom", "pos")])
        if (chain := self._chains.get(key)) is None:
            scores = block_scores(study, self.mass, self.longest, self.patterns * study.n_people)
            self._chains.clear()
            chain = self._chains[key] = jax.device_put(BlockChain.of(scores, self.boundary or boundary_prior(study)))
        return BlockRules(Spacing.of(study, self.spacing), chain, jnp.int32(study.n_variants))


class BlockRules(TwoGroups):
    chain: BlockChain
    n_variants: Array

    def log_terms(self, graph: Graph, scores: SetScores) -> Array:
        def add(cluster: Array, total: Array) -> Array:
            def compute() -> Array:
                return self._forward(graph, scores, cluster, 0, lambda *_: None)[None]

            key = scores.key(cluster) + np.uint64(2) * scores.key(cluster & joint_group(graph))
            return total + scores.derived.get(key, compute)[0]

        total = self.log_joint(graph, scores, MAX_TABLE) - graph.size * np.log(2)
        total = self._fold_clusters(graph, jnp.isfinite(total), add, total)
        return jnp.stack([jnp.where(total > LOG_ZERO / 2, total, -jnp.inf), 0])

    def columns(self, graphs: Graph, weights: np.ndarray, score: Partial) -> dict[str, np.ndarray]:
        """`p_boundary`, exact given a graph. Each distinct cluster counts once, or an even sample of very many."""
        variants, roles = np.asarray(graphs.variants, np.int64), np.diagonal(graphs.links, axis1=1, axis2=2)
        codes = np.sort(np.where(variants == EMPTY, np.iinfo(np.int64).max, 2 * variants + (roles == JOINT)))
        near = codes[:, 1:] >> 1 <= np.asarray(self.chain.reach).take(codes[:, :-1] >> 1, mode="clip")
        graph, slot = np.nonzero(np.pad(near, ((0, 0), (0, 1))) | np.pad(near, ((0, 0), (1, 0))))
        first = (np.diff(graph, prepend=-1) > 0) | (np.diff(codes[graph, slot] >> 1, prepend=0) > MEMORY)
        cluster = np.cumsum(first) - 1
        clusters = np.full((first.sum(), codes.shape[1]), EMPTY)
        clusters[cluster, np.arange(len(cluster)) - np.flatnonzero(first)[cluster]] = codes[graph, slot]
        codes, which = np.unique(clusters, axis=0, return_inverse=True)
        weights = np.bincount(which.ravel(), weights[graph[first]]).astype(float)
        if len(codes) > (most := SWEPT // min(int(self.n_variants), 2 * MEMORY)):
            marks = (np.arange(most) + 0.5) * weights.sum() / most
            kept, counts = np.unique(np.searchsorted(weights.cumsum(), marks), return_counts=True)
            codes, weights = codes[kept], counts * weights.sum() / most
        shape = bucket(len(codes), 4096), bucket(codes.shape[1], 32)
        weights = padded(weights, shape[0])
        p_end = _p_end(self, score, padded(codes, *shape, fill=EMPTY), weights, len(codes))
        return {"p_boundary": np.append(1, np.asarray(p_end)[: self.n_variants - 1]).clip(0, 1)}

    def _fold_clusters(self, graph: Graph, wanted: Array, visit: Callable, start: Array) -> Array:
        """Fold over masks of slots: each lone variant, and each chain of the others."""

        def mark(slot: Array, near: Array) -> Array:
            later = (graph.variants > graph.variants[slot]) & (graph.variants <= self.chain.reach[graph.variants[slot]])
            return near | later | graph.at(slot) & later.any()

        near = lax.fori_loop(0, graph.size, mark, jnp.zeros(len(graph.variants), bool))

        def take(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            def grown(cluster: Array) -> Array:
                close = graph.variants <= _last(graph, cluster) + MEMORY
                return cluster | carry[0] & near & close & (near & cluster).any()

            first = graph.variants == _first(graph, carry[0])
            cluster = lax.while_loop(lambda cluster: (grown(cluster) != cluster).any(), grown, first)
            return carry[0] & ~cluster, visit(cluster, carry[1])

        return lax.while_loop(lambda carry: carry[0].any(), take, ((graph.variants != EMPTY) & wanted, start))[1]

    def _forward(self, graph: Graph, scores: SetScores, cluster: Array, beyond: Array | int, keep: Callable) -> Array:
        """The log mean of Π f over a cluster's blocks. `keep(j, terms)` sees each variant up to `beyond` the last.

        At variant j, `ratio[k]` is the log mean of Π f before j - k given a boundary there, and `f[k]` is that of a
        block from j - k to j. The terms are the log weights of those blocks.
        """
        k, joint = jnp.arange(self.chain.ending.shape[1], dtype=jnp.int32), joint_group(graph)
        stop = _last(graph, cluster) + jnp.int32(beyond)

        def block_factors(j: Array) -> Array:
            def widen(carry: tuple[Array, Array]) -> tuple[Array, Array]:
                start, f = carry
                members = cluster & (graph.variants >= start) & (graph.variants <= j)

                def add(part: Array, total: Array) -> Array:
                    score = scores.of(members & (joint | (part == 0)))
                    return total + jnp.where(part == 0, score[ALT] - score[NULL], -score[ALT])

                value = lax.fori_loop(0, 1 + (members & joint).any(), add, 0.0)
                f = jnp.where(j - k <= start, jnp.where(jnp.isfinite(value), value, LOG_ZERO), f)
                return _last(graph, cluster & (graph.variants < start)), f

            def shares_block(carry: tuple[Array, Array]) -> Array:
                return (carry[0] != EMPTY) & (self.chain.reach[carry[0]] >= j)

            return lax.while_loop(shares_block, widen, (jnp.where(held(j), j, EMPTY), jnp.zeros(len(k))))[1]

        def held(j: Array) -> Array:
            return (cluster & (graph.variants == j)).any()

        def step(j: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            ratio, f = carry
            f = block_factors(j) + jnp.where(held(j), 0, f)
            terms = jnp.where(j == stop, self.chain.holding[j], self.chain.ending[j]) + ratio + f
            keep(j, self.chain.ending[j] + ratio + f)
            return jnp.append(_log_sum(terms), ratio[:-1]), jnp.append(0, f[:-1])

        return lax.fori_loop(_first(graph, cluster), stop + 1, step, (jnp.zeros(len(k)), jnp.zeros(len(k))))[0][0]


@native
def _p_end(rules: BlockRules, score: Partial, codes: Array, weights: Array, n_clusters: Array) -> Array:
    """The chance that a block ends with each variant, over clusters given as 2 × variant + whether it is joint."""
    chain = rules.chain
    out, before = jax.new_ref(jnp.asarray(chain.p_end)), jax.new_ref(jnp.zeros(chain.ending.shape))

    def add(row: Array) -> None:
        variants, used = jnp.int32(codes[row] >> 1), codes[row] != EMPTY
        graph = Graph(variants, jnp.diag(jnp.int8(used * (MARGINAL + (codes[row] & 1)))), used.sum())
        first, last = _first(graph, used), _last(graph, used)
        far = jnp.minimum(last + MEMORY, rules.n_variants - 1)

        def keep(j: Array, terms: Array) -> None:
            before[j] = terms - _log_sum(terms)

        def step_back(back: Array, flows: Array) -> Array:
            """`flows[k]` is the chance so far that a block ends with j - k."""
            j = far - back
            out[j] += weights[row] * (flows[0] - chain.p_end[j])
            return jnp.append(flows[1:] + flows[0] * jnp.exp(jnp.where(j >= first, before[j], chain.ending[j])), 0)

        rules._forward(graph, SetScores.new(variants, score), used, far - last, keep)
        # Blocks that end later still are as without association.
        later = jnp.exp(chain.holding[far]) - chain.p_end[far] * jnp.exp(chain.ending[far])
        lax.fori_loop(0, far + 1 - jnp.maximum(first - MEMORY, 0), step_back, jnp.append(chain.p_end[far], later))

    repeat(0, n_clusters, add)
    return out[...]


def _first(graph: Graph, slots: Array) -> Array:
    return jnp.where(slots, graph.variants, NOWHERE).min()


def _last(graph: Graph, slots: Array) -> Array:
    return jnp.where(slots, graph.variants, EMPTY).max()


def _log_sum(terms: Array) -> Array:
    """In rows of 16, since XLA hands a longer reduction to its runtime."""
    rows = terms.reshape(-1, 16)
    peak = rows.max(axis=0).max()
    return peak + jnp.log(jnp.exp(rows - peak).sum(axis=0).sum())
