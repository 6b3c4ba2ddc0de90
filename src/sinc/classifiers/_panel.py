"""Select a small gene panel greedily, and fit a linear classifier that needs no other gene, even for normalization."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
from scipy.special import softmax

from sinc._counts.sparse import iterate_dense_tiles, normalize_l2, replace_values, sum_by_group, take_genes
from sinc._nn.encoding import InvariantEncoding, encode_dense
from sinc._stats.folds import sample_stratified
from sinc._stats.logistic import fit_ridge_logistic
from sinc._stats.moments import compute_log_moments
from sinc._stats.selection import compute_marker_scores, rank_markers, select_top_genes
from sinc._utils import Array, Seed, Sparse
from sinc.classifiers._base import Classifier, Scores, declare_options
from sinc.classifiers._sinc.discriminant import fit_discriminant
from sinc.classifiers._sinc.recipe import select_recipe
from sinc.classifiers._training_set import TrainingSet

MAX_PANEL_GENES = 1000
"""The approximate size of the largest targeted spatial panels. For more genes, use the default method."""
_MAX_SAMPLES = 5000
"""Bounds the number of samples on which genes are selected."""
_CANDIDATE_RANGE = (200, 600)
"""Bounds the number of candidate genes, which is otherwise one per sample. With more, a small study overfits."""
_MIN_PENALTY = 3e-4
_PRIOR_PRECISION = 0.3
"""The ridge penalty is `_MIN_PENALTY` plus this value divided by the number of samples."""
_WEIGHT_EXPONENT = -0.6
"""A gene's weight is its highest class mean to this power, so that highly expressed genes do not dominate."""
_MIN_CURVATURE = 0.02
"""Added to each sample's curvature, so that a few confidently misclassified samples cannot determine the next gene."""
_REFIT_GROWTH = 1.04
"""During selection, the classifier is refitted whenever the panel has grown by this factor."""
_MAX_UNSCALED_GENES = 3
"""A panel of up to this many genes cannot estimate a sample's scale, so it uses the scale of all the candidates."""
_DISCRIMINANT_MARGIN = 2
"""The median logit margin of the linear discriminant that is added to stabilize the regression on small studies."""


@declare_options
class PanelClassifier(Classifier):
    """Logistic regression on the default network's scale-invariant encoding of `n_genes` genes.

    `required` holds the indices of the genes that the panel must start with.
    """

    name = "panel"
    max_classes = 200
    is_scale_invariant = True
    requires_all_genes = True

    n_genes: int = 30
    required: Sequence[int] = ()
    random_state: Seed = 0

    def _fit(self, data: TrainingSet, rng: np.random.Generator) -> None:
        self.genes_ = self.selected_ = np.sort(select_panel_genes(data, self.n_genes, self.required, rng))
        counts = self.select_input_genes(data.counts)
        encoding = _fit_encoding(counts, data.targets, select_recipe(data.counts).power)
        self.encoding_ = asdict(encoding)
        features = self._encode_counts(counts, np.ones(counts.shape[1]))
        coefficients = fit_ridge_logistic(features, np.eye(data.n_classes)[data.targets], _compute_penalty(len(data)))
        slopes, intercepts = fit_discriminant(encoding, counts, data.targets, _DISCRIMINANT_MARGIN, rng)
        self.slopes_, self.intercepts_ = coefficients[1:] + slopes, coefficients[0] + intercepts

    def _encode_counts(self, counts: Sparse, measured: Array) -> Array:
        """Return the dense scale-invariant features of `counts`. A gene that is not `measured` is encoded as 0."""
        encoding = InvariantEncoding(**self.encoding_)
        return np.concatenate([encode_dense(encoding, tile, measured, np) for tile in iterate_dense_tiles(counts)])

    def _compute_scores(self, counts: Sparse, measured: Array, depth_factor: float) -> Scores:
        return Scores(self._encode_counts(counts, measured) @ self.slopes_ + self.intercepts_)

    def _compute_attributions(self, counts: Sparse, measured: Array, contrasts: Array) -> Array:
        return self._encode_counts(counts, measured) * (contrasts @ self.slopes_.T)


