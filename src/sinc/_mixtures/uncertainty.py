"""Estimate the uncertainty of cell type fractions, and how well the classes explain each sample."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sinc._adaptation.embedding import compute_root_moments, select_variable_genes
from sinc._adaptation.profiles import Profiles
from sinc._mixtures.likelihood import DISPERSION
from sinc._mixtures.signature import AMBIENT_FRACTION, Signature, add_pseudocounts, read_fractions
from sinc._utils import Array, Sparse

_NORMAL_QUANTILE = 1.645
"""Gives a 90% interval."""
_SCALE_SD, _SCALE_SD_PER_SHIFT = 0.1, 0.3
_MODEL_VARIANCE_FACTOR = 4
"""The errors of the profiles are correlated between genes. These three values give simulated spots their coverage."""
_DEFICIT_WEIGHT, _LOADING_WEIGHT = 0.65, 0.3
"""The weights of two signs of a missing type, relative to the excess. They are from a logistic regression on simulated
spots whose reference lacks one type."""


@dataclass(frozen=True)
class ErrorModel:
    """Two sources of error: a bias in the scale of each class, and the exchange of cells between pairs of classes."""

    scale_sd: float
    """The SD of the log of the factor by which a class is overestimated."""
    model_variances: Array
    sampling_variances: Array
    """For each pair of classes, the variance of their split at an infinite depth, and what one read adds to that."""

    @classmethod
    def from_signature(cls, signature: Signature) -> Self:
        """Derive the variances from the Fisher information of an equal mixture of each pair of profiles."""
        profiles = signature.profiles
        information = np.zeros((2, len(profiles), len(profiles)), np.float32)
        for index, profile in enumerate(profiles):
            means = (profiles + profile) / 2
            squares = (profiles - profile) ** 2 / means
            information[:, index] = (squares / means).sum(axis=1) / DISPERSION, squares.sum(axis=1)
        scale_sd = _SCALE_SD + _SCALE_SD_PER_SHIFT * signature.shift
        return cls(scale_sd, _MODEL_VARIANCE_FACTOR / (information[0] + 1e-9), 1 / (information[1] + 1e-9))

    def compute_half_widths(self, fractions: Array, reads: Array, membership: Array) -> Array:
        """Return the half-widths (samples, nodes) of the 90% intervals of the sums of `fractions` (samples, classes).

        `membership` (nodes, classes) is 1 for the classes of each node. `reads` has the shape (samples, 1).
        """
        totals, squares, others = fractions @ membership.T, fractions**2, 1 - membership
        variances = self.scale_sd**2 * (squares @ membership.T * (1 - totals) ** 2 + squares @ others.T * totals**2)
        # Only an exchange between a class inside a node and one outside it changes the node's sum.
        split_variances = np.minimum(self.model_variances + self.sampling_variances / reads[..., None], 1 / 12)
        exchanges = split_variances * (fractions[:, :, None] + fractions[:, None]) ** 2
        variances += ((exchanges @ others.T) * membership.T).sum(axis=1)
        return _NORMAL_QUANTILE * np.sqrt(variances)


@dataclass(frozen=True)
class GoodnessOfFit:
    """Measures three signs that a sample has a type that the reference lacks.

    It has an excess of genes that its classes do not express, a deficit of their markers, and loadings that sum to
    less than 1. The expectations are not adapted to the query, since that would absorb the missing type.
    """

    genes: Array
    """The indices of the markers and of the query's variable genes, in which the excess is measured."""
    profiles: Array
    weights: Array
    """The expectation (classes, genes) of those genes without gains, and the weight of each."""
    marker_profiles: Array
    marker_weights: Array
    """The same for the markers alone, with their gains."""

    @classmethod
    def fit(cls, reference: Profiles, signature: Signature, counts: Sparse) -> Self:
        """Fit on the `reference` and on `counts` (samples, genes), from which `signature` was fitted."""
        genes = np.union1d(select_variable_genes(*compute_root_moments(counts)), signature.genes)
        mean, means = read_fractions(counts, genes)[0].mean(axis=0), add_pseudocounts(reference)
        markers, gains = means[:, signature.genes], signature.gains[signature.genes]
        peaks = markers.max(axis=0)
        specificity = np.log((peaks + np.median(peaks) / 5) / (markers.mean(axis=0) + np.median(peaks) / 5))
        profiles, weights = means[:, genes] + AMBIENT_FRACTION * mean, (mean + np.median(mean)) ** -0.5
        return cls(genes, profiles, weights, markers * gains, (specificity + 1e-6) / np.sqrt(peaks * gains))

    def __call__(self, fractions: Array, marker_fractions: Array, reads: Array, loadings: Array) -> Array:
        """Return each sample's fit from 0 to 1, given its `fractions` of `genes`, those of the markers, and so on."""
        totals = loadings.sum(axis=1)
        expected = loadings / totals[:, None] @ self.profiles
        excess = np.maximum(fractions - 3 * (expected + np.sqrt(expected / reads)) - 2 / reads, 0)
        expected = loadings @ self.marker_profiles
        expected *= marker_fractions.sum(axis=1, keepdims=True) / expected.sum(axis=1, keepdims=True)
        deficit = np.maximum(expected - 2 * (marker_fractions + np.sqrt(expected / reads)) - 1 / reads, 0)
        misfit = np.sqrt(excess @ self.weights / (fractions @ self.weights + 1e-12))
        misfit += _DEFICIT_WEIGHT * np.sqrt(deficit @ self.marker_weights / (expected @ self.marker_weights + 1e-12))
        return np.minimum(np.exp(-misfit) * totals**_LOADING_WEIGHT, 1)
