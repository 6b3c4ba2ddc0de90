import re
import subprocess
import sys
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from commands import run_command
from support import assert_same_predictions, predict_labels, rename_genes, train_fast

import sinc
from sinc._utils import format_option, use_command_line_wording


def find_flags(text):
    return set(re.findall(r"--[a-z-]+", text))


def list_flags(command, capsys):
    capsys.readouterr()
    run_command(f"{command} --help")
    return find_flags(capsys.readouterr().out)


@pytest.fixture
def input_files(small_reference, small_query, small_model):
    small_reference.write_h5ad("reference.h5ad")
    small_query.write_h5ad("query.h5ad")
    small_model.save("model.sinc")


def test_the_demo_prints_its_accuracy():
    output = subprocess.run([Path(sys.executable).parent / "sinc", "demo"], capture_output=True, text=True, check=True)
    assert float(output.stdout.split("Accuracy:")[1].split("%")[0]) > 95


def test_the_predictions_equal_those_of_the_library(input_files, small_reference, small_query):
    assert run_command("train reference.h5ad --label cell_type -o new.sinc") == 0
    assert run_command("predict query.h5ad --model new.sinc -o out.csv --report out.html") == 0
    sinc.tl.predict(small_query, sinc.tl.train(small_reference, "cell_type"))
    predictions = pd.read_csv("out.csv", index_col=0)
    assert predictions["sinc_label"].to_dict() == small_query.obs["sinc_label"].to_dict()
    np.testing.assert_allclose(predictions["sinc_confidence"], small_query.obs["sinc_confidence"], atol=1e-4)
    assert "<h2>Predictions</h2>" in Path("out.html").read_text("utf-8")


@pytest.mark.parametrize("file_format", ["h5ad", "zarr"])
def test_an_h5ad_output_keeps_every_slot(input_files, small_query, small_model, file_format):
    small_query.raw = small_query
    small_query.layers["dense"] = small_query.X.toarray()
    small_query.obsm["X_umap"] = np.ones((60, 2))
    small_query.uns["user_data"] = {"a": 1}
    getattr(small_query, f"write_{file_format}")(f"full.{file_format}")
    assert run_command(f"predict full.{file_format} --model model.sinc -o out.h5ad --use-raw") == 0
    result = ad.read_h5ad("out.h5ad")
    assert_same_predictions(result, predict_labels(small_query, small_model))
    for matrix in (result.X.toarray(), result.raw.X.toarray(), result.layers["dense"]):
        np.testing.assert_array_equal(matrix, small_query.X.toarray())
    assert (result.obsm["X_umap"].sum(), result.uns["user_data"]) == (120, {"a": 1})


def test_a_bulk_study_from_table_to_predictions(shared_directory, load_dataset, capsys):
    table = shared_directory / "data/cervical.txt"
    load_dataset("cervical").obs.to_csv("samples.csv")
    arguments = f"{table} --samples samples.csv --label label"
    assert (
        run_command(f"evaluate {arguments} --methods plda ktsp --group-key pair -o metrics.csv --report methods.html")
        == 0
    )
    assert "ktsp" in capsys.readouterr().out
    assert pd.read_csv("metrics.csv").query("metric == 'error'")["value"].max() < 0.2
    assert run_command(f"train {arguments} --method plda -o model.sinc") == 0
    assert run_command(f"predict {table} --model model.sinc -o out.csv") == 0
    expected = load_dataset("cervical")
    sinc.tl.train(expected, "label", method="plda")
    assert pd.read_csv("out.csv")["sinc_label"].tolist() == expected.obs["sinc_label"].tolist()


def test_transfer_takes_a_table_as_its_query(input_files, small_reference, small_query):
    small_query[:, ::2].to_df().T.to_csv("panel.csv")
    assert run_command("transfer reference.h5ad panel.csv --label cell_type --adapt -o out.csv") == 0
    sinc.tl.transfer(small_reference, panel := small_query[:, ::2].copy(), "cell_type", adapt=True)
    assert pd.read_csv("out.csv")["sinc_label"].tolist() == panel.obs["sinc_label"].tolist()


