import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import FAST_OPTIONS

import sinc
from sinc import classifiers

NO_PREPROCESSING = {"normalization": "none", "transformation": "none", "n_genes": None, "max_zeros": 1}


@parametrize_with_checks(
    [estimator_class(**FAST_OPTIONS[name]) for name, estimator_class in classifiers.METHODS.items()]
)
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


@pytest.fixture(params=[2, 4])
def split_samples(request):
    samples = sinc.datasets.simulate(240, 60, n_classes=request.param, dispersion=0.3)
    values = np.log1p(samples.X / samples.obs[["size"]].to_numpy()).astype(np.float32)
    return values[:120], samples.obs["label"].to_numpy(str)[:120], values[120:]


def test_exported_svm_matches_scikit_learn(split_samples):
    train, labels, test = split_samples
    scaler = StandardScaler().fit(train)
    expected = SVC(C=2, gamma="auto").fit(scaler.transform(train), labels).predict(scaler.transform(test))
    actual = classifiers.SVMClassifier(cost=2, **NO_PREPROCESSING).fit(train, labels).predict(test)
    assert np.mean(actual == expected) > (0.93 if len(set(labels)) > 2 else 0.999)


def test_exported_forest_matches_scikit_learn(split_samples):
    train, labels, test = split_samples
    seed = int(np.random.default_rng(0).integers(2**31))
    expected = RandomForestClassifier(30, random_state=seed).fit(train, labels).predict_proba(test)
    actual = classifiers.ForestClassifier(n_estimators=30, **NO_PREPROCESSING).fit(train, labels).predict_proba(test)
    np.testing.assert_allclose(actual, expected, atol=0.011)


@pytest.mark.filterwarnings("ignore:'C' was deprecated")  # in scikit-learn 1.10, for an option that older ones lack
@pytest.mark.parametrize("l1_ratio", [0.3, 1])
def test_elastic_net_matches_scikit_learn(split_samples, l1_ratio):
    train, labels, test = split_samples
    scaler = StandardScaler().fit(train)
    actual = classifiers.ElasticNetClassifier(penalty=0.05, l1_ratio=l1_ratio, **NO_PREPROCESSING).fit(train, labels)
    # For two classes scikit-learn fits one vector, which is the difference of the multinomial model's two.
    lasso, ridge = 0.05 * l1_ratio, 0.05 * (1 - l1_ratio) / (2 if len(set(labels)) == 2 else 1)
    expected = LogisticRegression(C=1 / (len(train) * (lasso + ridge)), l1_ratio=lasso / (lasso + ridge), solver="saga")
    if expected.get_params().get("penalty") == "l2":  # before scikit-learn 1.8
        expected.set_params(penalty="elasticnet")
    expected.set_params(max_iter=5000, tol=1e-6, random_state=0).fit(scaler.transform(train), labels)
    np.testing.assert_allclose(actual.predict_proba(test), expected.predict_proba(scaler.transform(test)), atol=0.02)


def test_nearest_neighbor_matches_scikit_learn(split_samples):
    train, labels, test = split_samples
    actual = classifiers.KNNClassifier(n_neighbors=1, **NO_PREPROCESSING).fit(train, labels).predict(test)
    np.testing.assert_array_equal(actual, KNeighborsClassifier(1).fit(train, labels).predict(test))


def test_out_of_bag_error_estimates_test_error():
    samples = sinc.datasets.simulate(800, 60, n_classes=3, dispersion=0.5)
    counts, labels = samples.X, samples.obs["label"].to_numpy(str)
    ensemble = classifiers.BagSVMClassifier(n_genes=None).fit(counts[:300], labels[:300])
    assert 0.05 < ensemble.oob_error_ == pytest.approx(1 - ensemble.score(counts[300:], labels[300:]), abs=0.06)


