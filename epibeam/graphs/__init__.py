"""Structures on the associated variants, and their priors."""

from epibeam.graphs import priors
from epibeam.graphs.clique_forest import CliqueForest
from epibeam.graphs.groups import Groups

__all__ = ["CliqueForest", "Groups", "priors"]
