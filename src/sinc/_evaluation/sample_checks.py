"""Find the samples that are probably mislabelled, and those that are outliers from every class.

`rows` holds, for each sample of the training set, its row in the AnnData object.
"""

import numpy as np
import pandas as pd

from sinc._counts.products import multiply_sparse
from sinc._counts.sparse import normalize_l2, replace_values, sum_by_group, sum_by_sample
from sinc._evaluation.cross_validation import OutOfFoldResult
from sinc._utils import Array
from sinc.classifiers import TrainingSet

_MAX_SWAP_PROBABILITY = 0.2
"""A label is suspect below this held-out probability. Label smoothing gives even an excluded class a few percent."""
_MAX_Z_SCORE = 3.5
"""Iglewicz and Hoaglin's threshold on a robust z-score, above which a sample is an outlier."""
_MIN_RELATIVE_DEPTH = 0.05
"""A sample below this fraction of the median depth is a failed library, however well it fits its class."""
_MIN_LOG_DISTANCE_SD = 0.15
"""Lower limit of the z-score's denominator, so that an outlier has at least 1.7 times the expected distance."""
_MAD_TO_SD = 1.4826
"""The ratio of a normal distribution's SD to its median absolute deviation."""


def find_label_swaps(data: TrainingSet, rows: Array, result: OutOfFoldResult) -> pd.DataFrame:
    """Return a table of the samples whose out-of-fold `result` contradicts their label in `data`, strongest first."""
    probabilities, tree = result.probabilities.mean(axis=0), data.tree
    given, suggested = (probabilities * tree.membership[data.targets]).sum(axis=1), probabilities.max(axis=1)
    # A label that its fold did not train on always has a probability of 0, which is no evidence.
    swaps = np.flatnonzero(result.is_class_trained & (given < _MAX_SWAP_PROBABILITY) & (suggested > 0.5))
    swaps = swaps[np.argsort((given - suggested)[swaps], kind="stable")]
    nodes = data.targets[swaps]
    table = {
        "row": rows[swaps],
        "given": tree.to_categorical(nodes) if data.is_fully_labeled.all() else pd.Categorical(tree.node_names[nodes]),
        "suggested": tree.to_categorical(probabilities[swaps].argmax(axis=1)),
        "given_probability": given[swaps],
        "suggested_probability": suggested[swaps],
    }
    return pd.DataFrame(table, index=pd.Index(data.names[swaps], object))


def find_outliers(data: TrainingSet, rows: Array) -> pd.DataFrame:
    """Return a table of the samples that are very shallow, or far from every class for their depth, farthest first.

    The distance is the cosine distance, on fourth roots of the counts, to the nearest class mean. Each sample is left
    out of the mean of its own class. The table has the distance relative to the expected one, and the relative depth.
    """
    unit_rows = normalize_l2(replace_values(data.counts, np.sqrt(np.sqrt(data.counts.data))))
    classes = np.unique(data.targets, return_inverse=True)[1]
    sums = sum_by_group(unit_rows, classes, classes.max() + 1)
    products = multiply_sparse(unit_rows, sums.T)
    is_member = classes[:, None] == np.arange(len(sums))
    squared_norms = (sums**2).sum(axis=1) + is_member * (1 - 2 * products)
    cosines = (products - is_member) / np.sqrt(np.maximum(squared_norms, 0.5))  # A class of one leaves a norm of 0.
    depths = sum_by_sample(data.counts)
    depths /= np.median(depths)
    residuals = _remove_depth_trend(np.log(np.maximum(1 - cosines.max(axis=1), 1e-6)), np.log(depths))
    z_scores = residuals / max(_MAD_TO_SD * np.median(np.abs(residuals)), _MIN_LOG_DISTANCE_SD)
    outliers = np.flatnonzero((z_scores > _MAX_Z_SCORE) | (depths < _MIN_RELATIVE_DEPTH))
    outliers = outliers[np.argsort(-z_scores[outliers], kind="stable")]
    table = {"row": rows[outliers], "distance": np.exp(residuals[outliers]), "depth": depths[outliers]}
    return pd.DataFrame(table, index=pd.Index(data.names[outliers], object))


def _remove_depth_trend(log_distances: Array, log_depths: Array) -> Array:
    """Return the median-centered residuals of `log_distances` from Tukey's resistant line against `log_depths`.

    The line joins the medians of the outer thirds. Its slope is clipped between 0 and -1, that of pure sampling noise.
    """
    shallow, *_, deep = np.array_split(np.argsort(log_depths, kind="stable"), min(3, len(log_depths)))
    rise, run = (np.median(values[deep]) - np.median(values[shallow]) for values in (log_distances, log_depths))
    residuals = log_distances - np.clip(rise / (run + 1e-9), -1, 0) * log_depths
    return residuals - np.median(residuals)
