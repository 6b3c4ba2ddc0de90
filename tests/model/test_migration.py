"""Test that the models and the results of earlier releases keep working.

scripts/store_model_fixtures.py wrote each directory of tests/models, under the release that had its format.
"""

import html
import re
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from support import predict_labels

import sinc
from sinc._model import storage

MODEL_DIRECTORY = Path(__file__).parents[1] / "models"
FORMAT_2_DIRECTORY = MODEL_DIRECTORY / "format_2"
# Format 2 marked placeholder classes only by these caveats.
FORMAT_2_MARKER_CAVEAT = (
    "The model learnt from the cells that the markers make clear, so its held-out accuracy is no measure."
)
FORMAT_2_TISSUE_CAVEAT = (
    "No ready-made reference covers this tissue, so every call is novel, and only the nearest in lung. "
    "Pass markers= of your own, or train on a labelled study of it."
)


@pytest.fixture(params=sorted(MODEL_DIRECTORY.glob("*/labelled.h5ad")), ids=lambda path: path.parent.name)
def fixture_directory(request):
    return request.param.parent


@pytest.fixture
def labelled_cells(fixture_directory):
    """Cells that an earlier release labelled and voted on, with the model in `uns`."""
    return ad.read_h5ad(fixture_directory / "labelled.h5ad")


def assert_matches_csv(actual, path, tolerance=1e-6):
    expected = pd.read_csv(path, keep_default_na=False)
    pd.testing.assert_frame_equal(actual.astype(expected.dtypes), expected, atol=tolerance, rtol=0)


def test_vote_reproduces_the_stored_table_and_columns(labelled_cells, fixture_directory):
    expected = labelled_cells.obs.copy()
    labelled_cells.obs = expected.drop(columns=["sinc_vote", "sinc_vote_share", "sinc_vote_novel", "sinc_verdict"])
    assert_matches_csv(sinc.tl.vote(labelled_cells, "cell_type").reset_index(), fixture_directory / "vote.csv")
    pd.testing.assert_frame_equal(labelled_cells.obs, expected, check_categorical=False)


def test_proportions_reproduces_the_stored_shares_within_intervals_at_least_as_wide(labelled_cells, fixture_directory):
    actual, expected = sinc.tl.proportions(labelled_cells, "donor"), pd.read_csv(fixture_directory / "proportions.csv")
    columns = ["donor", "label", "n_cells", "share"]
    pd.testing.assert_frame_equal(actual[columns].astype(expected.dtypes[columns]), expected[columns])
    assert (actual["low"] <= expected["low"] + 1e-6).all()
    assert (actual["high"] >= expected["high"] - 1e-6).all()


def test_explain_reproduces_the_stored_table_with_the_recorded_gains(labelled_cells, fixture_directory):
    actual = sinc.tl.explain(labelled_cells, labelled_cells, n_genes=5)
    assert_matches_csv(actual, fixture_directory / "explain.csv", tolerance=1e-4)


def test_concordance_predicts_again_with_the_recorded_options(labelled_cells):
    expected = labelled_cells.copy()
    del labelled_cells.obs["sinc_concordance"]
    sinc.tl.concordance(labelled_cells, labelled_cells)
    assert labelled_cells.obs["sinc_concordance"].min() < 1
    assert labelled_cells.uns["sinc"]["prediction"]["adaptation"]["reason"].tolist() == ["as asked"]
    was_ok = expected.obs["sinc_status"] == "ok"
    assert (labelled_cells.obs["sinc_label"] == expected.obs["sinc_label"])[was_ok].mean() > 0.97
    labelled_cells.write_h5ad("updated.h5ad")
    assert sinc.load("updated.h5ad").checksum == expected.uns["sinc"]["model"]["checksum"]


