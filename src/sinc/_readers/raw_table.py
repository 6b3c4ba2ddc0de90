"""Load a text file, or each tab of a workbook, as numbered lines of cells in which no header is identified yet."""

import codecs
import csv
import gzip
import io
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import chardet
import pandas as pd

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
"""The encodings of Excel's "CSV UTF-8", "Unicode text" and "CSV"."""
_HEAD_ROW_COUNT = 60
"""The number of rows that are inspected to find the delimiter, the header and the format. It exceeds any title."""
_HEAD_BYTE_COUNT = 2**16
"""The number of bytes that identify a format. They hold several rows of featureCounts, which lists every exon."""
_CHUNK_VALUE_COUNT = 2**20
_COMMENT_PREFIXES = ("# ", "sep=", "```")
"""Lines to ignore: comments, Excel's delimiter declaration and Markdown's code fences."""
_PANDAS_OPTIONS = {"header": None, "keep_default_na": False, "na_values": [""]}
"""With these options, only an empty cell is missing, so that a gene can be called NA."""
QUOTE_MARKER = "\ue000"
"""A private-use character that is prefixed to a quoted NA, because the parser drops the quotes."""


class RawTable(NamedTuple):
    """A text file or one tab of a workbook. Line numbers start at 1."""

    path: Path
    head: dict[int, list[str]]
    """The cells of the first rows that are neither empty nor comments, by line number."""
    content: list[str] | pd.DataFrame
    """The lines of a text file, or the cells of a tab, indexed by line number."""
    delimiter: str | None = None
    tab: str = ""
    encoding: str | None = None

    def parse_cells(self, first_line: int, as_text: bool) -> pd.DataFrame:
        """Return the non-empty rows from `first_line` on, indexed by line number, with columns numbered from 0.

        The first column is always text. With `as_text`, so are the others, and a quoted NA has `QUOTE_MARKER`.
        """
        if isinstance(self.content, pd.DataFrame):
            cells = self.content.loc[first_line:].copy()
            for column in cells.columns if as_text else [0]:
                cells[column] = cells[column].map(str, na_action="ignore")
            return (cells.replace("NA", f"{QUOTE_MARKER}NA") if as_text else cells).infer_objects()
        text = "\n".join(self.content[first_line - 1 :])
        with _translate_parser_errors(self.path):
            cells = pd.read_csv(
                io.StringIO(text.replace('"NA"', f'"{QUOTE_MARKER}NA"') if as_text else text),
                sep=self.delimiter,
                names=range(max(len(row) for line, row in self.head.items() if line >= first_line)),
                index_col=False,
                dtype=str if as_text else None,
                # A dtype for one column would make pandas convert each of the others separately, which is slow.
                converters=None if as_text else {0: lambda text: text or None},
                skipinitialspace=True,
                skip_blank_lines=False,
                low_memory=False,
                **_PANDAS_OPTIONS,
            )
        return cells.set_axis(cells.index + first_line).dropna(how="all")

    def iterate_chunks(self, header_line: int) -> Iterator[tuple[pd.Index, pd.DataFrame]]:
        """Read the text file again in chunks. Yield the header, and the rows below it as `parse_cells` labels them."""
        options = _PANDAS_OPTIONS | {"header": 0, "skiprows": header_line - 1, "skip_blank_lines": False}
        options["chunksize"] = _CHUNK_VALUE_COUNT // len(self.head[header_line])
        with (
            _translate_parser_errors(self.path),
            pd.read_csv(self.path, sep=self.delimiter, encoding=self.encoding, low_memory=False, **options) as chunks,
        ):
            for chunk in chunks:
                cells = chunk.set_axis(chunk.index + header_line + 1).set_axis(range(chunk.shape[1]), axis=1)
                yield chunk.columns, cells.dropna(how="all")


def read_raw_tables(path: Path, head_only: bool = False) -> list[RawTable]:
    """Return the one table of a text file, or one for each tab of an xlsx file. Either can be gzipped.

    With `head_only`, only as much of a text file is read as is needed to identify its format.
    """
    is_workbook = ".xlsx" in map(str.lower, path.suffixes)
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    with _translate_parser_errors(path), open_file(path, "rb") as file:
        content = file.read(_HEAD_BYTE_COUNT if head_only and not is_workbook else -1)
        return _load_workbook(path, content) if is_workbook else [_load_text(path, content)]


