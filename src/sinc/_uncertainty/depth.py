"""The regression basis for curves against sequencing depth, which calibration and novelty both fit."""

import numpy as np

from sinc._utils import Array


def build_depth_basis(log_depths: Array, quantiles: Array) -> Array:
    """Return the terms (1, x, x^2) for each of `log_depths`, of shape (samples, 3).

    `quantiles` holds the minimum, the median and the maximum log depth in training. x is the log depth, clipped to that
    range so that no curve is extrapolated, minus the median.
    """
    minimum, median, maximum = quantiles
    return np.vander(np.clip(log_depths, minimum, maximum) - median, 3, increasing=True)
