from . import plots
from .baselines import chi_square, forest, lasso, stepwise
from .findings import Findings, Posterior
from .programs import boost, susie
from .running import run

__all__ = ["Findings", "Posterior", "boost", "chi_square", "forest", "lasso", "plots", "run", "stepwise", "susie"]
