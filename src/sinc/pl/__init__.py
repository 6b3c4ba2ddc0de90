"""Plots and the report. Every plot returns its axes, and draws into `ax` if it is given one.

Plots of predictions exclude the samples that the model was trained on, since those predictions do not measure accuracy.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
