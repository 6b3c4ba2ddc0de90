from dataclasses import replace

import numpy as np
import pytest

from sinc._labels.hierarchy import Hierarchy
from sinc._labels.tree import LabelTree

CD4, MONOCYTE, CD8, B_CELL, T_REMAINDER, T_CELL, LYMPHOCYTE, ROOT = range(8)
FLAT_TREE = LabelTree.from_classes(np.array(["CD4", "monocyte", "CD8", "B", "T"], object))
HIERARCHY = Hierarchy({"CD4": "T", "CD8": "T", "T": "lymphocyte", "B": "lymphocyte"})
TREE, LABEL_NODES = FLAT_TREE.attach_hierarchy(HIERARCHY)


def test_a_label_with_children_becomes_an_inner_node_with_a_remainder():
    assert TREE.inner_names.tolist() == ["T", "lymphocyte"]
    assert TREE.parents.tolist() == [T_CELL, ROOT, T_CELL, LYMPHOCYTE, T_CELL, LYMPHOCYTE, ROOT]
    assert LABEL_NODES.tolist() == [CD4, MONOCYTE, CD8, B_CELL, T_CELL]
    assert np.flatnonzero(TREE.is_remainder).tolist() == [T_REMAINDER]


def test_paths_are_padded_with_the_root():
    assert TREE.paths[[CD4, MONOCYTE]].tolist() == [[CD4, T_CELL, LYMPHOCYTE, ROOT], [MONOCYTE, ROOT, ROOT, ROOT]]


def test_membership_marks_the_descendants_of_each_node():
    expected = np.vstack([np.eye(5), [1, 0, 1, 0, 1], [1, 0, 1, 1, 1], [1, 1, 1, 1, 1]])
    np.testing.assert_array_equal(TREE.membership, expected)


@pytest.mark.parametrize(("certainty", "expected"), [(0.5, CD4), (0.75, T_CELL), (0.8, LYMPHOCYTE), (0.9, -1)])
def test_a_prediction_resolves_to_the_deepest_node_that_reaches_the_certainty(certainty, expected):
    probabilities = np.array([[0.5, 0.125, 0.25, 0.125, 0]])
    assert TREE.resolve_nodes(probabilities, np.array([CD4]), certainty).tolist() == [expected]
    assert FLAT_TREE.resolve_nodes(probabilities, np.array([CD4]), certainty).item() == (CD4 if expected == CD4 else -1)


def test_the_classes_of_a_branch_are_ordered_adjacently():
    assert TREE.order_classes().tolist() == [CD4, CD8, T_REMAINDER, B_CELL, MONOCYTE]


def test_pruning_reindexes_the_nodes_and_keeps_all_categories():
    pruned, new_indices = TREE.prune_classes(np.array([True, False, True, True, False]))
    assert pruned.node_names[new_indices[[CD8, T_CELL]]].tolist() == ["CD8", "T"]
    assert pruned.node_names[pruned.parents[:3]].tolist() == ["T", "T", "lymphocyte"]
    labels = pruned.to_categorical(np.array([1, -1, 2]))
    assert labels.codes.tolist() == [CD8, -1, B_CELL]
    assert labels.categories.tolist() == FLAT_TREE.categories.tolist()


def test_a_cycle_is_reported_as_damage():
    damaged = replace(TREE, parents=np.append(TREE.parents[:-1], T_CELL))
    with pytest.raises(ValueError, match="damaged: its label tree has a cycle"):
        damaged.order_classes()
