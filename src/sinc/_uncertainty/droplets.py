"""Detect doublets of two types and empty droplets, with classifiers that are trained on simulated ones.

The features use only whether a marker is detected: a doublet has the markers of both types, whichever has more RNA.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from sinc._counts import sparse
from sinc._counts.products import multiply_sparse
from sinc._counts.resampling import downsample_counts
from sinc._stats.logistic import fit_ridge_logistic
from sinc._utils import Array, Sparse

_MIN_CELLS = 50
"""The minimum number of cells from which droplets are simulated."""
_MAX_DIRECTIONS = 20
"""The maximum number of principal axes of the class profiles that the markers are projected on."""
_N_RANDOM_FEATURES = 64
"""The number of hidden units with random weights."""
_N_SIMULATED = 1500
"""The number of simulated singlets, and of doublets. There are a third as many empty droplets."""
_PRIOR_ODDS = (0.06, 0.1)
"""The prior odds of a doublet and of an empty droplet. With these, about 2% of real cells are flagged."""
_QUERY_ODDS_FACTOR = 2
"""The factor on the prior odds in a fit on a query, whose real doublets count as singlets."""
_MIN_KEEP_RATE = 0.6
"""Half of the simulated singlets and doublets are downsampled, to at least this fraction of their reads."""
_LOG_DEPTH_SD = 0.25
"""The SD of the noise on the log depth in training, which represents the unknown depth of a query's batch."""
_OTHER_PROTOCOL_FRACTION = 0.04
"""The fraction of singlets that are added as if from other protocols, or deeper platforms would be all doublets."""
_OTHER_PROTOCOL_LOG_DEPTHS = (-1, 2.5)
_MAX_CONTAMINATION = 0.15
"""The range of the relative log depth of those singlets, and their maximum ambient RNA as a fraction of a cell's."""
_MIN_AMBIENT_FRACTION = 0.05
"""An empty droplet has a log-uniform fraction, from this value to 1, of the mean cell's reads."""


class DropletProbabilities(NamedTuple):
    """For each droplet, the probability that it is a doublet, and that it is empty, each against a singlet."""

    doublet: Array
    empty: Array


@dataclass(frozen=True)
class DropletClassifier:
    """Two logistic regressions, on random ReLU features of how well a droplet's markers fit each class."""

    genes: Array
    """The indices of the markers."""
    directions: Array
    """The principal axes of the classes' log profiles, and last the log of their mean: (markers, directions)."""
    centers: Array
    """The coordinates of the classes along those axes, and 0 for the last: (classes, directions)."""
    log_depths: Array
    """The median of log(1 + detected markers) in each class."""
    hidden: Array
    """The weights of the hidden layer, of shape (directions + 2, units)."""
    outputs: Array
    """The coefficients of the logits of a doublet and of an empty droplet, of shape (units, 2)."""

    @classmethod
    def fit(cls, counts: Sparse, classes: Array, markers: Array, is_query: bool = False) -> Self | None:
        """Fit on the columns `markers` of the cells' `counts`. Return None for too few cells or a single class.

        `classes` has each cell's class index. `is_query` means that the cells were not filtered for artifacts.
        """
        rng = np.random.default_rng(0)
        counts = sparse.take_genes(counts, markers)
        present, classes = np.unique(classes, return_inverse=True)
        if len(classes) < _MIN_CELLS or len(present) < 2:
            return None
        directions, centers = _compute_directions(counts, classes)
        log_depths = np.log1p(sparse.count_detected_genes(counts))
        class_log_depths = np.array([np.median(log_depths[classes == index]) for index in range(len(present))])
        untrained = cls(markers, directions, centers, class_log_depths, np.zeros(0), np.zeros(0))

        feature_sets = [untrained._compute_features(part, 1) for part in _simulate_droplets(counts, classes, rng)]
        for features in feature_sets:
            features[:, -2] += _LOG_DEPTH_SD * rng.standard_normal(len(features))
        hidden = _draw_hidden_layer(np.vstack(feature_sets[:2]), rng)
        singlets, *artifacts = (np.maximum(features @ hidden, 0) for features in feature_sets)
        prior_odds = np.multiply(_PRIOR_ODDS, _QUERY_ODDS_FACTOR if is_query else 1)
        outputs = [_fit_output(singlets, *pair) for pair in zip(artifacts, prior_odds, strict=True)]
        return replace(untrained, hidden=hidden, outputs=np.column_stack(outputs))

    def __call__(self, counts: Sparse, coverage: float = 1) -> DropletProbabilities:
        """Score `counts` (droplets, genes). `coverage` is the fraction of a cell's detected genes that are measured."""
        features = self._compute_features(sparse.take_genes(counts, self.genes), coverage)
        return DropletProbabilities(*expit(np.maximum(features @ self.hidden, 0) @ self.outputs).T.astype(np.float32))

    def _compute_features(self, counts: Sparse, coverage: float) -> Array:
        """Return the features of `counts` (droplets, markers), with the number of detections divided by `coverage`.

        The columns are the mean of each direction over the detected markers, the log depth relative to the best class's
        median, and a constant.
        """
        n_detected = sparse.count_detected_genes(counts)
        scores = multiply_sparse(sparse.binarize_counts(counts), self.directions) / np.maximum(n_detected, 1)[:, None]
        log_depths = np.log1p(n_detected / coverage) - self.log_depths[(scores @ self.centers.T).argmax(axis=1)]
        return np.column_stack([scores, log_depths, np.ones(len(scores))])


