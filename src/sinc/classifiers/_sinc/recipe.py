"""The default network's settings, which are derived from the size and depth of the data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from sinc._counts.recovery import find_integer_rows
from sinc._counts.resampling import MIN_DEEP_READS_PER_GENE, compute_depth_ratios
from sinc._counts.sparse import count_detected_genes, sum_by_sample
from sinc._nn.augmentation import SequencingDraws
from sinc._utils import Array, Sparse

AugmentationName = Literal["depth", "noise", "trend", "panel", "batch"]

_GENES_PER_CLASS = 30
_GENE_COUNT_RANGE = (2000, 4000)
"""Bounds the default `n_genes`. Fewer genes lose the markers of rare classes, and more only cost time."""
_STEP_COUNT_RANGE = (200, 800)
"""Bounds the default `n_steps` that the number of samples gives. More steps only overfit the reference."""
_MIN_STEPS_PER_CLASS = 15
_CLASS_COUNT_RANGE = (64, 200)
"""The numbers of classes between which the next two settings are interpolated."""
_LEARNING_RATE_RANGE = (0.005, 0.002)
"""With many classes a minibatch has few samples of each, so its gradient is noisier and needs a lower rate."""
_MIN_CLASS_WEIGHT_RANGE = (0.1, 0.5)
"""A class's minimum sampling probability, relative to 1 / classes. It trades precision for recall in rare classes."""
_MAX_UNMEASURED_WITH_QUERY = 0.3
"""Replaces `max_unmeasured` if the query is known. Its genes are then known too, so masking only regularizes."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings for scoring, weighting and perturbing genes.

    The defaults suit shallow samples. There sampling noise dominates, so a square root stabilizes the variance, and
    only strong markers are reliable.
    """

    name: str = "shallow"
    power: float = 0.5
    """The power to which the counts are raised."""
    error_floor: float = 0.3
    """Added to a marker score's standard error: the size of a typical batch effect on mean log expression."""
    saturating_score: float = 2.5
    weight_exponent: float = 2.5
    """A gene's weight is its marker score over `saturating_score`, capped at 1, to this power."""
    hidden: tuple[int, ...] = (128, 64)
    max_narrow_classes: float = 32
    """With more classes than this, the widths in `hidden` are doubled."""
    gain_sd: float = 0.6
    """The maximum SD of the random log gain of each gene."""
    min_depth: float = 0.1
    max_depth: float = 1.0
    """Thinning keeps a fraction of the reads from `min_depth` to this."""
    depth_skew: float = 1.6
    """At 1, the fractions are log-uniform. Larger values concentrate them near `max_depth`."""
    trend_sd: float = 0.5
    """The SD of the slope of a random trend of the log gains with expression."""
    max_unmeasured: float = 0.8
    """The maximum fraction of genes to mask. Prediction rejects a query that lacks more of the model's genes."""
    min_discriminant_samples: int = 0
    """The number of training samples from which a linear discriminant is added to the network."""
    margin: float = 1.5
    """The discriminant's median margin between the top two logits. The network's is about 3."""

    def choose_layer_widths(self, class_count: int) -> tuple[int, ...]:
        """Return the default widths of the hidden layers for `class_count` classes."""
        return tuple(2 * width for width in self.hidden) if class_count > self.max_narrow_classes else self.hidden

    def draw_perturbations(
        self, enabled: Sequence[AugmentationName], is_integer: Array, rng: np.random.Generator
    ) -> SequencingDraws:
        """Draw a strength of each `enabled` perturbation for samples in the shape of `is_integer`, all in batch 0.

        Only the samples for which `is_integer` is True are thinned.
        """
        depth, gain, panel = rng.random((3, *is_integer.shape))
        keep_fraction = self.max_depth * (self.min_depth / self.max_depth) ** depth**self.depth_skew
        strengths = (
            np.where(is_integer & ("depth" in enabled), keep_fraction, 1),
            self.gain_sd * gain * ("noise" in enabled),
            np.full(is_integer.shape, "noise" in enabled),
            self.trend_sd * rng.standard_normal(is_integer.shape) * ("trend" in enabled),
            self.max_unmeasured * panel**2 * ("panel" in enabled),
        )
        return SequencingDraws._make([*np.array(strengths, np.float32), *np.zeros((2, *is_integer.shape), np.int32)])


