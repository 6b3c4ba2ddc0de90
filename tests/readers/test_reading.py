import gzip
import io
from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
from commands import run_command
from support import assert_same_predictions, predict_labels, to_dense

import sinc

COUNTS = pd.DataFrame(
    [[5, 0, 12], [1, 2000, 3], [0, 7, 9], [4, 4, 1]], ["TP53", "NA", "INS", "GCG"], ["001", "s-2", "3b"]
)
SHEET = "name,label\n3b,c\nextra,z\n001,a\ns-2,b\n"
CSV = COUNTS.to_csv(lineterminator="\n")
TABLE_VARIANTS = {
    "csv": CSV,
    "named corner": "gene" + CSV,
    "tsv": COUNTS.to_csv(sep="\t"),
    "semicolons": COUNTS.to_csv(sep=";"),
    "decimal commas": COUNTS.astype(float).to_csv(sep=";", decimal=","),
    "decimal commas and tabs": COUNTS.astype(float).to_csv(sep="\t", decimal=","),
    "no corner": COUNTS.to_csv(sep="\t", index_label=False),
    "R's write.table": '"001" "s-2" "3b"\n"TP53" 5 0 12\n"NA" 1 2e+03 3\n"INS" 0 7 9\n"GCG" 4 4 1\n',
    "R's row numbers": COUNTS.reset_index().set_axis([1, 2, 3, 4]).to_csv(),
    "genes in columns": COUNTS.T.to_csv(),
    "crlf": CSV.replace("\n", "\r\n"),
    "byte-order mark": "\ufeffgene" + CSV,
    "title": "Counts, run 7\n\n" + CSV,
    "padded title": "Counts of run 7,,,\n,,,\n" + CSV,
    "empty rows": CSV.replace("\nINS", "\n\n,,,\nINS") + "\n\n",
    "trailing commas": CSV.replace("\n", ",\n"),
    "spaces": CSV.replace(",", ", "),
    "symbol column": COUNTS.assign(gene_name=list("wxyz")).to_csv(),
    "pandas' row numbers": COUNTS.reset_index().to_csv(),
    "names last": COUNTS.reset_index(names="gene")[[*COUNTS.columns, "gene"]].to_csv(index=False),
    "groups above the header": "Details,early,early,late\ngene" + CSV,
    "total row": CSV + "Total,10,2011,25\n",
    "total column": COUNTS.assign(TOTAL=COUNTS.sum(axis=1)).to_csv(),
    "both totals, genes in columns": COUNTS.assign(Sum=COUNTS.sum(axis=1))
    .T.assign(Total=lambda t: t.sum(axis=1))
    .to_csv(),
    "STAR's summaries": CSV.replace("\n", "\nN_unmapped,9,9,9\nN_noFeature,,,\n", 1),
    "HTSeq's summaries": CSV + "__no_feature,70,80,90\n",
    "R's names": CSV.replace("001,s-2,3b", "X001,s.2,X3b"),
    "other case": CSV.replace("s-2,3b", "S-2,3B"),
    "dropped zeros": CSV.replace("001", "1"),
    "BAM paths": CSV.replace("001,s-2,3b", "/a/001.bam,b/s-2.sorted.bam,c/3b_Aligned.sortedByCoord.out.bam"),
    "BAM directories": CSV.replace("001,s-2,3b", "001/accepted_hits.bam,s-2/accepted_hits.bam,3b/accepted_hits.bam"),
    "GCT": "#1.2\n4\t3\n" + COUNTS.assign(Description="na").iloc[:, [3, 0, 1, 2]].to_csv(sep="\t", index_label="Name"),
    "GCT 1.3": "#1.3\n4\t3\t1\t1\nid\tsize\t001\ts-2\t3b\nage\tna\t50\t60\t70\n"
    + COUNTS.assign(size=7).iloc[:, [3, 0, 1, 2]].to_csv(sep="\t", header=False),
    "featureCounts": '# Program:featureCounts v2.0.1; Command:"featureCounts" "-a" "a.gtf"\n'
    + pd.DataFrame({"Chr": 1, "Start": [1, 2, 3, "4;7"], "End": 9, "Strand": "+", "Length": 100}, COUNTS.index)
    .join(COUNTS)
    .to_csv(sep="\t", index_label="Geneid"),
}