def _compute_directions(counts: Sparse, classes: Array) -> tuple[Array, Array]:
    """Return the `directions` and `centers` of a `DropletClassifier`, from `counts` (cells, markers) and `classes`."""
    detections = sparse.sum_by_group(sparse.binarize_counts(counts), classes, classes.max() + 1)
    profiles = detections * sparse.invert_nonzero(detections.sum(axis=1, keepdims=True))
    mean_profile = profiles.mean(axis=0)
    logs = np.log(profiles + 0.02 * mean_profile + 1e-7)  # Every droplet contains some ambient RNA.
    axes = np.linalg.svd(logs - logs.mean(axis=0), full_matrices=False)[2][: min(len(logs) - 1, _MAX_DIRECTIONS)]
    directions = np.vstack([axes, np.log(mean_profile + 1e-7)]).T
    return directions.astype(np.float32), np.pad(logs @ axes.T, [(0, 0), (0, 1)]).astype(np.float32)


def _draw_hidden_layer(features: Array, rng: np.random.Generator) -> Array:
    """Return weights that standardize `features`, and output them, their negatives and random combinations of them.

    `features` has the shape (droplets, features), and its last column is the constant 1, which carries the biases.
    """
    identity = np.eye(features.shape[1])
    standardization = np.diag(1 / (features.std(axis=0) + 1e-9))
    standardization[-1] = -features.mean(axis=0) * standardization.diagonal()
    standardization[:, -1] = identity[-1]
    random_weights = rng.standard_normal((len(identity), _N_RANDOM_FEATURES)) / np.sqrt(len(identity))
    random_weights[-1] = rng.standard_normal(_N_RANDOM_FEATURES)  # Each ReLU then switches within the data.
    return standardization @ np.hstack([identity, -identity, random_weights])


def _simulate_droplets(counts: Sparse, classes: Array, rng: np.random.Generator) -> tuple[Sparse, Sparse, Sparse]:
    """Simulate singlets, doublets of two classes and empty droplets, from cells with `counts` and `classes`."""

    def downsample_half(cells: Sparse) -> Sparse:
        return sparse.stack_rows([cells[::2], downsample_counts(sparse.to_sparse(cells[1::2]), _MIN_KEEP_RATE, rng)])

    def draw_detections(poisson_means: Array) -> Sparse:
        return sparse.to_sparse(rng.random(poisson_means.shape) < -np.expm1(-poisson_means))

    first, second = rng.integers(len(classes), size=(2, 20 * _N_SIMULATED))
    heterotypic = np.flatnonzero(classes[first] != classes[second])[:_N_SIMULATED]
    doublets = downsample_half(counts[first[heterotypic]] + counts[second[heterotypic]])

    totals = sparse.sum_by_group(counts, classes, classes.max() + 1)
    mean_cell = totals.sum(axis=0) / len(classes)
    drawn = classes[first[: int(_N_SIMULATED * _OTHER_PROTOCOL_FRACTION)]]
    ambient = _MAX_CONTAMINATION * rng.random((len(drawn), 1)) * mean_cell
    log_gains = rng.standard_normal(ambient.shape) + rng.uniform(*_OTHER_PROTOCOL_LOG_DEPTHS, (len(drawn), 1))
    other_protocols = draw_detections((totals[drawn] / np.bincount(classes)[drawn, None] + ambient) * np.exp(log_gains))
    singlets = sparse.stack_rows([downsample_half(counts[first[:_N_SIMULATED]]), other_protocols])

    depth_factors = _MIN_AMBIENT_FRACTION ** rng.random((_N_SIMULATED // 3, 1))
    return singlets, doublets, draw_detections(mean_cell * depth_factors)


def _fit_output(singlets: Array, artifacts: Array, prior_odds: float) -> Array:
    """Return the coefficients of the logit of `artifacts` against `singlets`, both of shape (droplets, units).

    The artifacts are weighted to have `prior_odds` in total.
    """
    class_weights = [1, prior_odds * len(singlets) / max(len(artifacts), 1)]
    targets = np.repeat(np.diag(class_weights), [len(singlets), len(artifacts)], axis=0)
    features = np.vstack([singlets, artifacts])
    # The units are highly correlated. Whitening them halves the solver's time, and scaling the penalties to match keeps
    # the solution. A penalty of 2 / n on both classes is a standard normal prior on the difference between them.
    variances, axes = np.linalg.eigh(features.T @ features / len(features))
    scales = 1 / np.sqrt(variances + 0.05)
    coefficients = fit_ridge_logistic(features @ axes * scales, targets, 2 / len(targets) * scales**2, intercept=False)
    return axes * scales @ (coefficients[:, 1] - coefficients[:, 0])
