"""Find the header of a raw table, and parse the rows below it into names and numbers."""

import re
from pathlib import Path
from statistics import multimode
from typing import NamedTuple

import numpy as np
import pandas as pd

from sinc._readers.raw_table import RawTable, make_no_table_error
from sinc._utils import Array

NUMBER_PATTERN = re.compile(r"[-+]?\d[\d.,' \u00a0\u202f]*(?:[eE][-+]?\d+)?")
"""Matches a number in the notation of any locale."""
_ID_WORDS = "gene|transcript|feature|probe|mirna|sample|cell|barcode|row|ensembl|entrez|hgnc|hugo|id|name|symbol"
ID_HEADER_PATTERN = re.compile(rf"(?:[\W_]*(?:{_ID_WORDS})s?)+", re.IGNORECASE)
"""Matches the header of a column of identifiers, such as `Geneid` or `Sample name`."""
_DECIMAL_COMMA_PATTERN = re.compile(r"\d+,(?:\d\d?|\d{4,})|(?:0|\d{4,}),\d+")
"""Matches a number whose comma cannot be a thousands separator."""
_MISSING_VALUES = ("na", "nan", "n/a", "#n/a", "-", "null")
_MAX_INTEGER_RATIO = 0.2
"""Maximum number of positive integers per non-integer in real fractional values. Three decimals give about 0.001."""


class ParsedTable(NamedTuple):
    """A header and the rows below it."""

    path: Path
    header: list[str]
    """The name of each column, or an empty string."""
    cells: pd.DataFrame
    """The rows, indexed by line number. The columns are numbered like `header`."""
    delimiter: str | None

    def select_rows(self, row_mask: Array) -> "ParsedTable":
        """Return the table with only the rows where `row_mask` is True."""
        return self._replace(cells=self.cells[row_mask])

    def get_names(self, column: int) -> pd.Index:
        """Return the cells of `column` as stripped text. An empty cell raises a ValueError."""
        if (is_empty := self.cells[column].isna()).any():
            raise ValueError(f"{self.path}, line {is_empty.idxmax()}, has no name. Add a name, or remove that line.")
        return pd.Index([str(name).strip() for name in self.cells[column]], dtype=object)

    def find_numeric_columns(self) -> list[int]:
        """Return the columns of which half is numbers, so that a stray word is an error and does not drop a sample."""
        return [c for c, dtype in enumerate(self.cells.dtypes) if dtype.kind in "biuf" or self._has_numeric_text(c)]

    def _has_numeric_text(self, column: int) -> bool:
        texts = self.cells[column].dropna().astype(str).str.strip()
        texts = texts[~texts.str.lower().isin(_MISSING_VALUES)]
        return bool(texts.empty or texts.str.fullmatch(NUMBER_PATTERN).mean() >= 0.5)

    def parse_counts(self, columns: list[int], has_three_decimals: bool = False) -> Array:
        """Return `columns` as an array of shape (rows, columns), of int64 if all values are integers, else of float64.

        If the values look like integers in which 4.392 stands for 4392, raise a ValueError, unless the file's format
        is known to write three decimals (`has_three_decimals`).
        """
        counts = self.parse_numbers(columns)
        if not (is_finite := np.isfinite(counts)).all():
            row, index = np.argwhere(~is_finite)[0]
            line, column = self.cells.index[row], columns[index]
            value = "no value" if pd.isna(cell := self.cells.at[line, column]) else repr(str(cell).strip())
            raise ValueError(
                f"{self.path}, line {line}, has {value} in column {self.header[column] or column + 1!r}, where a count "
                "is expected. Write numbers with a decimal point and no thousands separator, or remove that line."
            )
        is_integer = counts % 1 == 0
        if is_integer.all():
            return counts.astype(np.int64)
        non_integers = counts[~is_integer]
        if (
            not has_three_decimals
            and counts.max() < 1000
            and non_integers.min() > 1
            and np.allclose(non_integers, non_integers.round(3), 0, 1e-9)
            and not np.allclose(non_integers, non_integers.round(2), 0, 1e-9)
            and (counts[is_integer] > 0).sum() > _MAX_INTEGER_RATIO * len(non_integers)
        ):
            raise ValueError(
                f"{self.path} has values such as {non_integers[0]:.3f} among integers, and none reaches 1000, so the "
                "decimal mark seems to separate thousands. Save the counts without a thousands separator."
            )
        return counts

    def parse_numbers(self, columns: list[int]) -> Array:
        """Return `columns` as floats of shape (rows, columns), with NaN for each cell that is not a number."""
        cells = self.cells[columns]
        is_text = np.array([dtype.kind not in "biuf" for dtype in cells.dtypes], bool)
        texts = pd.Series(cells.loc[:, is_text].to_numpy(object).ravel()).astype(str).str.strip()
        # Spreadsheets use the semicolon as the delimiter in locales where the comma is the decimal mark.
        if self.delimiter == ";" or texts.str.fullmatch(_DECIMAL_COMMA_PATTERN).any():
            texts = texts.str.replace(",", ".")
        numbers = np.empty(cells.shape, order="F")
        numbers[:, is_text] = pd.to_numeric(texts, errors="coerce").to_numpy(float).reshape(len(cells), is_text.sum())
        numbers[:, ~is_text] = cells.loc[:, ~is_text]
        return numbers


