"""Classification trees and random forests, grown by scikit-learn and stored as plain arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sinc._utils import Array, check_integer, check_range
from sinc.classifiers._base import declare_options, define_option
from sinc.classifiers._transformed import TransformedClassifier
from sinc.classifiers._tuning import tune_parameter
from sinc.classifiers._voting import compute_vote_logits

# The candidates for `pruning` and for `n_estimators`, in order of preference if their errors tie.
_PRUNINGS = (0.05, 0.02, 0.01, 0.003, 0.001, 0.0)
_FOREST_SIZES = (100, 200, 50)


class TreeClassifier(TransformedClassifier):
    """The base of the methods that average decision trees. `nodes_` holds the nodes of all the trees in one table."""

    def _store_trees(self, estimators: Sequence[Any]) -> None:
        """Set `nodes_` from scikit-learn's fitted tree `estimators`.

        A leaf has a negative gene. Its children hold its row in "class_fractions", an array (leaves, classes).
        """
        trees = [estimator.tree_ for estimator in estimators]
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        pairs = [np.column_stack([tree.children_left, tree.children_right]) for tree in trees]
        children = np.concatenate([root + pair for root, pair in zip(roots, pairs, strict=True)])
        genes = np.concatenate([tree.feature for tree in trees])
        children[genes < 0] = np.arange(np.sum(genes < 0))[:, None]
        self.nodes_: dict[str, Any] = {
            "roots": roots,
            "children": children.astype(np.int32),
            "genes": genes.astype(np.int32),
            "thresholds": np.concatenate([tree.threshold for tree in trees]),
            "class_fractions": np.concatenate([tree.value[tree.feature < 0, 0].astype(np.float32) for tree in trees]),
            "depth": max(tree.max_depth for tree in trees),
        }

    def _score_features(self, features: Array) -> Array:
        table, tree_count = self.nodes_, len(self.nodes_["roots"])
        # There is one current node for each sample and tree. Those that are not yet leaves are active.
        current = np.tile(table["roots"], len(features))
        active = np.arange(len(current))
        for _ in range(table["depth"]):
            active = active[table["genes"][current[active]] >= 0]
            nodes = current[active]
            goes_right = features[active // tree_count, table["genes"][nodes]] > table["thresholds"][nodes]
            current[active] = table["children"][nodes, goes_right.astype(int)]
        leaves = table["children"][current, 0].reshape(len(features), tree_count)
        votes = sum((table["class_fractions"][rows] for rows in leaves.T), np.zeros((1, 1)))
        return compute_vote_logits(votes / tree_count)


@declare_options
class CARTClassifier(TreeClassifier):
    """One classification tree, split by Gini impurity and pruned by cost-complexity.

    Parameters
    ----------
    pruning
        The minimum decrease in impurity for which a split is kept. None tunes it.
    {normalization}
    {transformation}
    {genes}
    {random_state}

    Examples
    --------
    >>> samples = sinc.datasets.simulate()
    >>> CARTClassifier().fit(samples.X, samples.obs["label"]).predict(samples.X).shape
    (60,)
    """

    name = "cart"
    max_samples = 10_000

    pruning: float | None = define_option(None, check_range, 0, 1)

    def _fit_features(self, features: Array, classes: Array, rng: np.random.Generator) -> None:
        from sklearn.tree import DecisionTreeClassifier

        seed = int(rng.integers(2**31))

        def fit_tree(rows: Array | slice, pruning: float) -> DecisionTreeClassifier:
            return DecisionTreeClassifier(ccp_alpha=pruning, random_state=seed).fit(features[rows], classes[rows])

        def predict_fold(train: Array, test: Array) -> list[Array]:
            return [fit_tree(train, pruning).predict(features[test]) for pruning in _PRUNINGS]

        self.pruning_ = tune_parameter(_PRUNINGS, predict_fold, classes, rng) if self.pruning is None else self.pruning
        self._store_trees([fit_tree(slice(None), self.pruning_)])


@declare_options
class ForestClassifier(TreeClassifier):
    """A random forest, which tries the square root of the number of genes at each split.

    Parameters
    ----------
    n_estimators
        The number of trees. None tunes it.
    {normalization}
    {transformation}
    {genes}
    {random_state}

    Examples
    --------
    >>> samples = sinc.datasets.simulate()
    >>> ForestClassifier(n_estimators=20).fit(samples.X, samples.obs["label"]).predict(samples.X).shape
    (60,)
    """

    name = "rf"
    max_samples = 10_000
    max_classes = 200

    n_estimators: int | None = define_option(None, check_integer)

    def _fit_features(self, features: Array, classes: Array, rng: np.random.Generator) -> None:
        from sklearn.ensemble import RandomForestClassifier

        seed = int(rng.integers(2**31))

        def fit_trees(rows: Array | slice, size: int) -> list[Any]:
            return RandomForestClassifier(size, random_state=seed).fit(features[rows], classes[rows]).estimators_

        def predict_fold(train: Array, test: Array) -> list[Array]:
            samples = np.ascontiguousarray(features[test])
            votes = [tree.predict_proba(samples, check_input=False) for tree in fit_trees(train, max(_FOREST_SIZES))]
            return [np.sum(votes[:size], axis=0).argmax(axis=1) for size in _FOREST_SIZES]

        self.n_estimators_ = self.n_estimators or tune_parameter(_FOREST_SIZES, predict_fold, classes, rng)
        self._store_trees(fit_trees(slice(None), self.n_estimators_))
