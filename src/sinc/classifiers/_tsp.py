"""Top scoring pairs (Geman et al. 2004) and k-TSP (Tan et al. 2005)."""

from itertools import combinations
from typing import Literal

import numpy as np
from scipy.stats import rankdata

from sinc._counts.sparse import sum_by_sample, take_genes
from sinc._utils import Array, Sparse, check_choice, check_integer, compile_kernel
from sinc.classifiers._base import declare_options, define_option
from sinc.classifiers._dense import DenseClassifier
from sinc.classifiers._tuning import tune_parameter
from sinc.classifiers._voting import compute_contest_logits

Scheme = Literal["one-vs-rest", "one-vs-one", "hierarchical"]
_MAX_GENES = 2000
"""Bounds the time and memory of training, which scores every pair of genes for every class."""
_PAIR_COUNTS = (9, 7, 5, 3, 1)
"""The candidates for `k`, in order of preference if their errors tie. They are odd, so that votes cannot tie."""


@declare_options
class PairClassifier(DenseClassifier):
    """The base of the methods in which each pair of genes votes by which of the two has the higher count.

    `scheme` splits the classes into binary contests. `sides_` has the shape (contests, classes). It is 1 for the
    classes that a higher first gene votes for, -1 for their opponents, and 0 for the classes outside the contest.
    """

    max_samples = 10_000
    max_classes = 30
    has_gene_pairs = True

    scheme: Scheme = define_option("one-vs-rest", check_choice, Scheme)

    def _fit_counts(self, counts: Sparse, classes: Array, rng: np.random.Generator) -> None:
        totals = np.maximum(sum_by_sample(counts), 1e-9)
        columns = self._select_genes(counts, totals / np.median(totals), classes, rng)
        check_integer("n_genes", len(columns), 1, _MAX_GENES)
        if len(columns) < 2:
            raise ValueError("A pair needs two expressed genes, but there is 1 feature(s). Pass more genes.")
        values = take_genes(counts, columns).toarray()
        ranks = rankdata(values, axis=1)
        self.sides_ = _build_contests(self.scheme, np.bincount(classes))
        sign_sums = _sum_signs(values, classes, self._class_count)

        def predict_fold(train: Array, test: Array) -> list[Array]:
            train_sums = sign_sums - _sum_signs(values[test], classes[test], self._class_count)
            pairs, _ = _select_pairs(train_sums, ranks[train], classes[train], self.sides_, max(_PAIR_COUNTS))
            return [_compute_pair_logits(values[test], pairs[:, :k], self.sides_).argmax(axis=1) for k in _PAIR_COUNTS]

        self.k_ = self.k or tune_parameter(_PAIR_COUNTS, predict_fold, classes, rng)
        pairs, scores = _select_pairs(sign_sums, ranks, classes, self.sides_, self.k_)
        self.pairs_ = {"genes": self.genes_[columns[pairs]], "scores": scores}
        self.selected_ = np.unique(self.pairs_["genes"])

    def _score_counts(self, counts: Array, measured: Array, depth_factor: float) -> Array:
        # `depth_factor` scales both genes of a pair, so it cannot change their order.
        return _compute_pair_logits(counts, np.searchsorted(self.genes_, self.pairs_["genes"]), self.sides_)


@declare_options
class TSPClassifier(PairClassifier):
    """The one pair of genes whose order best separates the classes, for each contest. It is scale-invariant.

    Parameters
    ----------
    scheme
        How more than two classes are split into binary contests: "one-vs-rest", "one-vs-one" or "hierarchical".
    {genes}
    {random_state}

    Examples
    --------
    >>> samples = sinc.datasets.simulate()
    >>> TSPClassifier().fit(samples.X, samples.obs["label"]).predict(samples.X).shape
    (60,)
    """

    name = "tsp"
    k = 1