def select_panel_genes(data: TrainingSet, n_genes: int, required: Sequence[int], rng: np.random.Generator) -> Array:
    """Return the indices of `n_genes` genes of `data`, starting with `required`. Each prefix is a smaller panel."""
    if len(required) >= n_genes:
        return np.array(required[:n_genes])
    if data.counts.shape[1] <= n_genes and not len(required):
        return np.arange(data.counts.shape[1])
    data = data.select_rows(sample_stratified(data.targets, _MAX_SAMPLES, rng))
    labels, classes = np.unique(data.targets, return_inverse=True)
    recipe = select_recipe(data.counts)
    scores = compute_marker_scores(compute_log_moments(data.counts, classes, len(labels)), recipe.error_floor)
    markers = select_top_genes(rank_markers(scores), max(int(np.clip(len(data), *_CANDIDATE_RANGE)), 2 * n_genes))
    candidates = np.concatenate([np.array(required, int), np.setdiff1d(markers, required)])
    counts = take_genes(data.counts, candidates)
    encoding = _fit_encoding(counts, classes, recipe.power)
    values = encoding.compress_counts(counts.toarray(), np) * encoding.weights
    return candidates[_run_forward_selection(values, classes, min(n_genes, len(candidates)), len(required))]


def _run_forward_selection(values: Array, classes: Array, gene_count: int, required_count: int) -> list[int]:
    """Return `gene_count` columns of `values` (samples, candidates), starting with the first `required_count`.

    Each step adds the gene with the highest score statistic: the decrease in log loss that one Newton step predicts.
    The statistic uses the gene's residual after the selected genes are regressed out.
    """
    sample_count, penalty = len(classes), _compute_penalty(len(classes))
    one_hot = np.eye(classes.max() + 1, dtype=np.float32)[classes]
    normalized = _normalize_and_center(values)
    residuals = normalized.copy()
    probabilities = np.tile(one_hot.mean(axis=0), (sample_count, 1))
    coefficients = np.zeros((1, one_hot.shape[1]))
    panel: list[int] = []
    for gene in range(gene_count):
        if gene >= required_count:
            gradients = residuals.T @ (one_hot - probabilities) / sample_count
            weights = probabilities * (1 - probabilities) + _MIN_CURVATURE
            statistics = (gradients**2 / ((residuals**2).T @ weights / sample_count + penalty)).sum(axis=1)
            statistics[panel] = -1
            gene = int(statistics.argmax())
        panel.append(gene)
        column = residuals[:, gene].copy()
        # The penalty leaves part of the gene in the residuals, since a second noisy measure of the same signal helps.
        residuals -= np.outer(column, column @ residuals / (column @ column + 10 * sample_count * penalty))
        if len(panel) >= max(required_count, _REFIT_GROWTH * (len(coefficients) - 1)):
            has_scale = len(panel) > _MAX_UNSCALED_GENES
            features = _normalize_and_center(values[:, panel]) if has_scale else normalized[:, panel]
            warm_start = np.pad(coefficients, [(0, len(panel) + 1 - len(coefficients)), (0, 0)])
            coefficients = fit_ridge_logistic(features, one_hot, penalty, warm_start)
            probabilities = softmax(features @ coefficients[1:] + coefficients[0], axis=1).astype(np.float32)
    return panel


def _normalize_and_center(values: Array) -> Array:
    """Scale each row of `values` to a root mean square of 1, and then center each column."""
    normalized = normalize_l2(values) * values.shape[1] ** 0.5
    return normalized - normalized.mean(axis=0)


def _fit_encoding(counts: Sparse, classes: Array, power: float) -> InvariantEncoding:
    """Fit an encoding of `counts` to the `power`, in which a gene's weight decreases with its highest class mean."""
    sums = sum_by_group(replace_values(counts, counts.data**power), classes, classes.max() + 1)
    max_means = (sums / np.bincount(classes)[:, None]).max(axis=0)
    # The offset keeps a gene with only a few counts from being scaled up to the level of the others.
    weights = (max_means + 0.2 * np.median(max_means) + 1e-9) ** _WEIGHT_EXPONENT
    return InvariantEncoding.fit(counts, weights / weights.max(), power)


def _compute_penalty(sample_count: int) -> float:
    """Return the ridge penalty on the mean log loss of `sample_count` samples."""
    return _MIN_PENALTY + _PRIOR_PRECISION / sample_count
