"""A score of whole graphs: the regression of the trait on the covariates and the cliques."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, lax

from epibeam.data import bits
from epibeam.data.study import Study
from epibeam.errors import InputError, positive
from epibeam.graphs.cliques import Clique, Cliques, cliques_of
from epibeam.graphs.graph import Graph
from epibeam.graphs.structure import Structure, Total
from epibeam.memory import aligned
from epibeam.models.design import PEOPLE, Design, Reference
from epibeam.models.evidence import Evidence
from epibeam.models.products import best_products
from epibeam.models.screen import Gains, score_tests
from epibeam.models.terms import Terms
from epibeam.runtime import bucket, in_batches, native, padded, repeat

BATCH = 256
GOLDEN = (5**0.5 - 1) / 2
DRAWING, SAMPLING, ENUMERATING = 1e-3, 1e-5, 1e-12  # the gain that Newton's method may leave
FEW = 80  # blocks of people, up to which a sampler's passes are in float32
JOINED = 2  # variants in the largest clique that every variant is screened beside


@dataclass(frozen=True)
class Regression:
    """logit Pr(case) = intercept + covariates + Σ_cliques f_c, or the same sum as a quantitative trait's mean.

    f_c sums its shape's centred columns, with Normal(0, scale²) coefficients, times σ² if the trait is quantitative.
    The other coefficients are Normal(0, `fixed_scale`²), or flat if it is.
    """

    fixed_scale: float = 10.0

    def __post_init__(self) -> None:
        positive("the fixed scale", self.fixed_scale)

    def bind_whole(self, study: Study, structure: Structure, capacity: int) -> "BoundRegression":
        study.require("a regression", kinds=("binary", "quantitative"), covariates=True)
        if not isinstance(structure, Cliques):
            raise InputError(f"Regression needs the structure Cliques, not {type(structure).__name__}")
        linear, n_blocks = study.trait_kind == "quantitative", -(-study.n_people // PEOPLE)
        blocks, fixed = bucket(n_blocks, 8), fixed_terms(study).to_numpy() @ fixed_basis(study)
        trait = (study.trait - study.trait.mean()) / study.trait.std() if linear else study.trait
        if linear and ((trait - fixed @ (trait @ fixed)) ** 2).mean() < 1e-12:
            raise InputError("the covariates and strata predict everyone's trait, so nothing is left to map")

        # Files are often sorted by trait, so the first blocks are taken from evenly all over.
        order = np.append(np.argsort(np.arange(n_blocks) * GOLDEN % 1), np.arange(n_blocks, blocks))

        def by_block(values: np.ndarray) -> np.ndarray:
            lead = values.shape[:-1]
            return padded(values.astype(float), *lead, blocks * PEOPLE).reshape(*lead, -1, PEOPLE)[..., order, :]

        calls = _minor_calls(study, order)
        design = Design(
            *jax.device_put(
                (
                    calls,
                    padded(study.genotype_counts[:, :3].sum(axis=1) < study.n_people, len(calls)),
                    by_block(trait),
                    by_block(np.ones(study.n_people)),
                    by_block(np.full(study.n_people, 1 if linear else 0.25)),
                    by_block(trait if linear else trait - 0.5),
                    padded(by_block(fixed.T).astype(np.float32), 1 << max(fixed.shape[1] - 1, 31).bit_length()),
                    np.uint32(n_blocks),
                    np.int64(fixed.shape[1]),
                    np.float64(0 if linear else self.fixed_scale**-2),
                    np.bool_(linear),
                    Terms.of(structure.shapes),
                    np.array(structure.quantitative_scales if linear else structure.scales, float),
                    np.float64(ENUMERATING),
                )
            )
        )
        null = draw_coefficients(
            design, Graph.empty(capacity).take(None), np.random.default_rng(0), ENUMERATING
        ).log_evidence[0]
        return BoundRegression(design, jnp.float64(null))


class BoundRegression(NamedTuple):
    design: Design
    null: Array  # the log evidence with no variant

    def open(self, capacity: int) -> "OpenRegression":
        return OpenRegression(Evidence(self.design, capacity), self.null)

    def on_part(self, n_people: int) -> "BoundRegression":
        precision = jnp.maximum(self.design.fixed_precision, 1e-4)  # the part may lack a covariate's level
        part = self.design._replace(n_blocks=jnp.uint32(n_people // PEOPLE), fixed_precision=precision)
        return self._replace(design=part)

    def reference(self, graphs: Graph) -> Reference:
        fits = draw_coefficients(self.design, graphs, np.random.default_rng(0)).sums.sum(axis=0) / len(graphs.size)
        quick = not self.design.linear and len(self.design.trait) <= FEW
        return Reference(*jax.device_put(tuple(fits.astype(np.float32 if quick else float))))

    def about(self, reference: Reference) -> "BoundRegression":
        trait, present = (part.astype(reference.weights.dtype) for part in (self.design.trait, self.design.present))
        changes = {"weights": reference.weights, "response": reference.response, "tolerance": jnp.float64(SAMPLING)}
        return self._replace(design=self.design._replace(trait=trait, present=present, **changes))

    def gains(self, reference: Reference, graph: Graph, pairs: Sequence[Clique], n_variants: int) -> Gains:
        widths, n_scales = np.asarray(self.design.terms.widths), len(self.design.scales)
        cliques = [
            (members, widths[(role - 1) // n_scales, len(members) - 1])
            for _, members, role in cliques_of(graph.take(None))
            if len(members) <= JOINED
        ]
        hosts = np.array([members[0] for members, _ in cliques], np.int32)
        return Gains(hosts, *score_tests(self.design, reference, n_variants, cliques, pairs))

    def joinings(self, graph: Graph, variants: Sequence[int]) -> dict[Clique, float]:
        return best_products(self.design, self.reference(graph.take(None)), variants)


class OpenRegression(NamedTuple):
    evidence: Evidence
    null: Array

    def __call__(self, graph: Graph, floor: Array, rough: Array | bool = False) -> Total:
        found = self.evidence(graph, floor + self.null, jnp.bool(rough))
        return found._replace(value=found.value - self.null)

    @property
    def cells(self) -> Array:
        return 2 * self.evidence.passes[...]


class Coefficients(NamedTuple):
    """By graph. The columns are in the order of `Columns.rows`, and a quantitative trait is standardised."""

    log_evidence: np.ndarray
    sigma: np.ndarray
    drawn: np.ndarray
    means: np.ndarray  # by which the columns were centred
    sums: np.ndarray  # for each batch, a `Reference` summed over its graphs


def draw_coefficients(
    design: Design, graphs: Graph, random: np.random.Generator, tolerance: float = DRAWING
) -> Coefficients:
    """A draw for each graph: from the exact posterior if linear, and otherwise from the normal at its mode."""
    n, freedom = len(graphs.size), np.asarray(design.present).sum() - int(design.n_fixed)
    design = design._replace(tolerance=jnp.float64(tolerance))
    normals = random.standard_normal((n, design.most_columns(graphs.variants.shape[1])))
    return Coefficients(*in_batches(_draw, BATCH, (graphs, normals, random.chisquare(max(freedom, 1), n)), design))


def fixed_terms(study: Study) -> pd.DataFrame:
    """The intercept, the covariates, and an indicator for each stratum if there are several."""
    strata = pd.get_dummies(study.dataset["stratum"].to_series(), prefix="stratum", prefix_sep="=", dtype=float)
    intercept = pd.Series(1.0, strata.index, name="intercept")
    return pd.concat([intercept, study.covariates, strata.iloc[:, : strata.shape[1] * (strata.shape[1] > 1)]], axis=1)


def fixed_basis(study: Study) -> np.ndarray:
    """(term, column). The columns are orthogonal, which spares rounding; and orthonormal, for flat priors."""
    terms = fixed_terms(study).to_numpy()
    if study.trait_kind != "quantitative":
        return np.linalg.eigh(terms.T @ terms)[1]
    _, sizes, rows = np.linalg.svd(terms, full_matrices=False)
    independent = sizes > sizes[0] * 1e-10
    return rows[independent].T / sizes[independent]


def is_flipped(study: Study) -> np.ndarray:
    """By variant: whether the study counts the major allele."""
    return study.genotype_counts[:, 2] > study.genotype_counts[:, 0]


def _minor_calls(study: Study, order: np.ndarray) -> np.ndarray:
    blocks, words = len(order), PEOPLE // bits.WORD
    calls = aligned((bucket(study.n_variants, (1 << 17) // blocks), blocks, 2, words), np.uint64)
    calls[study.n_variants :] = ~np.uint64(0)
    flipped = is_flipped(study)
    for rows in bits.chunks(study.n_variants, study.n_people):
        packed = padded(study.packed[rows], len(flipped[rows]), 2, blocks * words, fill=~np.uint64(0))
        one, two = packed[flipped[rows]].swapaxes(0, 1)
        packed[flipped[rows], 1] = ~(one ^ two)
        calls[rows] = packed.reshape(len(packed), 2, blocks, words).swapaxes(1, 2)[:, order]
    return calls.view(np.uint32)


@native
def _draw(rows: tuple[Graph, Array, Array], count: Array, design: Design) -> tuple[Array, ...]:
    graphs, normals, chi2 = rows
    evidence = Evidence(design, graphs.variants.shape[1])
    columns, cholesky = evidence.columns, evidence.cholesky
    value, sigma, drawn, means = (jax.new_ref(jnp.zeros(like.shape)) for like in (chi2, chi2, normals, normals))
    sums = [jax.new_ref(jnp.zeros(design.trait.shape)) for _ in Reference._fields]  # XLA would copy a joint one

    def one(row: Array) -> None:
        graph = jax.tree.map(lambda part: part[row], graphs)
        value[row] = evidence(graph, jnp.float64(-jnp.inf), jnp.bool(False)).value
        sigma[row] = lax.select(design.linear, jnp.sqrt(evidence.residual_squares[...] / chi2[row]), 1.0)
        n = jnp.uint32(columns.count(graph))

        def start(j: Array) -> None:
            evidence.coefficients[j] += cholesky.solution[j]
            means[row, j] = columns.mean[columns.rows[j]]

        def shake(j: Array) -> None:
            cholesky.solution[j] = sigma[row] * normals[row, j]

        def add(j: Array) -> None:
            drawn[row, j] = evidence.coefficients[j] + cholesky.solution[j]

        def tally(block: Array) -> None:
            eta, present = columns.combine(n, evidence.coefficients, block), design.present[block]
            mean = jnp.where(design.linear, eta, jax.nn.sigmoid(eta))
            weights, residuals = jnp.where(design.linear, 1, mean * (1 - mean)), design.trait[block] - mean
            for part, values in zip(sums, (weights, residuals + weights * eta, residuals), strict=True):
                part[block] += values * present

        repeat(jnp.uint32(0), n, start)
        repeat(jnp.uint32(0), design.n_blocks, tally)
        repeat(jnp.uint32(0), n, shake)
        cholesky.backward(n)
        repeat(jnp.uint32(0), n, add)

    repeat(0, count, one)
    return value[...], sigma[...], drawn[...], means[...], jnp.stack([s[...] for s in sums])[None]
