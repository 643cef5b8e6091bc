from .beam import b_statistic
from .scanning import scan

__all__ = ["b_statistic", "scan"]
