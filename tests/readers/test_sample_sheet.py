import shutil
from pathlib import Path

import anndata as ad
import pandas as pd
import pytest
from commands import run_command

import sinc

pytestmark = pytest.mark.filterwarnings("ignore:The model has not beaten chance")  # The studies are very small.

NAMES = [f"{prefix}{index}" for prefix in "NT" for index in range(1, 7)]
DIAGNOSES = ["normal"] * 6 + ["tumour"] * 6


@pytest.fixture
def example_files(shared_directory):
    shutil.copytree(shared_directory / "failing", ".", dirs_exist_ok=True, copy_function=shutil.copyfile)
    Path().chmod(0o700)


def read_with_sheet(sheet, encoding="utf-8", header="gene,a,b,c"):
    Path("counts.csv").write_text(f"{header}\nx,1,2,3\ny,4,5,6\n")
    Path("sheet.csv").write_bytes(sheet.encode(encoding))
    return sinc.read_counts("counts.csv", "sheet.csv")


@pytest.mark.parametrize(
    ("counts", "sheet"),
    [
        ("featurecounts_bam_paths.txt", "good_sheet.csv"),
        ("good_counts.csv", "sheet_cp1252.csv"),
        ("counts_utf16.txt", "sheet_utf16.txt"),
        ("good_counts.csv", "sheet_two_tabs.xlsx"),
        ("good_counts.csv", "sheet_nfcore_two_lanes.csv"),
        ("counts_R_names.csv", "sheet_dashes.csv"),
        ("counts_header_case.csv", "good_sheet.csv"),
        ("counts_total_row.csv", "good_sheet.csv"),
    ],
)
def test_example_study_is_read_trained_and_predicted(example_files, counts, sheet):
    names = [f"{n}-{name}" for n, name in enumerate(NAMES)] if "dashes" in sheet else NAMES
    adata = sinc.read_counts(counts, sheet)
    assert (adata.shape, adata.X.sum()) == ((12, 40), 282_969)
    assert adata.obs["diagnosis"].to_dict() == dict(zip(names, DIAGNOSES, strict=True))

    assert run_command(f"train {counts} --samples {sheet} --label diagnosis --method plda -o model.sinc") == 0
    assert run_command(f"predict {counts} --samples {sheet} --model model.sinc -o out.h5ad") == 0
    assert ad.read_h5ad("out.h5ad").to_df().equals(adata.to_df())


def test_featurecounts_sample_names_need_no_sheet(example_files):
    assert list(sinc.read_counts("featurecounts_bam_paths.txt").obs_names) == NAMES


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("10 µm Zürich", "cp1252"), ("±", "cp1252"), ("IFN-γ", "utf-8"), ("€", "utf-8"), ("IFN-γ", "utf-16")],
)
def test_non_ascii_text_is_decoded(text, encoding):
    assert read_with_sheet(f"name,label\na,{text}\nb,q\nc,q\n", encoding).obs["label"].tolist() == [text, "q", "q"]


@pytest.mark.parametrize(
    "header",
    [
        "Details,,Values\nrun,label,age",
        "Details,Clinical,Clinical\nrun,label,age",
        ",Clinical,\nrun,label,age",
        "Who,What,When\nsample,label,age",
        "Exported,today\nsample,label,age",
        "sample,label,age\n,,years",
        "sample,label,age\nSample ID,Diagnosis,Age in years",
        'sample,label,"age\n(years)"',
        "sample,label,",
        "label,age",
    ],
)
def test_sheet_header_is_detected(header):
    assert read_with_sheet(f"{header}\na,p,50\nb,q,60\nc,q,70\n").obs["label"].tolist() == ["p", "q", "q"]


def test_semicolons_in_csv_cells_are_not_delimiters():
    assert read_with_sheet("name,label\na,p;q\nb,q;r\nc,q;r\n").obs["label"].tolist() == ["p;q", "q;r", "q;r"]


