"""The uncertainty of a classifier's predictions, as it is fitted on held-out samples."""

from dataclasses import dataclass

from sinc._uncertainty.calibration import Calibration
from sinc._uncertainty.droplets import DropletClassifier
from sinc._uncertainty.novelty import NoveltyModel
from sinc._uncertainty.threshold import DecisionThreshold
from sinc._uncertainty.validation import ValidationResult
from sinc._utils import Array

_MIN_RELATIVE_DEPTH = 0.05
"""Minimum number of detected genes, as a fraction of the reference's median. Training has few shallower samples."""
_MIN_DETECTED_GENES = 10
_SUFFICIENT_GENES_WITH_NEIGHBORS = 100
"""A cell of an adapted batch with this many detected genes is deep enough, however deep the reference is."""


@dataclass(frozen=True)
class UncertaintyModel:
    """The fitted parts that turn a classifier's logits into confidence, novelty and a status."""

    calibration: Calibration
    validation: ValidationResult
    threshold: DecisionThreshold | None
    """If None, the most probable class is predicted."""
    novelty: NoveltyModel
    droplets: DropletClassifier | None
    """None unless the reference consists of single cells."""
    typical_depth: float
    """The reference's median number of detected genes."""
    is_placeholder: Array
    """For each class, whether it represents no known type, so that its samples are `novel`."""

    @property
    def threshold_description(self) -> str:
        """The decision threshold as text, or an empty string if there is none."""
        if not (threshold := self.threshold):
            return ""
        return f"predicted from a probability of {threshold.probability:.3g}, for {threshold.target_description}"

    def compute_min_depth(self, has_neighbors: bool) -> float:
        """Return the number of detected genes below which a sample is `low_counts`."""
        min_depth = max(self.typical_depth * _MIN_RELATIVE_DEPTH, min(_MIN_DETECTED_GENES, self.typical_depth / 2))
        return min(min_depth, _SUFFICIENT_GENES_WITH_NEIGHBORS) if has_neighbors else min_depth
