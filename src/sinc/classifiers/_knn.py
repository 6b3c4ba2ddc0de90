"""K nearest neighbors."""

import numpy as np

from sinc._adaptation.neighbors import find_nearest_neighbors
from sinc._utils import Array, check_integer
from sinc.classifiers._base import declare_options, define_option
from sinc.classifiers._transformed import TransformedClassifier
from sinc.classifiers._tuning import tune_parameter
from sinc.classifiers._voting import compute_vote_logits

_NEIGHBOR_COUNTS = (5, 7, 3, 11, 15, 25, 1)
"""The candidates for `n_neighbors`, in order of preference if their errors tie."""


@declare_options
class KNNClassifier(TransformedClassifier):
    """A vote of the nearest training samples, by Euclidean distance. The fitted state holds their expression.

    Parameters
    ----------
    n_neighbors
        The number of samples that vote. None tunes it.
    {normalization}
    {transformation}
    {genes}
    {random_state}

    Examples
    --------
    >>> samples = sinc.datasets.simulate()
    >>> KNNClassifier().fit(samples.X, samples.obs["label"]).predict(samples.X).shape
    (60,)
    """

    name = "knn"
    max_samples = 10_000
    stores_samples = True

    n_neighbors: int | None = define_option(None, check_integer)

    def _fit_features(self, features: Array, classes: Array, rng: np.random.Generator) -> None:
        def predict_fold(train: Array, test: Array) -> list[Array]:
            neighbors = train[self._find_neighbors(features[test], features[train], max(_NEIGHBOR_COUNTS))]
            return [self._count_votes(neighbors[:, :k]).argmax(axis=1) for k in _NEIGHBOR_COUNTS]

        self.samples_, self.sample_classes_ = features, classes
        self.n_neighbors_ = self.n_neighbors or tune_parameter(_NEIGHBOR_COUNTS, predict_fold, classes, rng)

    def _score_features(self, features: Array) -> Array:
        return compute_vote_logits(self._count_votes(self._find_neighbors(features, self.samples_, self.n_neighbors_)))

    def _find_neighbors(self, points: Array, samples: Array, k: int) -> Array:
        """Return the indices of the `k` nearest of `samples` for each of `points`, nearest first."""
        # Centering reduces the rounding error of the search, which runs in single precision.
        return find_nearest_neighbors(points - self.feature_means_, samples - self.feature_means_, k)

    def _count_votes(self, neighbors: Array) -> Array:
        """Return each class's fraction of the votes of `neighbors`: training rows, of shape (queries, k)."""
        query_count, k = neighbors.shape
        weights = (1 + 1e-3 / 2 ** np.arange(k, dtype=float)) / k  # Nearer samples weigh slightly more, to break ties.
        votes = np.zeros((query_count, self._class_count))
        np.add.at(votes, (np.arange(query_count)[:, None], self.sample_classes_[neighbors]), weights)
        return votes
