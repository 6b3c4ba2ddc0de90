import anndata as ad
import numpy as np
import pandas as pd
import pytest
from support import assert_raises_unchanged, predict_labels, train_fast

import sinc

LABEL_CONVERTERS = {
    "strings": lambda labels: labels.astype(str).astype(object),
    "nullable strings": lambda labels: labels.astype("string"),
    "categories of nullable strings": lambda labels: labels.astype("string").astype("category"),
    "ordered, reversed": lambda labels: labels.cat.reorder_categories(labels.cat.categories[::-1], ordered=True),
    "integers": lambda labels: labels.cat.codes * 10 - 5,
    "nullable integers": lambda labels: labels.cat.codes.astype("Int64"),
    "integer-valued floats": lambda labels: labels.cat.codes.astype(float),
    "booleans": lambda labels: labels == "beta",
    "nullable booleans": lambda labels: (labels == "beta").astype("boolean"),
}


def write_and_read(adata, file_format):
    with ad.settings.override(allow_write_nullable_strings=True):
        getattr(adata, f"write_{file_format}")(f"cells.{file_format}")
    return getattr(ad, f"read_{file_format}")(f"cells.{file_format}")


@pytest.mark.parametrize("convert", LABEL_CONVERTERS.values(), ids=LABEL_CONVERTERS)
def test_predictions_keep_the_type_of_the_labels(small_reference, small_query, convert):
    small_reference.obs["label"] = convert(small_reference.obs["cell_type"])
    train_fast(small_reference, "label", "knn")
    assert (small_reference.obs["sinc_label"] == small_reference.obs["label"]).mean() > 0.95
    restored = write_and_read(small_reference, "h5ad")
    assert (restored.obs["sinc_label"] == restored.obs["label"]).mean() > 0.95
    predictions = predict_labels(small_query, restored).obs["sinc_label"]
    assert np.mean(np.array(predictions.tolist()) == np.array(convert(small_query.obs["cell_type"]).tolist())) > 0.9
    assert type(predictions.tolist()[0]) is type(small_reference.obs["label"].tolist()[0])


def test_the_order_of_the_categories_changes_only_the_order_of_the_columns(small_reference, small_query, small_model):
    small_reference.obs["cell_type"] = LABEL_CONVERTERS["ordered, reversed"](small_reference.obs["cell_type"])
    reordered, expected = (
        predict_labels(small_query.copy(), train_fast(small_reference)),
        predict_labels(small_query, small_model),
    )
    assert list(reordered.uns["sinc"]["classes"]) == ["ductal", "delta", "beta", "alpha"]
    np.testing.assert_allclose(
        reordered.obsm["sinc_probabilities"][:, ::-1], expected.obsm["sinc_probabilities"], atol=1e-6
    )


def test_the_model_stores_the_label_colors(small_reference, small_query):
    small_reference.uns["cell_type_colors"] = ["#111111", "#222222", "#333333", "#444444"]
    assert (
        list(predict_labels(small_query, train_fast(small_reference, method="knn")).uns["sinc_label_colors"])
        == small_reference.uns["cell_type_colors"]
    )


@pytest.mark.parametrize("placeholder", [None, np.nan, "", " ", "nan", "other"])
def test_unlabelled_cells_are_predicted_and_not_trained_on(small_reference, placeholder):
    true_labels = small_reference.obs["cell_type"].astype(str)
    small_reference.obs["label"] = pd.Series(
        [placeholder] * 30 + true_labels.tolist()[30:], small_reference.obs_names, object
    )
    model = train_fast(small_reference, "label", "knn", unlabelled="other")
    assert list(model.classes) == ["alpha", "beta", "delta", "ductal"]
    assert small_reference.obs["sinc_in_training"].tolist() == [False] * 30 + [True] * 130
    assert (small_reference.obs["sinc_label"].astype(str) == true_labels)[:30].mean() > 0.9


def test_unused_categories_are_kept_and_never_predicted(small_reference):
    small_reference.obs["cell_type"] = small_reference.obs["cell_type"].cat.set_categories(
        ["none", *small_reference.obs["cell_type"].cat.categories]
    )
    assert "none" not in train_fast(small_reference, method="knn").classes
    assert small_reference.obs["sinc_label"].dtype == small_reference.obs["cell_type"].dtype
    assert (small_reference.obs["sinc_label"] == small_reference.obs["cell_type"]).mean() > 0.95


