import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

import sinc


def cross_validate(n_classes):
    """Return cross-validated samples. The stored probabilities are replaced by noisy ones that have no ties."""
    samples = sinc.datasets.simulate(60, 100, n_classes=n_classes, dispersion=0.6, effect_sd=0.2)
    sinc.tl.cross_validate(samples, "label", methods=["plda", "knn"], n_replicates=0)
    rng = np.random.default_rng(0)
    for key, probabilities in samples.obsm.items():
        samples.obsm[key] = softmax(probabilities + rng.normal(0, 0.3, probabilities.shape), axis=1)
    return samples


CASES = [
    (2, [("plda", "class 2"), ("knn", "class 2")]),
    (3, [("plda", "class 1"), ("plda", "class 2"), ("plda", "class 3")]),
]
"""The number of classes, and the method and the positive class of each curve."""


def get_scores(samples, method, label):
    return samples.obsm[f"sinc_cv_{method}_probabilities"][:, samples.obs["label"].cat.categories.get_loc(label)]


@pytest.mark.parametrize(("n_classes", "curves"), CASES)
def test_the_roc_curves_equal_those_of_scikit_learn(n_classes, curves):
    samples = cross_validate(n_classes)
    ax = sinc.pl.roc(samples)
    for (method, label), line, dot in zip(curves, ax.lines[1::2], ax.lines[2::2], strict=True):
        is_positive = samples.obs["label"] == label
        expected = metrics.roc_curve(is_positive, get_scores(samples, method, label), drop_intermediate=False)[:2]
        np.testing.assert_allclose(line.get_data(), expected)
        assert line.get_label() == f"{method if n_classes == 2 else label}: {metrics.auc(*expected):.2f}"
        rates = metrics.confusion_matrix(is_positive, samples.obs[f"sinc_cv_{method}"] == label, normalize="true")
        np.testing.assert_allclose(dot.get_xydata()[0], rates[:, 1])


@pytest.mark.parametrize(("n_classes", "curves"), CASES)
def test_the_precision_recall_curves_equal_those_of_scikit_learn(n_classes, curves):
    samples = cross_validate(n_classes)
    baseline, *lines = sinc.pl.precision_recall(samples).lines
    np.testing.assert_allclose(baseline.get_ydata(), 1 / n_classes)
    for (method, label), line in zip(curves, lines, strict=True):
        is_positive = samples.obs["label"] == label
        precision, recall, _ = metrics.precision_recall_curve(is_positive, get_scores(samples, method, label))
        np.testing.assert_allclose(line.get_xydata()[1:].T, [recall[-2::-1], precision[-2::-1]])


def test_a_curve_needs_positive_and_negative_samples(small_query, small_model):
    sinc.tl.predict(small_query, small_model, n_replicates=0)
    small_query.obs["constant"] = "alpha"
    with pytest.raises(ValueError, match=r"positive and negative test samples.*the labels are 'alpha'"):
        sinc.pl.roc(small_query, "constant")
