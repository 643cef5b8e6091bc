"""The published models, each as a choice of parts."""

from jax.typing import ArrayLike

from epibeam.graphs.clique_forest import CliqueForest
from epibeam.graphs.priors import Bernoulli, Edges, PitmanYor
from epibeam.models.model import Model
from epibeam.models.scores import Dirichlet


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
