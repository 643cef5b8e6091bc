"""Bayesian mapping of gene-gene interaction.

Names load on first use, so that the command starts without importing JAX or ArviZ.
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
