"""Read a table of counts, with genes in its rows or in its columns, and drop its totals and summary rows."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from sinc._genes import SUMMARY_ROWS, GeneSet, count_gene_names, find_entrez_columns, holds_gene_names
from sinc._genes.headers import GENE_ANNOTATION_PATTERN, SAMPLE_ANNOTATION_PATTERN
from sinc._readers.parsed_table import ID_HEADER_PATTERN, NUMBER_PATTERN, ParsedTable, build_table, parse_table
from sinc._readers.raw_table import RawTable
from sinc._readers.sample_sheet import SampleSheet
from sinc._utils import Array, format_names, format_option, log

_FEATURECOUNTS_HEADERS = {"chr", "start", "end", "strand", "length"}
UNIT_HEADER_PATTERN = re.compile(
    r"(?:(?:raw|read|expected|est|normali[sz]ed)[ _.]?)?counts?|(?:num ?)?reads|[tc]pm|[fr]pkm|coverage|unstranded",
    re.IGNORECASE,
)
"""Matches a header that names a unit of expression, as in the file of a single sample."""
_MAX_HEADER_ROWS = 6
_INSPECTED_ROW_COUNT = 100
_SUMMARY_NAMES = {name.casefold() for name in SUMMARY_ROWS} | {"totals"}
_MIN_SUMMED_ROWS = 10
"""With fewer nonzero rows, the last row can equal the sum of the others by chance."""
_TOTAL_TOLERANCE = 1e-3
"""The relative error of a total that was computed before the values were rounded for saving."""


class CountTable(NamedTuple):
    """Counts of shape (genes, samples), with the annotations of each axis, indexed by name."""

    counts: Array
    genes: pd.DataFrame
    samples: pd.DataFrame
    dropped_names: Sequence[str] = ()
    """The totals and summaries that were removed."""


class OrientationHints(NamedTuple):
    """The evidence on which names in a table are samples and which are genes."""

    genes_in: str | None
    sheet: SampleSheet = SampleSheet({})
    reference: GeneSet | None = None


def select_counts_tab(raw_tables: list[RawTable]) -> RawTable:
    """Return the only one of a file's `raw_tables`, or the only one that is mostly numbers. Otherwise raise."""
    candidates = [table for table in raw_tables if len(raw_tables) > 1 and _is_mostly_numeric(table)] or raw_tables
    if len(candidates) > 1:
        tabs = format_names(candidate.tab for candidate in candidates)
        raise ValueError(f"{raw_tables[0].path} has several tabs that could be counts: {tabs}. Save one separately.")
    return candidates[0]


def _is_mostly_numeric(raw_table: RawTable) -> bool:
    """Return whether most cells in the head of `raw_table`, without the first row and column, are numbers."""
    cells = [cell for row in list(raw_table.head.values())[1:] for cell in row[1:] if cell]
    return 2 * sum(bool(NUMBER_PATTERN.fullmatch(cell)) for cell in cells) > len(cells)


