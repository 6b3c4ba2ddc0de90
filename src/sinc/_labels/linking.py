"""Link the labels of several studies into one tree, from each study's predictions for the cells of the others.

Here a label is one name in one study. `fractions[a, b]` is the fraction of the cells of label `a` that the study of
label `b` predicts as `b`, or NaN if the two studies were not compared. It is the forward fraction of the pair (a, b),
and `fractions[b, a]` is the reverse fraction.
"""

from collections import Counter

import numpy as np

from sinc._utils import Array

_MAJORITY = 0.5
"""The minimum forward fraction of a link, and the minimum fraction of comparisons that must support a link."""
_MIN_REVERSE_FRACTION = 0.05
"""A type that the other study lacks is also predicted as some label, but has a reverse fraction below this."""
_MIN_RARE_REVERSE_FRACTION = 0.005
"""The minimum reverse fraction for a rare subtype of a label that already contains several others."""
_MIN_SAME_NAME_FRACTION = 0.25
"""Labels with one name are merged unless both fractions are below this, as they are for unrelated cluster numbers."""


def link_labels(fractions: Array, studies: Array, names: Array, sizes: Array) -> tuple[Array, dict[str, str]]:
    """Merge equivalent labels into nodes, and nest the nodes.

    `fractions` has the shape (labels, labels). `studies`, `names` and `sizes` hold each label's study, name and number
    of cells. Return the node name of each label, and the parent of each node that has one.
    """
    is_equivalent, is_subtype = _find_relations(fractions, studies)
    is_compared = ~np.isnan(fractions)
    has_same_name = (names[:, None] == names) & (np.fmax(fractions, fractions.T) >= _MIN_SAME_NAME_FRACTION)
    # A shared name outweighs all other votes.
    nodes = _merge_labels(np.where(has_same_name, len(names) ** 2, is_equivalent), is_compared, studies)
    membership = np.eye(nodes.max() + 1)[nodes]
    votes = membership.T @ (is_subtype | is_equivalent) @ membership
    agreement = votes / np.maximum(membership.T @ is_compared @ membership, 1)
    is_child = (agreement >= _MAJORITY) & (agreement > agreement.T) & (membership.T @ is_subtype @ membership > 0)

    parents: dict[int, int] = {}
    # The narrowest parents, which have the fewest children, are linked first. Ties go to the link with more votes.
    links = sorted(np.argwhere(is_child).tolist(), key=lambda link: (is_child[:, link[1]].sum(), -votes[*link]))
    for child, parent in links:
        root = parent
        while root in parents:
            root = parents[root]
        if child not in parents and root != child:
            parents[child] = parent
    node_names = _name_nodes(nodes, studies, names, sizes)
    return node_names[nodes], {node_names[child]: node_names[parent] for child, parent in parents.items()}


def _find_relations(fractions: Array, studies: Array) -> tuple[Array, Array]:
    """Return two boolean arrays (labels, labels): whether `a` is equivalent to `b`, and whether it is a subtype of `b`.

    `a` is a subtype if `b` contains both `a` and another label of the same study.
    """
    is_contained = (fractions >= _MAJORITY) & (fractions.T >= _MIN_REVERSE_FRACTION)
    same_study = (studies[:, None] == studies).astype(int)
    is_coarse = same_study @ is_contained > 1
    is_contained |= is_coarse & (fractions >= _MAJORITY) & (fractions.T >= _MIN_RARE_REVERSE_FRACTION)
    return is_contained & is_contained.T & ~is_coarse & ~is_coarse.T, is_contained & is_coarse


def _merge_labels(votes: Array, is_compared: Array, studies: Array) -> Array:
    """Cluster the labels agglomeratively by their `votes` (labels, labels) for equivalence, and return node indices.

    Each step merges the two nodes with the most votes per comparison, provided that at least half of their comparisons
    agree and that they have no study in common.
    """
    nodes = np.arange(len(votes))
    votes, comparisons = votes.astype(float), is_compared.astype(float)
    is_excluded = studies[:, None] == studies
    while True:
        scores = np.where(is_excluded | (votes < _MAJORITY * comparisons), 0, votes / (comparisons + 1))
        first, second = np.unravel_index(scores.argmax(), scores.shape)
        if not scores[first, second]:
            return np.unique(nodes, return_inverse=True)[1]
        nodes[nodes == second] = first
        for table in (votes, comparisons, is_excluded):
            table[first] += table[second]
            table[:, first] += table[:, second]
        is_excluded[second] = is_excluded[:, second] = True


def _name_nodes(nodes: Array, studies: Array, names: Array, sizes: Array) -> Array:
    """Name each node after its largest label, and append that label's study if another node has the same name."""
    largest = [np.where(nodes == node, sizes, -1).argmax() for node in np.unique(nodes)]
    name_counts = Counter(names[largest])
    return np.array([f"{names[i]} ({studies[i]})" if name_counts[names[i]] > 1 else names[i] for i in largest], object)