def test_a_formula_stays_text_in_a_spreadsheet(input_files, small_reference, small_query):
    small_reference.obs["cell_type"] = small_reference.obs["cell_type"].cat.rename_categories(
        ["=SUM(A1)", "-cmd|x", 'CD4+, "β"', "-1"]
    )
    sinc.tl.train(small_reference, "cell_type").save("model.sinc")
    small_query.obs_names = ["@first", *small_query.obs_names[1:]]
    small_query.write_h5ad("query.h5ad")
    assert run_command("predict query.h5ad --model model.sinc -o out.csv") == 0
    predictions = pd.read_csv("out.csv", dtype=str)
    assert set(predictions["sinc_label"]) == {"'=SUM(A1)", "'-cmd|x", 'CD4+, "β"', "-1"}
    assert not predictions["sinc_candidates"].str.startswith("=").any()
    assert predictions["sample"][0] == "'@first"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict query.h5ad --model model.sinc -o query.h5ad", "is an input"),
        ("predict query.h5ad --model model.sinc -o ./link.h5ad", "is an input"),
        ("train reference.h5ad --label cell_type -o reference.h5ad", "is an input"),
        ("evaluate reference.h5ad --label cell_type -o out.csv --calls out.csv", "same path"),
        ("predict query.h5ad --model model.sinc -o out.csv --report-on cell", "with --report."),
        ("predict query.h5ad --model model.sinc -o out.txt", "must end in .csv or .tsv or .h5ad"),
        ("predict query.h5ad --model model.sinc -o nowhere/out.csv", "does not exist"),
        ("predict absent.h5ad --model model.sinc -o out.csv", "no file at absent.h5ad"),
        ("predict query.h5ad --model query.h5ad -o out.csv", "not a sinc model. Create one with `sinc train`"),
        ("predict query.h5ad --model model.sinc -o out.csv --values log1p", "Leave --values out"),
        ("train reference.h5ad --label celltype -o new.sinc", "Did you mean 'cell_type'"),
    ],
)
def test_invalid_input_gives_one_message_and_changes_no_file(input_files, line, message):
    Path("link.h5ad").symlink_to("query.h5ad")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in run_command(line)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_full_disk_leaves_every_output_unchanged(input_files, monkeypatch):
    def write_partially(table, file, **_):
        file.write("half")
        raise OSError("No space left on device")

    for name in ("out.csv", "out.html"):
        Path(name).write_text("old")
    monkeypatch.setattr(pd.DataFrame, "to_csv", write_partially)
    message = run_command("predict query.h5ad --model model.sinc -o out.csv --report out.html")
    assert "Cannot write out.csv: No space left" in message
    assert Path("out.csv").read_text() == Path("out.html").read_text() == "old"


def test_train_names_held_out_errors_and_counts_no_training_sample(caplog):
    samples = sinc.datasets.simulate(dispersion=0.01)
    samples.obs.loc[["sample1", "sample2"], "label"] = ["class 2", "class 1"]
    samples.write_h5ad("swapped.h5ad")
    assert run_command("train swapped.h5ad --label label -o model.sinc") == 0
    assert "'sample1' (class 2, predicted class 1)" in caplog.text
    assert "'sample2' (class 1, predicted class 2)" in caplog.text
    assert " ok" not in caplog.text


def test_the_prediction_table_has_the_depth_of_each_sample(input_files, small_query):
    assert run_command("predict query.h5ad --model model.sinc -o out.csv") == 0
    np.testing.assert_allclose(pd.read_csv("out.csv")["sinc_depth"], small_query.X.sum(axis=1).A1, rtol=1e-4)


