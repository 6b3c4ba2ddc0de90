"""Match the metacells of a batch to the reference's class profiles, alternating with estimates of the batch effect.

The model is that a metacell's expression is its class's profile, times a gain for each gene, times the effect of its
condition. Both effects can only be told from biology by comparing populations, so they are shrunk by the diversity
of the batch: they are absent if it has one population, and grow smoothly with the number and the sizes of the others.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from sinc._adaptation.gains import estimate_log_gains
from sinc._adaptation.metacells import PooledBatch
from sinc._adaptation.profiles import MarkerProfiles, Profiles, select_markers
from sinc._counts.sparse import normalize_l2
from sinc._utils import Array

_N_ITERATIONS = 3
"""The number of times that the batch effect is estimated. The matches converge within it."""
_EVIDENCE_WEIGHTS = (0.3, 3, 14)
"""The weights of the classifier's log probability, of the similarity and of the contrast in a metacell's logits."""
_CONTRAST_EXPONENT = 0.35
"""The power to which expression relative to a gene's highest level is raised in the contrast."""
_AMBIENT_RATIO = 0.5
"""The ratio of ambient to endogenous reads in a contaminated cell, as in nuclei or a segmented image."""
_POPULATION_PRIOR_CELLS = 3
"""A population with this many cells counts as half of one."""
_CONDITION_PENALTY = 0.3
"""The ridge penalty in the regression of a metacell's residuals on those of other populations."""


class Populations(NamedTuple):
    """The soft division of a batch into populations: sets of connected metacells with similar class posteriors."""

    affinity: Array
    """The degree, from 0 to 1, to which two metacells are of one population: (metacells, metacells)."""
    weights: Array
    """Each metacell's fraction of its population. The weights of a large population sum to 1."""

    @classmethod
    def from_posteriors(cls, batch: PooledBatch, posteriors: Array) -> Self:
        """Divide `batch` by the Bhattacharyya coefficients of its smoothed `posteriors` (metacells, classes)."""
        roots = np.sqrt(batch.diffusion @ posteriors)
        affinity = np.minimum(roots @ roots.T, 1)
        return cls(affinity, batch.sizes / (affinity @ batch.sizes + _POPULATION_PRIOR_CELLS))

    @property
    def diversity(self) -> float:
        """1 - 1 / the effective number of populations, or 0 if there is at most one."""
        return max(0, 1 - 1 / float(self.weights.sum()))

    def average(self, values: Array) -> Array:
        """Return the mean of `values` (metacells, ...) in which each population has the same weight."""
        return self.weights @ values / self.weights.sum()

    def average_others(self, values: Array, reliability: Array) -> Array:
        """Return, for each metacell, the mean of `values` (metacells, genes) over the other populations.

        Each value counts by its `reliability`, and the mean is shrunk to 0 if they are few.
        """
        weights = (1 - self.affinity) * self.weights
        return weights @ (reliability * values) / (weights @ reliability + 0.2)


def compute_gain_fraction(diversity: float) -> float:
    """Return the fraction of the estimated log gains that is applied: 1 - 1 / the squared number of populations."""
    return 1 - (1 - diversity) ** 2


class ProfileComparison:
    """Two measures of how well expression fits each of the class `profiles`, on the reference's best markers."""

    def __init__(self, profiles: MarkerProfiles) -> None:
        self.profiles = profiles
        self.markers = select_markers(profiles.scores)
        means = profiles.means[:, self.markers]
        peaks = means.max(axis=0) + np.float32(1e-12)
        self.scores = np.maximum(profiles.scores[:, self.markers].max(axis=0), 1e-9)
        # These weights make a gene count by its marker score, and not by its expression.
        self.weights = self.scores / np.sqrt(peaks + np.median(peaks))
        levels = (means / peaks) ** _CONTRAST_EXPONENT
        self.contrasts = normalize_l2((levels - levels.mean(axis=0)) * self.scores)
        self.floor = float(np.median(peaks) / 10 + 1 / max(profiles.reads.mean(), 1))

    def compute_similarities(self, fractions: Array, ambient: Array | float = 0) -> Array:
        """Return minus the log cosine distance of the square roots of `fractions` (metacells, genes) to each class.

        `ambient` (genes,) is added to the profile of every class.
        """
        directions, class_directions = (
            normalize_l2(np.sqrt(values[:, self.markers]) * self.weights)
            for values in (fractions, self.profiles.means + ambient)
        )
        return -np.log(np.maximum(1 - directions @ class_directions.T, 0) + 1e-3)

    def compute_contrasts(self, fractions: Array, batch: PooledBatch, populations: Populations) -> Array:
        """Return the correlation of each row of `fractions` with each class, times the diversity of the batch.

        On both sides, each gene is divided by its highest level and centered, so no gain can change the result.
        """
        fractions = fractions[:, self.markers]
        peaks = (batch.overlap @ fractions).max(axis=0) + self.floor + np.mean(1 / batch.reads)
        levels = (fractions / peaks) ** _CONTRAST_EXPONENT
        contrasts = normalize_l2((levels - populations.average(levels)) * self.scores)
        return populations.diversity * contrasts @ self.contrasts.T


