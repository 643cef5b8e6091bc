"""The published models, each as a choice of parts."""

from jax.typing import ArrayLike

from epibeam.graphs.clique_forest import CliqueForest
from epibeam.graphs.groups import Groups
from epibeam.graphs.priors import Bernoulli, Edges, PitmanYor
from epibeam.models.model import Model
from epibeam.models.scores import AmongCases, Dirichlet, MarkovChain


def beam1(*, prior: ArrayLike | None = None, spacing: int = 1_000_000) -> Model:
    """BEAM (Zhang and Liu 2007): marginal variants, and one joint group whose members are `spacing` apart.

    `prior` is as in `beam3`.
    """
    return Model(
        name="beam1",
        inclusion=Bernoulli(prior),
        structure=Groups(background=MarkovChain(count=0.5), spacing=spacing),
        score=AmongCases(count=0.5),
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
