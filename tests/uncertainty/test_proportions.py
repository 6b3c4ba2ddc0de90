import numpy as np
import pytest
from statsmodels.stats.proportion import proportion_confint

from sinc._uncertainty.proportions import estimate_proportions


def test_certain_predictions_give_the_jeffreys_interval():
    predictions = np.repeat([0, 1], [30, 70])
    result = estimate_proportions(predictions, np.eye(2)[predictions], np.zeros(100, bool))
    low, high = proportion_confint(np.array([30, 70]), 100, method="jeffreys")
    assert result["share"] == pytest.approx([0.3, 0.7, 0])
    assert result["low"][:2] == pytest.approx(low)
    assert result["high"][:2] == pytest.approx(high)


def test_uncertain_and_novel_cells_widen_the_interval():
    predictions = np.repeat([0, 1], [300, 700])
    result = estimate_proportions(predictions, np.array([[0.9, 0.1], [0, 1]])[predictions], np.arange(1000) >= 900)
    assert result["n_cells"].tolist() == [300, 600, 100]
    margin = 3 * 300 * 0.9 * 0.1
    low, _ = proportion_confint(np.array([300 - margin, 600 - margin, 100]), 1000, method="jeffreys")
    _, high = proportion_confint(np.array([300 + margin, 700 + margin, 100]), 1000, method="jeffreys")
    assert result["low"] == pytest.approx(low)
    assert result["high"] == pytest.approx(high)