@dataclass(frozen=True)
class Match:
    """The fit of a batch's metacells to the classes. The first four arrays have the shape (metacells, classes)."""

    probabilities: Array
    """The classifier's mean probabilities."""
    posteriors: Array
    similarities: Array
    contrasts: Array
    """The two measures of `ProfileComparison`, after the removal of the batch effect."""
    populations: Populations
    log_gains: Array
    """The shrunken log gain of each gene."""
    fractions: Array
    """The metacells' expression without the effects of their conditions, of shape (metacells, genes)."""

    @classmethod
    def fit(cls, batch: PooledBatch, comparison: ProfileComparison, probabilities: Array) -> "Match":
        """Match `batch` to the classes of `comparison`, given the classifier's `probabilities` of the metacells."""
        profiles = comparison.profiles

        def match_metacells(fractions: Array, log_gains: Array, populations: Populations) -> Match:
            corrected = fractions * np.exp(-log_gains)
            ambient = _AMBIENT_RATIO * populations.diversity * np.average(corrected, axis=0, weights=batch.sizes)
            similarities = comparison.compute_similarities(corrected, ambient)
            contrasts = comparison.compute_contrasts(fractions, batch, populations)
            evidence = np.stack([np.log(probabilities + 1e-4), similarities, contrasts], axis=2)
            posteriors = softmax(evidence @ np.array(_EVIDENCE_WEIGHTS, np.float32), axis=1)
            return cls(probabilities, posteriors, similarities, contrasts, populations, log_gains, fractions)

        no_gains = np.zeros(batch.fractions.shape[1], np.float32)
        match = match_metacells(batch.fractions, no_gains, Populations.from_posteriors(batch, probabilities))
        for _ in range(_N_ITERATIONS):
            populations = Populations.from_posteriors(batch, match.posteriors)
            log_gains = estimate_log_gains(profiles, _summarize_classes(batch, match.posteriors))
            residuals, reliability = compute_residuals(batch, match.posteriors @ profiles.means, comparison.floor)
            classes = (batch.diffusion @ match.posteriors).argmax(axis=1)
            conditions = _predict_from_other_populations((residuals - log_gains) * reliability, classes, populations)
            fractions = batch.fractions * np.exp(-conditions)
            match = match_metacells(fractions, log_gains * compute_gain_fraction(populations.diversity), populations)
        return match


def compute_residuals(batch: PooledBatch, expected: Array, floor: float) -> tuple[Array, Array]:
    """Return the log ratios of `batch` to the `expected` fractions (metacells, genes), and the reliability of each.

    The pseudocount is `floor` plus one read. The reliability, from 0 to 1, is the part of both sides that is not
    pseudocount. Each metacell's weighted mean log ratio is subtracted, since it only reflects the normalization.
    """
    pseudocounts = floor + 1 / batch.reads
    log_ratios = np.log((batch.fractions + pseudocounts) / (expected + pseudocounts))
    reliability = 1 - pseudocounts / (batch.fractions + expected + pseudocounts) + np.float32(1e-6)
    return log_ratios - np.average(log_ratios, axis=1, weights=reliability, keepdims=True), reliability


def _summarize_classes(batch: PooledBatch, posteriors: Array) -> Profiles:
    """Return the class profiles of `batch`, in which each metacell counts by its `posteriors` (metacells, classes)."""
    sizes = batch.sizes @ posteriors + 1e-9
    means = (posteriors * batch.sizes[:, None]).T @ batch.fractions / sizes[:, None]
    # A cell is in about two metacells, so their reads would count it twice.
    return Profiles(means, sizes, batch.reads[:, 0] @ posteriors / 2)


def _predict_from_other_populations(residuals: Array, classes: Array, populations: Populations) -> Array:
    """Return the part of `residuals` (metacells, genes) that a ridge regression on other populations' residuals fits.

    That part is the effect of a condition, such as a stimulus, which some cells of every type share. What distinguishes
    one population from its class is not shared, and is kept. `classes` has each metacell's class index.
    """
    products = residuals @ residuals.T
    fitted = np.zeros_like(residuals)
    for in_class in np.unique(classes)[:, None] == classes:
        others = np.flatnonzero(~in_class & (populations.affinity[in_class].mean(axis=0) < 0.3))
        if len(others):
            gram = products[np.ix_(others, others)]
            penalties = _CONDITION_PENALTY * (gram.diagonal().mean() + 1e-9) / (populations.weights[others] + 1e-6)
            coefficients = np.linalg.solve(gram + np.diag(penalties), products[others][:, in_class])
            fitted[in_class] = coefficients.T @ residuals[others]
    return fitted
