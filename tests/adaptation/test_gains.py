import numpy as np
import pytest

from sinc._adaptation.gains import compute_shift, estimate_batch_log_gains, estimate_log_gains, remove_gains
from sinc._adaptation.profiles import Profiles
from sinc._counts.sparse import stack_rows


def estimate_from_cells(source, target):
    return estimate_log_gains(Profiles.from_counts(*source, 5), Profiles.from_counts(*target, 5))


@pytest.mark.parametrize("class_sizes", [[100] * 5, [400, 25, 25, 25, 25], [0, 0, 20, 80, 400]])
def test_planted_gains_are_recovered_under_any_class_proportions(draw_cells, log_gains, class_sizes):
    actual = estimate_from_cells(draw_cells([100] * 5), draw_cells(class_sizes, log_gains))
    assert np.corrcoef(actual, log_gains)[0, 1] > 0.99
    assert 0.85 < np.polyfit(log_gains, actual, 1)[0] < 1  # The prior shrinks the estimates.


def test_other_class_proportions_alone_give_no_gains(draw_cells):
    assert np.abs(estimate_from_cells(draw_cells([100] * 5), draw_cells([400, 25, 25, 25, 25]))).max() < 0.15


def test_change_in_one_class_is_downweighted(draw_cells):
    source = Profiles.from_counts(*draw_cells([100] * 5), 5)
    means = source.means.copy()
    means[0, 200] *= np.exp(4)
    assert estimate_log_gains(source, Profiles(means, source.sizes, source.reads))[200] < 0.25  # The mean is 0.8.


def test_gains_are_zero_without_a_shared_class(draw_cells, log_gains):
    assert not estimate_from_cells(draw_cells([50, 50]), draw_cells([2, 0, 50], log_gains)).any()


def test_remove_gains_divides_each_gene(draw_cells, log_gains):
    counts, _ = draw_cells([5])
    expected = counts.toarray() / np.exp(log_gains)
    np.testing.assert_allclose(remove_gains(counts, log_gains).toarray(), expected, rtol=1e-6)


def test_shift_is_the_sd_over_expressed_genes():
    assert compute_shift(np.array([1.5, 0.5, 9]), np.array([0.5, 0.5, 0])) == pytest.approx(0.5)


def test_batch_gains_recover_the_difference_between_batches(draw_cells, log_gains):
    (first, first_classes), (second, second_classes) = draw_cells([60] * 4), draw_cells([60] * 5, log_gains)
    counts = stack_rows([first, second])
    classes = np.concatenate([first_classes, second_classes])
    actual = estimate_batch_log_gains(counts, classes, 5, np.repeat([0, 1], [240, 300]))
    assert np.corrcoef(actual[1] - actual[0], log_gains)[0, 1] > 0.99
    assert not estimate_batch_log_gains(counts, classes, 5, np.zeros(540, int)).any()