def test_row_numbers_are_not_matched_as_sample_names():
    with pytest.raises(ValueError, match="no row for '03'"):
        read_with_sheet(",name,label\n1,02,p\n2,01,q\n3,07,q\n", header="gene,01,02,03")


def test_counts_and_sheet_can_share_a_workbook():
    sheet = pd.DataFrame({"name": ["b", "a"], "label": ["q", "p"]})
    with pd.ExcelWriter("study.xlsx") as workbook:
        pd.DataFrame({"column": ["label"], "meaning": ["the class"]}).to_excel(
            workbook, sheet_name="legend", index=False
        )
        pd.DataFrame({"a": [1, 2, 3], "b": [4, 5, 6]}, list("xyz")).to_excel(workbook, sheet_name="counts")
        sheet.to_excel(workbook, sheet_name="samples", index=False)
    assert sinc.read_counts("study.xlsx", "study.xlsx").obs["label"].to_dict() == {"a": "p", "b": "q"}
    with pd.ExcelWriter("study.xlsx", mode="a") as workbook:
        sheet.to_excel(workbook, sheet_name="old", index=False)
    with pytest.raises(ValueError, match=r"Several tabs .* 'samples', 'old'"):
        sinc.read_counts("study.xlsx", "study.xlsx")


def test_inconsistent_spelling_raises_until_corrected(example_files):
    options = "good_counts.csv --samples sheet_label_case.csv --label diagnosis"
    assert "'Normal', 'normal'" in run_command(f"train {options} -o model.sinc")
    assert "'Normal', 'normal'" in run_command(f"evaluate {options}")

    sinc.read_counts("good_counts.csv", "sheet_label_case.csv").write_h5ad("study.h5ad")
    adata = ad.read_h5ad("study.h5ad")
    with pytest.raises(ValueError, match="'Normal', 'normal'"):
        sinc.tl.train(adata, "diagnosis", method="plda")
    adata.obs["diagnosis"] = adata.obs["diagnosis"].str.capitalize()
    for key in ("group_key", "batch_key"):
        with pytest.raises(ValueError, match="'P2', 'p2'"):
            sinc.tl.train(adata, "diagnosis", method="plda", **{key: "patient"})
    adata.obs["patient"] = adata.obs["patient"].str.upper()
    assert sorted(sinc.tl.train(adata, "diagnosis", method="plda").classes) == ["Normal", "Tumour"]


@pytest.mark.parametrize("variant", ["T Cell", "T cell.", "T  cell", "T-cell", "Ｔ cell"])
def test_spelling_variants_are_detected(variant):
    with pytest.raises(ValueError, match="several spellings"):
        sinc.tl.train(read_with_sheet(f"name,label\na,T cell\nb,{variant}\nc,B\n"), "label")


def test_spelling_is_not_checked_in_unused_columns_or_data_frames(example_files):
    sheet = pd.read_csv("good_sheet.csv").assign(notes=["Fresh", "fresh"] * 6, marker=["CD4+"] * 6 + ["CD4-"] * 6)
    sheet.to_csv("sheet.csv", index=False)
    model = sinc.tl.train(sinc.read_counts("good_counts.csv", "sheet.csv"), "marker", method="plda")
    assert sorted(model.classes) == ["CD4+", "CD4-"]
    model = sinc.tl.train(
        sinc.read_counts("good_counts.csv", sheet.assign(type=["Aa"] * 6 + ["aa"] * 6)), "type", method="plda"
    )
    assert sorted(model.classes) == ["Aa", "aa"]


@pytest.mark.parametrize("as_data_frame", [False, True])
def test_conflicting_labels_of_lanes_raise(example_files, as_data_frame):
    sheet = pd.read_csv("sheet_nfcore_two_lanes.csv")
    sheet.loc[12, "diagnosis"] = "tumour"
    sheet.to_csv("sheet.csv", index=False)
    adata = sinc.read_counts("good_counts.csv", sheet if as_data_frame else "sheet.csv")
    with pytest.raises(ValueError, match="conflicting rows for 'N1' in the column 'diagnosis'"):
        sinc.tl.train(adata, "diagnosis")
