"""Bagged support vector machines (Zararsiz et al. 2014)."""

import numpy as np

from sinc._stats.selection import Selection
from sinc._stats.size_factors import Normalization
from sinc._stats.transforms import Transformation
from sinc._utils import Array, check_choice, check_integer
from sinc.classifiers._base import declare_options, define_option
from sinc.classifiers._svm import SVMClassifier
from sinc.classifiers._voting import compute_vote_logits


@declare_options
class BagSVMClassifier(SVMClassifier):
    """A majority vote of SVMs, each trained on a bootstrap sample that is stratified by class. They share one kernel.

    The fitted state holds the support vectors' expression. `oob_error_` is the out-of-bag error: the fraction of
    training samples misclassified by the SVMs that did not train on them. It is optimistic, because genes are selected
    on all training samples.

    Parameters
    ----------
    n_estimators
        The number of SVMs.
    cost
        The penalty for a sample inside the margin. None tunes it, on a single SVM.
    {normalization}
    {transformation}
    {genes}
    {random_state}

    Examples
    --------
    >>> samples = sinc.datasets.simulate()
    >>> BagSVMClassifier(n_estimators=20).fit(samples.X, samples.obs["label"]).predict(samples.X).shape
    (60,)
    """

    name = "bagsvm"

    n_estimators: int = define_option(100, check_integer)
    normalization: Normalization = define_option("deseq", check_choice, Normalization)
    transformation: Transformation = define_option("vst", check_choice, Transformation)
    n_genes: int | None = define_option(200, check_integer)
    selection: Selection = define_option("wald", check_choice, Selection)

    def _fit_features(self, features: Array, classes: Array, rng: np.random.Generator) -> None:
        draw_counts = np.zeros((self.n_estimators, len(features)))
        for class_index, size in enumerate(np.bincount(classes)):
            draw_counts[:, classes == class_index] = rng.multinomial(size, np.full(size, 1 / size), self.n_estimators)
        kernel = self._fit_machines(features, classes, rng, draw_counts)
        oob_votes = np.einsum("smc,ms->sc", self._score_machines(kernel[:, self.support_]), draw_counts == 0)
        errors = (oob_votes.argmax(axis=1) != classes)[oob_votes.any(axis=1)]
        self.oob_error_ = float(errors.mean()) if len(errors) else np.nan

    def _combine_margins(self, margins: Array, first: Array, second: Array) -> Array:
        # Each SVM votes for the class that wins the most pairs. Summed margins, mapped into (-1/3, 1/3), break ties.
        margin_sums = margins @ (first - second)
        wins = (margins > 0) @ first + (margins < 0) @ second + margin_sums / (3 * (np.abs(margin_sums) + 1))
        return np.eye(first.shape[1], dtype=np.float32)[wins.argmax(axis=-1)]

    def _score_features(self, features: Array) -> Array:
        return compute_vote_logits(self._score_machines(self._compute_kernel(features)).mean(axis=1))
