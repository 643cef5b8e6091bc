"""Structures on the associated variants, and their priors."""

from epibeam.graphs import priors
from epibeam.graphs.clique_forest import CliqueForest

__all__ = ["CliqueForest", "priors"]
