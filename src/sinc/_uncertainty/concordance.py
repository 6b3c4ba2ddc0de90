"""Measure how often a prediction is repeated when its sample is resampled or, as in the SINC paper, rescaled."""

from collections.abc import Iterable
from typing import Literal

import numpy as np

from sinc._counts.resampling import Replicate, draw_noise_offsets
from sinc._utils import Array

Perturbation = Literal["resample", "scale"]
_KEEP_FRACTION = 0.5
"""The fraction of reads in a replicate. Half of the reads differ from all as much as a second full run would."""
# A prediction that reaches all three minimums is not resampled, and has a concordance of 1.
# `benchmarks/scores.py shortcut` counts those that resampling would have changed.
_MIN_CONFIDENCE = 0.96
_MIN_DEPTH = 150
"""In detected genes. Halving the reads of a shallower sample can remove its last markers."""
_MIN_MARGIN = 9
"""In SDs of the replicate noise. Between very similar classes, even a confident prediction can have less."""


def draw_replicates(technical_variance: Array, n_replicates: int) -> list[Replicate]:
    """Draw `n_replicates` runs at half the depth, with log-normal gains of each gene's `technical_variance`.

    The seed is fixed, so every sample and every prediction gets the same replicates.
    """
    rng = np.random.default_rng(0)
    sd = np.sqrt(technical_variance)
    draws = [(draw_noise_offsets(rng, ()), sd * rng.standard_normal(len(sd))) for _ in range(n_replicates)]
    return [Replicate(_KEEP_FRACTION, offset, np.exp(log_gains).astype(np.float32)) for offset, log_gains in draws]


def find_stable_predictions(logits: Array, predictions: Array, noise: Array, confidence: Array, depths: Array) -> Array:
    """Return a mask of the `predictions` that every replicate would repeat, given `logits` (samples, classes).

    `noise` is the SD of each sample's logits between replicates, and `depths` is its number of detected genes.
    """
    is_predicted = predictions[:, None] == np.arange(logits.shape[1])
    margin = logits[is_predicted] - np.where(is_predicted, -np.inf, logits).max(axis=1)
    return (confidence >= _MIN_CONFIDENCE) & (depths >= _MIN_DEPTH) & (margin > _MIN_MARGIN * noise)


def draw_scale_factors(log_radius: float, n_replicates: int) -> Array:
    """Draw the paper's `n_replicates` scale factors exp(D), with D uniform from -`log_radius` to `log_radius`."""
    return np.exp(np.random.default_rng(0).uniform(-log_radius, log_radius, n_replicates))


def compute_agreement(replicate_predictions: Iterable[Array], predictions: Array) -> Array:
    """Return, for each sample, the fraction of `replicate_predictions` that equal its entry in `predictions`."""
    return np.mean([replicate == predictions for replicate in replicate_predictions], axis=0).astype(np.float32)


def compute_majority_fraction(replicate_predictions: Iterable[Array]) -> Array:
    """Return the paper's concordance rate: each sample's largest fraction of `replicate_predictions` in one class."""
    votes = np.array(list(replicate_predictions))
    return np.max([np.mean(votes == index, axis=0) for index in np.union1d(votes, [0])], axis=0).astype(np.float32)
