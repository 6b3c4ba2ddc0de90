"""A classifier together with its genes, labels, calibration and novelty, and its stored form."""

from sinc._model.model import Model, load

__all__ = ["Model", "load"]
