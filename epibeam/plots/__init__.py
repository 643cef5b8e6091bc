"""Plots of a fit. Each draws on the `ax` that it is given, or on a new figure, and returns the axes."""

from epibeam.plots.findings import comparison, genome, graph, interactions, locus, penetrance
from epibeam.plots.mixing import autocorrelation, chains, ranks, trace

__all__ = [
    "autocorrelation",
    "chains",
    "comparison",
    "genome",
    "graph",
    "interactions",
    "locus",
    "penetrance",
    "ranks",
    "trace",
]
