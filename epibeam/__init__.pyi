from . import graphs, models, simulate
from .checking import check
from .comparing import compare, comparison_table
from .data.reading import read
from .data.study import Study
from .diagnostics.export import load
from .diagnostics.files import save
from .diagnostics.summaries import (
    consensus_graph,
    draw_graph,
    locus_table,
    pair_table,
    run_record,
    traces,
    variant_table,
)
from .errors import InputError
from .fitting import fit, fit_hierarchical
from .graphs import priors
from .inference.exact import exact
from .models import scores
from .models.model import Model

__version__: str
__all__ = [
    "InputError",
    "Model",
    "Study",
    "check",
    "compare",
    "comparison_table",
    "consensus_graph",
    "draw_graph",
    "exact",
    "fit",
    "fit_hierarchical",
    "graphs",
    "load",
    "locus_table",
    "models",
    "pair_table",
    "priors",
    "read",
    "run_record",
    "save",
    "scores",
    "simulate",
    "traces",
    "variant_table",
]
