import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from support import assert_raises_unchanged, assert_same_predictions, compute_accuracy, predict_labels, replace_matrix

import sinc


@pytest.fixture
def microarray(load_dataset):
    return load_dataset("brca_array_nki")


def test_a_saved_read_count_model_predicts_a_cohort_of_log_ratios(breast_model, microarray):
    breast_model.save("breast.sinc")
    predict_labels(microarray, "breast.sinc", values="log-ratio")
    assert compute_accuracy(microarray, "label") >= 0.93
    assert (microarray.obs["sinc_status"] == "novel").mean() < 0.05
    assert (microarray.obs["sinc_status"] == "ok").mean() > 0.6
    genes = sinc.tl.explain(microarray, breast_model, values="log-ratio").query("gene == 'ESR1'").set_index("class")
    assert genes.at["ER+", "log2_fold_change"] > 0 > genes.at["ER-", "log2_fold_change"]


def test_log_ratios_are_invariant_to_base_and_storage_format(breast_model, microarray):
    (3.32 * microarray.to_df()).T.to_csv("ratios.csv")
    from_csv = predict_labels(sinc.read_counts("ratios.csv", reference=breast_model), breast_model, values="log-ratio")
    assert (
        from_csv.obs["sinc_label"] == predict_labels(microarray, breast_model, values="log-ratio").obs["sinc_label"]
    ).mean() > 0.98
    # A sparse matrix does not store a log ratio of 0, but it is an ordinary value.
    assert_same_predictions(
        predict_labels(replace_matrix(microarray, sp.csr_matrix(microarray.X)), breast_model, values="log-ratio"),
        microarray,
    )


def test_transfer_reads_log_fpkm_as_it_is_stored(load_dataset):
    sinc.tl.transfer(load_dataset("brca_tcga"), query := load_dataset("brca_oslo2"), "label", values=("auto", "log2p"))
    assert compute_accuracy(query, "label") >= 0.95
    assert (query.obs["sinc_status"] == "novel").mean() < 0.1


def test_each_batch_is_rescaled_separately(breast_model, microarray):
    microarray.obs["site"] = np.tile(["a", "b"], 75)
    microarray.X[::2] += np.random.default_rng(0).normal(0, 1, microarray.n_vars).astype(np.float32)
    assert (
        compute_accuracy(predict_labels(microarray, breast_model, values="log-ratio", batch_key="site"), "label") > 0.9
    )


def draw_cohorts(microarray, negative_count, positive_count):
    """Return five random cohorts with these numbers of ER- and ER+ tumors."""
    rng = np.random.default_rng(0)
    groups = [microarray.obs_names[microarray.obs["label"] == label] for label in ("ER-", "ER+")]
    sizes = negative_count, positive_count
    names = (
        [rng.choice(group, size, replace=False) for group, size in zip(groups, sizes, strict=True)] for _ in range(5)
    )
    return [microarray[np.concatenate(parts)].copy() for parts in names]


def test_a_cohort_whose_minority_is_no_distinct_group_is_rejected(breast_model, microarray):
    for cohort in draw_cohorts(microarray, 32, 3):
        with assert_raises_unchanged(cohort, "cannot be estimated"):
            predict_labels(cohort, breast_model, values="log-ratio")


@pytest.mark.parametrize(("negative_count", "positive_count"), [(30, 30), (6, 54)])
def test_another_class_mix_has_the_errors_of_the_whole_cohort(breast_model, microarray, negative_count, positive_count):
    cohorts = draw_cohorts(microarray, negative_count, positive_count)
    obs = pd.concat([predict_labels(cohort, breast_model, values="log-ratio").obs for cohort in cohorts])
    whole = predict_labels(microarray, breast_model, values="log-ratio").obs.loc[obs.index]
    is_wrong, is_wrong_in_whole = (table["sinc_label"].astype(str) != table["label"] for table in (obs, whole))
    assert is_wrong.mean() < is_wrong_in_whole.mean() + 0.025
    assert is_wrong[obs["sinc_status"] == "ok"].mean() < is_wrong_in_whole[whole["sinc_status"] == "ok"].mean() + 0.02


@pytest.mark.parametrize("label", ["ER+", "ER-"])
def test_a_cohort_of_one_class_is_rejected(breast_model, microarray, label):
    with assert_raises_unchanged(query := microarray[microarray.obs["label"] == label].copy(), "cannot be estimated"):
        predict_labels(query, breast_model, values="log-ratio")


@pytest.mark.parametrize(
    ("size", "options", "message"),
    [
        (1, {"values": "log-ratio"}, "a cohort of 20 samples, and this one has 1"),
        (1, {"values": "log2"}, "a cohort of 20 samples"),
        (150, {"values": "log-ratio", "adapt": False}, "only the whole cohort"),
        (150, {}, 'for a microarray, values="log-ratio"'),
    ],
)
def test_a_query_that_cannot_be_rescaled_is_rejected(breast_model, microarray, size, options, message):
    with assert_raises_unchanged(query := microarray[:size].copy(), message):
        predict_labels(query, breast_model, **options)


def test_one_sample_of_log_cpm_needs_no_rescaling(breast_model, load_dataset):
    sample = load_dataset("brca_tcga")[:1].copy()
    logs = replace_matrix(sample, np.log2(sample.X.toarray() / sample.X.sum() * 1e6 + 1e-3))
    predict_labels(logs, breast_model, values="log2")
    np.testing.assert_allclose(
        logs.obsm["sinc_probabilities"], predict_labels(sample, breast_model).obsm["sinc_probabilities"], atol=0.01
    )


def test_a_microarray_model_predicts_single_arrays_and_read_counts(microarray, load_dataset):
    model = sinc.tl.train(microarray[:140].copy(), "label", values="log-ratio")
    individual_results = ad.concat(
        [predict_labels(microarray[[row]].copy(), model, values="log-ratio") for row in range(140, 150)]
    )
    assert compute_accuracy(individual_results, "label") >= 0.8
    assert compute_accuracy(predict_labels(load_dataset("brca_tcga"), model), "label") > 0.88
