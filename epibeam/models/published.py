"""The named models, each as a choice of parts."""

from jax.typing import ArrayLike

from epibeam.data.study import Study
from epibeam.graphs.blocks import Blocks
from epibeam.graphs.clique_forest import CliqueForest
from epibeam.graphs.cliques import Cliques
from epibeam.graphs.groups import Groups
from epibeam.graphs.modules import Modules
from epibeam.graphs.priors import Bernoulli, Edges, FiniteMixtures, PitmanYor, TwoKinds
from epibeam.graphs.shapes import SHAPES
from epibeam.models.model import Model
from epibeam.models.scores import AmongCases, Dirichlet, DirichletCells, MarkovChain, Regression

BRIEF = 0.05  # the share of the cap on work for models that may never converge on dense data


def beam1(*, prior: ArrayLike | None = None, spacing: int = 1_000_000) -> Model:
    """BEAM (Zhang and Liu 2007): marginal variants, and one joint group whose members are `spacing` apart.

    `prior` is as in `beam3`.
    """
    return Model(
        name="beam1",
        inclusion=Bernoulli(prior),
        structure=Groups(background=MarkovChain(count=0.5), spacing=spacing),
        score=AmongCases(count=0.5),
        budget=BRIEF,
    )


def beam2(*, prior: ArrayLike | None = None, spacing: int = 1_000_000) -> Model:
    """BEAM2 (after Zhang, Zhang and Liu 2011): `beam1`'s groups, with LD modelled by blocks."""
    return Model(
        name="beam2",
        inclusion=Bernoulli(prior),
        structure=Blocks(mass=1.5, spacing=spacing),
        score=Dirichlet(mass=1.5),
        budget=BRIEF,
    )


def beam3(*, prior: ArrayLike | None = None) -> Model:
    """BEAM3 (Zhang 2012), with its full sum over null graphs.

    `prior` is the chance that a variant is associated: one number, or one for each variant. Its default is
    min(0.1, 10 / L).
    """
    return Model(
        name="beam3",
        inclusion=Bernoulli(prior),
        structure=CliqueForest(partition=PitmanYor(10, 0.5), edges=Edges(0.1)),
        score=Dirichlet(mass=1.5),
    )


def epimode(*, prior: ArrayLike | None = None, spacing: int = 1_000_000) -> Model:
    """epiMODE (Tang et al. 2009): epistatic modules of LD sets, and LD modules.

    `prior` is the chance of being in each kind of module, and so is below 0.5.
    """
    return Model(
        name="epimode",
        inclusion=TwoKinds(prior),
        structure=Modules(membership=TwoKinds(prior), partition=FiniteMixtures(1.0), spacing=spacing),
        score=DirichletCells(count=0.5),
        budget=0.6 * BRIEF,  # a step on LD sets costs more
    )


def glm(*, prior: ArrayLike | None = None) -> Model:
    """A regression of a binary or quantitative trait on the covariates and on cliques of up to five variants."""
    return Model(
        name="glm",
        inclusion=Bernoulli(prior),
        structure=Cliques(partition=PitmanYor(10, 0.5), shapes=SHAPES, scales=(1, 4)),
        score=Regression(fixed_scale=10),
        budget=2,
    )


def default_model(study: Study | None, *, prior: ArrayLike | None = None) -> Model:
    """glm, or beam3 for a trait of three or more states. `study` is None until it has been read."""
    return (beam3 if study is not None and study.trait_kind == "categorical" else glm)(prior=prior)
