"""Read the marker genes of each cell type from a table in any common layout.

A column holds markers if its values are gene names. Headers only decide between columns that the values leave open.
"""

import re
from collections import defaultdict
from contextlib import suppress
from itertools import accumulate

import numpy as np
import pandas as pd

from sinc._genes import SUMMARY_ROWS, GeneSet, find_gene_names
from sinc._utils import Array, format_names

_MARKER_PATTERN = re.compile(r"[^\s,;\"'\[\]]+")
"""Matches one name in a cell that lists several, with or without the punctuation of a Python list."""
_TYPE_HEADER_PATTERNS = tuple(
    re.compile(rf"(?:{words})s?(?:[\W_]?(?:name|id))?", re.IGNORECASE)
    for words in (
        r"cell[\W_]?(?:type|name)",
        "(?:seurat_)?cluster|leiden|louvain|group|label|annotation|ident|population",
        "type|class|source",
    )
)
"""The headers of the column of cell types, in descending order of precedence."""
_GENE_HEADER_PATTERN = re.compile(
    r"\bgene|gene\b|marker|symbol|feature|ensembl|^(?:names?|target|positive|pos|up)$", re.IGNORECASE
)
_NEGATIVE_HEADER_PATTERN = re.compile(r"(?<![a-z])(?:neg|down)|negative|more2$", re.IGNORECASE)
"""Matches the header of the genes that a type lacks. ScType calls them `geneSymbolmore2`."""
_EFFECT_HEADER_PATTERN = re.compile(r"log\W?2?.?f(?:old|c)|^(?:weight|score)s?$", re.IGNORECASE)
_INDICATORS = {
    **dict.fromkeys(["1", "true", "yes", "y", "x", "+"], True),
    **dict.fromkeys(["0", "-1", "false", "no", "n", "-", ""], False),
}
_REMEDY = "Pass a table with the header cell_type,gene and one marker in each row."


def read_marker_table(cells: pd.DataFrame, genes: GeneSet) -> dict[str, list[str]]:
    """Return the markers of each type in the text `cells`, which include any header. `genes` are those of the query.

    The layouts are a row for each marker, a row or a column for each type, and a matrix of indicators.
    """
    grid = cells.mask(cells.isin(["NA", "NaN", "nan"])).dropna(how="all").dropna(axis=1, how="all")
    grid = grid[~grid.isin(SUMMARY_ROWS).any(axis=1)].fillna("").to_numpy(object)
    has_genes = _find_gene_cells(grid, genes)
    if not has_genes.any():
        raise ValueError(f"The marker table ({format_names(grid[:2].ravel())}) has no known gene names. {_REMEDY}")
    start = max(int(has_genes.any(axis=1).argmax()) - 1, 0)  # Any rows above the header are titles.
    grid, has_genes = grid[start:], has_genes[start:]
    # A matrix of indicators has more genes than types, even if its types are named after genes.
    matrix = (grid.T, has_genes.T) if has_genes[0].sum() > has_genes.sum(axis=0).max() else (grid, has_genes)
    pairs = _read_indicators(*matrix) or _read_lists(grid, has_genes)
    markers: dict[str, list[str]] = defaultdict(list)
    for cell_type, text in pairs:
        if names := _MARKER_PATTERN.findall(text):
            if not cell_type:
                raise ValueError(f"The marker table has no cell type for {format_names(names)}. {_REMEDY}")
            markers[" ".join(cell_type.split())] += names
    return {cell_type: list(dict.fromkeys(names)) for cell_type, names in markers.items()}


def _find_gene_cells(grid: Array, genes: GeneSet) -> Array:
    """Return whether most names in each cell of `grid` are gene names. The type "CD14 Mono" has too few."""
    lists = {text: _MARKER_PATTERN.findall(text) for text in grid.ravel()}
    # Numbers are genes only if the query uses Entrez IDs. Small ones are then still clusters, ranks or indicators.
    names = list({name for items in lists.values() for name in items if not (name.isdecimal() and len(name) < 3)})
    known = set(np.array(names, object)[find_gene_names(names, genes)])
    is_gene = {text: 2 * sum(name in known for name in items) > len(items) for text, items in lists.items()}
    return np.array([is_gene[text] for text in grid.ravel()], bool).reshape(grid.shape)