SHALLOW = Recipe()
# In deep samples noise is multiplicative, and weakly expressed genes are measured precisely enough to be informative.
# A few copies are thinned to a very low depth, since a query may come from a droplet protocol.
DEEP = Recipe(
    name="deep",
    power=0.25,
    error_floor=0,
    saturating_score=8,
    weight_exponent=1,
    hidden=(256,),
    max_narrow_classes=np.inf,
    gain_sd=1.5,
    min_depth=0.001,
    depth_skew=2.5,
    min_discriminant_samples=1000,
)


def select_recipe(counts: Sparse, query: Sparse | None = None) -> Recipe:
    """Return the deep recipe if the training `counts` and the `query` are both deep, and otherwise the shallow one.

    With a `query`, the range of thinning is set to extend beyond its depths on both sides.
    """
    recipe = DEEP if _is_deep(counts) and (query is None or _is_deep(query)) else SHALLOW
    if query is None:
        return recipe
    low_ratio, high_ratio = compute_depth_ratios(query, counts)
    return replace(
        recipe,
        min_depth=min(SHALLOW.min_depth, low_ratio / 2),
        max_depth=min(1, 4 * high_ratio),
        depth_skew=1,
        max_unmeasured=_MAX_UNMEASURED_WITH_QUERY,
        # The signal-to-noise ratio of small differences scales with the square root of the geometric mean depth.
        margin=recipe.margin * min(1, low_ratio * high_ratio) ** 0.25,
    )


def _is_deep(counts: Sparse) -> bool:
    """Return whether most samples have many reads per detected gene or, if not integer, detect 25% of the genes."""
    detected = count_detected_genes(counts)
    has_many_reads = sum_by_sample(counts) >= MIN_DEEP_READS_PER_GENE * detected
    return bool(np.where(find_integer_rows(counts), has_many_reads, detected >= counts.shape[1] / 4).mean() > 0.5)


def choose_gene_count(class_count: int) -> int:
    """Return the default `n_genes` for `class_count` classes."""
    return int(np.clip(_GENES_PER_CLASS * class_count, *_GENE_COUNT_RANGE))


def choose_step_count(sample_count: int, class_count: int) -> int:
    """Return the default `n_steps`: 10 * sqrt(`sample_count`) in multiples of 20, or more for many classes."""
    step_count = int(np.clip(round(np.sqrt(sample_count) / 2) * 20, *_STEP_COUNT_RANGE))
    return max(step_count, _MIN_STEPS_PER_CLASS * class_count)


def choose_rank(class_count: int) -> int:
    """Return the rank of the first layer: `class_count` each for the network and the discriminant, and 8 to 15 more.

    Training leaves about `class_count` large singular values above a floor of noise. A multiple of 8 fills the vectors
    of a CPU.
    """
    return (2 * class_count + 15) // 8 * 8


def choose_learning_rate(class_count: int) -> float:
    """Return the default peak learning rate for `class_count` classes."""
    return float(np.interp(class_count, _CLASS_COUNT_RANGE, _LEARNING_RATE_RANGE))


def compute_sampling_probabilities(classes: Array) -> Array:
    """Return each sample's probability of being drawn for a minibatch. Rare `classes` are oversampled."""
    sizes = np.bincount(classes)
    class_count = np.count_nonzero(sizes)
    min_fraction = np.interp(class_count, _CLASS_COUNT_RANGE, _MIN_CLASS_WEIGHT_RANGE) / class_count
    weights = np.maximum(sizes / len(classes), min_fraction)[classes] / sizes[classes]
    return weights / weights.sum()
