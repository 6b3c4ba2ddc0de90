"""The labels of a reference, as a tree whose leaves are the classes."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from sinc._labels.hierarchy import Hierarchy
from sinc._utils import Array


@dataclass(frozen=True)
class LabelTree:
    """A tree with indexed nodes: first the classes, in the order of their categories, then inner nodes, then the root.

    The same class order is used everywhere, from the training set to the columns of the probabilities. A leaf with the
    name of its parent is that parent's remainder: it holds the parent's cells that belong to no other child.
    """

    key: str
    """The name of the reference's label column."""
    categories: Array
    """All categories of that column, in order, including those without training samples."""
    class_categories: Array
    """For each class, its index in `categories`. The indices are ascending."""
    parents: Array
    """The parent index of each node except the root."""
    ordered: bool
    """Whether the categories are ordered."""
    colors: Array
    """One color for each category, or an empty array."""
    inner_names: Array = field(default_factory=partial(np.zeros, 0, object))
    """The names of the inner nodes."""
    terms: Array = field(default_factory=partial(np.zeros, 0, object))
    """The Cell Ontology ID of each class, or "". The array is empty if no class has one."""
    level_keys: Array = field(default_factory=partial(np.zeros, 0, object))
    """The names of the reference's coarser label columns."""
    levels: Array = field(default_factory=partial(np.zeros, (0, 0), object))
    """The value of each class in each of those columns, or "", with the shape (level keys, classes)."""

    @classmethod
    def from_classes(cls, classes: Array) -> "LabelTree":
        """Create a flat tree, in which each of the labels `classes` is a child of the root."""
        parents = np.full(len(classes), len(classes))
        return cls("", classes, np.arange(len(classes)), parents, False, np.zeros(0, object))

    def attach_hierarchy(self, hierarchy: Hierarchy) -> tuple["LabelTree", Array]:
        """Add the inner nodes of `hierarchy` to this flat tree. Return the new tree, and each label's node index.

        A label that is the ancestor of another label refers to its inner node, and its leaf becomes the remainder.
        """
        labels = self.class_names.tolist()
        inner_names = list(dict.fromkeys(name for label in labels for name in hierarchy.get_ancestors(label)))
        inner_nodes = {name: node for node, name in enumerate(inner_names, len(labels))}
        root = len(labels) + len(inner_names)
        parent_names = [label if label in inner_nodes else hierarchy.parents.get(label, "") for label in labels]
        parent_names += [hierarchy.parents.get(name, "") for name in inner_names]
        terms = np.array([hierarchy.terms.get(label, "") for label in labels], object)
        levels = [[level.get(label, "") for label in labels] for level in hierarchy.levels.values()]
        tree = replace(
            self,
            parents=np.array([inner_nodes.get(name, root) for name in parent_names]),
            inner_names=np.array(inner_names, object),
            terms=terms if any(terms) else terms[:0],
            level_keys=np.array(list(hierarchy.levels), object),
            levels=np.array(levels, object) if levels else self.levels,
        )
        return tree, np.array([inner_nodes.get(label, leaf) for leaf, label in enumerate(labels)])

    def prune_classes(self, is_kept: Array) -> tuple["LabelTree", Array]:
        """Keep the classes for which `is_kept` is True. Return the new tree, and the new index of each old node."""
        is_node_kept = np.append(is_kept, np.ones(len(self.inner_names) + 1, bool))
        new_indices = np.cumsum(is_node_kept) - 1
        tree = replace(
            self,
            class_categories=self.class_categories[is_kept],
            parents=new_indices[self.parents[is_node_kept[:-1]]],
            terms=self.terms[is_kept] if len(self.terms) else self.terms,
            levels=self.levels[:, is_kept] if len(self.levels) else self.levels,
        )
        return tree, new_indices

    @property
    def n_classes(self) -> int:
        """The number of classes, which are the leaves."""
        return len(self.class_categories)

    @property
    def class_labels(self) -> Array:
        """The label of each class, with the type that it has in the reference."""
        return self.categories[self.class_categories]

    @property
    def class_names(self) -> Array:
        """The label of each class, as a string."""
        return np.array([str(label) for label in self.class_labels], object)

    @property
    def node_names(self) -> Array:
        """The name of each node except the root."""
        return np.concatenate([self.class_names, self.inner_names])

    @cached_property
    def paths(self) -> Array:
        """The nodes from each class up to the root, as (classes, depth + 1). Shorter paths are padded with the root."""
        root = len(self.parents)
        steps = [np.arange(self.n_classes)]
        while (steps[-1] != root).any():
            if len(steps) > root:
                raise ValueError("The model is damaged: its label tree has a cycle. Train it again.")
            steps.append(np.append(self.parents, root)[steps[-1]])
        return np.column_stack(steps)

    @cached_property
    def membership(self) -> Array:
        """A boolean array (nodes, classes) that is True where the class is the node or one of its descendants."""
        membership = np.zeros((len(self.parents) + 1, self.n_classes), bool)
        membership[self.paths, np.arange(self.n_classes)[:, None]] = True
        return membership

    @property
    def is_remainder(self) -> Array:
        """Whether each class is the remainder of its parent."""
        return np.append(self.node_names, "")[self.parents[: self.n_classes]] == self.class_names

    def resolve_nodes(self, probabilities: Array, predictions: Array, certainty: float) -> Array:
        """Return, for each sample, the deepest node on its predicted class's path with a probability of `certainty`.

        `probabilities` has the shape (samples, classes), and a node's probability is the sum over its classes. The
        result is -1 where only the root reaches `certainty`.
        """
        if not len(self.inner_names):
            return np.where(probabilities[np.arange(len(predictions)), predictions] >= certainty, predictions, -1)
        node_probabilities = probabilities @ self.membership.T.astype(probabilities.dtype)
        path_probabilities = np.take_along_axis(node_probabilities, self.paths[predictions, :-1], axis=1)
        nodes = self.paths[predictions, (path_probabilities < certainty).sum(axis=1)]
        return np.where(nodes < len(self.parents), nodes, -1)

    def order_classes(self) -> Array:
        """Return the class indices in depth-first order, so that the classes of each branch are adjacent."""
        first_classes = self.membership.argmax(axis=1)
        sort_keys = [[(first_classes[node], node) for node in dict.fromkeys(path[::-1])] for path in self.paths]
        return np.array(sorted(range(self.n_classes), key=sort_keys.__getitem__))

    def to_categorical(self, classes: Array) -> pd.Categorical:
        """Convert the class indices `classes` to labels with the reference's categories. -1 becomes a missing value."""
        codes = np.where(classes >= 0, self.class_categories[classes], -1)
        return pd.Categorical.from_codes(codes, pd.Index(self.categories.tolist()), ordered=self.ordered)
