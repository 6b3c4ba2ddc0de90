"""Test that held-out accuracy and statuses are not inflated by leakage or by chance."""

import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import pytest
from support import predict_labels, replace_matrix, thin_counts, train_fast

import sinc

CHANCE_WARNING = "has not beaten chance"


def simulate_patients(n_patients, n_cells, column="who"):
    """Simulate `n_cells` per patient. The patients, in the obs `column`, are separable and have arbitrary labels."""
    cells = sinc.datasets.simulate(n_patients * n_cells, n_classes=n_patients, effect_sd=1)
    cells.obs[column] = cells.obs["label"]
    cells.obs["label"] = np.where(cells.obs[column].cat.codes % 2, "case", "control")
    return cells


def compute_held_out_accuracy(model):
    table = model.accuracy
    return (table["accuracy"] * table["n_held_out"]).sum() / table["n_held_out"].sum()


def get_error_row(table):
    return table[table["metric"] == "error"].iloc[0]


def test_permuted_labels_give_chance_accuracy():
    samples = sinc.datasets.simulate(200, 2000)
    samples.obs["label"] = np.random.default_rng(0).permutation(samples.obs["label"])
    with pytest.warns(UserWarning, match=CHANCE_WARNING):
        model = train_fast(samples, "label")
    assert compute_held_out_accuracy(model) == pytest.approx(0.5, abs=0.11)


@pytest.mark.parametrize(("n_patients", "n_cells"), [(4, 400), (40, 10)])
def test_arbitrary_group_labels_give_chance_accuracy_with_group_key(n_patients, n_cells):
    cells = simulate_patients(n_patients, n_cells)
    assert compute_held_out_accuracy(train_fast(cells, "label")) > 0.95
    with pytest.warns(UserWarning, match=CHANCE_WARNING):
        model = train_fast(cells, "label", group_key="who")
    assert compute_held_out_accuracy(model) < 0.75
    assert model.accuracy["n_held_out"].sum() == cells.n_obs


def test_accuracy_is_not_measurable_with_one_group_per_class():
    cells = simulate_patients(2, 100)
    with pytest.warns(UserWarning, match="not measurable.*group_key=False"):
        model = train_fast(cells, "label", group_key="who")
    assert model.accuracy["accuracy"].isna().all()
    assert "not measurable" in repr(model)
    assert "ok" not in set(cells.obs["sinc_status"])
    assert cells.obs["sinc_confidence"].max() < 0.7
    assert (cells.obs["sinc_label"] == cells.obs["label"]).all()


@pytest.mark.parametrize("column", ["donor", "Patient_ID", "SUBJECT", "individual id", "sample_id"])
def test_a_subject_column_that_determines_the_label_becomes_the_group_key(column, caplog):
    cells = simulate_patients(20, 10, column)
    cells.obs.loc["sample1", "label"] = "case"  # The column must be detected despite one swapped label.
    with pytest.warns(UserWarning, match=CHANCE_WARNING):
        assert compute_held_out_accuracy(train_fast(cells, "label", "knn")) < 0.75
    assert f"whole groups of {column!r} are held out" in caplog.text
    assert get_error_row(sinc.tl.cross_validate(cells, "label", methods="knn"))["value"] > 0.25
    assert len(sinc.tl.check_labels(cells, "label", method="knn")) > 20
    assert compute_held_out_accuracy(train_fast(cells, "label", "knn", group_key=False)) > 0.95


def test_arbitrary_labels_of_real_donors_give_chance_accuracy(load_dataset):
    cells = load_dataset("kang_ifnb")[::4].copy()
    cells.obs["diagnosis"] = cells.obs["donor"].cat.codes % 2
    with pytest.warns(UserWarning, match=CHANCE_WARNING):
        assert compute_held_out_accuracy(train_fast(cells, "diagnosis")) < 0.62


def test_no_group_key_is_inferred_if_labels_vary_within_donors(small_query, caplog):
    assert "group" not in repr(train_fast(small_query))
    assert "follows" not in caplog.text


def test_intervals_use_the_patient_count_as_the_sample_size():
    cells = sinc.datasets.simulate(400, effect_sd=1)
    cells.obs["patient"] = np.arange(400) % 4
    table = sinc.tl.cross_validate(cells, "label", methods="plda")
    assert (get_error_row(table)["value"], get_error_row(table)["high"]) == (0, pytest.approx(0.59, abs=0.005))
    effective_size = 2 / 1.5  # Two patients per class, deflated because the folds share training samples.
    lower_bounds = table.query("metric in ('recall', 'precision')")["low"]
    np.testing.assert_allclose(lower_bounds, effective_size / (effective_size + 1.96**2), atol=0.005)


