"""Simulated studies."""

from epibeam.simulate.planted import planted_study

__all__ = ["planted_study"]