@pytest.mark.parametrize("file_format", ["h5ad", "zarr"])
def test_labels_with_special_characters_survive_a_round_trip(small_reference, small_query, file_format):
    names = ["CD4+/CD25 T Reg", 'a, "b"', "<b>β</b> $x$", "=SUM(A1)"]
    small_reference.obs["cell_type"] = small_reference.obs["cell_type"].cat.rename_categories(names)
    model = train_fast(small_reference, n_replicates=2)
    sinc.tl.cross_validate(small_reference, "cell_type", methods="plda")
    sinc.tl.vote(small_reference, "cell_type")
    restored = write_and_read(small_reference, file_format)
    assert list(restored.uns["sinc"]["classes"]) == names
    first, second = predict_labels(small_query.copy(), restored), predict_labels(small_query.copy(), model)
    assert set(first.obs["sinc_label"]) == set(names)
    np.testing.assert_array_equal(first.obsm["sinc_probabilities"], second.obsm["sinc_probabilities"])


def test_tiny_classes_train_with_a_warning(small_reference, any_model, caplog):
    small_reference.obs["label"] = ["single", "pair", "pair", *small_reference.obs["cell_type"][3:]]
    with pytest.warns(UserWarning, match="'pair', 'single' have only one or two samples"):
        assert {"single", "pair"} <= set(train_fast(small_reference, "label", any_model.method).classes)


def test_cross_validation_logs_that_a_singleton_class_is_not_tested(small_reference, caplog):
    small_reference.obs["label"] = ["single", *small_reference.obs["cell_type"][1:]]
    with pytest.warns(UserWarning, match="only one or two samples"):
        sinc.tl.cross_validate(small_reference, "label", methods="plda")
    assert "'single' have one sample each: always trained on, and never tested" in caplog.text
    assert small_reference.obs["sinc_cv_plda"].isna().tolist() == [True] + [False] * 159


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["beta"] * 160, "only one class"),
        ([None] * 160, "no labelled sample"),
        (np.linspace(0, 1, 160), "continuous"),
        ([f"cell{index}" for index in range(158)] + ["a", "a"], "159 different labels"),
        (["a", 1] * 80, "mixed"),
    ],
)
def test_invalid_label_columns_are_rejected(small_reference, labels, message):
    small_reference.obs["label"] = labels
    with assert_raises_unchanged(small_reference, message):
        train_fast(small_reference, "label")


def test_a_misspelled_column_gets_a_suggestion(small_reference):
    with assert_raises_unchanged(small_reference, "Did you mean 'cell_type'"):
        train_fast(small_reference, "celltype")


@pytest.mark.filterwarnings("ignore:Observation names are not unique")
def test_duplicate_sample_names_are_supported(small_reference):
    expected = small_reference.copy()
    train_fast(expected, method="knn")
    small_reference.obs_names = ["cell"] * small_reference.n_obs
    train_fast(small_reference, method="knn")
    sinc.tl.vote(small_reference, "cell_type")
    assert small_reference.obs["sinc_label"].tolist() == expected.obs["sinc_label"].tolist()


def test_a_second_run_removes_stale_results(small_reference, small_query):
    small_reference.uns["cell_type_colors"] = ["red", "green", "blue", "black"]
    first = train_fast(small_reference, n_replicates=2)
    sinc.tl.vote(small_reference, "cell_type")
    predict_labels(small_reference, train_fast(small_query, method="plda"))
    assert [key for key in small_reference.obs if key.startswith("sinc")] == [
        f"sinc_{name}"
        for name in (
            "label",
            "confidence",
            "novelty",
            "doublet",
            "status",
            "candidates",
            "depth",
            "resolved",
            "status_reason",
        )
    ]
    assert list(small_reference.obsm) == ["sinc_probabilities"]
    assert set(small_reference.uns) == {"cell_type_colors", "sinc", "sinc_status_colors"}
    assert small_reference.uns["sinc"]["prediction"]["method"] == "plda"
    assert small_reference.uns["sinc"]["model"]["checksum"] == first.checksum


def test_results_never_overwrite_the_labels(small_reference):
    small_reference.obs["sinc_label"] = small_reference.obs["cell_type"]
    with assert_raises_unchanged(small_reference, "overwrite the labels"):
        train_fast(small_reference, "sinc_label")