def test_labels_correlated_with_a_subtype_by_chance_give_no_ok_status(load_dataset):
    tumors = load_dataset("tcga_luad")
    rng = np.random.default_rng(0)
    tumors = tumors[tumors.obs["label"] != "TRU", np.sort(rng.choice(tumors.n_vars, 8000, replace=False))].copy()
    for _ in range(3):
        # Simulate a permutation that agrees with the tumor subtype in 16 of the 20 training samples.
        rows = rng.permutation(tumors.n_obs)
        first, second = (rows[tumors.obs["label"].iloc[rows] == name] for name in tumors.obs["label"].unique())
        training_rows = np.column_stack([[*first[:8], *second[:2]], [*second[2:10], *first[8:10]]]).ravel()
        rows = np.append(training_rows, np.setdiff1d(rows, training_rows))
        training = tumors[rows[:20]].copy()
        training.obs["label"] = ["a", "b"] * 10
        with pytest.warns(UserWarning, match=CHANCE_WARNING):
            query = predict_labels(tumors[rows[20:]].copy(), train_fast(training, "label"))
        assert "ok" not in set(query.obs["sinc_status"])
        assert query.obs["sinc_confidence"].mean() < 0.75


def test_five_separable_samples_per_class_beat_chance(load_dataset):
    lanes = load_dataset("marioni")
    assert sinc.tl.train(lanes, "label").caveats == []
    assert set(lanes.obs["sinc_status"]) == {"ok"}


def test_training_caveats_appear_in_the_saved_model_and_the_reports(small_reference, small_query):
    small_reference.obs["run"] = small_reference.obs["cell_type"].astype(str) < "c"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        train_fast(small_reference, batch_key="run").save("model.sinc")
        sinc.pl.report(predict_labels(small_query, "model.sinc"), "prediction.html")
        validated = replace_matrix(small_reference, small_reference.X)
        sinc.tl.cross_validate(validated, "cell_type", methods="plda", batch_key="run")
    sinc.pl.report(validated, "validation.html")
    prediction_report, validation_report = (
        Path(name).read_text("utf-8") for name in ("prediction.html", "validation.html")
    )
    for text in (repr(sinc.load("model.sinc")), prediction_report, validation_report):
        assert "wholly confounded" in text
    assert "not measurable" in prediction_report
    assert "Nothing stands out" not in prediction_report


def test_concordance_rewrites_the_prediction_and_drops_only_stale_votes(query, model):
    query.layers["thin"] = thin_counts(query, 0.01).X
    expected = predict_labels(query.copy(), model, n_replicates=3)
    predict_labels(query, model, layer="thin")
    sinc.tl.vote(query, "donor")
    sinc.tl.concordance(query, model, n_replicates=3)
    assert query.obs[expected.obs.columns].equals(expected.obs)
    assert "sinc_vote" not in query.obs
    sinc.tl.vote(query, "donor")
    sinc.tl.concordance(query, model, n_replicates=2)
    assert "sinc_vote" in query.obs


def test_training_samples_are_flagged_in_any_query(small_reference, small_query, small_model):
    combined = ad.concat([small_query, small_reference])
    expected = [False] * 60 + [True] * 160
    assert predict_labels(combined.copy(), small_model).obs["sinc_in_training"].tolist() == expected
    sinc.tl.transfer(small_reference, combined, "cell_type", n_steps=40)
    assert combined.obs["sinc_in_training"].tolist() == expected
    sinc.tl.transfer(small_reference, small_reference, "cell_type", n_steps=40)
    assert small_reference.obs["sinc_in_training"].all()


def test_a_matching_name_alone_does_not_flag_a_training_sample(small_reference, small_query, small_model):
    small_query.obs_names = small_reference.obs_names[:60]
    assert "sinc_in_training" not in predict_labels(small_query, small_model).obs


def test_labels_unknown_to_the_model_are_excluded_from_the_curves(query, model, caplog):
    predict_labels(query, model)
    query.obs["mine"] = query.obs["cell_type"].cat.rename_categories({"alpha": "Alpha cell"})
    for plot, line_index in ((sinc.pl.reliability, 1), (sinc.pl.accuracy_by_depth, 0)):
        ax = plot(query, "mine")
        assert ax.lines[line_index].get_ydata().mean() > 0.93
        assert "'Alpha cell'" in ax.get_title()
    assert "lacks: 'Alpha cell'" in caplog.text
