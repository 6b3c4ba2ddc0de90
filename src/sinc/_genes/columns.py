"""Determine which columns of a matrix are genes, and the symbol and Ensembl ID of each."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sinc._genes.composite import NameParts, parse_ensembl_id, split_names, strip_genome_prefix
from sinc._genes.vocabulary import Species, are_mostly_symbols, infer_species, load_vocabulary, subsample_names
from sinc._utils import Array, check_column, format_names, select_wording

MAX_GENES = 200_000
"""The maximum number of genes, over three times that of any annotation. More columns are cells or peaks."""
SUMMARY_ROWS = {
    *("__no_feature", "__ambiguous", "__too_low_aQual", "__not_aligned", "__alignment_not_unique"),  # HTSeq
    *("no_feature", "ambiguous", "too_low_aQual", "not_aligned", "alignment_not_unique"),  # HTSeq before 0.5.4
    *("N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous"),  # STAR
    *("Total", "TOTAL", "total", "Sum", "Grand Total"),  # spreadsheets
}
"""The names of rows that count tables list among the genes, but that hold totals or unassigned reads."""
_DEDUPLICATED_NAME = re.compile(r"(.+)-([1-9]\d*)")
_MONTH = "(?:Mar|Sep|Sept|Oct|Dec|Feb|Apr|Nov)"
_DATE = re.compile(rf"(?:\d\d?-{_MONTH}(?:-\d\d)?|{_MONTH}-\d\d|\d{{4}}-\d\d-\d\d(?: 00:00:00)?)(?:-\d)?")
_SYMBOL_COLUMNS = (
    *("gene_symbols", "gene_symbol", "feature_name", "gene_name", "gene_names", "symbol", "symbols"),
    *("hgnc_symbol", "mgi_symbol", "external_gene_name", "gene_short_name", "gene", "genes", "name"),
    *("_index", "features", "index"),  # SeuratDisk and `reset_index` move the names to these columns.
)
# Cell Ranger, CellBender and the Open Problems CITE-seq files use different column names and values.
_FEATURE_TYPE_COLUMNS = ("feature_types", "feature_type", "modality", "assay")
_GENE_FEATURE_TYPES = {"gene expression", "gene_expression", "gex", "rna", "gene"}
_FEATURE_NAME_PATTERNS = {
    "peaks": re.compile(r"(?:chr)?\w+(?:\.\d)?[:-]\d{3,}-\d{3,}"),
    "antibodies": re.compile(r"(?:AB|ADT|HTO|adt|hto|prot)_.+|.+[_-](?:ADT|HTO|Total[Ss]eq[ABC]?)|.+\|pAbO"),
}


@dataclass(frozen=True)
class GeneColumns:
    """The names of a matrix's columns. `symbols` and Ensembl `ids` have one string per column, or "" if unknown."""

    symbols: list[str]
    ids: list[str]
    numbers: list[str]
    """Each column's presumed Entrez ID, from a composite name such as `NOC2L|26155` or from `var`, or ""."""
    var_names: list[str]
    """The index of `var`, unchanged."""
    is_usable: Array
    """For each column, False if it is not a gene, is a summary row, or was not measured."""
    other_features: list[str]
    """The feature types other than genes that are present, such as "peaks"."""
    dates: list[str]
    """The symbols that a spreadsheet converted to dates. They are ambiguous, so they are never matched."""

    @classmethod
    def from_var(
        cls,
        var: pd.DataFrame,
        gene_key: str | None = None,
        gene_map: Mapping[str, str] | None = None,
        unmeasured: Collection[str] | None = None,
    ) -> "GeneColumns":
        """Read the names from the column `gene_key` of `var`, or else from its index and any other column of names.

        `gene_map` renames genes by any of their names, and the genes named in `unmeasured` are marked as not usable.
        """
        if gene_key is not None:
            check_column(select_wording("adata.var", "the table of genes"), gene_key, var.columns)
        genomes = set(_to_strings(var["genome"].unique())) if "genome" in var else set()
        names = strip_genome_prefix(_to_strings(var.index if gene_key is None else var[gene_key]), genomes)
        feature_types = _find_other_features(var, names)
        symbols, ids, numbers = _find_name_parts(names, var if gene_key is None else var[[]], genomes)
        if symbols == names and is_default_index(names):
            # These names match only the columns of another unnamed matrix of the same width.
            symbols = [f"column {name} of {len(names)}" for name in names]
        if gene_map is not None:
            aliases = zip(names, symbols, ids, strict=True)
            new_names = _to_strings(next(filter(None, map(gene_map.get, keys)), None) for keys in aliases)
            for column, new_name in enumerate(new_names):
                if new_name:
                    ids[column], numbers[column] = parse_ensembl_id(new_name), ""
                    symbols[column] = "" if ids[column] else new_name

        dates = {symbol for symbol in symbols if _DATE.fullmatch(symbol)}
        usable = np.zeros(len(names), bool)
        for column, (name, symbol, gene_id) in enumerate(zip(names, symbols, ids, strict=True)):
            # The Y chromosome's copy of a pseudoautosomal gene has the same symbol as the X chromosome's copy.
            if symbol in dates or gene_id.endswith("_PAR_Y"):
                symbol = symbols[column] = ""
            usable[column] = bool(symbol or gene_id) and symbol not in SUMMARY_ROWS and name not in SUMMARY_ROWS
        if unmeasured is not None:
            usable &= ~_find_unmeasured_columns(unmeasured, names, _to_strings(var.index), symbols)
        usable &= feature_types == ""
        other_features = sorted(set(feature_types) - {""})
        return cls(symbols, ids, numbers, list(map(str, var.index)), usable, other_features, sorted(dates))

    @classmethod
    def from_names(cls, names: Iterable[str]) -> "GeneColumns":
        """Read `names`, which are symbols or Ensembl IDs, as if they were the index of a `var` without columns."""
        return cls.from_var(pd.DataFrame(index=names))

    @property
    def names(self) -> list[str]:
        """The symbol of each column, or its Ensembl ID if it has no symbol."""
        return [symbol or gene_id for symbol, gene_id in zip(self.symbols, self.ids, strict=True)]

    @cached_property
    def original_names(self) -> list[str]:
        """`names` with `var_names_make_unique` undone: "A-1" is "A" if "A" exists, and then "A-2" is too."""
        names = self.names
        usable_names = {name for name, is_usable in zip(names, self.is_usable, strict=True) if is_usable}
        matches = (_DEDUPLICATED_NAME.fullmatch(name) for name in usable_names if "-" in name)
        originals: dict[str, str] = {}
        for suffix, stem in sorted((int(match[2]), match[1]) for match in matches if match):
            if stem in usable_names and (suffix == 1 or f"{stem}-{suffix - 1}" in originals):
                originals[f"{stem}-{suffix}"] = stem
        return [originals.get(name, name) for name in names]

    @cached_property
    def species(self) -> Species | None:
        """The species whose vocabulary knows the names, or None."""
        return infer_species(self.original_names, self.ids)

    @cached_property
    def current_ids(self) -> list[str]:
        """Each column's gene in the vocabulary of `species`, or "". There must be a species."""
        return load_vocabulary(self.species).resolve_genes(self.original_names, self.ids, self.numbers)


