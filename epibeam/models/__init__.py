"""Scores, and the named models."""

from epibeam.models import scores
from epibeam.models.published import beam1, beam2, beam3, epimode, glm

__all__ = ["beam1", "beam2", "beam3", "epimode", "glm", "scores"]
