import numpy as np

from sinc._labels.linking import link_labels


def link_two_studies(first_names, second_names, forward, reverse):
    """Link the studies "a" and "b". `forward` has the fractions (a, b), and the labels of "a" are the larger ones."""
    split = len(first_names)
    names = np.array([*first_names, *second_names], object)
    studies = np.array(["a"] * split + ["b"] * len(second_names), object)
    fractions = np.full((len(names), len(names)), np.nan)
    fractions[:split, split:], fractions[split:, :split] = forward, reverse
    nodes, parents = link_labels(fractions, studies, names, np.where(studies == "a", 200, 100))
    return nodes.tolist(), parents


def test_mutual_predictions_merge_under_the_name_of_the_larger_label():
    fractions = [[0.1, 0.9], [0.8, 0.2]]
    nodes, parents = link_two_studies(["alpha", "beta"], ["B", "A"], fractions, fractions)
    assert (nodes, parents) == (["alpha", "beta", "beta", "alpha"], {})


def test_subtypes_nest_under_the_coarse_label():
    forward, reverse = [[1, 0], [1, 0], [0, 1]], [[0.6, 0.4, 0], [0, 0, 1]]
    nodes, parents = link_two_studies(["CD4", "CD8", "B"], ["T", "B cell"], forward, reverse)
    assert (nodes, parents) == (["CD4", "CD8", "B", "T", "B"], {"CD4": "T", "CD8": "T"})


def test_a_type_that_the_other_study_lacks_stays_separate():
    nodes, parents = link_two_studies(["alpha", "gamma"], ["A"], [[1], [1]], [[0.99, 0.01]])
    assert (nodes, parents) == (["alpha", "gamma", "alpha"], {})


def test_a_rare_subtype_joins_a_label_that_already_has_several():
    _, parents = link_two_studies(["CD4", "CD8", "MAIT"], ["T"], [[1], [1], [1]], [[0.6, 0.39, 0.01]])
    assert parents == {"CD4": "T", "CD8": "T", "MAIT": "T"}


def test_labels_with_one_name_merge_on_weaker_evidence():
    fractions = [[0.3, 0.7], [0.7, 0.3]]
    assert link_two_studies(["x", "y"], ["x", "y"], fractions, fractions) == (["x", "y", "x", "y"], {})


def test_unrelated_labels_with_one_name_get_their_study_as_a_suffix():
    forward, reverse = [[0, 1], [0, 1]], [[0, 1], [0, 1]]
    nodes, _ = link_two_studies(["1", "beta"], ["1", "B"], forward, reverse)
    assert nodes == ["1 (a)", "beta", "1 (b)", "beta"]