def format_transpose_advice() -> str:
    """Return the advice for a matrix that has samples as its columns."""
    return select_wording("pass adata.T", "transpose the matrix, or for a table pass --genes-in")


def make_width_error(column_count: int) -> ValueError:
    """Return the error for a matrix with `column_count` columns, which exceeds `MAX_GENES`."""
    return ValueError(
        f"The matrix has {column_count:,} columns, but sinc supports at most {MAX_GENES:,} genes. "
        f"Keep only the genes or, if the columns are cells, {format_transpose_advice()}."
    )


def is_default_index(names: list[str]) -> bool:
    """Return whether `names` are "0", "1", "2" and so on, as in the default index of pandas."""
    return all(name == str(index) for index, name in enumerate(names))


def _to_strings(values: Iterable[Any]) -> list[str]:
    """Convert `values` to strings without surrounding whitespace. Missing values become ""."""
    return [value.strip() if isinstance(value, str) else "" if pd.isna(value) else str(value) for value in values]


def _find_other_features(var: pd.DataFrame, names: list[str]) -> Array:
    """Return each column's feature type, or "" for a gene, from a column of `var` or else from patterns in `names`."""
    for key in var.columns[var.columns.astype(str).str.lower().isin(_FEATURE_TYPE_COLUMNS)]:
        declared_types = _to_strings(var[key])
        # A column without a gene type is skipped, because CELLxGENE's `feature_type` holds the biotypes of genes.
        if gene_types := {value for value in set(declared_types) if value.lower() in _GENE_FEATURE_TYPES}:
            return np.array(["" if value in gene_types else value for value in declared_types], object)
    feature_types = np.full(len(names), "", object)
    punctuated = [(column, name) for column, name in enumerate(names) if not name.isalnum()]
    for feature_type, pattern in _FEATURE_NAME_PATTERNS.items():
        feature_types[[column for column, name in punctuated if pattern.fullmatch(name)]] = feature_type
    # A matrix without genes is classified by its antibodies or peaks.
    return feature_types if (feature_types == "").any() else np.full(len(names), "", object)


