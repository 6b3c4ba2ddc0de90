"""Support vector machines with a radial basis function kernel."""

from itertools import combinations
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import config_context
from sklearn.metrics.pairwise import rbf_kernel

from sinc._utils import Array, check_range, make_slices, map_in_threads
from sinc.classifiers._base import declare_options, define_option
from sinc.classifiers._transformed import TransformedClassifier
from sinc.classifiers._tuning import tune_parameter
from sinc.classifiers._voting import compute_contest_logits

_COSTS = (1.0, 4.0, 16.0, 0.25)
"""The candidates for `cost`, in order of preference if their errors tie."""


@declare_options
class SVMClassifier(TransformedClassifier):
    """One-against-one SVMs on standardized genes. The fitted state holds the support vectors' expression.

    Parameters
    ----------
    cost
        The penalty for a sample inside the margin. None tunes it.
    {normalization}
    {transformation}
    {genes}
    {random_state}

    Examples
    --------
    >>> samples = sinc.datasets.simulate()
    >>> SVMClassifier().fit(samples.X, samples.obs["label"]).predict(samples.X).shape
    (60,)
    """

    name = "svm"
    max_samples = 5000
    max_classes = 50
    stores_samples = True

    cost: float | None = define_option(None, check_range, 1e-9, 1e9)

    def _fit_features(self, features: Array, classes: Array, rng: np.random.Generator) -> None:
        self._fit_machines(features, classes, rng, np.ones((1, len(features))))

    def _score_features(self, features: Array) -> Array:
        return self._score_machines(self._compute_kernel(features))[:, 0]

    def _fit_machines(self, features: Array, classes: Array, rng: np.random.Generator, weights: Array) -> Array:
        """Fit an SVM for each row of sample `weights` (SVMs, samples). Return the training samples' kernel matrix.

        `machines_` holds the dual coefficients as the arrays of a CSR matrix, with a row for each SVM and pair of
        classes, and a column for each support vector in `samples_`. Its intercepts have the shape (SVMs, pairs).
        """
        feature_sd = features.std(axis=0)
        self.feature_scales_ = np.where(feature_sd > 1e-6, feature_sd, 1)
        standardized = (features - self.feature_means_) / self.feature_scales_
        kernel = rbf_kernel(standardized.astype(float))

        def predict_fold(train: Array, test: Array) -> list[Array]:
            train_kernel, test_kernel = kernel[np.ix_(train, train)], kernel[np.ix_(test, train)]
            return [_fit_svc(train_kernel, classes[train], cost).predict(test_kernel) for cost in _COSTS]

        self.cost_ = self.cost or tune_parameter(_COSTS, predict_fold, classes, rng)
        machines = list(map_in_threads(lambda row: _fit_pairwise_margins(kernel, classes, row, self.cost_), weights))
        coefficients = sp.vstack([matrix for matrix, _ in machines], format="csr")
        self.support_, columns = np.unique(coefficients.indices, return_inverse=True)
        self.samples_ = standardized[self.support_]
        self.machines_: dict[str, Any] = {
            "values": coefficients.data,
            "columns": columns.astype(np.int32),
            "indptr": coefficients.indptr.astype(np.int32),
            "intercepts": np.array([intercepts for _, intercepts in machines]),
        }
        return kernel

    def _score_machines(self, kernel: Array) -> Array:
        """Return class scores of shape (samples, SVMs, classes), given `kernel` (samples, support vectors)."""
        intercepts = self.machines_["intercepts"]
        csr_arrays = self.machines_["values"], self.machines_["columns"], self.machines_["indptr"]
        coefficients = sp.csr_array(csr_arrays, (intercepts.size, kernel.shape[1]))
        coefficients.check_format()  # The arrays may come from a damaged file.
        first, second = np.eye(self._class_count)[np.array(np.triu_indices(self._class_count, 1))]
        scores = []
        for rows in make_slices(len(kernel), 2**22 // intercepts.size):
            margins = (coefficients @ kernel[rows].T).T.reshape(-1, *intercepts.shape) + intercepts
            scores.append(self._combine_margins(margins, first, second))
        return np.concatenate(scores)

    def _combine_margins(self, margins: Array, first: Array, second: Array) -> Array:
        """Reduce `margins` (samples, SVMs, pairs) to class scores of shape (samples, SVMs, classes).

        `first` and `second` are one-hot, of shape (pairs, classes). A positive margin favors the first class.
        """
        # Unlike libsvm's count of wins, the log probability of winning every pair has no ties and can be calibrated.
        return compute_contest_logits(margins, first, second)

    def _compute_kernel(self, features: Array) -> Array:
        """Return the kernel between the rows of `features` and the support vectors."""
        standardized = (features - self.feature_means_) / self.feature_scales_
        return rbf_kernel(standardized.astype(float), self.samples_.astype(float))


def _fit_svc(kernel: Array, classes: Array, cost: float, weights: Array | None = None) -> Any:
    """Return scikit-learn's SVC, fitted on a precomputed `kernel`."""
    from sklearn.svm import SVC

    with config_context(assume_finite=True, skip_parameter_validation=True):
        return SVC(kernel="precomputed", C=cost, random_state=0).fit(kernel, classes, sample_weight=weights)


def _fit_pairwise_margins(kernel: Array, classes: Array, weights: Array, cost: float) -> tuple[sp.csr_array, Array]:
    """Fit one SVM, and return its dual coefficients, of shape (pairs of classes, samples), and its intercepts.

    A margin is positive for the first class of its pair. `weights` multiplies each sample's `cost`, which is equivalent
    to repeating the sample.
    """
    rows = np.flatnonzero(weights)
    svc = _fit_svc(kernel.take(rows, 0).take(rows, 1), classes[rows], cost, weights[rows])
    support = rows[svc.support_]
    coefficients = np.zeros((len(svc.intercept_), len(weights)))
    for pair, (first, second) in enumerate(combinations(svc.classes_, 2)):
        is_first, is_second = classes[support] == first, classes[support] == second
        coefficients[pair, support[is_first]] = svc.dual_coef_[second - 1, is_first]
        coefficients[pair, support[is_second]] = svc.dual_coef_[first, is_second]
    sign = -1 if len(svc.classes_) == 2 else 1  # For two classes, scikit-learn negates the margin.
    return sp.csr_array(sign * coefficients), sign * svc.intercept_
