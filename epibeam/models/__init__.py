"""Scores, and the named models."""

from epibeam.models import scores
from epibeam.models.published import beam1, beam3

__all__ = ["beam1", "beam3", "scores"]
