import numpy as np
import pytest

from sinc._stats import folds


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_folds_are_stratified_by_class(rng):
    classes = rng.permutation(np.repeat([0, 1, 2], [50, 10, 5]))
    assigned = folds.assign_folds(classes, 5, rng)
    assert [np.bincount(classes[assigned == fold]).tolist() for fold in range(5)] == [[10, 2, 1]] * 5


def test_folds_do_not_depend_on_the_class_indices():
    classes = np.arange(30) % 3
    first, second = (folds.assign_folds(indices, 4, np.random.default_rng(0)) for indices in (classes, 2 - classes))
    np.testing.assert_array_equal(first, second)


def test_single_sample_of_a_class_is_never_tested(rng):
    classes = np.array([0, 0, 0, 1, 1, 1, 2])
    splits = folds.draw_splits(classes, 3, rng)
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(6))
    assert all(sorted([*train, *test]) == list(range(7)) for train, test in splits)


def test_groups_are_intact_and_stratified_by_majority_class(rng):
    groups = np.repeat(np.arange(6) * 10, 3)
    classes = np.array([0, 0, 1] * 3 + [1, 1, 0] * 3)
    by_group = folds.assign_folds(classes, 3, rng, groups).reshape(6, 3)
    assert (by_group == by_group[:, :1]).all()
    assert sorted(by_group[:3, 0]) == sorted(by_group[3:, 0]) == [0, 1, 2]


def test_split_with_one_training_class_is_dropped(rng):
    classes, groups = np.array([0, 0, 0, 0, 1, 1]), np.array([0, 0, 1, 1, 2, 2])
    assert sorted(test.tolist() for _, test in folds.draw_splits(classes, 3, rng, groups)) == [[0, 1], [2, 3]]


@pytest.mark.parametrize(("quotas", "expected"), [(4, [4, 3, 4]), (np.array([0, 1, 9]), [0, 1, 7])])
def test_sample_by_class_meets_quotas_in_ascending_order(rng, quotas, expected):
    classes = rng.permutation(np.repeat([0, 1, 2], [10, 3, 7]))
    rows = folds.sample_by_class(classes, quotas, rng)
    assert np.bincount(classes[rows]).tolist() == expected
    assert (np.diff(rows) > 0).all()


def test_stratified_sample_keeps_rare_classes_and_thins_the_others(rng):
    classes = np.repeat([0, 1, 2], [1050, 550, 8])
    # Each class has a reserve of 308 // 6 = 51, and the other 198 rows are divided 999 : 499.
    assert np.bincount(classes[folds.sample_stratified(classes, 308, rng)]).tolist() == [183, 116, 8]
    assert len(folds.sample_stratified(classes, 2000, rng)) == len(classes)


def test_row_selections_are_evenly_spaced():
    assert folds.select_even_rows(101, 5).tolist() == [0, 25, 50, 75, 100]
    assert folds.select_even_rows(3, 5).tolist() == [0, 1, 2]
    assert folds.select_row_runs(80, 16).tolist() == [*range(8), *range(72, 80)]


@pytest.mark.parametrize(("gene_count", "expected"), [(100, 2000), (20_000, 1000), (10**7, 50)])
def test_fitting_rows_bound_the_dense_copy(gene_count, expected):
    assert len(folds.select_fitting_rows(10_000, gene_count)) == expected