def test_a_stored_projection_is_reproduced():
    cells = ad.read_h5ad(MODEL_DIRECTORY / "format_3/labelled.h5ad")
    expected = cells.obsm.pop("X_sinc_layout")
    sinc.tl.predict(cells, cells, adapt=True)
    assert np.nanmedian(np.abs(cells.obsm["X_sinc_layout"] - expected)) < 0.05


def read_table_rows(report):
    """Return the text of the data cells in each table row of the HTML `report`."""
    rows = re.findall(r"<tr>(.*?)</tr>", report, re.DOTALL)
    return [[html.unescape(cell) for cell in re.findall(r"<td[^>]*>(.*?)</td>", row)] for row in rows]


def test_the_report_shows_the_stored_results(labelled_cells, fixture_directory):
    obs, record = labelled_cells.obs, labelled_cells.uns["sinc"]["prediction"]
    sinc.pl.report(labelled_cells, "report.html", label_key="cell_type", batch_key="donor")
    report = Path("report.html").read_text("utf-8")
    rows = read_table_rows(report)
    for status, count in obs["sinc_status"].value_counts().items():
        assert f"<b>{count}</b>{status} " in report
    for vote in pd.read_csv(fixture_directory / "vote.csv", keep_default_na=False).itertuples():
        share = f"{vote.share:.1%}"
        assert [vote.cell_type, str(vote.n_cells), vote.verdict, vote.label, share, vote.has, vote.lacks] in rows
    for label, confidence in obs.groupby("sinc_label", observed=True)["sinc_confidence"]:
        assert [label, str(len(confidence)), f"{confidence.mean():.1%}"] in [row[:3] for row in rows]
    held_out = record["held_out"]
    assert f"{held_out['accuracy']:.1%} of {held_out['scheme']}" in html.unescape(report)
    assert record["adaptation"]["summary"] in report
    assert "No whole donor or batch was held out" not in report


@pytest.mark.parametrize(
    ("file_name", "is_bulk", "is_grouped"), [("sinc.sinc", True, False), ("labelled.h5ad", False, True)]
)
def test_a_format_2_model_gains_flags_and_keeps_its_checksum(file_name, is_bulk, is_grouped):
    stored = storage.read_model(FORMAT_2_DIRECTORY / file_name)
    assert stored["format_version"] == 2
    model = sinc.load(FORMAT_2_DIRECTORY / file_name)
    model.save("copy.sinc")
    for loaded in (model, sinc.load("copy.sinc")):
        assert (loaded.reference.is_bulk, loaded.uncertainty.validation.is_grouped) == (is_bulk, is_grouped)
        assert loaded.uncertainty.is_placeholder.tolist() == [False] * 3
        assert loaded.checksum == stored["checksum"]


@pytest.mark.filterwarnings("ignore:The query is far")
@pytest.mark.parametrize(
    ("caveats", "expected"),
    [
        ([], [False, False, False]),
        ([FORMAT_2_MARKER_CAVEAT], [False, False, True]),
        ([FORMAT_2_TISSUE_CAVEAT], [True, True, True]),
    ],
    ids=["train", "markers", "tissue without a reference"],
)
def test_format_2_caveats_determine_the_placeholder_classes(caveats, expected):
    cells = ad.read_h5ad(FORMAT_2_DIRECTORY / "labelled.h5ad")
    content = cells.uns.pop("sinc")["model"]["content"]
    categories = content["labels"]["categories"]
    categories[categories == "ductal"] = "unassigned"
    content["provenance"]["caveats"] = np.array(caveats, object)
    stored = storage.add_checksum(content, version=2)
    model = sinc.Model.from_dict(stored)
    assert model.classes.tolist() == ["alpha", "beta", "unassigned"]
    assert model.uncertainty.is_placeholder.tolist() == expected
    assert model.checksum == stored["checksum"]
    obs = predict_labels(cells, model, adapt=True).obs
    has_ok_cell = (obs["sinc_status"] == "ok").groupby(obs["sinc_label"], observed=True).any()
    assert (~has_ok_cell[model.classes]).tolist() == expected