def _find_unmeasured_columns(unmeasured: Collection[str], *name_lists: list[str]) -> Array:
    """Return whether each column has a name in `unmeasured`. Each of `name_lists` has one name per column."""
    listed = {unmeasured} if isinstance(unmeasured, str) else set(_to_strings(unmeasured))
    if unknown := sorted(listed.difference(*name_lists)):
        raise ValueError(f"unmeasured must contain only gene names of the query; got {format_names(unknown)}.")
    return np.array([not listed.isdisjoint(names) for names in zip(*name_lists, strict=True)], bool)


def _are_mostly_ids(values: Any) -> bool:
    """Return whether most non-empty names in a sample of `values`, a list or array, contain an Ensembl ID."""
    sample = [name for name in _to_strings(subsample_names(values)) if name]
    return any("ENS" in name for name in sample) and 2 * sum(map(bool, split_names(sample).ids)) > len(sample)


def _iterate_symbol_columns(columns: dict[str, pd.Series], genomes: Collection[str]) -> Iterator[list[str]]:
    """Yield the symbols of the `columns` named in `_SYMBOL_COLUMNS`, then of any other whose values are symbols."""
    for key in dict.fromkeys([*filter(columns.__contains__, _SYMBOL_COLUMNS), *columns]):
        values = strip_genome_prefix(_to_strings(columns[key]), genomes)
        symbols = split_names(values).symbols
        if 2 * sum(map(bool, symbols)) < sum(map(bool, values)) or all(map(str.isdigit, values)):
            continue
        # A column of another name must be diverse too, because a category such as "MT" can be a symbol by chance.
        if key in _SYMBOL_COLUMNS or (2 * len(set(symbols)) > len(symbols) and are_mostly_symbols(symbols)):
            yield symbols


def _find_name_parts(names: list[str], var: pd.DataFrame, genomes: Collection[str]) -> NameParts:
    """Split `names` into symbols and Ensembl IDs, and complete each list from a column of `var` that holds it."""
    columns = {str(key).lower(): column for key, column in var.items() if not pd.api.types.is_numeric_dtype(column)}
    symbols, ids, numbers = split_names(names)
    are_ids = _are_mostly_ids(names)
    if (are_ids or all(map(str.isdigit, names))) and (values := next(_iterate_symbol_columns(columns, genomes), None)):
        pairs = zip([""] * len(names) if is_default_index(names) else symbols, values, strict=True)
        symbols = [value or symbol for symbol, value in pairs]
    if not are_ids and (id_columns := [column for column in columns.values() if _are_mostly_ids(column.array)]):
        pairs = zip(ids, split_names(_to_strings(id_columns[0])).ids, strict=True)
        ids = [gene_id or value for gene_id, value in pairs]
        symbols = [""] * len(names) if is_default_index(symbols) else symbols
    if entrez_keys := [key for key in var.columns if "entrez" in str(key).lower()]:
        numbers = [value.removesuffix(".0") for value in _to_strings(var[entrez_keys[0]])]
    return NameParts(symbols, ids, numbers)
