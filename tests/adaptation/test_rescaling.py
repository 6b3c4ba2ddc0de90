import numpy as np
import pytest

from sinc._adaptation.rescaling import LogProfiles, Rescaling
from sinc._counts.sparse import normalize_rows, to_sparse

N_GENES = 400
CLASS_MEANS = (
    6 + np.random.default_rng(0).normal(size=N_GENES) + 0.4 * np.random.default_rng(1).normal(size=(2, N_GENES))
)


def draw_log_expression(class_sizes, rng):
    classes = np.repeat([0, 1], class_sizes)
    return CLASS_MEANS[classes] + 0.4 * rng.normal(size=(len(classes), N_GENES)), classes


def fit_distorted_cohort(class_sizes, measured):
    """Return a rescaling, the cohort under a random linear map of each gene's log, and the undistorted cohort."""
    rng = np.random.default_rng(2)
    reference, classes = draw_log_expression([100, 100], rng)
    profiles = LogProfiles.from_counts(to_sparse(np.exp(reference)), classes, 2)
    cohort, _ = draw_log_expression(class_sizes, rng)
    distorted = to_sparse(np.exp(cohort * rng.uniform(0.6, 1, N_GENES) + rng.normal(size=N_GENES)) * measured)
    return Rescaling.fit(distorted, measured, profiles, np.bincount(classes)), distorted, to_sparse(np.exp(cohort))


@pytest.mark.parametrize("class_sizes", [[50, 50], [85, 15], [20, 80]])
def test_planted_distortion_is_removed_under_any_class_proportions(class_sizes):
    rescaling, distorted, original = fit_distorted_cohort(class_sizes, np.ones(N_GENES, bool))
    errors = np.log1p(rescaling(distorted).toarray()) - np.log1p(normalize_rows(original, 1e6).toarray())
    assert np.sqrt(np.mean(errors**2)) < 0.1


@pytest.mark.parametrize("class_sizes", [[100, 0], [0, 20], [40, 1]])
def test_cohort_with_almost_no_minority_has_no_rescaling(class_sizes):
    rescaling, _, _ = fit_distorted_cohort(class_sizes, np.ones(N_GENES, bool))
    assert rescaling is None


def test_unmeasured_genes_and_empty_samples_stay_zero():
    measured = np.arange(N_GENES) % 4 > 0
    rescaling, distorted, _ = fit_distorted_cohort([50, 50], measured)
    rescaled = rescaling(to_sparse(distorted[:2].toarray() * [[1], [0]])).toarray()
    np.testing.assert_array_equal(rescaled > 0, [measured, np.zeros(N_GENES, bool)])
