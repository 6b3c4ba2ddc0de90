import anndata as ad
import numpy as np
import pandas as pd
import pytest
from support import assert_same_predictions, predict_labels, rename_genes, train_fast

from sinc._genes import GeneColumns, GeneSet, find_gene_names, holds_gene_names
from sinc._genes.composite import split_names

GENES = [
    ("NOC2L", "ENSG00000188976", "26155"),
    ("HLA-DRA", "ENSG00000204287", "3122"),
    ("NKX2-1", "ENSG00000136352", "7080"),
]
SYMBOLS = [symbol for symbol, _, _ in GENES]


def format_gene_names(template, genes=GENES):
    return [template.format(symbol=symbol, id=gene_id, number=number) for symbol, gene_id, number in genes]


@pytest.mark.parametrize(
    "template",
    [
        "{id}|{symbol}",
        "{symbol}|{id}.3",
        "{id}.5_{symbol}",
        "{symbol}_{id}",
        "{id}:{symbol}",
        "{id}.{symbol}",
        "{symbol} ({id})",
        "{symbol}|{number}",
        "{number}|{symbol}",
        "{symbol} ({number})",
        "{symbol}.{number}",
        "{number}_{symbol}",
        "{symbol}__chr1",
        "{symbol}|a{number}f",
        "a{number}f|{symbol}",
        "{id}|{symbol}|a{number}f",
        "ENST000{number}.1|{id}.2|-|-|{symbol}-201|{symbol}|900|protein_coding|",
        "human_{symbol}",
        "GRCh38-2024-A_{symbol}",
        "GRCh38_{id}|{symbol}",
    ],
)
def test_composite_names_give_symbols_and_ids(template):
    columns = GeneColumns.from_names(format_gene_names(template))
    assert columns.symbols == SYMBOLS
    assert columns.ids == format_gene_names("{id}" if "{id}" in template else "")
    assert holds_gene_names(format_gene_names(template))


@pytest.mark.parametrize(
    "names",
    [
        ["AL627309.1", "AC004556.3"],
        ["gene_1", "gene_2"],
        ["hsa-mir-21", "hsa-let-7a-1"],
        ["__no_feature", "Y_RNA", "RP11-59D5__B.2"],
    ],
)
def test_plain_names_are_not_split(names):
    assert split_names(names).symbols == names


def test_a_constant_field_is_not_a_symbol():
    assert GeneColumns.from_names(format_gene_names("gene:{id}")).names == format_gene_names("{id}")
    assert GeneColumns.from_names(["lcl|abc1", "lcl|abc2"]).names == ["abc1", "abc2"]


def test_entrez_part_matches_a_gene_whose_symbol_is_unknown():
    names = [*format_gene_names("{symbol}|{number}"), "MICA|100507436", "?|3630", "LOC0|2641"]
    composite, plain = GeneColumns.from_names(names), GeneColumns.from_names([*SYMBOLS, "MICA", "INS", "GCG"])
    assert GeneSet.from_columns(plain).match_columns(composite).measured.all()
    assert GeneSet.from_columns(composite).match_columns(plain).measured.all()


def test_symbols_are_found_in_a_var_column_of_any_name():
    var = pd.DataFrame({"chromosome": "MT", "Approved label": SYMBOLS}, format_gene_names("{id}"))
    assert GeneColumns.from_var(var).symbols == SYMBOLS


def test_gene_names_are_recognized_by_value():
    genes = ["CD3D", "cd3d", "H2-Aa", "HLA.DRA", "SEPT7", "ENSDARG00000000001.2", "FBgn0000008", "hsa-miR-21-5p"]
    assert find_gene_names(genes).all()
    assert not find_gene_names(["T", "DC", "S1", "NA", "B cell", "915", "AAACCTGA-1", "gene"]).any()


@pytest.mark.parametrize(
    "template", ["{id}|{symbol}", "{symbol}|{number}", "{id}.5_{symbol}", "custom-v2_{symbol}"], ids=str
)
def test_composite_names_give_the_predictions_of_symbols(small_query, small_model, template):
    genes = [(symbol, f"ENSG9{index:010}", index) for index, symbol in enumerate(small_query.var_names)]
    renamed = rename_genes(small_query, format_gene_names(template, genes), genome="custom-v2")
    assert_same_predictions(predict_labels(renamed, small_model), predict_labels(small_query, small_model))


def test_probes_of_a_reference_are_summed_by_gene(small_reference, small_query):
    genes = small_reference[:, :300].copy()
    names = [f"{symbol}|{3 * index + probe:07x}" for index, symbol in enumerate(genes.var_names) for probe in range(3)]
    probes = ad.AnnData(genes.X[:, np.repeat(np.arange(300), 3)], genes.obs, pd.DataFrame(index=names))
    model = train_fast(probes, method="plda")
    assert model.genes.names.tolist() == sorted(genes.var_names)
    assert predict_labels(small_query, model).uns["sinc"]["prediction"]["genes"]["missing"].size == 0


def test_tcga_names_match_symbols(load_dataset):
    columns = GeneColumns.from_var(load_dataset("tcga_kirc_kirp").var)
    assert GeneSet.from_columns(GeneColumns.from_names(SYMBOLS)).match_columns(columns).measured.all()
    assert len(GeneSet.from_columns(columns)) == 20_530  # SLC35E2 has two Entrez IDs.
