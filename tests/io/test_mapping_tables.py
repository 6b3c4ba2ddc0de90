from pathlib import Path

import pandas as pd
import pytest
from commands import run_command
from support import assert_raises_unchanged, assert_same_predictions, predict_labels, rename_genes, train_fast

from sinc._genes import GeneColumns, GeneSet
from sinc._genes.gene_map import select_gene_map
from sinc._io.cells import convert_to_cells
from sinc._io.parent_table import read_parent_table

PARENTS = {"alpha": "endocrine", "beta": "endocrine", "endocrine": "epithelial"}
PARENT_TABLE = pd.DataFrame(PARENTS.items(), columns=["child", "parent"])
GENE_TABLE = pd.DataFrame({"old": ["a", "b", "b"], "new": ["INS", "GCG", "ALB"], "note": "x"})


@pytest.mark.parametrize(
    "table",
    [
        PARENT_TABLE,
        PARENT_TABLE.iloc[:, ::-1].rename(columns=str.upper),
        PARENT_TABLE.iloc[:, ::-1].set_axis(pd.RangeIndex(2), axis=1),
        PARENT_TABLE.reset_index().set_axis(pd.RangeIndex(3), axis=1),
        pd.concat([PARENT_TABLE, PARENT_TABLE]),
    ],
    ids=["plain", "swapped", "swapped, no header", "row numbers", "repeated rows"],
)
def test_parent_table_variants(table):
    assert read_parent_table(table, ["alpha", "beta"]) == PARENTS


def test_child_with_two_parents_raises(small_reference):
    message = "'alpha' is under both 'endocrine' and 'exocrine'"
    with assert_raises_unchanged(small_reference, message):
        train_fast(small_reference, hierarchy=pd.Series(["endocrine", "exocrine"], ["alpha", "alpha"]))
    small_reference.write_h5ad("reference.h5ad")
    Path("parents.csv").write_text("alpha,endocrine\nbeta,endocrine\nalpha,exocrine\n")
    assert message in run_command("train reference.h5ad --label cell_type --hierarchy parents.csv -o model.sinc")


@pytest.mark.parametrize("columns", [["old", "new"], ["new", "old"], ["note", "new", "old"]], ids=",".join)
def test_gene_map_leads_from_the_query_to_the_reference(columns):
    # The query has more of the new names than of the old ones, so only the reference tells the direction.
    query, genes = GeneColumns.from_names(["a", "b", "INS", "GCG", "ALB"]), GeneColumns.from_names(["INS", "GCG"])
    gene_map = select_gene_map(convert_to_cells(GENE_TABLE[columns]), query, GeneSet.from_columns(genes))
    assert gene_map == {"old": "new", "a": "INS", "b": "GCG"}


def test_swapped_gene_map_gives_the_same_predictions(small_query, small_model):
    renamed = rename_genes(small_query, small_query.var_names + "_x")
    renamed.write_h5ad("query.h5ad")
    small_model.save("model.sinc")
    swapped = pd.Series(renamed.var_names, small_query.var_names)
    swapped.to_csv("map.csv")
    expected = predict_labels(small_query, small_model)
    assert_same_predictions(predict_labels(renamed, small_model, gene_map=swapped.to_dict()), expected)
    assert run_command("predict query.h5ad --model model.sinc --gene-map map.csv -o out.csv") == 0
    assert pd.read_csv("out.csv")["sinc_label"].tolist() == expected.obs["sinc_label"].tolist()
