from pathlib import Path

import pandas as pd
import pytest
from commands import run_command

import sinc
from sinc._atlas.marker_table import read_marker_table
from sinc._genes import GeneColumns, GeneSet
from sinc._io.cells import convert_to_cells
from sinc._readers.raw_table import read_text_cells

MARKERS = {
    "B": ["MS4A1", "CD79A", "CD79B"],
    "T": ["CD3D", "CD3E", "IL7R"],
    "NK": ["GNLY", "NKG7", "GZMB"],
    "Mono": ["LYZ", "CD14", "S100A8", "FCGR3A"],
}
GENES = GeneSet.from_columns(GeneColumns.from_names(["MS4A1", "CD3D"]))


def build_layouts(markers):
    """Return each layout of `markers` as a data frame, by name."""
    long = pd.Series(markers).explode().rename_axis("cell_type").reset_index(name="gene")
    wide = pd.DataFrame({name: pd.Series(genes) for name, genes in markers.items()})
    indicators = pd.crosstab(long["gene"], long["cell_type"]).rename_axis(columns=None)
    lists = pd.DataFrame({"cellName": list(markers), "geneSymbolmore1": list(map(",".join, markers.values()))})
    depleted = pd.DataFrame({"cell_type": [next(iter(markers))], "gene": "ACTB", "avg_log2FC": -2.5})
    seurat = pd.concat([long.assign(avg_log2FC=1.5), depleted]).assign(p_val=1e-9)
    return {
        "long": long,
        "genes first": long[["gene", "cell_type"]],
        "unknown headers": long.set_axis(["Zelltyp", "Gen"], axis=1),
        "constant column first": long.assign(species="Hs").iloc[:, [2, 1, 0]].set_axis(list("abc"), axis=1),
        "aliases and tissue": long.assign(nickname="ACTB|GAPDH", tissue=long.index % 2 == 0).iloc[:, ::-1],
        "Seurat": seurat.set_axis(seurat["gene"].tolist()).rename(columns={"cell_type": "cluster"}),
        "merged cells": long.assign(cell_type=long["cell_type"].mask(long["cell_type"].duplicated())),
        "column per type": wide,
        "column per type, and others": wide.assign(Remarks="checked", Unknown=None),
        "row per type": wide.T.rename(columns=lambda n: f"marker {n + 1}").rename_axis("type"),
        "row per type, numbered columns": wide.T.rename(columns=str),
        "indicators": indicators,
        "transposed indicators": indicators.T,
        "indicators and notes": indicators.assign(Remarks="checked"),
        "booleans": indicators.astype(bool),
        "ScType": lists.assign(tissueType="Immune system", geneSymbolmore2="ACTB,GAPDH").iloc[:, [2, 0, 1, 3]],
        "Python lists": pd.DataFrame({"type": list(markers), "markers": list(markers.values())}),
    }


def assert_markers(cells, expected=MARKERS):
    actual = read_marker_table(convert_to_cells(cells), GENES)
    assert {name: sorted(genes) for name, genes in actual.items()} == {k: sorted(v) for k, v in expected.items()}


def read_text(text):
    Path("markers.txt").write_text(text)
    return read_text_cells(Path("markers.txt"))


@pytest.mark.parametrize("layout", build_layouts(MARKERS))
@pytest.mark.parametrize("names", [list(MARKERS), ["Sst", "Astro", "CD14 Mono", "Vip"], list("0123")], ids=",".join)
def test_layouts_give_the_same_markers(layout, names):
    markers = dict(zip(names, MARKERS.values(), strict=True))
    table = build_layouts(markers)[layout]
    assert_markers(table, markers)
    assert_markers(read_text(table.to_csv()), markers)


@pytest.mark.parametrize("delimiter", [",", "\t", ";"])
@pytest.mark.parametrize("template", ["{name},{genes}", "{name},markers of {name},{genes}"], ids=["plain", "GMT"])
def test_headerless_row_for_each_type(delimiter, template):
    lines = [template.format(name=name, genes=",".join(genes)) for name, genes in MARKERS.items()]
    assert_markers(read_text("\n".join(lines).replace(",", delimiter)))


@pytest.mark.parametrize("layout", ["long", "unknown headers", "column per type", "row per type", "indicators"])
def test_all_types_can_be_named_after_genes(layout):
    markers = dict(zip(["Sst", "Vip", "Pvalb", "Lamp5"], MARKERS.values(), strict=True))
    assert_markers(build_layouts(markers)[layout], markers)


def test_corner_can_label_the_row_of_types():
    assert_markers(build_layouts(MARKERS)["column per type"].rename(index="marker {}".format).rename_axis("Cell type"))


def test_a_column_of_unknown_markers_is_not_taken_for_the_types():
    markers = MARKERS | {"B": ["xx1", "xx2", "xx3", "xx4"]}
    assert_markers(build_layouts(markers)["column per type"], markers)


@pytest.mark.parametrize("name", ["one_column_per_type.csv", "binary_matrix.csv", "sctype.xlsx"])
def test_example_files(shared_directory, name):
    assert_markers(read_text_cells(shared_directory / f"failing_formats/markers_{name}"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("type,gene\nB,x\nT,y\n", "no known gene names"),
        ("SST,VIP\nCD3D,CD3E\n", "Cannot tell the types"),
        ("a,b,c\nlymphoid,B,CD79A\nlymphoid,T,CD3D\nmyeloid,Mono,LYZ\n", r"which column .*'a', 'b'"),
        ("gene,B,T\nCD79A,51.5,0.2\nCD3D,0.1,80.3\nLYZ,1.5,2.5\n", "which column"),
    ],
)
def test_ambiguous_table_raises(text, message):
    with pytest.raises(ValueError, match=message):
        assert_markers(read_text(text))


def test_annotate_reads_tables_of_counts_and_markers(query, monkeypatch):
    def capture_reference(reference, *_):
        raise ValueError(f"{sorted(reference.adata.obs['cell_type'].unique())} of {reference.adata.n_vars} genes")

    monkeypatch.setattr("sinc._pipeline.annotation.train_for_query", capture_reference)
    cells = query[::5].copy()
    table = pd.DataFrame({"alpha": ["GCG", "TTR"], "beta": ["INS", "IAPP"]})
    expected = f"['alpha', 'beta', 'unassigned'] of {cells.n_vars} genes"
    with pytest.raises(ValueError, match="genes") as error:
        sinc.tl.annotate(cells, markers=table)
    assert str(error.value) == expected
    table.to_csv("markers.csv", index=False)
    cells.to_df().astype(int).T.to_csv("counts.csv")
    assert expected in run_command("annotate counts.csv --markers markers.csv -o out.csv")