def write_text(name, text):
    Path(name).write_bytes(text.encode())
    return name


def assert_expected_data(adata):
    assert (list(adata.obs_names), list(adata.var_names)) == (list(COUNTS.columns), list(COUNTS.index))
    np.testing.assert_array_equal(to_dense(adata.X), COUNTS.T)
    assert adata.obs["label"].tolist() == ["a", "b", "c"]


@pytest.mark.parametrize("text", TABLE_VARIANTS.values(), ids=TABLE_VARIANTS)
def test_table_variants_give_the_same_data(text):
    adata = sinc.read_counts(write_text("counts.txt", text), write_text("sheet.csv", SHEET))
    assert_expected_data(adata)
    adata.write_h5ad("counts.h5ad")


def test_gzip_and_xlsx_are_read():
    Path("counts.csv.gz").write_bytes(gzip.compress(CSV.encode()))
    with pd.ExcelWriter("counts.xlsx") as workbook:
        COUNTS.to_excel(workbook, startrow=2, startcol=1)
        workbook.sheets["Sheet1"]["B1"] = "A title"
    pd.read_csv(write_text("sheet.csv", SHEET), dtype=str).to_excel("sheet.xlsx", index=False)
    assert_expected_data(sinc.read_counts("counts.csv.gz", "sheet.csv"))
    assert_expected_data(sinc.read_counts("counts.xlsx", "sheet.xlsx"))


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("store_format", ["h5ad", "zarr"])
def test_h5ad_and_zarr_are_read(store_format, on_disk):
    getattr(sinc.read_counts(write_text("counts.csv", CSV), genes_in="rows"), f"write_{store_format}")(
        f"counts.{store_format}"
    )
    assert_expected_data(sinc.read_counts(f"counts.{store_format}", write_text("sheet.csv", SHEET), on_disk=on_disk))


@pytest.mark.parametrize("version", [2, 3])
def test_10x_h5_is_read(version):
    matrix = sp.csc_matrix(COUNTS.to_numpy())
    genes = np.array(COUNTS.index, "S")
    with h5py.File("cells.h5", "w") as h5:
        group = h5.create_group("matrix" if version == 3 else "GRCh38")
        for name in ("data", "indices", "indptr", "shape"):
            group[name] = getattr(matrix, name)
        group["barcodes"] = np.array(COUNTS.columns, "S")
        for name in ("features/id", "features/name") if version == 3 else ("genes", "gene_names"):
            group[name] = genes
    assert_expected_data(sinc.read_counts("cells.h5", write_text("sheet.csv", SHEET)))


def write_10x(prefix="", gene_file="features", extension=""):
    """Write COUNTS to the directory "cells". A features.tsv file also lists one antibody."""
    has_feature_types = gene_file == "features"
    matrix = io.BytesIO()
    scipy.io.mmwrite(matrix, sp.coo_matrix(np.vstack([COUNTS, [1, 2, 3]]) if has_feature_types else COUNTS.to_numpy()))
    lines = [f"id{n}\t{gene}" + "\tGene Expression" * has_feature_types for n, gene in enumerate(COUNTS.index)]
    contents = {
        "matrix.mtx": matrix.getvalue(),
        f"{gene_file}.tsv": "\n".join(lines + ["CD3\tCD3\tAntibody Capture"] * has_feature_types).encode(),
        "barcodes.tsv": "\n".join(COUNTS.columns).encode(),
    }
    Path("cells").mkdir(exist_ok=True)
    for name, content in contents.items():
        Path("cells", prefix + name + extension).write_bytes(gzip.compress(content) if extension else content)


