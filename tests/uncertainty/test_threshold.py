import numpy as np
import pytest
from scipy.special import expit, logit

from sinc._labels.tree import LabelTree
from sinc._uncertainty.threshold import DecisionThreshold, DiagnosticTarget, compute_log_odds
from sinc._utils import use_command_line_wording

TREE = LabelTree.from_classes(np.array(["control", "case"], object))


def draw_held_out(n_samples):
    """Return probabilities and classes. The log odds of "case" are normal with an SD of 1 and a mean of -1 or 1."""
    classes = np.arange(n_samples) % 2
    log_odds = np.random.default_rng(0).normal(2 * classes - 1)
    return expit(np.column_stack([-log_odds, log_odds])), classes


def test_log_odds_keep_their_precision_near_certainty():
    np.testing.assert_allclose(compute_log_odds(np.array([0.5, 0.3, 0.2])), logit([0.5, 0.3, 0.2]), atol=1e-12)
    np.testing.assert_allclose(compute_log_odds(np.array([[1, 1e-30]])), np.log([[1e30, 1e-30]]))


def test_best_other_class_is_predicted_below_the_threshold():
    probabilities = np.array([[0.1, 0.85, 0.05], [0.1, 0.7, 0.2], [0.6, 0.3, 0.1]])
    assert DecisionThreshold(1, logit(0.8), "").predict_classes(probabilities).tolist() == [1, 2, 0]


@pytest.mark.parametrize(("metric", "expected"), [("sensitivity", 1 - 1.645), ("specificity", 1.645 - 1)])
def test_threshold_is_the_normal_quantile(metric, expected):
    threshold = DiagnosticTarget("case", metric, 0.95).fit_threshold(TREE, *draw_held_out(20_000))
    assert threshold.positive == 1
    assert threshold.log_odds == pytest.approx(expected, abs=0.05)


def test_threshold_is_halfway_between_separated_classes():
    log_odds = np.array([-5, -3, 1, 4])
    probabilities = expit(np.column_stack([-log_odds, log_odds]))
    threshold = DiagnosticTarget("case", "sensitivity", 0.9).fit_threshold(TREE, probabilities, np.array([0, 0, 1, 1]))
    assert threshold.log_odds == pytest.approx(-1)


def test_cross_predictions_meet_the_target():
    probabilities, classes = draw_held_out(2000)
    target = DiagnosticTarget("case", "sensitivity", 0.95)
    predictions = target.cross_predict_classes(TREE, probabilities, classes, np.arange(2000) % 5)
    assert predictions[classes == 1].mean() == pytest.approx(0.95, abs=0.01)


@pytest.mark.parametrize(("fraction", "expected"), [(0.5, 1), (0.9, 9), (0.95, 19), (0.99, 99)])
def test_min_samples(fraction, expected):
    assert DiagnosticTarget("case", "sensitivity", fraction).min_samples == expected


def test_threshold_requires_positives_and_negatives():
    with pytest.raises(ValueError, match="0 of 4 are positive"):
        DiagnosticTarget("case", "sensitivity", 0.9).fit_threshold(TREE, np.full((4, 2), 0.5), np.zeros(4, int))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("case", 0.9, 0.8), "both --sensitivity 0.9 and --specificity 0.8"),
        (("case", None, 95), "--specificity must be a fraction"),
        ((None, 0.9, None), "Name it with --positive"),
        (("case", None, None), "--positive case has no effect"),
    ],
)
def test_invalid_options_are_named_as_flags_on_the_command_line(options, message):
    with use_command_line_wording(), pytest.raises(ValueError, match=message):
        DiagnosticTarget.from_training_options(*options)
