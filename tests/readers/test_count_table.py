import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from commands import run_command

import sinc
from sinc._genes import GeneColumns, GeneSet

ENTREZ_IDS = {
    **{"TP53": 7157, "INS": 3630, "GCG": 2641, "CPM": 1368, "ACTB": 60, "CD3D": 915},
    **{"CD4": 920, "LYZ": 4069, "NKG7": 4818, "B2M": 567, "SST": 6750, "MICA": 100507436},
}
COUNTS = pd.DataFrame(np.random.default_rng(0).integers(0, 9000, (12, 3)), list(ENTREZ_IDS), ["C1", "C2", "C3"])
TABLE = COUNTS.reset_index(names="symbol")
IDS = list(ENTREZ_IDS.values())


def read_table(table, **options):
    Path("counts.csv").write_text(table if isinstance(table, str) else table.to_csv(index=False))
    return sinc.read_counts("counts.csv", **options)


def assert_counts(adata):
    pd.testing.assert_frame_equal(
        adata.to_df(), COUNTS.T, check_dtype=False, check_index_type=False, check_column_type=False
    )


@pytest.mark.parametrize("position", [0, 1, 4])
@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("entrezgene_id", IDS),
        ("any name", IDS),
        ("GeneID", range(12, 0, -1)),
        ("chromosome", [1, 2, "X"] * 4),
        ("Gene start (bp)", 5000),
        ("percentage_gene_gc_content", 41.5),
        ("log2FoldChange", -1.5),
        ("biotype", "protein_coding"),
        ("description", [f"protein {n}" for n in range(12)]),
    ],
)
def test_annotation_column_is_not_a_sample_in_any_position(position, header, values):
    table = TABLE.copy()
    table.insert(position, header, values)
    adata = read_table(table)
    assert_counts(adata)
    assert list(adata.var) == [header]


@pytest.mark.parametrize(
    "table",
    [
        TABLE[["C1", "symbol", "C2", "C3"]],
        TABLE.rename(columns={"symbol": "x"})[["C1", "C2", "C3", "x"]],
        TABLE.rename(columns={"symbol": ""})[["C1", "C2", "C3", ""]],
        COUNTS.T.assign(**{"": COUNTS.columns}),
        TABLE.reset_index(names="No."),
        COUNTS.T.to_csv(),
        COUNTS.T.assign(age=[50, 60, 70], label=[0, 1, 0], target=["CD4", "INS", "SST"]).to_csv(),
        "Hybridization REF,C1,C2,C3\ngene_id" + ",normalized_count" * 3 + "\n" + COUNTS.to_csv(header=False),
        "REF,C1,C1,C2,C2,C3,C3\ngene"
        + ",RPKM,raw_counts" * 3
        + "\n"
        + COUNTS.assign(rpkm=0.5)[["rpkm", "C1", "rpkm", "C2", "rpkm", "C3"]].to_csv(header=False),
    ],
    ids=[
        "second",
        "last",
        "unnamed last",
        "unnamed last samples",
        "row numbers",
        "transposed",
        "sample annotations",
        "units",
        "several units",
    ],
)
def test_genes_are_found_without_a_hint(table):
    assert_counts(read_table(table))


def test_entrez_ids_determine_the_orientation():
    assert read_table(TABLE.assign(symbol=IDS)).shape == (3, 12)


def test_sheet_can_have_its_unnamed_samples_last():
    Path("sheet.csv").write_text("label,age,\na,50,C1\nb,60,C2\nb,70,C3\n")
    assert read_table(TABLE, samples="sheet.csv").obs["label"].tolist() == list("abb")


def test_sample_sheet_overrides_an_annotation_header():
    sheet = pd.DataFrame({"label": list("aab")}, ["start", "C2", "C3"])
    assert list(read_table(TABLE.rename(columns={"C1": "start"}), samples=sheet).obs_names) == list(sheet.index)


def test_gene_without_a_symbol_is_matched_by_its_entrez_id():
    table = TABLE.assign(symbol=[None, *COUNTS.index[1:]], Entrez_Gene_Id=IDS)
    adata = read_table(pd.concat([table, COUNTS[:1]]))
    np.testing.assert_array_equal(adata.X, COUNTS.T)
    genes = GeneSet.from_columns(GeneColumns.from_names(COUNTS.index))
    assert genes.match_columns(GeneColumns.from_var(adata.var)).measured.all()


@pytest.mark.parametrize(
    ("name", "sample_count"),
    [
        ("counts_with_entrez_column.tsv", 12),
        ("genes_in_columns_with_CPM.csv", 12),
        ("cbioportal_blank_symbol.txt", 12),
        ("firehose_two_header_rows.txt", 12),
        ("S01.rna_seq.star_gene_counts.tsv", 1),
    ],
)
def test_example_tables(shared_directory, name, sample_count):
    directory = shared_directory / "failing_formats"
    expected = pd.read_csv(directory / "counts_for_sheet_without_header.csv", index_col=0).T[:sample_count]
    adata = sinc.read_counts(directory / name)
    assert list(adata.obs_names) == list(expected.index)
    np.testing.assert_array_equal(adata.X, expected)


@pytest.mark.filterwarnings("ignore:The model has not beaten chance")
def test_example_study_with_a_headerless_sheet_on_the_command_line(shared_directory):
    directory = shared_directory / "failing_formats"
    counts, sheet = directory / "counts_with_entrez_column.tsv", directory / "sheet_without_header.csv"
    assert sinc.read_counts(counts, sheet).obs["column_2"].tolist() == list("AB" * 6)
    assert run_command(f"train {counts} --samples {sheet} --label column_2 --method plda -o model.sinc") == 0
    assert run_command(f"predict {counts} --model model.sinc -o out.csv") == 0
    assert len(pd.read_csv("out.csv")) == 12


def test_headerless_sheet_can_repeat_a_value_in_its_first_row():
    Path("sheet.csv").write_text("a,c1,a\nb,c2,a\nb,c3,NA\n")
    obs = read_table(TABLE, samples="sheet.csv").obs
    assert obs["column_1"].to_dict() == {"c1": "a", "c2": "b", "c3": "b"}


def test_wide_table_is_not_parsed_column_by_column(monkeypatch):
    table = pd.DataFrame(np.ones((3, 2000), int), list("abc"), [f"g{n}" for n in range(2000)])
    calls, initialize = [], pd.Series.__init__
    monkeypatch.setattr(pd.Series, "__init__", lambda *args, **options: calls.append(initialize(*args, **options)))
    assert read_table(table.to_csv(), genes_in="columns").shape == (3, 2000)
    assert len(calls) < 100


def test_cosmx_table_is_read_in_chunks_into_a_sparse_matrix(monkeypatch):
    monkeypatch.setattr("sinc._readers.raw_table._CHUNK_VALUE_COUNT", 10_000)
    counts = np.random.default_rng(0).poisson(0.02, (600, 200))
    pd.DataFrame(counts, pd.MultiIndex.from_product([[1, 2], range(1, 301)], names=["fov", "cell_ID"])).to_csv("a.csv")
    read_table(TABLE)  # The first call imports modules.
    tracemalloc.start()
    adata = sinc.read_counts("a.csv")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 16 * counts.size
    assert sp.issparse(adata.X)
    np.testing.assert_array_equal(adata.X.toarray(), counts)
    assert adata.obs_names[-1] == "300_2"