@pytest.mark.parametrize("prefix", ["", "GSM1_liver_"])
@pytest.mark.parametrize("gene_file", ["features", "genes"])
@pytest.mark.parametrize("extension", ["", ".gz"])
def test_10x_directory_is_read(prefix, gene_file, extension):
    write_10x(prefix, gene_file, extension)
    adata = sinc.read_counts("cells", write_text("sheet.csv", SHEET))
    assert_expected_data(adata)
    assert adata.var["gene_ids"].tolist() == ["id0", "id1", "id2", "id3"]


def test_path_selects_one_of_several_10x_matrices():
    write_10x("a_")
    write_10x("b_")
    with pytest.raises(ValueError, match=r"several matrices, 'a_matrix\.mtx', 'b_matrix\.mtx'"):
        sinc.read_counts("cells")
    assert_expected_data(sinc.read_counts("cells/b_matrix.mtx", write_text("sheet.csv", SHEET)))


def test_10x_barcode_count_mismatch_raises():
    write_10x()
    write_text("cells/barcodes.tsv", "001\ns-2\n")
    with pytest.raises(ValueError, match=r"3 cells .* 2 barcodes"):
        sinc.read_counts("cells")


def test_h5ad_from_anndata_0_6_is_read(small_query, small_model):
    types = small_query.obs["cell_type"].cat
    with h5py.File("old.h5ad", "w") as h5:
        h5["obs"] = np.rec.fromarrays([np.array(small_query.obs_names, "S"), types.codes], names="index,cell_type")
        h5["var"] = np.rec.fromarrays([np.array(small_query.var_names, "S")], names="index")
        h5["uns/cell_type_categories"] = np.array(types.categories, "S")
        for name in ("data", "indices", "indptr"):
            h5[f"X/{name}"] = getattr(small_query.X, name)
        h5["X"].attrs.update(h5sparse_format="csr", h5sparse_shape=small_query.shape)
    small_model.save("model.sinc")
    assert run_command("predict old.h5ad --model model.sinc -o new.h5ad") == 0
    result = ad.read_h5ad("new.h5ad")
    assert result.obs["cell_type"].tolist() == small_query.obs["cell_type"].tolist()
    assert_same_predictions(result, predict_labels(small_query, small_model))


def test_gct_with_one_sample_is_read():
    adata = sinc.read_counts(write_text("one.gct", "#1.2\n3\t1\nName\tDescription\tS1\nA\tna\t5\nB\tna\t0\nC\tna\t7\n"))
    assert adata.to_df().to_dict("index") == {"S1": {"A": 5, "B": 0, "C": 7}}


def test_cosmx_table_is_joined_to_its_metadata():
    counts = write_text(
        "exprMat_file.csv", "fov,cell_ID,INS,GCG,NegPrb3\n1,0,90,90,9\n1,1,5,0,1\n1,2,0,7,0\n2,1,3,3,0\n"
    )
    adata = sinc.read_counts(counts, write_text("metadata_file.csv", "fov,cell_ID,type\n2,1,c\n1,1,a\n1,2,b\n"))
    assert adata.obs["type"].to_dict() == {"1_1": "a", "2_1": "b", "1_2": "c"}
    genes = adata[:, adata.var["feature_types"] == "Gene Expression"]
    assert genes.to_df().to_dict("list") == {"INS": [5, 0, 3], "GCG": [0, 7, 3]}


def test_total_row_with_any_name_is_dropped_and_logged(caplog):
    table = pd.DataFrame(np.arange(24).reshape(12, 2), [f"g{n}" for n in range(12)], ["a", "b"])
    pd.concat([table, table.sum().to_frame("Gesamt").T]).to_csv("counts.csv")
    assert sinc.read_counts("counts.csv", genes_in="rows").to_df().equals(table.T)
    assert "'Gesamt'" in caplog.text


def test_sample_named_total_is_kept():
    adata = sinc.read_counts(write_text("counts.csv", CSV.replace("3b", "Total")), genes_in="rows")
    assert list(adata.obs_names) == ["001", "s-2", "Total"]


