from . import graphs, models, significance, simulate
from .checking import check
from .comparing import compare, comparison_table
from .data.reading import read
from .data.study import Study
from .diagnostics.export import load
from .diagnostics.files import save
from .diagnostics.prediction import effect_table, posterior_predictive, predict
from .diagnostics.summaries import (
    block_graph,
    consensus_graph,
    draw_graph,
    locus_table,
    module_table,
    pair_table,
    run_record,
    traces,
    variant_table,
)
from .errors import InputError
from .fitting import fit, prior_graphs
from .graphs import priors
from .hierarchical import GraphKernel, fit_hierarchical
from .inference.exact import exact
from .models import scores
from .models.model import Model

__version__: str
__all__ = [
    "GraphKernel",
    "InputError",
    "Model",
    "Study",
    "block_graph",
    "check",
    "compare",
    "comparison_table",
    "consensus_graph",
    "draw_graph",
    "effect_table",
    "exact",
    "fit",
    "fit_hierarchical",
    "graphs",
    "load",
    "locus_table",
    "models",
    "module_table",
    "pair_table",
    "posterior_predictive",
    "predict",
    "prior_graphs",
    "priors",
    "read",
    "run_record",
    "save",
    "scores",
    "significance",
    "simulate",
    "traces",
    "variant_table",
]