def parse_table(raw_table: RawTable, as_text: bool = False, header_line: int | None = None) -> ParsedTable:
    """Parse the rows of `raw_table` below `header_line`, which is detected by default. `as_text` parses no numbers."""
    header_line = header_line or _find_header_line(raw_table)
    header = raw_table.head[header_line]
    rows = {line: row for line, row in raw_table.head.items() if line > header_line}
    if not rows:
        raise ValueError(f"{raw_table.path} has a header and no rows. Check that it was saved completely.")
    cells = raw_table.parse_cells(min(rows), as_text)

    # R omits the corner cell, so its header ends one column early. A spreadsheet pads that header with an empty cell.
    header_end = max(column for column, name in enumerate(header) if name) + 1
    if header[0] and header_end in cells and cells[header_end].notna().any():
        is_short = all(len(header) < len(row) for row in rows.values())
        is_padded = cells[header_end].notna().all() and not ID_HEADER_PATTERN.fullmatch(header[0])
        if is_short or (is_padded and (_can_be_names(cells[0]) or not _can_be_names(cells[header_end]))):
            header = ["", *header]
    return build_table(raw_table, header, cells)


def _can_be_names(column: pd.Series) -> bool:
    """Return whether the cells of `column` are unique and not all numbers."""
    return column.is_unique and not column.astype(str).str.strip().str.fullmatch(NUMBER_PATTERN).all()


def build_table(raw_table: RawTable, header: list[str], cells: pd.DataFrame) -> ParsedTable:
    """Pad `header` and `cells`, which come from `raw_table`, to one width, and drop the unnamed empty columns."""
    header = header + [""] * (cells.shape[1] - len(header))
    cells = cells.reindex(columns=range(len(header)))
    columns = [column for column, has_values in enumerate(cells.notna().any()) if header[column] or has_values]
    cells = cells[columns].set_axis(range(len(columns)), axis=1)
    return ParsedTable(raw_table.path, [header[column] for column in columns], cells, raw_table.delimiter)


def _find_header_line(raw_table: RawTable) -> int:
    """Return the first line that has the typical number of cells, or one fewer, and does not precede another header."""
    rows = list(raw_table.head.values())
    widths = [sum(map(bool, row)) for row in rows]
    typical_width = max(multimode(widths), default=0)
    if len(rows) < 2 or typical_width < 2:
        raise make_no_table_error(raw_table.path)
    for index, line in enumerate(list(raw_table.head)[:-1]):
        row, next_row, *later_rows = rows[index:]
        if widths[index] >= max(2, typical_width - 1):
            if not _precedes_header(row, next_row, later_rows):
                return line
        # In a table with one column of values, a single cell is the header, not a title, if data follows it.
        elif typical_width == widths[index + 1] == 2 and (not row[0] or _is_data_row(next_row, later_rows)):
            return line
    raise ValueError(f"{raw_table.path} has no header above its rows. Add a line that names the columns.")


def _is_data_row(row: list[str], later_rows: list[list[str]]) -> bool:
    """Return whether `row` has a number, or a text that recurs in it or in its column of `later_rows`, as labels do."""
    cells = {column: cell for column, cell in enumerate(row) if cell}
    if ID_HEADER_PATTERN.fullmatch(row[0]):
        return any(other[0] == row[0] for other in later_rows)
    if len(set(cells.values())) < len(cells) or any(map(NUMBER_PATTERN.fullmatch, cells.values())):
        return True
    return any(cells.get(column) == cell for other in later_rows for column, cell in enumerate(other))


def _precedes_header(row: list[str], next_row: list[str], later_rows: list[list[str]]) -> bool:
    """Return whether `next_row` is the header, and `row` only names groups of columns or holds export metadata."""
    max_width = max((sum(map(bool, other)) for other in later_rows), default=0)
    if not later_rows or sum(map(bool, next_row)) < max_width - 1 or _is_data_row(next_row, later_rows):
        return False
    next_has_id_header = any(map(ID_HEADER_PATTERN.fullmatch, next_row))
    if next_has_id_header != any(map(ID_HEADER_PATTERN.fullmatch, row)):
        return next_has_id_header
    # A group's name is either repeated above each of its columns, or written above the first only.
    groups = [group for group, name in zip(row, next_row, strict=False) if name]
    return len(set(groups)) < len(groups) or "" in groups[1:]
