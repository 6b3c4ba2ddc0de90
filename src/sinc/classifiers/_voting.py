"""Convert votes and pairwise margins to logits."""

import numpy as np
from scipy.special import log_expit

from sinc._utils import Array

_MARGIN_LOG_ODDS = 3
"""The log odds of winning a contest with a margin of 1, which is a probability of 95%. Calibration rescales them."""
_VOTE_SMOOTHING = 0.01
"""The fraction of a vote that is divided among all classes, so that a class without votes has a finite logit."""


def compute_vote_logits(vote_fractions: Array) -> Array:
    """Return the smoothed logs of `vote_fractions`, which has the shape (samples, classes)."""
    return np.log(vote_fractions + _VOTE_SMOOTHING / vote_fractions.shape[1])


def compute_contest_logits(margins: Array, first: Array, second: Array) -> Array:
    """Return each class's log probability of winning all of its binary contests, given `margins` (..., contests).

    `first` and `second` have the shape (contests, classes), and mark the classes that a positive and a negative margin
    favor.
    """
    return log_expit(_MARGIN_LOG_ODDS * margins) @ first + log_expit(-_MARGIN_LOG_ODDS * margins) @ second
