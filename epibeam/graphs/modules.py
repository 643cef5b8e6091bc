"""epiMODE's structure: epistatic modules of LD sets, and LD modules (Tang et al. 2009)."""

from dataclasses import dataclass, field
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial
from scipy.special import gammaln, logsumexp

from epibeam.data.study import Study
from epibeam.graphs.graph import Graph
from epibeam.graphs.ld_sets import LDWeights
from epibeam.graphs.memo import ALT, NULL, SetScores
from epibeam.graphs.priors import FiniteMixtures, InclusionPrior, PartitionPrior
from epibeam.graphs.spacing import Spacing
from epibeam.graphs.structure import FORBIDDEN, Rules, Structure, check_traceable, tabulated
from epibeam.runtime import bucket, padded

LARGEST = 512  # variants in an epistatic module


@dataclass(frozen=True)
class Modules(Structure):
    """Π_epistatic s(cores) Π_peripheral s(x | core) · Π_LD s0(core) Π_others s0(x | core) · Π_free s0(x).

    s and s0 are the score with and without association. The graph holds the cores of the epistatic modules, no two
    of one module less than `spacing` base pairs apart. `membership` gives the log odds of every other variant of a
    module. Both kinds of module have the `partition` prior, and all structures of a module are equally likely.
    """

    membership: InclusionPrior
    partition: PartitionPrior = field(default_factory=FiniteMixtures)
    spacing: int = 1_000_000

    roles = ("core",)
    kinds = ("module",)
    footprint = 1500  # bytes for each variant: its partners, and the LD sets of the chains and their draws

    def bind(self, study: Study, capacity: int) -> "ModuleRules":
        rows = bucket(study.n_variants, 2 * LARGEST)
        sizes = np.maximum(np.arange(rows + 1), 1)
        name, one = f"{type(self.partition).__name__}.log_count", jnp.int64(1)
        check_traceable(name, Partial(self.partition.log_count), (), one, one)
        clique = np.maximum(tabulated(self.partition, "log_clique", sizes.shape, sizes), FORBIDDEN)
        log_odds = padded(tabulated(self.membership, "log_odds", (study.n_variants,), study), rows)
        weights = LDWeights(*jax.device_put((np.maximum(log_odds, FORBIDDEN), clique - np.log(sizes))))
        epistatic = jax.device_put(np.append(clique[: LARGEST + 1] - _log_structures(), -np.inf))
        return ModuleRules(weights, epistatic, Spacing.of(study, self.spacing), self.partition)


class ModuleRules(Rules):
    ld: LDWeights
    epistatic: Array  # the log prior of such a module, by its size
    spacing: Spacing
    partition: PartitionPrior = field(metadata={"static": True})

    def attach(self, graph: Graph, anchor: Array, way: Array) -> Array:
        return graph.links[anchor] | graph.at(graph.size)

    def log_together(self, variants: Array, members: Array) -> Array:
        return self.spacing.log_weight(variants, members)

    def ld_weights(self) -> LDWeights:
        return self.ld

    def log_terms(self, graph: Graph, scores: SetScores) -> Array:
        sets = scores.ld_sets
        assert sets is not None

        def add_core(slot: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            """Turn its set from an LD module into part of an epistatic one."""

            def add(sums: tuple[Array, Array], peripheral: Array) -> tuple[Array, Array]:
                return sums[0] + 1, sums[1] + sets.gains[peripheral, ALT] - sets.gains[peripheral, NULL]

            core = graph.variants[slot]
            size, gain = sets.fold(core, add, (jnp.int64(1), jnp.where(sets.core[core] == core, 0, -jnp.inf)))
            totals = carry[0] + jnp.stack([gain, 0, 0]) - self.ld.term(core, size)
            return totals, jnp.where(graph.at(slot), size, carry[1])

        start = (sets.totals[...], jnp.zeros(len(graph.variants), int))
        (weight, in_ld, n_ld), sizes = lax.fori_loop(0, graph.size, add_core, start)

        def add_module(slot: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            members = graph.links[slot] > 0
            leads = ~(members & (graph.slots < jnp.int32(slot))).any()

            def add(part: Array, total: Array) -> Array:
                score = scores.of(jnp.where(part == 0, graph.at(slot), members))
                size = jnp.minimum(jnp.where(members, sizes, 0).sum(), LARGEST + 1)
                return total + jnp.where(part == 0, -score[NULL], score[ALT] + self.epistatic[size])

            return lax.fori_loop(0, 1 + leads, add, carry[0]), carry[1] + leads

        weight, n_modules = lax.fori_loop(0, graph.size * jnp.isfinite(weight), add_module, (weight, jnp.int64(0)))

        def log_count(modules: Array, variants: Array) -> Array:
            return lax.cond(modules > 0, lambda: jnp.float64(self.partition.log_count(modules, variants)), lambda: 0.0)

        counts = log_count(n_modules, sizes.sum()) + log_count(n_ld.astype(int), in_ld.astype(int))
        return jnp.stack([weight + counts, 0])

    def rewire(self, graph: Graph, i: Array, j: Array, k: Array, u: Array) -> tuple[Graph, Array]:
        """Let two cores trade modules."""

        def traded(rows: Array) -> Array:
            return jnp.where(graph.at(i)[:, None], rows[j], jnp.where(graph.at(j)[:, None], rows[i], rows))

        return graph._replace(links=traded(traded(graph.links).T)), graph.links[i, j] == 0


@cache
def _log_structures() -> np.ndarray:
    """[n] = log Σ_c C(n, c) c^(n - c): the ways to choose a module's cores, and a core for each other variant."""
    n, c = np.maximum(np.arange(LARGEST + 1), 1)[:, None], np.arange(1, LARGEST + 1)
    return logsumexp(gammaln(n + 1) - gammaln(c + 1) - gammaln(n - c + 1) + (n - c) * np.log(c), axis=1)