def read_count_table(raw_table: RawTable, hints: OrientationHints) -> CountTable:
    """Read `raw_table` as GCT, or as a plain table whose orientation follows from its names and `hints`.

    Text columns and numeric columns that describe the genes or samples become annotations. All others are counts.
    """
    if next((row[0] for row in raw_table.head.values()), "") in ("#1.2", "#1.3"):
        return _read_gct(raw_table)
    table = _parse_below_units(raw_table) or parse_table(raw_table)
    numeric_columns = table.find_numeric_columns()
    name_column = _find_name_column(table, numeric_columns, hints)
    value_columns = [column for column in numeric_columns if column != name_column]
    if value_columns[:1] == [0] and _has_row_numbers(table):
        del value_columns[0]

    orientation = hints.genes_in or _detect_orientation(table, name_column, value_columns, hints)
    units = list(filter(UNIT_HEADER_PATTERN.fullmatch, (table.header[column] for column in value_columns)))
    if orientation == "columns" and 2 * len(units) < len(value_columns):  # CPM is also a gene.
        gene_columns = [c for c in value_columns if not SAMPLE_ANNOTATION_PATTERN.fullmatch(table.header[c])]
        return _read_genes_in_columns(table, name_column, gene_columns)
    sample_columns = find_sample_columns(table, name_column, value_columns, hints.sheet)
    samples = [table.header[column] for column in sample_columns]
    if units and (len(samples) > 1 or orientation == "columns"):
        raise ValueError(
            f"{table.path} has an unknown format, in which the columns {format_names(units)} are units, not samples. "
            "Keep only the gene names and one column of counts for each sample."
        )
    if orientation is None:
        raise ValueError(
            f"Cannot tell whether the genes of {table.path} are its rows ({format_names(table.cells[name_column], 3)}) "
            f"or its columns ({format_names(samples, 3)}). Pass a sample sheet, {format_option('genes_in', 'rows')} or "
            f"{format_option('genes_in', 'columns')}."
        )
    # Without a header, a first gene that lacks its count is parsed like R's header, so its name comes last.
    corner = table.header[name_column] or table.header[-1]
    if all(NUMBER_PATTERN.fullmatch(name) for name in samples if name != corner) and (
        holds_gene_names([corner], hints.reference) or (corner.startswith(("N_", "__")) and corner in SUMMARY_ROWS)
    ):
        raise ValueError(f"{table.path} starts with the gene {corner!r}, not with a header. Add a row of sample names.")
    if others := [table.header[column] for column in sorted(set(value_columns).difference(sample_columns))]:
        log.info(f"read the numeric columns {format_names(others)} as annotations of the genes, not as samples")
    return _read_genes_in_rows(table, name_column, sample_columns)


def _parse_below_units(raw_table: RawTable) -> ParsedTable | None:
    """Parse a table that has a row of units below its samples, as Firehose's do. Return None for any other table.

    Of several columns for each sample, the one with counts is kept, or else the first with a known unit.
    """
    rows = list(raw_table.head.values())[:_MAX_HEADER_ROWS]
    for names, units, line in zip(rows, rows[1:], list(raw_table.head)[2:], strict=False):
        uses = Counter(units)
        repeated = [unit for unit, count in uses.items() if count > 1 and UNIT_HEADER_PATTERN.fullmatch(unit)]
        if repeated and any(names[1:]):
            kept = max(repeated, key=lambda unit: "count" in unit.lower())
            # A merged cell names the sample only above its first column.
            samples = pd.Series(names, dtype="string").replace("", pd.NA).ffill().fillna("")
            header = {
                c: samples.get(c, "") if u == kept else u for c, u in enumerate(units) if u == kept or uses[u] == 1
            }
            cells = raw_table.parse_cells(line, as_text=False).reindex(columns=list(header))
            return build_table(raw_table, list(header.values()), cells.set_axis(range(len(header)), axis=1))
    return None


def _has_row_numbers(table: ParsedTable) -> bool:
    """Return whether the numeric first column of `table` numbers its rows: it is unnamed, or it increases strictly."""
    return not table.header[0] or bool((np.diff(table.parse_numbers([0])[:, 0]) > 0).all() and len(table.cells) > 9)


def _find_name_column(table: ParsedTable, numeric_columns: list[int], hints: OrientationHints) -> int:
    """Return the column of row names: the first that holds genes, or else 0, unless that is counts or row numbers."""
    corner, text_columns = table.header[0], sorted(set(table.cells.columns).difference(numeric_columns))
    if text_columns not in ([], [0]) and 2 * count_gene_names(table.header, hints.reference) < len(table.header):
        for column in text_columns:
            names = table.cells[column]
            # Labels of samples, such as CD4, can be gene names too, but they repeat.
            if 4 * names.nunique() > names.count() and holds_gene_names(names, hints.reference):
                return column
    if 0 in text_columns or ID_HEADER_PATTERN.fullmatch(corner):
        return 0
    if not corner:  # R and pandas write consecutive row numbers before a column of names.
        numbers = pd.to_numeric(table.cells[0], errors="coerce")
        return int(1 in text_columns and numbers.iloc[0] in (0, 1) and (numbers.diff().iloc[1:] == 1).all())
    id_columns = [column for column, name in enumerate(table.header) if not name or ID_HEADER_PATTERN.fullmatch(name)]
    candidates = [column for column in id_columns if column in text_columns] or text_columns
    candidates = candidates or [column for column in id_columns if table.header[column]]
    is_sample = hints.sheet.compute_listed_fraction([corner]) > 0
    if candidates and (is_sample or id_columns or holds_gene_names([corner], hints.reference)):
        return candidates[0]
    if is_sample:
        raise ValueError(f"{table.path} starts with the sample {corner!r}. Put the gene names in the first column.")
    return 0  # The names are numbers, such as Entrez IDs.


