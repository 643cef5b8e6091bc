"""A score of whole graphs: the regression of the trait on the covariates and the cliques."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, lax
from scipy.special import expit, logsumexp
from threadpoolctl import threadpool_limits

from epibeam.data import bits
from epibeam.data.study import Study
from epibeam.errors import InputError
from epibeam.graphs.cliques import Cliques
from epibeam.graphs.graph import Graph
from epibeam.graphs.shapes import CELLS, LARGEST
from epibeam.graphs.structure import Structure, Total
from epibeam.models.design import PEOPLE, Design
from epibeam.models.evidence import Evidence
from epibeam.runtime import bucket, in_batches, native, padded, repeat

BATCH = 256


@dataclass(frozen=True)
class Regression:
    """logit Pr(case) = intercept + covariates + Σ_cliques f_c, or the same sum as a quantitative trait's mean.

    f_c sums its shape's centred columns, with Normal(0, scale²) coefficients, times σ² if the trait is quantitative.
    The other coefficients are Normal(0, `fixed_scale`²), or flat if it is.
    """

    fixed_scale: float = 10.0

    def __post_init__(self) -> None:
        if not 0 < self.fixed_scale < np.inf:
            raise InputError(f"the fixed scale must be positive, not {self.fixed_scale}")

    def bind_whole(self, study: Study, structure: Structure, capacity: int) -> "BoundRegression":
        study.require("a regression", kinds=("binary", "quantitative"), covariates=True)
        if not isinstance(structure, Cliques):
            raise InputError(f"Regression needs the structure Cliques, not {type(structure).__name__}")
        linear, n_blocks = study.trait_kind == "quantitative", -(-study.n_people // PEOPLE)
        blocks, fixed = bucket(n_blocks, 8), fixed_terms(study).to_numpy() @ fixed_basis(study)
        trait = (study.trait - study.trait.mean()) / study.trait.std() if linear else study.trait
        if linear and ((trait - fixed @ (trait @ fixed)) ** 2).mean() < 1e-12:
            raise InputError("the covariates and strata predict everyone's trait, so nothing is left to map")

        def by_block(values: np.ndarray) -> np.ndarray:
            return padded(values.astype(float), *values.shape[:-1], blocks * PEOPLE).reshape(
                *values.shape[:-1], -1, PEOPLE
            )

        shapes = np.zeros((len(structure.shapes), LARGEST, CELLS, CELLS + 1))
        widths, wide = np.zeros(shapes.shape[:2], int), np.zeros(shapes.shape[:2], bool)
        for s, k in np.ndindex(widths.shape):
            matrix = structure.shapes[s].matrix(k + 1)
            shapes[s, k], widths[s, k] = padded(matrix.T, CELLS, CELLS + 1), matrix.shape[1]
            wide[s, k] = k > 0 and np.array_equal(matrix, np.eye(len(matrix)))
        design = Design(
            *jax.device_put(
                (
                    _minor_calls(study, blocks),
                    by_block(trait),
                    by_block(np.ones(study.n_people)),
                    padded(by_block(fixed.T), 1 << max(fixed.shape[1] - 1, 31).bit_length()),
                    np.uint32(n_blocks),
                    np.int64(fixed.shape[1]),
                    np.float64(0 if linear else self.fixed_scale**-2),
                    np.bool_(linear),
                    shapes,
                    widths,
                    wide,
                    np.array(structure.quantitative_scales if linear else structure.scales, float),
                )
            )
        )
        empty = jax.tree.map(lambda part: np.asarray(part)[None], Graph.empty(capacity))
        null = draw_coefficients(design, empty, np.random.default_rng(0)).log_evidence[0]
        return BoundRegression(design, jnp.float64(null))


class BoundRegression(NamedTuple):
    design: Design
    null: Array  # the log evidence with no variant

    def open(self, capacity: int) -> "OpenRegression":
        return OpenRegression(Evidence(self.design, capacity), self.null)

    @threadpool_limits.wrap(1)  # idle BLAS threads spin
    def screen(self, study: Study, graph: Graph) -> np.ndarray:
        """By score tests of the allele count and of each rarer genotype, at the graph's fit."""
        design, n = self.design, study.n_people
        one = jax.tree.map(lambda part: np.asarray(part)[None], graph)
        eta = draw_coefficients(design, one, np.random.default_rng(0)).last_predictor.ravel()[:n]
        residuals = np.ravel(design.trait)[:n] - (eta if design.linear else expit(eta))
        weights = np.ones(n) if design.linear else expit(eta) * expit(-eta)
        residuals /= residuals.std() if design.linear else 1
        fixed = np.asarray(design.fixed)[: design.n_fixed].reshape(int(design.n_fixed), -1)[:, :n]
        basis = np.linalg.qr((fixed * np.sqrt(weights)).T)[0] * np.sqrt(weights)[:, None]
        against = np.column_stack([residuals, weights, basis]).astype(np.float32)
        precision, gains = np.asarray(design.scales)[:, None] ** -2, []
        for rows in bits.chunks(study.n_variants, n):
            planes = (
                np.asarray(design.calls)[rows].view(np.uint64).swapaxes(1, 2).reshape(rows.stop - rows.start, 2, -1)
            )
            calls = bits.unpack(planes, n)
            ones, twos = ((calls == genotype).astype(np.float32) @ against for genotype in (1, 2))
            tests = []
            for sums, squares in (
                (ones + 2 * twos, ones[:, 1] + 4 * twos[:, 1]),
                (ones, ones[:, 1]),
                (twos, twos[:, 1]),
            ):
                spread = np.maximum(squares - (sums[:, 2:] ** 2).sum(axis=1), 0) + precision
                tests.append((sums[:, 0] ** 2 / spread - np.log(spread / precision)) / 2)
            gains.append(logsumexp(np.concatenate(tests), axis=0) - np.log(3 * len(precision)))
        return np.concatenate(gains)


