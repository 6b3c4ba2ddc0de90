"""Correct a shifted batch: estimate its gene gains, and the evidence that its metacells give for each cell's class."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from sinc._adaptation.batch_model import CellLocations, MatchedSample
from sinc._adaptation.gains import estimate_log_gains, remove_gains
from sinc._adaptation.matching import compute_gain_fraction
from sinc._adaptation.profiles import Profiles
from sinc._adaptation.scores import CellFeatures, ClassEvidence, load_weights
from sinc._adaptation.self_training import Discriminant
from sinc._counts.sparse import take_genes
from sinc._utils import Array, Sparse


@dataclass(frozen=True)
class Alignment:
    """The gene gains of one batch, and the classes of its metacells."""

    log_gains: Array
    """The log gain to remove from each of the model's genes. It is 0 for unmeasured genes."""
    gain_fraction: float
    """The factor by which the estimated log gains were shrunk."""
    allowed: Array
    """The mask of the classes that can occur. The next four fields have only those."""
    posteriors: Array
    similarities: Array
    """The metacells' smoothed class posteriors, and their uncorrected similarities: (metacells, classes)."""
    proportions: Array
    """The classifier's mean probability of each class, after the removal of the gains."""
    discriminant: Discriminant
    predictions: Array
    """The index, among all classes, that the metacells give each cell of the fit."""

    @classmethod
    def fit(cls, sample: MatchedSample, classify: Callable[[Sparse], Array], min_gain_fraction: float = 0) -> Self:
        """Fit on `sample`, and apply at least `min_gain_fraction` of the estimated gains.

        `classify` maps counts without a batch effect to calibrated probabilities.
        """
        (coordinates, memberships), batch, match = sample.locations, sample.batch, sample.match
        priors = memberships @ match.posteriors
        matched = Profiles.from_counts(take_genes(sample.counts, sample.genes), priors.argmax(axis=1), priors.shape[1])
        gain_fraction = max(compute_gain_fraction(match.populations.diversity), min_gain_fraction)
        log_gains = np.zeros(sample.counts.shape[1], np.float32)
        log_gains[sample.genes] = estimate_log_gains(sample.profiles, matched) * gain_fraction
        probabilities = classify(remove_gains(sample.counts, log_gains))[:, sample.allowed]
        classified = memberships @ (batch.pooling @ probabilities)
        return cls(
            log_gains=log_gains,
            gain_fraction=gain_fraction,
            allowed=sample.allowed,
            posteriors=batch.diffusion @ match.posteriors,
            similarities=sample.comparison.compute_similarities(batch.fractions),
            proportions=probabilities.mean(axis=0),
            discriminant=Discriminant.fit(coordinates, np.sqrt(priors * (classified + 1e-3))),
            predictions=np.flatnonzero(sample.allowed)[priors.argmax(axis=1)],
        )

    def compute_class_features(self, locations: CellLocations, features: CellFeatures) -> Array:
        """Return the evidence (cells, classes, features) for the classes of cells with `locations` and `features`."""
        coordinates, memberships = locations
        # The cautious model takes about the square root, so this keeps the floor's total over all classes constant.
        floor = 0.04 / self.posteriors.shape[1] ** 2
        # The factors give the features similar scales, because their learned weights share one penalty.
        evidence = np.broadcast_arrays(
            np.log(memberships @ self.posteriors + floor),
            3 * (memberships @ self.similarities),
            features.regimes[:, 2:] / 4 * np.maximum(self.discriminant.compute_log_probabilities(coordinates), -20),
            np.log(self.proportions + 0.01),
        )
        result = np.zeros((len(coordinates), len(self.allowed), len(evidence)), np.float32)
        result[:, self.allowed] = np.stack(evidence, axis=2)
        return result

    def compute_class_evidence(
        self, locations: CellLocations, features: CellFeatures, strength: float
    ) -> ClassEvidence:
        """Return the result of `compute_class_features` under the learned weights, at a `strength` from 0 to 1."""
        class_features = self.compute_class_features(locations, features)
        return ClassEvidence.from_features(load_weights(), features, class_features, strength)
