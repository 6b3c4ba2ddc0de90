"""The scikit-learn interface of the methods."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, check_non_negative, validate_data

from sinc._counts.sparse import drop_zeros, mask_genes, slice_rows, to_sparse
from sinc._counts.validation import check_sparse
from sinc._genes import GeneSet
from sinc._labels.tree import LabelTree
from sinc._stats.variance import VarianceEstimator
from sinc._utils import Array, make_slices, map_in_threads
from sinc.classifiers._base import Classifier
from sinc.classifiers._sinc.method import Sinc
from sinc.classifiers._training_set import TrainingSet

_INPUT_FORMAT = {"accept_sparse": "csr", "dtype": np.float32}


class CountClassifier(Classifier, ClassifierMixin, BaseEstimator):
    """The base class of the estimators. Each takes raw counts, dense or sparse, with samples in rows.

    Attributes
    ----------
    classes_
        The labels, in the order of the columns of `predict_proba`.
    genes_
        The columns that prediction reads.
    selected_
        The subset of `genes_` that the classifier scores. The others are used only to estimate a sample's depth.
    """

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        batches: Any = None,
        measured: Any = None,
        technical_variance: VarianceEstimator | Array = "auto",
        query: Any = None,
    ) -> Self:
        """Train on the counts `X`, of shape (samples, genes), and the labels `y`.

        `batches` names each sample's batch. `measured` has a row for each batch, in sorted order, that is False for the
        genes that the batch did not assay. The networks also use `technical_variance`, which is each gene's variance or
        the name of an estimator for it, and `query`, a matrix of the unlabelled samples that will be predicted.
        """
        X, y = validate_data(self, check_sparse(X), y, **_INPUT_FORMAT)
        check_non_negative(X, type(self).__name__)
        check_classification_targets(y)
        self.classes_, targets = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y has only one class, {str(y[0])!r}. Pass labels of at least two classes.")
        self.check_size(len(y), len(self.classes_))
        counts = drop_zeros(to_sparse(X))
        if not counts.nnz:
            raise ValueError("Every count in X is zero, so there is nothing to train on. Pass raw counts.")
        check_consistent_length(y, batches)
        batches = np.unique(np.zeros(len(y)) if batches is None else batches, return_inverse=True)[1]
        measured = _validate_mask(measured, (batches.max() + 1, X.shape[1]))
        query = None if query is None else drop_zeros(to_sparse(self._validate_counts(query)))
        tree, genes = LabelTree.from_classes(self.classes_), GeneSet.from_column_count(X.shape[1])
        data = replace(TrainingSet.from_counts(counts, targets, tree, genes), batches=batches, measured=measured)
        return self.fit_training_set(replace(data, technical_variance=technical_variance, query=query))

    def predict_proba(self, X: Any, *, measured: Any = None) -> Array:
        """Return the uncalibrated class probabilities for `X`. `measured` is False for genes that were not assayed."""
        check_is_fitted(self)
        X = self._validate_counts(X)
        measured = _validate_mask(measured, (X.shape[1],))

        def compute_logits(rows: slice) -> Array:
            block = mask_genes(to_sparse(X[rows] if isinstance(X, np.ndarray) else slice_rows(X, rows)), measured)
            return self.compute_scores(self.select_input_genes(block), measured[self.genes_]).logits

        blocks = make_slices(X.shape[0], 2**24 // X.shape[1] if isinstance(X, np.ndarray) else 4096)
        return softmax(np.concatenate(list(map_in_threads(compute_logits, blocks))).astype(np.float64), axis=1)

    def predict(self, X: Any, *, measured: Any = None) -> Array:
        """Return the most probable label of each sample of `X`. `measured` is as in `predict_proba`."""
        class_indices = self.predict_proba(X, measured=measured).argmax(axis=1)
        return self.classes_[class_indices]

    def _validate_counts(self, X: Any) -> Any:
        """Return `X` as float32, dense or CSR, after checking that it is non-negative and has the training genes."""
        X = validate_data(self, check_sparse(X), reset=False, **_INPUT_FORMAT)
        check_non_negative(X, type(self).__name__)
        return X

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.positive_only = True
        # scikit-learn's test classes differ mainly in scale, which normalization removes.
        tags.classifier_tags.poor_score = True
        return tags


class SincClassifier(Sinc, CountClassifier):
    __doc__ = Sinc.__doc__


def _validate_mask(measured: Any, shape: tuple[int, ...]) -> Array:
    """Return `measured` as a boolean array, after checking its `shape`. None means that every gene is measured."""
    mask = np.ones(shape, bool) if measured is None else np.asarray(measured, bool)
    if mask.shape != shape:
        raise ValueError(f"measured must have the shape {shape}, with a value for each gene; got {mask.shape}.")
    return mask
