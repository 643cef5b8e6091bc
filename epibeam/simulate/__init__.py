"""Simulated studies."""

from epibeam.simulate.planted import module_study, planted_study

__all__ = ["module_study", "planted_study"]