def read_text_cells(path: Path) -> pd.DataFrame:
    """Return the cells of the first table in `path` as text, without any title. A header is the first row."""
    raw_table = read_raw_tables(path.expanduser())[0]
    lines = [line for line, row in raw_table.head.items() if sum(map(bool, row)) > 1]
    if not lines:
        raise make_no_table_error(path)
    cells = raw_table.parse_cells(lines[0], as_text=True)
    cells.columns = pd.RangeIndex(cells.shape[1])
    return cells.map(lambda cell: cell.replace(QUOTE_MARKER, "").strip(), na_action="ignore")


def make_no_table_error(path: Path) -> ValueError:
    """Return the error for a file that has too few rows or columns."""
    return ValueError(f"{path} contains no table. It needs a header, and rows with a name and at least one value.")


@contextmanager
def _translate_parser_errors(path: Path) -> Iterator[None]:
    """Turn the errors of the decompressors and the CSV parsers into a ValueError that names `path`."""
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile, BadZipFile) as error:
        raise ValueError(f"{path} is damaged or truncated ({error}). Copy it again.") from error
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} has an unsupported encoding ({error}). Save it as 'CSV UTF-8'.") from error
    except (pd.errors.ParserError, csv.Error) as error:
        raise ValueError(f"{path} is not one rectangular table ({str(error).strip()}). Correct that line.") from error


def _load_text(path: Path, content: bytes) -> RawTable:
    """Decode `content`, the bytes of the file `path`, and split its first rows into cells."""
    encoding = chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=len(content) + 1)["encoding"]
    # An incremental decoder accepts a head that ends within a character.
    if encoding is None or "\0" in (text := codecs.getincrementaldecoder(encoding)().decode(content)):
        raise ValueError(f"{path} is neither text nor xlsx. Save it as 'CSV UTF-8' or as xlsx.")
    lines = _normalize_unicode(text).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    # Comments become empty lines, so that errors give the line numbers of the file.
    lines = ["" if line.startswith(_COMMENT_PREFIXES) or line.isspace() else line for line in lines]
    head = "\n".join(islice(filter(None, lines), _HEAD_ROW_COUNT))[:_HEAD_BYTE_COUNT]
    if not (delimiter := _detect_delimiter(head)):
        raise make_no_table_error(path)
    rows = dict(islice(_iterate_rows(lines, delimiter), _HEAD_ROW_COUNT))
    return RawTable(path, rows, lines, delimiter, encoding=encoding)


@lru_cache(maxsize=1)  # A file's head is read once to identify its format, and again with the rest.
def _detect_delimiter(text: str) -> str | None:
    import clevercsv  # This takes 0.2 s, which callers that read only h5ad files should not pay.

    dialect = clevercsv.Sniffer().sniff(text, ["\t", ";", ",", " "])
    return dialect.delimiter if dialect else None


def _iterate_rows(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the stripped cells of each non-empty row in `lines`."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield line, cells
        line = reader.line_num + 1  # A quoted cell can span several lines.


def _load_workbook(path: Path, content: bytes) -> list[RawTable]:
    """Return the tabs of `content`, the bytes of the xlsx file `path`, that have at least two rows and two columns."""
    workbook = pd.read_excel(io.BytesIO(content), sheet_name=None, engine="openpyxl", dtype=object, **_PANDAS_OPTIONS)
    raw_tables = []
    for tab, cells in workbook.items():
        cells = cells.dropna(axis=1, how="all").dropna(how="all")
        if min(cells.shape) >= 2:
            rows = [list(map(_normalize_unicode, row)) for row in cells.to_numpy()]
            cells = pd.DataFrame(rows, index=cells.index + 1, dtype=object)
            cells = cells[~cells[0].astype(str).str.startswith("# ")]
            head = cells.head(_HEAD_ROW_COUNT).map(lambda cell: "" if pd.isna(cell) else str(cell).strip())
            raw_tables.append(RawTable(path, {line: row for line, *row in head.itertuples()}, cells, tab=str(tab)))
    if not raw_tables:
        raise make_no_table_error(path)
    return raw_tables


def _normalize_unicode(value: Any) -> Any:
    """Compose each accented letter of a text `value` into one code point. macOS can store two, which is unequal."""
    return unicodedata.normalize("NFC", value) if isinstance(value, str) else value
