from . import graphs, models, plots, power, report, significance, simulate
from .checking import check
from .comparing import compare, comparison_table
from .data.reading import read
from .data.study import Study
from .diagnostics.diagnosis import Diagnosis, diagnose
from .diagnostics.export import load
from .diagnostics.prediction import effect_table, posterior_predictive, predict
from .diagnostics.selection import discoveries, window_table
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
from .files import save
from .fitting import fit, prior_graphs
from .graphs import priors
from .hierarchical import GraphKernel, fit_hierarchical
from .inference.exact import exact
from .models import scores
from .models.model import Model
from .module_tests import permutation_test, select_test_correct
from .scans import b_statistic, scan
from .traits import fit_traits

__version__: str
__all__ = [
    "Diagnosis",
    "GraphKernel",
    "InputError",
    "Model",
    "Study",
    "b_statistic",
    "block_graph",
    "check",
    "compare",
    "comparison_table",
    "consensus_graph",
    "diagnose",
    "discoveries",
    "draw_graph",
    "effect_table",
    "exact",
    "fit",
    "fit_hierarchical",
    "fit_traits",
    "graphs",
    "load",
    "locus_table",
    "models",
    "module_table",
    "pair_table",
    "permutation_test",
    "plots",
    "posterior_predictive",
    "power",
    "predict",
    "prior_graphs",
    "priors",
    "read",
    "report",
    "run_record",
    "save",
    "scan",
    "scores",
    "select_test_correct",
    "significance",
    "simulate",
    "traces",
    "variant_table",
    "window_table",
]