@pytest.mark.parametrize(
    ("line", "pattern"),
    [
        ("train reference.h5ad --label type -o new.sinc", "has no column 'type'"),
        ("train reference.h5ad --label donor -o new.sinc", "column 'donor' has only one class"),
        ("train reference.h5ad --label cell_type --layer x -o new.sinc", "layer ['\"]x['\"]"),
        ("train reference.h5ad --label cell_type --max-samples 1 -o new.sinc", "--max-samples must be"),
        ("predict renamed.h5ad --model model.sinc -o out.csv", "--gene-key.*--gene-map"),
        ("predict scaled.h5ad --model model.sinc -o out.csv", "--use-raw"),
        ("transfer reference.h5ad scaled.h5ad --label cell_type -o out.csv", "--query-layer raw"),
    ],
)
def test_errors_name_flags_that_exist(input_files, small_query, capsys, line, pattern):
    rename_genes(small_query, small_query.var_names + "_x").write_h5ad("renamed.h5ad")
    small_query.raw = small_query
    small_query.X = small_query.X.toarray() - 0.5
    small_query.write_h5ad("scaled.h5ad")
    message = run_command(line)
    assert re.search(pattern, message)
    assert not re.search(r"adata|\w=|sinc\.tl", message)
    assert find_flags(message) <= list_flags(line.split()[0], capsys)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("label_key", "cell_type", "--label cell_type"),
        ("gene_key", ..., "--gene-key"),
        ("positive", "class 2", "--positive 'class 2'"),
        ("sample", "T29", "--report-on T29"),
        ("max_samples", 100, "--max-samples 100"),
        ("adapt", True, "--adapt"),
        ("adapt", False, "--no-adapt"),
        ("use_raw", True, "--use-raw"),
        ("group_key", False, '--group-key ""'),
    ],
)
def test_an_option_is_formatted_as_an_existing_flag(capsys, name, value, expected):
    with use_command_line_wording():
        assert format_option(name, value) == expected
    assert find_flags(expected) <= list_flags("transfer", capsys)
    assert format_option(name, value).startswith(name)


def test_genes_can_be_renamed_from_a_file(input_files, small_query, small_model):
    rename_genes(small_query, small_query.var_names + "_x").write_h5ad("renamed.h5ad")
    orthologs = pd.DataFrame({"mouse": small_query.var_names + "_x", "human": small_query.var_names})
    orthologs.to_csv("orthologs.csv", index=False)
    assert run_command("predict renamed.h5ad --model model.sinc --gene-map orthologs.csv -o out.csv") == 0
    expected = predict_labels(small_query, small_model).obs["sinc_label"]
    assert pd.read_csv("out.csv")["sinc_label"].tolist() == expected.tolist()


def test_a_cohort_from_comparison_to_the_report_on_one_patient(capsys):
    samples = sinc.datasets.simulate(61, 80, dispersion=0.01)
    samples.obs.loc["sample1", "label"] = "class 2"
    samples.obs["label"] = samples.obs["label"].cat.rename_categories(["well", "ill"])
    samples[:60].write_h5ad("cohort.h5ad")
    arguments = "cohort.h5ad --label label --positive ill"
    assert (
        run_command(f"evaluate {arguments} --methods plda,knn --n-genes 20,40 -o metrics.tsv --calls held_out.tsv") == 0
    )
    assert "Suspected swaps: 1" in capsys.readouterr().out
    assert pd.read_csv("metrics.tsv", sep="\t").query("metric == 'sensitivity'")["n_genes"].tolist() == [20, 40] * 2
    held_out = pd.read_csv("held_out.tsv", sep="\t", index_col=0)
    assert held_out.index[held_out["suspected_swap"]].tolist() == ["sample1"]
    assert ((held_out["sinc_cv_knn_20_probability_ill"] > 0.5) == (held_out["sinc_cv_knn_20"] == "ill")).all()

    assert run_command(f"train {arguments} --specificity 0.9 --method nblda --n-genes 15 -o all.sinc") == 0
    model = sinc.load("all.sinc")
    assert len(model.selected_genes) <= 15
    assert model.threshold > 0
    assert run_command(f"panel {arguments} --n-genes 8 --include gene1,gene2 -o panel.sinc --genes genes.csv") == 0
    genes = pd.read_csv("genes.csv")["gene"].tolist()
    assert genes[:2] == ["gene1", "gene2"]
    samples[60:, genes].to_df().T.to_csv("patient.csv")
    assert run_command("predict patient.csv --model panel.sinc -o out.tsv --report patient.html") == 0
    assert pd.read_csv("out.tsv", sep="\t")["sinc_probability_well"].item() > 0.5
    assert "<h1>Sample sample61</h1>" in Path("patient.html").read_text("utf-8")


def test_a_list_of_classes_is_not_split_at_a_comma_inside_a_label(input_files, small_reference):
    small_reference.obs["cell_type"] = small_reference.obs["cell_type"].cat.rename_categories({"alpha": "a,1"})
    train_fast(small_reference, method="plda").save("model.sinc")
    assert (
        run_command("predict query.h5ad --model model.sinc --classes a,1 beta,delta --no-probabilities -o out.csv") == 0
    )
    predictions = pd.read_csv("out.csv")
    assert set(predictions["sinc_label"]) == {"a,1", "beta", "delta"}
    assert predictions.filter(like="probability").empty