@declare_options
class KTSPClassifier(PairClassifier):
    """A vote of the k best pairs that share no gene, for each contest. It is scale-invariant.

    Parameters
    ----------
    k
        The number of pairs that vote. None tunes it among the odd numbers up to 9.
    scheme
        How more than two classes are split into binary contests: "one-vs-rest", "one-vs-one" or "hierarchical".
    {genes}
    {random_state}

    Examples
    --------
    >>> samples = sinc.datasets.simulate()
    >>> KTSPClassifier().fit(samples.X, samples.obs["label"]).predict(samples.X).shape
    (60,)
    """

    name = "ktsp"

    k: int | None = define_option(None, check_integer)


def _build_contests(scheme: Scheme, class_sizes: Array) -> Array:
    """Return the sides of the contests of `scheme`, of shape (contests, classes): 1, -1, or 0 for an absent class.

    In the hierarchical scheme, each class opposes all the smaller classes.
    """
    identity = np.eye(len(class_sizes), dtype=int)
    if scheme == "one-vs-one" or len(class_sizes) == 2:
        return np.array([second - first for first, second in combinations(identity, 2)])
    if scheme == "one-vs-rest":
        return 2 * identity - 1
    by_size = identity[np.argsort(-class_sizes, kind="stable")]
    return np.array([by_size[rank] - by_size[rank + 1 :].sum(axis=0) for rank in range(len(class_sizes) - 1)])


def _sum_signs(values: Array, classes: Array, class_count: int) -> Array:
    """Return the sum of sign(first gene - second gene) over each class's rows of `values`: (classes, genes, genes)."""
    sums = np.zeros((class_count, values.shape[1], values.shape[1]), np.int16)
    for class_index in range(class_count):
        _add_signs(values[classes == class_index], sums[class_index])
    return sums


@compile_kernel
def _add_signs(values: Array, sums: Array) -> None:
    """Add sign(row[first] - row[second]) to `sums[first, second]`, for each row of `values` and each pair of genes."""
    for first in range(values.shape[1]):
        for row in range(values.shape[0]):
            value = values[row, first]
            for second in range(values.shape[1]):
                sums[first, second] += np.int16(value > values[row, second]) - np.int16(value < values[row, second])


def _select_pairs(sign_sums: Array, ranks: Array, classes: Array, contests: Array, k: int) -> tuple[Array, Array]:
    """Greedily select the `k` best disjoint pairs for each contest. Return them, (contests, k, 2), and their scores.

    A score is the difference between the two sides in the probability that the first gene is higher. `sign_sums` comes
    from `_sum_signs`, and `ranks` holds each gene's rank within each sample.
    """
    k, class_sizes = min(k, ranks.shape[1] // 2), np.bincount(classes, minlength=len(sign_sums))
    pairs, pair_scores = np.zeros((len(contests), k, 2), int), np.zeros((len(contests), k))
    for contest, sides in enumerate(contests):
        positive_count, negative_count = class_sizes[sides > 0].sum(), class_sizes[sides < 0].sum()
        scores = sign_sums[sides > 0].sum(axis=0, dtype=np.int16) / (2 * positive_count)
        scores -= sign_sums[sides < 0].sum(axis=0, dtype=np.int16) / (2 * negative_count)
        # As in switchBox, the difference in rank only breaks ties.
        tie_break = sides[classes] @ ranks / (1e6 * positive_count * negative_count)
        scores += tie_break[:, None] - tie_break
        np.fill_diagonal(scores, -np.inf)
        for index in range(k):
            pair = np.unravel_index(scores.argmax(), scores.shape)
            pairs[contest, index], pair_scores[contest, index] = pair, scores[pair]
            scores[pair, :] = scores[:, pair] = -np.inf
    return pairs, pair_scores


def _compute_pair_logits(values: Array, pairs: Array, contests: Array) -> Array:
    """Return each class's log probability of winning its `contests`. `pairs` (contests, k, 2) indexes `values`."""
    margins = np.sign(values[:, pairs[..., 0]] - values[:, pairs[..., 1]]).mean(axis=-1)
    if np.ptp((contests != 0).sum(axis=0)):
        # Only the hierarchical scheme gives classes different numbers of contests. There the first contest won decides,
        # whatever its margin, so one lost contest must cost more than any number of narrow wins.
        margins = np.where(margins > 0, 1, -1) * (1 + np.abs(margins) / 3)
    return compute_contest_logits(margins, contests > 0, contests < 0)