class OpenRegression(NamedTuple):
    evidence: Evidence
    null: Array

    def __call__(self, graph: Graph, floor: Array) -> Total:
        found = self.evidence(graph, floor + self.null)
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
    last_predictor: np.ndarray  # (batch, block, person): at the mode of each batch's last graph


def draw_coefficients(design: Design, graphs: Graph, random: np.random.Generator) -> Coefficients:
    """A draw for each graph: from the exact posterior if linear, and otherwise from the normal at its mode."""
    n, freedom = len(graphs.size), np.asarray(design.present).sum() - int(design.n_fixed)
    normals = random.standard_normal((n, design.most_columns(graphs.variants.shape[1])))
    return Coefficients(*in_batches(_draw, BATCH, (graphs, normals, random.chisquare(max(freedom, 1), n)), design))


def fixed_terms(study: Study) -> pd.DataFrame:
    """The intercept, the covariates, and an indicator for each stratum if there are several."""
    strata = pd.get_dummies(study.dataset["stratum"].to_series(), prefix="stratum", prefix_sep="=", dtype=float)
    intercept = pd.Series(1.0, strata.index, name="intercept")
    return pd.concat([intercept, study.covariates, strata.iloc[:, : strata.shape[1] * (strata.shape[1] > 1)]], axis=1)


def fixed_basis(study: Study) -> np.ndarray:
    """(term, column). Flat priors need columns that are independent; these are orthonormal."""
    terms = fixed_terms(study).to_numpy()
    if study.trait_kind != "quantitative":
        return np.eye(terms.shape[1])
    _, sizes, rows = np.linalg.svd(terms, full_matrices=False)
    independent = sizes > sizes[0] * 1e-10
    return rows[independent].T / sizes[independent]


def is_flipped(study: Study) -> np.ndarray:
    """By variant: whether the study counts the major allele."""
    chunks = (bits.indicators(study.packed[rows]) for rows in bits.chunks(study.n_variants, study.n_people))
    counts = np.concatenate([np.bitwise_count(masks).sum(axis=2) for masks in chunks])
    return counts[:, 2] > counts[:, 0]


def _minor_calls(study: Study, blocks: int) -> np.ndarray:
    words = PEOPLE // bits.WORD
    calls = np.full((bucket(study.n_variants, (1 << 17) // blocks), blocks, 2, words), ~np.uint64(0))
    flipped = is_flipped(study)
    for rows in bits.chunks(study.n_variants, study.n_people):
        packed = padded(study.packed[rows], len(flipped[rows]), 2, blocks * words, fill=~np.uint64(0))
        one, two = packed[flipped[rows]].swapaxes(0, 1)
        packed[flipped[rows], 1] = ~(one ^ two)
        calls[rows] = packed.reshape(len(packed), 2, blocks, words).swapaxes(1, 2)
    return calls.view(np.uint32)


@native
def _draw(rows: tuple[Graph, Array, Array], count: Array, design: Design) -> tuple[Array, ...]:
    graphs, normals, chi2 = rows
    evidence = Evidence(design, graphs.variants.shape[1])
    columns, cholesky = evidence.columns, evidence.cholesky
    value, sigma, drawn, means = (jax.new_ref(jnp.zeros(like.shape)) for like in (chi2, chi2, normals, normals))

    def one(row: Array) -> None:
        graph = jax.tree.map(lambda part: part[row], graphs)
        value[row] = evidence(graph, jnp.float64(-jnp.inf), again=True).value
        sigma[row] = lax.select(design.linear, jnp.sqrt(evidence.residual_squares[...] / chi2[row]), 1.0)
        n = jnp.uint32(columns.count(graph))

        def start(j: Array) -> None:
            evidence.coefficients[j] += cholesky.solution[j]
            means[row, j] = columns.mean[columns.rows[j]]

        def shake(j: Array) -> None:
            cholesky.solution[j] = sigma[row] * normals[row, j]

        def add(j: Array) -> None:
            drawn[row, j] = evidence.coefficients[j] + cholesky.solution[j]

        repeat(jnp.uint32(0), n, start)
        repeat(jnp.uint32(0), n, shake)
        cholesky.backward(n)
        repeat(jnp.uint32(0), n, add)

    repeat(0, count, one)
    n = jnp.uint32(evidence.last[0])
    last = lax.map(
        lambda block: columns.combine(n, evidence.coefficients, block), jnp.arange(len(design.trait), dtype=jnp.uint32)
    )
    return value[...], sigma[...], drawn[...], means[...], last[None]