@pytest.mark.parametrize("scheme", ["one-vs-rest", "one-vs-one", "hierarchical"])
@pytest.mark.parametrize("estimator_class", [classifiers.TSPClassifier, classifiers.KTSPClassifier])
def test_each_scheme_separates_four_classes(small_reference, small_query, estimator_class, scheme):
    fitted = estimator_class(scheme=scheme, n_genes=200).fit(small_reference.X, small_reference.obs["cell_type"])
    assert fitted.score(small_query.X, small_query.obs["cell_type"]) > 0.8


@pytest.mark.parametrize("transformation", ["log", "vst", "rlog", "voom", "quantile", "power"])
@pytest.mark.parametrize("normalization", ["total", "deseq", "tmm", "scran"])
def test_preprocessing_is_independent_of_other_query_samples(
    small_reference, small_query, normalization, transformation
):
    options = {"normalization": normalization, "transformation": transformation, "n_genes": 50, "cost": 1}
    fitted = classifiers.SVMClassifier(**options).fit(small_reference.X, small_reference.obs["cell_type"])
    np.testing.assert_allclose(
        fitted.predict_proba(small_query.X[3]), fitted.predict_proba(small_query.X)[[3]], atol=1e-5
    )
    assert fitted.score(small_query.X, small_query.obs["cell_type"]) > 0.8


@pytest.mark.parametrize("method", ["plda", "elastic-net"])
def test_tuning_drops_uninformative_genes(method):
    samples = sinc.datasets.simulate(80, 2000, differential=0.01, effect_sd=1.5)
    fitted = classifiers.METHODS[method]().fit(samples.X, samples.obs["label"])
    assert len(fitted.selected_) < 40
    assert samples.var["differential"].iloc[fitted.selected_].mean() > 0.3  # 1% of all genes are differential.


@pytest.mark.parametrize("method", ["sinc", "plda", "knn"])
def test_unmeasured_genes_of_a_batch_do_not_become_class_markers(method):
    samples = sinc.datasets.simulate(120, 100, effect_sd=0.5)
    counts, labels = samples.X.copy(), samples.obs["label"].to_numpy(str)
    batches = (labels == "class 1") & (np.arange(120) < 50)
    measured = np.array([np.ones(100, bool), np.arange(100) < 50])
    counts[batches] *= measured[1]
    fitted = classifiers.METHODS[method](**FAST_OPTIONS[method]).fit(
        counts[:60], labels[:60], batches=batches[:60], measured=measured
    )
    assert fitted.score(counts[60:], labels[60:]) > 0.9


def test_nearest_neighbors_are_exact_for_large_values(split_samples):
    train, labels, test = split_samples
    train, test = train + 1000, test + 1000
    actual = classifiers.KNNClassifier(n_neighbors=1, **NO_PREPROCESSING).fit(train, labels).predict(test)
    expected = KNeighborsClassifier(1).fit(train.astype(float), labels).predict(test.astype(float))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("method", "option", "value"),
    [
        ("sinc", "batch_size", None),
        ("sinc", "hidden", (8, 0)),
        ("sinc-paper", "n_epochs", 0),
        ("knn", "n_neighbors", 1.5),
        ("svm", "normalization", "median"),
        ("bagsvm", "cost", 0),
        ("cart", "pruning", 2),
        ("plda", "power", 0),
        ("nblda", "dispersion", -1),
        ("tsp", "scheme", "all"),
        ("ktsp", "k", 0),
        ("elastic-net", "l1_ratio", 0),
    ],
)
def test_invalid_option_raises_an_error_that_names_it(method, option, value):
    samples = sinc.datasets.simulate(20, 20)
    with pytest.raises(ValueError, match=f"^{option}.* must be"):
        classifiers.METHODS[method](**{option: value}).fit(samples.X, samples.obs["label"])


def test_contains_training_data_for_stored_samples_and_tmm():
    methods = {
        name for name, estimator_class in classifiers.METHODS.items() if estimator_class().contains_training_data
    }
    assert methods == {"knn", "svm", "bagsvm"}
    assert classifiers.PLDAClassifier(normalization="tmm").contains_training_data