def _find_gene_columns(grid: Array, has_genes: Array) -> list[int]:
    """Return the columns of `grid` in which at least half of the non-empty cells below the first row hold genes."""
    start = int(len(grid) > 1)
    gene_counts = has_genes[start:].sum(axis=0)
    is_gene_column = (gene_counts > 0) & (2 * gene_counts >= (grid[start:] != "").sum(axis=0))
    is_gene_column |= has_genes[0] & (grid[start:] == "").all(axis=0)  # The first row is the longest.
    return np.flatnonzero(is_gene_column).tolist()


def _is_row_numbers(values: Array) -> bool:
    """Return whether the text `values` count upwards from 0 or 1."""
    return any(values.tolist() == list(map(str, range(start, start + len(values)))) for start in (0, 1))


def _parse_indicator(text: str) -> bool | None:
    """Return whether `text` marks a gene, or None if it is not an indicator."""
    with suppress(ValueError):
        text = f"{float(text):g}"
    return _INDICATORS.get(text.lower())


def _read_indicators(grid: Array, has_genes: Array) -> list[tuple[str, str]]:
    """Return the (type, gene) pairs if `grid` has a column of genes and one of indicators for each type, or else []."""
    gene_columns = _find_gene_columns(grid, has_genes)
    others = [c for c in range(grid.shape[1]) if c not in gene_columns and (grid[0, c] or c)]
    columns = {grid[0, c]: list(map(_parse_indicator, grid[1:, c])) for c in others}
    flags = {name: column for name, column in columns.items() if True in column}
    # A column that marks no gene holds notes, unless it lists the types.
    has_types = any(pattern.fullmatch(name) for pattern in _TYPE_HEADER_PATTERNS for name in columns)
    if not gene_columns or has_types or len(flags) < 2 or any(None in column for column in flags.values()):
        return []
    return [(name, gene) for name, column in flags.items() for gene in grid[1:, gene_columns[0]][np.array(column)]]


def _read_lists(grid: Array, has_genes: Array) -> list[tuple[str, str]]:
    """Return the (type, markers) pairs of a `grid` that has a column of types, or else a column for each type."""
    header, gene_columns = grid[0], _find_gene_columns(grid, has_genes)
    named = [c for pattern in _TYPE_HEADER_PATTERNS for c, text in enumerate(header) if pattern.fullmatch(text)]
    # Types can have the names of genes, as the neurons Sst and Vip do. Unlike markers, they repeat.
    repeated = [c for c in gene_columns if len(gene_columns) <= 3 and _is_categorical(grid[1:, c])]
    if named == [0] and gene_columns == list(range(1, len(header))) and _has_column_per_type(grid, has_genes):
        return [(header[c], text) for c in gene_columns for text in grid[1:, c]]  # The corner labels the first row.
    if named or (repeated and len(repeated) < len(gene_columns)):
        return _read_rows(grid, has_genes, (named or repeated)[0], has_header=bool(named))
    # Numbers in a table without a header are clusters.
    has_header = not has_genes[0, gene_columns].any()
    number_columns = [c for c, name in enumerate(header) if _is_row_numbers(grid[1:, c]) and (has_header or not name)]
    # A constant column without genes is a species, a tissue or a note.
    others = [c for c in range(len(header)) if c not in gene_columns and len(set(grid[int(len(grid) > 3) :, c])) > 1]
    columns = sorted({*gene_columns, *others}.difference(number_columns))
    if _has_column_per_type(grid[:, columns], has_genes[:, columns]):
        # A column of notes, unlike a list of markers, has no gene and repeats its values.
        columns = [c for c in columns if has_genes[1:, c].any() or (header[c] and not _is_categorical(grid[1:, c]))]
        return [(header[column], text) for column in columns for text in grid[1:, column]]
    # Row numbers name the types only if no other column can, and a column of genes only if there are no numbers.
    candidates = [column for column in others if column in columns] or others or [0]
    return _read_rows(grid, has_genes, _select_type_column(grid, has_header, candidates), has_header)


