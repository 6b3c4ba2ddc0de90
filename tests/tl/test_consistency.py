"""Test that the log, the results and the report agree, and that unusual input gives no silent wrong answer."""

import re

import numpy as np
import pandas as pd
import pytest
from commands import run_command
from support import FAST_OPTIONS, assert_raises_unchanged, predict_labels, replace_matrix, train_fast

import sinc


@pytest.fixture
def cervical_fold(load_dataset):
    """46 training samples, and 12 others. One of those is shallow, and has no read of nine well-expressed genes."""
    samples = load_dataset("cervical")
    is_held_out = np.arange(samples.n_obs) % 5 == 2
    return samples[~is_held_out].copy(), samples[is_held_out].copy()


@pytest.mark.parametrize("method", FAST_OPTIONS)
def test_overdispersed_zeros_are_not_padding(cervical_fold, method):
    reference, query = cervical_fold
    model = train_fast(reference, "label", method, key_added=None)
    for samples in (query, query[["T29"]].copy()):
        assert not len(predict_labels(samples, model).uns["sinc"]["prediction"]["genes"]["missing"])
        assert samples.obs["sinc_label"].notna().all()


def test_one_bulk_sample_per_class_gives_no_ok_prediction(load_dataset, caplog):
    tumors = load_dataset("tcga_kirc_kirp")[:, ::10].copy()
    is_first = ~tumors.obs["label"].duplicated().to_numpy()
    reference, query = tumors[is_first].copy(), tumors[~is_first].copy()
    model = train_fast(reference, "label")
    assert "ok" not in set(reference.obs["sinc_status"])
    assert "accuracy not measurable" in caplog.text
    assert not re.search(r"\d%|drawn cell|held-out predictions", caplog.text + repr(model))
    assert model.accuracy["accuracy"].isna().all()
    model.save("model.sinc")
    with pytest.warns(UserWarning, match="no real sample was held out, so no prediction is ok"):
        assert "ok" not in set(predict_labels(query, "model.sinc").obs["sinc_status"])

    with assert_raises_unchanged(reference, 'method="best" compares methods on held-out samples'):
        sinc.tl.train(reference, "label", method="best")
    tumors[is_first].copy().write_h5ad("two.h5ad")
    assert "--method best compares" in run_command("train two.h5ad --label label --method best -o best.sinc")


@pytest.mark.parametrize("placeholder", ["unknown", "na", "Unknown", "N/A"])
def test_reserved_labels_are_unlabelled_and_counted(small_reference, caplog, placeholder):
    small_reference.obs["label"] = [placeholder] * 30 + ["NA"] * 10 + small_reference.obs["cell_type"].tolist()[40:]
    model = train_fast(small_reference, "label", "nblda", key_added=None)
    assert list(model.classes) == ["NA", "alpha", "beta", "delta", "ductal"]
    assert f"30 of 160 samples are unlabelled in 'label'; these values mean no label: 30 {placeholder!r}" in caplog.text


def test_a_renamed_label_is_never_dropped_silently(small_query, small_model, caplog):
    expected = sinc.tl.proportions(predict_labels(small_query, small_model), "donor")
    labels = small_query.obs["sinc_label"]
    small_query.obs["sinc_label"] = labels.cat.reorder_categories(labels.cat.categories[::-1])
    pd.testing.assert_frame_equal(sinc.tl.proportions(small_query, "donor"), expected)

    small_query.obs["sinc_label"] = labels.cat.rename_categories({"beta": "B"})
    for read_results in (
        lambda: sinc.tl.proportions(small_query, "donor"),
        lambda: sinc.tl.explain(small_query, small_model),
        lambda: sinc.pl.reliability(small_query, "cell_type"),
        lambda: sinc.pl.report(small_query, "sample.html", sample=0, model=small_model),
    ):
        with assert_raises_unchanged(small_query, "has 'B', but the model's classes are 'alpha', 'beta'"):
            read_results()
    assert sinc.tl.vote(small_query, "cell_type").at["beta", "label"] == "B"
    assert "no genes are compared" in caplog.text


def test_integer_labels_that_became_strings_are_counted(small_reference, small_query):
    small_reference.obs["cluster"] = small_reference.obs["cell_type"].cat.codes
    predict_labels(small_query, train_fast(small_reference, "cluster", "nblda", key_added=None))
    expected = sinc.tl.proportions(small_query, "donor")
    small_query.obs["sinc_label"] = small_query.obs["sinc_label"].astype(str)
    pd.testing.assert_frame_equal(sinc.tl.proportions(small_query, "donor"), expected)


def test_vote_rejects_a_column_of_missing_values(small_query, small_model):
    predict_labels(small_query, small_model).obs["cluster"] = np.nan
    with assert_raises_unchanged(small_query, "has only missing values"):
        sinc.tl.vote(small_query, "cluster")


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (pd.Categorical([1, 2]), [1.0, np.nan], [1, 2]),
        (pd.array([1, None], "Int64"), [1.0, 2.5], ["1", "2.5"]),
        (["1", "2"], [1.0, 2.0], ["1", "2"]),
        ([1, 2], ["1.0", "2.0"], ["1", "2"]),
        ([True, False], [1, 0], ["False", "True"]),
        (["1.0", "1.1"], ["1", "2"], ["1", "1.0", "1.1", "2"]),
    ],
)
def test_combine_gives_equal_numbers_one_label(small_reference, first, second, expected):
    studies = {"a": small_reference[:2].copy(), "b": small_reference[2:4].copy()}
    studies["a"].obs["label"], studies["b"].obs["label"] = first, second
    assert sorted(sinc.pp.combine(studies).obs["label"].dropna().unique()) == expected


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ("auto", "'a' holds read counts and 'b' holds TPM or FPKM"),
        ("log2", "'b' holds log2 values. A microarray"),
        ("log-ratio", "'b' holds log ratios"),
    ],
)
def test_combine_rejects_incompatible_units(load_dataset, values, message):
    counts = load_dataset("tcga_luad")[:6, :2000].copy()
    rates = counts.to_df() / np.random.default_rng(0).uniform(0.5, 5, counts.n_vars)
    logs = np.log2(rates + 1)
    other = replace_matrix(counts, {"auto": rates, "log2": logs, "log-ratio": logs - logs.mean()}[values].to_numpy())
    with pytest.raises(ValueError, match=message):
        sinc.pp.combine({"a": counts, "b": other}, values={"b": values})
    counts.write_h5ad("a.h5ad")
    other.write_h5ad("b.h5ad")
    if values == "auto":
        assert message in run_command("combine a.h5ad b.h5ad -o atlas.h5ad")
        assert sinc.pp.combine({"a": counts, "b": other}, values="counts").n_obs == 12


def test_harmonize_keeps_types_that_the_other_study_lacks(load_dataset):
    cells = load_dataset("baron_human")
    is_first = cells.obs["label"].isin(["alpha", "beta", "acinar"]) & (cells.obs["donor"] == "human1")
    is_second = cells.obs["label"].isin(["gamma", "delta", "ductal"]) & (cells.obs["donor"] != "human1")
    atlas = sinc.pp.combine({"a": cells[is_first], "b": cells[is_second]}, label_key="label", max_samples=300)
    assert sinc.tl.harmonize(atlas, "label", batch_key="study") == {}
    assert atlas.obs["sinc_harmonized"].tolist() == atlas.obs["label"].tolist()