def test_cervical_table_matches_its_h5ad(shared_directory, load_dataset):
    expected = load_dataset("cervical")
    adata = sinc.read_counts(shared_directory / "data/cervical.txt", expected.obs[::-1])
    np.testing.assert_array_equal(adata.X, expected.X)
    assert adata.obs["label"].tolist() == expected.obs["label"].tolist()


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("sample_count", [1, 3])
def test_reference_determines_orientation(small_query, small_model, transposed, sample_count):
    table = small_query[:sample_count].to_df()
    (table.T if transposed else table).to_csv("counts.csv")
    np.testing.assert_array_equal(sinc.read_counts("counts.csv", reference=small_model).X, table)


def test_missing_header_raises(small_query, small_model):
    small_query[:2].to_df().T.to_csv("counts.txt", sep="\t", header=False)
    with pytest.raises(ValueError, match="not with a header"):
        sinc.read_counts("counts.txt", reference=small_model)


def test_ambiguous_orientation_raises():
    with pytest.raises(ValueError, match="genes_in="):
        sinc.read_counts(write_text("counts.csv", CSV))


def test_quoted_na_is_a_label_and_unquoted_na_is_missing():
    sheet = write_text("sheet.csv", 'name,label\n001,"NA"\ns-2,NA\n3b,"None"\n')
    labels = sinc.read_counts(write_text("counts.csv", CSV), sheet).obs["label"]
    assert labels.isna().tolist() == [False, True, False]
    assert labels.dropna().tolist() == ["NA", "None"]


@pytest.mark.parametrize(
    ("counts", "sheet", "message"),
    [
        (CSV.replace("s-2", "s.2"), SHEET + "s_2,q\n", "no row for 's.2', or several with similar names"),
        (CSV.replace("3b", "S-2"), SHEET, "no row for 'S-2'"),
        (CSV.replace("3b", "CD4+"), SHEET.replace("3b", "CD4-"), r"no row for 'CD4\+'"),
        ("gene,Coverage,FPKM,TPM\nA,1,2,3\nB,4,5,6\n", SHEET, "units, not samples"),
        ("#1.2\n5\t1\nName\tDescription\t001\nA\tna\t1\n", SHEET, "should have 5 genes"),
        (CSV, SHEET.replace("s-2,b\n", ""), "no row for 's-2'"),
        (CSV, SHEET + "001,b\n", "conflicting rows for '001'"),
        (CSV.replace("3b", "001"), SHEET, "repeats the sample names '001'"),
        (CSV.replace("2000", '"2,000"'), SHEET, "line 3, has '2,000' in column 's-2'"),
        (CSV.replace("2000", "2.001"), SHEET, "separate thousands"),
        (CSV.replace("2000", ""), SHEET, "line 3, has no value in column 's-2'"),
        (CSV.replace("2000", "NA"), SHEET, "line 3, has 'NA'"),
        (CSV.replace("2000", "inf"), SHEET, "line 3, has 'inf'"),
        (COUNTS.to_csv(index=False), SHEET, "gene names in the first column"),
        ("", SHEET, "contains no table"),
    ],
)
def test_invalid_table_raises(counts, sheet, message):
    with pytest.raises(ValueError, match=message):
        sinc.read_counts(write_text("counts.csv", counts), write_text("sheet.csv", sheet))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("counts.xls", b"\xd0\xcf\x11\xe0\0\0", "neither text nor xlsx"),
        ("counts.csv.gz", gzip.compress(CSV.encode())[:-20], "truncated"),
        ("counts.xlsx", b"PK\x03\x04 broken", "truncated"),
        ("counts.h5ad", b"text", "cannot be read as h5ad"),
    ],
    ids=["xls", "gzip", "xlsx", "h5ad"],
)
def test_unreadable_file_raises(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        sinc.read_counts(name, genes_in="rows")
