"""Estimate the fraction of each class in a group of cells, with an interval that includes the classifier's errors."""

import numpy as np
from scipy.special import betaincinv

from sinc._utils import Array

_TAIL_PROBABILITY = 0.025
_LOG_ODDS_BIAS = 3
"""The bias in a class's log odds that the interval allows for. With it, 95% of the intervals hold across studies."""


def estimate_proportions(predictions: Array, probabilities: Array, is_novel: Array) -> dict[str, Array]:
    """Return `n_cells`, `share`, `low` and `high` for each class, followed by an entry for the novel cells.

    `probabilities` has the shape (cells, classes). The errors of one group are not independent: a bias b in a class's
    log odds changes its count by about b times the sum of p * (1 - p). The bounds are those of a 95% Jeffreys interval
    for the count less and plus that amount. The upper bound also includes the novel cells that resemble the class.
    """
    cell_count, class_count = probabilities.shape
    sizes = np.bincount(np.where(is_novel, class_count, predictions), minlength=class_count + 1)
    known = probabilities[~is_novel].astype(float)
    margins = np.append(_LOG_ODDS_BIAS * (known * (1 - known)).sum(axis=0), 0)
    minimum = np.maximum(sizes - margins, 0)
    maximum = np.minimum(sizes + margins + np.append(probabilities[is_novel].sum(axis=0), 0), cell_count)
    low = betaincinv(minimum + 0.5, cell_count - minimum + 0.5, _TAIL_PROBABILITY)
    high = betaincinv(maximum + 0.5, cell_count - maximum + 0.5, 1 - _TAIL_PROBABILITY)
    bounds = {"low": np.where(minimum > 0, low, 0), "high": np.where(maximum < cell_count, high, 1)}
    return {"n_cells": sizes, "share": sizes / cell_count} | bounds
