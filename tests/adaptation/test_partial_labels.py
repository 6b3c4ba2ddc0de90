from dataclasses import replace

import numpy as np

from sinc._adaptation.partial_labels import resolve_partial_labels
from sinc._counts.sparse import stack_rows
from sinc._labels.tree import LabelTree

# Node 4, "T", is the parent of the classes 0 to 2, and class 2 is its remainder. Node 5 is the root.
TREE = replace(
    LabelTree.from_classes(np.array(["CD4", "CD8", "T", "B"], object)),
    parents=np.array([4, 4, 4, 5, 5]),
    inner_names=np.array(["T"], object),
)


def test_partial_labels_get_their_classes_and_an_unnamed_subtype_gets_the_remainder(draw_cells):
    counts, classes = draw_cells([90, 90, 60, 60])
    is_exact = (classes == 3) | ((classes < 2) & (np.arange(300) % 3 == 0))
    nodes = np.where(is_exact, classes, 4)
    actual = resolve_partial_labels(counts, nodes, TREE, np.zeros(300, int), np.ones((1, 300), bool))
    np.testing.assert_array_equal(actual, classes)


def test_partial_labels_are_resolved_from_another_batch(draw_cells, log_gains):
    (first, first_classes), (second, second_classes) = (
        draw_cells([60, 60, 0, 60]),
        draw_cells([90, 30, 0, 60], log_gains),
    )
    nodes = np.concatenate([first_classes, np.where(second_classes == 3, 3, 4)])
    batches = np.repeat([0, 1], 180)
    actual = resolve_partial_labels(stack_rows([first, second]), nodes, TREE, batches, np.ones((2, 300), bool))
    np.testing.assert_array_equal(actual[180:], second_classes)
