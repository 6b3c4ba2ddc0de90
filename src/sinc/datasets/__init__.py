"""Example data sets and the atlas's references."""

from sinc.datasets._real import cervical, pancreas, reference
from sinc.datasets._simulate import simulate

__all__ = ["cervical", "pancreas", "reference", "simulate"]
