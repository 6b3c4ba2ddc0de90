"""Measure how each metacell departs from its class. The learned novelty score is a weighted sum of these measures.

A new type lacks some markers of the nearest class, and has some of the other classes' markers.
"""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from sinc._adaptation.matching import Match, Populations, ProfileComparison, compute_residuals
from sinc._adaptation.metacells import PooledBatch
from sinc._adaptation.profiles import rank_specific_markers
from sinc._utils import Array

_N_CLASS_MARKERS = 10
_N_ABSENT_MARKERS = 2
"""The number of each class's best markers that are searched for a deficit, and of the largest that are averaged."""
_N_EXCESS_GENES = 5
"""The number of the largest excesses that are averaged."""
_MIN_ABSENT_DEFICIT = 1.5
"""The log ratio below its class's level from which a marker may be absent, and not only low."""


def measure_misfit(batch: PooledBatch, comparison: ProfileComparison, match: Match) -> Array:
    """Return features (metacells, features) that rise as a metacell of `batch` fits its class in `match` worse.

    Each measure occurs three times: for a batch of one population, for a diverse batch, and relative to the median
    population, which shows what the platform costs.
    """
    rows, classes = np.arange(len(batch.sizes)), match.posteriors.argmax(axis=1)
    measures = _measure_residuals(replace(batch, fractions=match.fractions), comparison, match.populations, classes)
    for fits in (match.similarities, 3 * match.contrasts):
        measures += [-fits[rows, classes], ((batch.overlap @ fits).max(axis=0) - fits)[rows, classes]]
    measures.append(-np.log(match.probabilities[rows, classes] + 0.01))

    absolute, populations = np.column_stack(measures), match.populations
    medians = np.quantile(absolute, 0.5, axis=0, weights=populations.weights, method="inverted_cdf")
    diversity = populations.diversity
    return np.hstack([(1 - diversity) * absolute, diversity * absolute, diversity * (absolute - medians)], dtype="f4")


def _measure_residuals(
    batch: PooledBatch, comparison: ProfileComparison, populations: Populations, classes: Array
) -> list[Array]:
    """Return measures of the genes that each metacell lacks or adds, relative to its entry in `classes`.

    A marker's gain is estimated mostly from its class, so it would absorb a deficit. The log ratios are therefore taken
    with no gain, less the mean log ratio of the other populations, and less the deficit that nearly all metacells of
    the class share.
    """
    profiles, expected = comparison.profiles, comparison.profiles.means[classes]
    # It takes many reads to tell an absent marker from a low one, so overlapping metacells are pooled.
    log_ratios, reliability = compute_residuals(batch.smooth(batch.overlap), expected, comparison.floor / 3)
    against_others = log_ratios - populations.average_others(log_ratios, reliability)
    within_class = log_ratios - np.minimum(_compute_upper_quintiles(log_ratios, classes), 0)

    markers = np.argsort(-profiles.scores, axis=1, kind="stable")[classes, :_N_CLASS_MARKERS]
    specific, scores = (values[classes] for values in rank_specific_markers(profiles.means, profiles.scores))
    weights = (scores + 1e-6) / (scores[:, :1] + 1e-6)
    deficits = _compute_deficits(log_ratios, specific)
    diffused_residuals = compute_residuals(batch.smooth(batch.diffusion), expected, comparison.floor / 15)
    absence = _compute_absence_log_odds(*diffused_residuals, populations, specific)
    return [
        # The excess is measured only in the reference's markers, because a changed state adds other genes.
        _average_largest(against_others[:, comparison.markers], _N_EXCESS_GENES),
        _average_largest(_compute_deficits(against_others, markers), _N_ABSENT_MARKERS),
        _average_largest(_compute_deficits(within_class, specific), _N_ABSENT_MARKERS),
        np.log(np.average(np.expm1(-deficits / 2) ** 2, axis=1, weights=weights) + 0.003),
        np.log1p((absence * weights)[:, :_N_CLASS_MARKERS].sum(axis=1)),
        # A deficit is stronger evidence if the other genes agree with the class.
        -2 * np.log(_compute_spread(log_ratios, reliability)),
    ]


def _compute_absence_log_odds(log_ratios: Array, reliability: Array, populations: Populations, genes: Array) -> Array:
    """Return log(1 + the odds) that each of `genes` (metacells, markers) is absent, and not lowered by a gain.

    The first two arguments are the result of `compute_residuals`. A log gain has a t distribution with 5 degrees of
    freedom and the metacell's spread, and the deficit of an absent marker is uniform above `_MIN_ABSENT_DEFICIT`.
    """
    spread = _compute_spread(log_ratios, reliability)[:, None]
    shared_ratios = np.minimum(populations.average_others(log_ratios, reliability), 0)
    deficits = _compute_deficits(log_ratios - shared_ratios, genes)
    absent_density = expit(3 * (deficits - _MIN_ABSENT_DEFICIT)) / 16
    return np.log1p(absent_density * spread * (1 + (deficits / spread) ** 2 / 5) ** 3)


def _compute_spread(log_ratios: Array, reliability: Array) -> Array:
    """Return a robust SD of each row of `log_ratios` (metacells, genes), weighted by the squared `reliability`."""
    return np.sqrt(np.average(np.minimum(log_ratios**2, 1.5), axis=1, weights=reliability**2)) + 0.1


def _compute_deficits(log_ratios: Array, genes: Array) -> Array:
    """Return how far each row of `log_ratios` (metacells, genes) is below 0 in its row of `genes`."""
    return np.maximum(-np.take_along_axis(log_ratios, genes, axis=1), 0)


def _compute_upper_quintiles(values: Array, classes: Array) -> Array:
    """Return the upper quintile of `values` (metacells, genes) among the rows that share each one's `classes` entry."""
    quintiles = np.empty_like(values)
    for in_class in np.unique(classes)[:, None] == classes:
        quintiles[in_class] = np.quantile(values[in_class], 0.8, axis=0)
    return quintiles


def _average_largest(values: Array, count: int) -> Array:
    """Return the log of the mean of the `count` largest `values` (metacells, genes) of each metacell."""
    return np.log(np.maximum(np.sort(values, axis=1)[:, -count:].mean(axis=1), 0) + 0.2)