def _is_categorical(values: Array) -> bool:
    """Return whether the non-empty text `values` occur twice or more on average."""
    return 2 * len(set(values) - {""}) <= np.sum(values != "")


def _has_column_per_type(grid: Array, has_genes: Array) -> bool:
    """Return whether the first row of `grid`, and not one of its columns, names the types. Raise if it is ambiguous."""
    header, gene_columns = grid[0], _find_gene_columns(grid, has_genes)
    # Numbers above the columns are clusters, unless a column has a gap: then they are ranks within each row.
    has_gaps = all(map(str.isdecimal, header)) and ((grid[:-1] == "") & (grid[1:] != "")).any()
    if len(header) == 1 or has_gaps or (not header[0] and 0 in gene_columns):
        return False
    if len(gene_columns) < len(header):
        # One type's markers can be unknown. Distinct headers, unlike "marker 1" and "marker 2", still name types.
        stems = {re.sub(r"\d+", "", header[column]) for column in gene_columns if not has_genes[0, column]}
        min_count = 3 if any(map(_is_categorical, grid[1:].T)) else 2  # Two could be a marker and its alias.
        return len(stems) == len(gene_columns) >= min_count and not any(map(_GENE_HEADER_PATTERN.search, stems))
    is_other = (grid != "") & ~has_genes
    # The types are in the line with fewer gene names or, failing that, in the one that no short list leaves empty.
    evidence = is_other[0].mean() - is_other[:, 0].mean() or int("" in grid[:, 0]) - int("" in header)
    if not evidence:
        raise ValueError(f"Cannot tell the types of the marker table ({format_names(header)}) from genes. {_REMEDY}")
    return bool(evidence > 0)


def _read_rows(grid: Array, has_genes: Array, type_column: int, has_header: bool) -> list[tuple[str, str]]:
    """Return the (type, markers) pairs of a `grid` whose rows have a type in `type_column`, without negative markers.

    Without `has_header`, the first row is still a header if it has no markers.
    """
    columns = [column for column in _find_gene_columns(grid, has_genes) if column != type_column]
    header = np.full(grid.shape[1], "", object)
    if has_header or not has_genes[0, columns].any():
        header, grid, has_genes = grid[0], grid[1:], has_genes[1:]
    columns = [column for column in columns if not _NEGATIVE_HEADER_PATTERN.search(header[column])]
    if not columns:
        raise ValueError(f"No column of the marker table ({format_names(header)}) holds mostly gene names. {_REMEDY}")
    # A spreadsheet's merged cells leave the type only in the first of its rows.
    cell_types: list[str] = list(accumulate(grid[:, type_column], lambda last, name: name or last))
    if len(set(cell_types)) < len(cell_types):  # With a row for each marker, other columns of genes hold its aliases.
        is_named = [bool(_GENE_HEADER_PATTERN.search(name)) for name in header]
        columns = [max(columns, key=lambda column: (is_named[column], has_genes[:, column].sum()))]
    effects = grid[:, [bool(_EFFECT_HEADER_PATTERN.search(name)) for name in header]]
    rows = [row for row, values in enumerate(effects) if not any(value.startswith("-") for value in values)]
    return [(cell_types[row], text) for row in rows for text in grid[row, columns]]


def _select_type_column(grid: Array, has_header: bool, candidates: list[int]) -> int:
    """Return the one of the `candidates` columns of `grid` that names the types. Raise if several could."""
    columns = {column: pd.Series(grid[int(has_header) :, column]) for column in candidates}
    # Numbers are clusters only if they are the sole candidate.
    best = [column for column in candidates if not columns[column].str.fullmatch(r"[-+\d.,eE]*").all()]
    best = best or [column for column in candidates if len(candidates) == 1 and columns[column].str.isdecimal().all()]
    # Columns that group the rows alike, such as a name and its abbreviation, are interchangeable.
    if len({tuple(pd.factorize(columns[column])[0]) for column in best}) != 1:
        names = format_names(grid[0, best or slice(None)])
        raise ValueError(f"Cannot tell which column of the marker table ({names}) holds the cell types. {_REMEDY}")
    return best[0]