def _detect_orientation(
    table: ParsedTable, name_column: int, value_columns: list[int], hints: OrientationHints
) -> str | None:
    """Return the axis of the genes, "rows" or "columns", or None if there is no evidence."""
    if set(map(str.lower, table.header)) >= _FEATURECOUNTS_HEADERS:
        return "rows"
    rows = table.cells[name_column].dropna().astype(str).str.strip().tolist()
    columns = [table.header[c] for c in value_columns if not GENE_ANNOTATION_PATTERN.fullmatch(table.header[c])]
    # The first nonzero difference decides, and a positive one means "rows".
    evidence = hints.sheet.compute_listed_fraction(columns) - hints.sheet.compute_listed_fraction(rows)
    evidence = evidence or count_gene_names(rows, hints.reference) - count_gene_names(columns, hints.reference)
    # A single row or column is a sample, because one gene is too few to classify.
    evidence = evidence or (len(columns) == 1) - (len(rows) == 1)
    return ("rows" if evidence > 0 else "columns") if evidence else None


def find_sample_columns(table: ParsedTable, name_column: int, columns: list[int], sheet: SampleSheet) -> list[int]:
    """Return the numeric `columns` that are samples, and not the Entrez IDs, coordinates or statistics of genes.

    The genes are in `name_column`. A column that `sheet` lists is always a sample.
    """
    head = table._replace(cells=table.cells.iloc[:: max(1, len(table.cells) // _INSPECTED_ROW_COUNT)])
    is_entrez = find_entrez_columns(head.parse_numbers(columns), list(map(str, head.cells[name_column])))
    return [
        column
        for column, has_ids in zip(columns, is_entrez, strict=True)
        if not (has_ids or GENE_ANNOTATION_PATTERN.fullmatch(table.header[column]))
        or (not has_ids and sheet.compute_listed_fraction([table.header[column]]))
    ]


def _read_genes_in_rows(table: ParsedTable, name_column: int, sample_columns: list[int]) -> CountTable:
    """Read `sample_columns` as samples, `name_column` as the gene names, and the other columns as gene annotations."""
    samples = pd.DataFrame(index=_get_headers(table, sample_columns))
    table = _fill_missing_names(table, name_column, sample_columns)
    is_summary = find_summary_names(table.cells[name_column])
    summaries = table.cells[name_column][is_summary].tolist()
    table = table.select_rows(~is_summary)  # A summary row can have empty cells, which would not parse.
    genes = _collect_annotations(table, table.get_names(name_column), [name_column, *sample_columns])
    return _drop_totals(CountTable(table.parse_counts(sample_columns), genes, samples, summaries))


def _fill_missing_names(table: ParsedTable, name_column: int, sample_columns: list[int]) -> ParsedTable:
    """Name the genes that `name_column` leaves empty after another column of IDs, and drop those that have no ID."""
    others = sorted(set(table.cells.columns).difference([name_column, *sample_columns]))
    id_columns = [column for column in others if ID_HEADER_PATTERN.fullmatch(table.header[column])]
    if not id_columns or table.cells[name_column].notna().all():
        return table
    cells = table.cells.copy()
    for column in id_columns:
        ids = cells[column].map(lambda value: str(value).removesuffix(".0"), na_action="ignore")
        cells[name_column] = cells[name_column].astype(object).where(cells[name_column].notna(), ids)
    return table._replace(cells=cells.dropna(subset=name_column))


def _read_genes_in_columns(table: ParsedTable, name_column: int, gene_columns: list[int]) -> CountTable:
    """Read `gene_columns` as genes, `name_column` as the sample names, and the other columns as sample annotations."""
    genes = _get_headers(table, gene_columns)
    is_summary = find_summary_names(genes)
    counts = table.parse_counts(np.array(gene_columns)[~is_summary].tolist()).T
    samples = _collect_annotations(table, table.get_names(name_column), [name_column, *gene_columns])
    return _drop_totals(CountTable(counts, pd.DataFrame(index=genes[~is_summary]), samples, list(genes[is_summary])))


def _get_headers(table: ParsedTable, columns: list[int]) -> pd.Index:
    """Return the headers of `columns`. Raise a ValueError if there are none, or if one is empty."""
    names = [table.header[column] for column in columns]
    if not names or not all(names):
        raise ValueError(f"{table.path} needs named columns of counts. Its header is {format_names(table.header)}.")
    return pd.Index(names, dtype=object)


def _collect_annotations(table: ParsedTable, index: pd.Index, excluded: Collection[int]) -> pd.DataFrame:
    """Return the named columns of `table`, except those at the positions `excluded`, with the row labels `index`."""
    columns = [column for column in sorted(set(table.cells).difference(excluded)) if table.header[column]]
    return pd.DataFrame({table.header[column]: table.cells[column].array for column in columns}, index)


def find_summary_names(names: Iterable[object]) -> Array:
    """Return a mask of the `names` that denote a total or a counting tool's summary, such as `__no_feature`."""
    return np.array([str(name).strip(" :").casefold() in _SUMMARY_NAMES for name in names], bool)


def _find_total_row(counts: Array) -> Array:
    """Return a row mask that is True only for the last row of `counts`, and only if it is the sum of the others."""
    is_total = np.zeros(len(counts), bool)
    if np.count_nonzero(counts[:-1].any(axis=1)) >= _MIN_SUMMED_ROWS:
        is_total[-1] = np.allclose(counts[-1], counts[:-1].sum(axis=0), rtol=1e-9)
    return is_total


def _drop_totals(table: CountTable) -> CountTable:
    """Remove a last gene or sample that is the sum of the others under any name, and samples named as totals."""
    counts, genes, samples, dropped_names = table
    gene_mask = _find_total_row(counts)
    sample_mask = find_summary_names(samples.index)
    # A library of total RNA can be called "Total" too, but it does not reach the sum of the other samples.
    min_totals = counts[:, ~sample_mask].sum(axis=1, keepdims=True) * (1 - _TOTAL_TOLERANCE)
    sample_mask[sample_mask] = not sample_mask.all() and (counts[:, sample_mask] >= min_totals).all(axis=0)
    sample_mask |= _find_total_row(counts.T)
    dropped_names = [*dropped_names, *genes.index[gene_mask], *samples.index[sample_mask]]
    return CountTable(counts[np.ix_(~gene_mask, ~sample_mask)], genes[~gene_mask], samples[~sample_mask], dropped_names)


def _read_gct(raw_table: RawTable) -> CountTable:
    """Read GenePattern's GCT format: a version, the dimensions, a header, any sample annotations, and the genes."""
    lines = list(raw_table.head)
    dimensions = [int(cell) for line in lines[1:2] for cell in raw_table.head[line] if cell.isdigit()]
    if len(lines) < 3 or len(dimensions) < 2:
        raise ValueError(f"{raw_table.path} starts as a GCT file, but lacks its dimensions or header. Write it again.")
    gene_count, sample_count = dimensions[:2]
    # Version 1.3 also states the numbers of annotation columns and rows. Version 1.2 has one and none.
    first_sample = 1 + (dimensions[2] if len(dimensions) > 2 else 1)
    first_gene = dimensions[3] if len(dimensions) > 3 else 0
    table = parse_table(raw_table, header_line=lines[2])
    table = table.select_rows(np.arange(len(table.cells)) >= first_gene)
    if table.cells.shape != (gene_count, first_sample + sample_count):
        raise ValueError(
            f"{table.path} should have {gene_count:,} genes and {sample_count:,} samples according to its second "
            "line, but has other dimensions. Copy it again, or correct that line."
        )
    return _read_genes_in_rows(table, 0, list(range(first_sample, len(table.header))))
