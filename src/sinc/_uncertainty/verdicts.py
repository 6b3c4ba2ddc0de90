"""Classify a whole cluster: as its class, as its class in another state, as several classes, or as a new type."""

from typing import NamedTuple

import numpy as np

from sinc._adaptation.gains import compute_shift
from sinc._counts.sparse import invert_nonzero
from sinc._utils import Array

VERDICTS = ("known", "changed", "mixed", "new")

_MAX_NOVEL_FRACTION = 0.5
"""A cluster with a larger fraction of novel cells is new."""
_MAX_MEDIAN_NOVELTY = 0.2
_MIN_ABSENT_MARKERS = 3
"""A cluster with a higher median novelty is also new, if it lacks this many markers of its class."""
_MIN_MAJORITY_FRACTION = 0.7
_MAX_ARTIFACT_FRACTION = 0.5
"""A cluster is mixed if its main class has a smaller fraction, or doublets and low-count cells have a larger one."""
_MIN_CHANGED_GENES = 5
"""The number of strongly differential genes of a changed cluster. Other donors and studies rarely have as many."""
_MIN_FOLD_CHANGE = 4
_MIN_READS = 20
"""The minimum fold change of a differential gene, and its minimum observed or expected reads in the cluster."""
_STRONG_CHANGE = 1.5
_MIN_PSEUDOCOUNT = 1e-4
"""The minimum fraction that is added to both sides of a ratio, so that barely expressed genes do not rank first."""
_PLATFORM_SHIFT_RANGE = (0.4, 0.55)
"""The shifts between which a difference in all clusters goes from a state, such as a treatment, to a batch effect."""
_N_MARKERS = 30
"""The number of markers of each class that are tested for absence."""


class DifferentialGenes(NamedTuple):
    """How each cluster differs from its class. The lists hold gene indices or names, largest change first."""

    upregulated: list[Array]
    absent: list[Array]
    """For each cluster, the genes that it expresses above its class, and the markers of its class that it lacks."""
    strong_counts: Array
    """The number of those genes whose log fold change is at least `_STRONG_CHANGE` times the minimum."""


def find_differential_genes(totals: Array, profiles: Array, classes: Array) -> DifferentialGenes:
    """Compare each cluster with the profile of its class.

    `totals` (clusters, genes) holds summed counts, `profiles` (classes, genes) holds the reference's mean expression,
    and `classes` has each cluster's class index.
    """
    reads = totals.sum(axis=1, keepdims=True)
    profiles = profiles * invert_nonzero(profiles.sum(axis=1, keepdims=True))
    pseudocount = max(_MIN_PSEUDOCOUNT, 0.5 / totals.shape[1])
    log_ratios = np.log((totals * invert_nonzero(reads) + pseudocount) / (profiles[classes] + pseudocount))
    shift = compute_shift(np.median(log_ratios, axis=0), profiles[classes].mean(axis=0))
    platform_weight = np.interp(shift, _PLATFORM_SHIFT_RANGE, (0, 1))
    lower_log_gains, upper_log_gains = platform_weight * np.quantile(log_ratios, [0.25, 0.75], axis=0)
    # The gain of a gene that only one class expresses is confounded with its state, so a shift raises the threshold.
    threshold = np.log(_MIN_FOLD_CHANGE) + platform_weight * shift
    excess = np.where(totals >= _MIN_READS, log_ratios - np.maximum(lower_log_gains, 0), 0)

    specificity = (profiles + pseudocount) / ((profiles.sum(axis=0) - profiles) / (len(profiles) - 1) + pseudocount)
    is_marker = specificity >= np.sort(specificity, axis=1)[:, -_N_MARKERS:][:, :1]
    is_expected = is_marker[classes] & (profiles[classes] * reads >= _MIN_READS)
    deficit = np.where(is_expected, np.minimum(upper_log_gains, 0) - log_ratios, 0)
    upregulated, absent = ([_rank_genes(row, threshold) for row in changes] for changes in (excess, deficit))
    return DifferentialGenes(
        upregulated, absent, (np.maximum(excess, deficit) > _STRONG_CHANGE * threshold).sum(axis=1)
    )


def _rank_genes(scores: Array, threshold: float) -> Array:
    """Return the indices of the `scores` that exceed `threshold`, highest first."""
    genes = np.flatnonzero(scores > threshold)
    return genes[np.argsort(-scores[genes], kind="stable")]


def assign_verdicts(
    majority: Array, artifact: Array, novel: Array, novelty: Array, n_strong: Array, n_absent: Array
) -> Array:
    """Return each cluster's index in `VERDICTS`. Every argument has one value per cluster.

    `majority`, `artifact` and `novel` are the fractions of cells that are of the main class, doublets or low in counts,
    and novel. `novelty` is the median score. The last two are counts of genes in `DifferentialGenes`.
    """
    is_artifact = artifact > _MAX_ARTIFACT_FRACTION
    lacks_markers = (novelty > _MAX_MEDIAN_NOVELTY) & (n_absent >= _MIN_ABSENT_MARKERS)
    rules = {
        "new": (novel > _MAX_NOVEL_FRACTION) | (lacks_markers & ~is_artifact),
        "mixed": ~(majority >= _MIN_MAJORITY_FRACTION) | is_artifact,  # The negation includes a majority of NaN.
        "changed": n_strong >= _MIN_CHANGED_GENES,
    }
    return np.select(list(rules.values()), [VERDICTS.index(name) for name in rules], VERDICTS.index("known"))
