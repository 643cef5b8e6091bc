"""Structures on the associated variants, their priors, and what a new structure is made of."""

from epibeam.graphs import priors
from epibeam.graphs.blocks import Blocks
from epibeam.graphs.clique_forest import CliqueForest
from epibeam.graphs.cliques import Cliques
from epibeam.graphs.graph import Graph
from epibeam.graphs.groups import Groups
from epibeam.graphs.memo import ALT, NULL, SetScores
from epibeam.graphs.modules import Modules
from epibeam.graphs.shapes import SHAPES, Shape
from epibeam.graphs.structure import Rules, Structure

__all__ = [
    "ALT",
    "NULL",
    "SHAPES",
    "Blocks",
    "CliqueForest",
    "Cliques",
    "Graph",
    "Groups",
    "Modules",
    "Rules",
    "SetScores",
    "Shape",
    "Structure",
    "priors",
]
