"""Scores, and the named models."""

from epibeam.models import scores
from epibeam.models.published import beam3

__all__ = ["beam3", "scores"]
