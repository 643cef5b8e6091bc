"""Moves, kernels, scans and enumeration. Nothing here knows a model by name."""
