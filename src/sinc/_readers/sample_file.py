"""Detect and read the file that a counting tool writes for one sample."""

import re
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from sinc._readers import count_table
from sinc._readers.count_table import CountTable, OrientationHints, select_counts_tab
from sinc._readers.parsed_table import ID_HEADER_PATTERN, NUMBER_PATTERN, ParsedTable, build_table, parse_table
from sinc._readers.raw_table import RawTable, read_raw_tables
from sinc._readers.sample_sheet import SampleSheet
from sinc._readers.transcripts import detect_id_type
from sinc._utils import format_names

SAMPLE_FILE_PATTERN = re.compile(
    r"(?:\.sf|\.(?:genes|isoforms)\.results|ReadsPerGene\.out\.tab|^abundance\.tsv|\.counts|star_gene_counts\.tsv)"
    r"(?:\.gz)?$"
)
"""Matches a file name that only a sample has. If such a file is unreadable, that is an error: it is never skipped."""
_MAX_DUPLICATE_FRACTION = 0.25
"""Some gene symbols repeat in any annotation. A file with a larger fraction of duplicates holds several samples."""
_MAX_COLUMN_COUNT = 30
"""The maximum width of one sample with its gene annotations. The limit avoids parsing a wide table twice."""


class ToolFormat(NamedTuple):
    """The columns of a counting tool's output, each given by its header in snake case, or by its index."""

    tool: str
    name_column: str | int = 0
    count_columns: tuple[str | int, ...] = ()
    """Empty for a format that is read as a plain count table."""
    annotation_columns: tuple[str, ...] = ()
    has_transcripts: bool = False
    has_three_decimals: bool = False
    """Whether the tool writes estimates such as 4.392, which resemble integers with a thousands separator."""


STAR = ToolFormat("STAR", count_columns=(1, 2, 3))  # The counts are unstranded, forward and reverse.
HTSEQ = ToolFormat("HTSeq", count_columns=(-1,))  # The counts follow any gene attributes.
FEATURECOUNTS = ToolFormat("featureCounts")
SINGLE_COLUMN = ToolFormat("another tool")
_HEADER_FORMATS = (
    ToolFormat("salmon", "name", ("numreads",), has_transcripts=True, has_three_decimals=True),
    ToolFormat("kallisto", "target_id", ("est_counts",), has_transcripts=True, has_three_decimals=True),
    ToolFormat("RSEM", "transcript_id", ("expected_count",), ("gene_id",), has_transcripts=True),
    ToolFormat("RSEM", "gene_id", ("expected_count",)),
    ToolFormat("GDC", "gene_id", ("unstranded",), ("gene_name", "gene_type")),  # GDC treats all data as unstranded.
    ToolFormat("GDC", "gene", ("unstranded",)),  # Before data release 32.
    ToolFormat("GDC", "mirna_id", ("read_count",)),
)
"""The formats that their header identifies. The first match is used."""


class SampleFile(NamedTuple):
    """A file that holds the counts of one sample."""

    path: Path
    format: ToolFormat
    start_line: int = 0
    """The line of the header, or of the first row if there is no header. Unused for a plain count table."""
    count_header: str = ""
    """The header of the counts in a plain count table, which can be the sample's name."""
    first_names: tuple[str, ...] = ()
    """The first cell of each row in the head of the file."""

    @staticmethod
    def from_path(path: Path) -> "SampleFile | None":
        """Detect the format of the file at `path` from its head. Return None if it does not hold one sample."""
        try:
            return detect_sample_file(select_counts_tab(read_raw_tables(path, head_only=True)))
        except ValueError:
            if SAMPLE_FILE_PATTERN.search(path.name):
                raise
            return None


def detect_sample_file(raw_table: RawTable) -> SampleFile | None:
    """Return the file of `raw_table` with its format, or None if it does not hold one sample. Only the head is used."""
    file = _detect_by_header(raw_table) or _detect_headerless(raw_table) or _detect_single_column(raw_table)
    return file and file._replace(first_names=tuple(row[0] for row in raw_table.head.values()))


def _detect_by_header(raw_table: RawTable) -> SampleFile | None:
    """Detect one of `_HEADER_FORMATS` from the first row of `raw_table` that has its columns."""
    for line, row in raw_table.head.items():
        header = _convert_to_snake_case(row[:_MAX_COLUMN_COUNT])
        for tool_format in _HEADER_FORMATS:
            # A table that repeats one of these columns holds several samples.
            if all(header.count(str(key)) == 1 for key in (tool_format.name_column, *tool_format.count_columns)):
                if _has_gene_rows(raw_table, line, header.index(str(tool_format.name_column))):
                    tool_format = tool_format._replace(has_transcripts=False)
                return SampleFile(raw_table.path, tool_format, line)
    return None


def _convert_to_snake_case(header: list[str]) -> list[str]:
    return [name.lower().lstrip("#").replace(" ", "_") for name in header]


def _has_gene_rows(raw_table: RawTable, header_line: int, column: int) -> bool:
    """Return whether the IDs in `column`, or else the file's name, show that the rows below `header_line` are genes.

    salmon and kallisto write the same header for transcripts and for genes.
    """
    names = [row[column] for line, row in raw_table.head.items() if line > header_line and column < len(row)]
    id_type = detect_id_type(names)
    return id_type == "gene" if id_type else bool(re.search(r"(?:^|[._-])genes?[._-]", raw_table.path.name))


def _detect_headerless(raw_table: RawTable) -> SampleFile | None:
    """Detect STAR's three columns of counts or HTSeq's one, from the first row of `raw_table` that has a number."""
    head, path = raw_table.head, raw_table.path
    line = next((line for line, row in head.items() if any(map(NUMBER_PATTERN.fullmatch, row[1:]))), None)
    if line is None or not (name := head[line][0]):
        return None
    columns = [column for column, cell in enumerate(head[line]) if column and NUMBER_PATTERN.fullmatch(cell)]
    # A title differs from a header in being a single cell, with an empty line below it.
    has_header = line - 1 in head or any(any(row[1:]) for other_line, row in head.items() if other_line < line)
    if len(columns) == 3 and ("ReadsPerGene.out" in path.name or (name == "N_unmapped" and not has_header)):
        return SampleFile(path, STAR, line)
    if has_header or ID_HEADER_PATTERN.fullmatch(name):
        return None
    # The number must be in the last column. A header of numeric names without a corner cell ends one column earlier.
    last_column = max(column for row in head.values() for column, cell in enumerate(row) if cell)
    return SampleFile(path, HTSEQ, line) if columns == [last_column] else None


def _detect_single_column(raw_table: RawTable) -> SampleFile | None:
    """Detect a plain count table that has exactly one column of counts."""
    if max(map(len, raw_table.head.values()), default=0) > _MAX_COLUMN_COUNT:
        return None
    try:
        table = parse_table(raw_table._replace(content=raw_table.content[: max(raw_table.head, default=0)]))
    except ValueError:
        return None
    columns = count_table.find_sample_columns(
        table, 0, list(filter(None, table.find_numeric_columns())), SampleSheet({})
    )
    samples = [table.header[column] for column in columns]
    if len(samples) != 1 or table.header[0].lower().startswith("sample"):  # A sample sheet can have one such column.
        return None
    tool_format = FEATURECOUNTS if table.header[0] == "Geneid" else SINGLE_COLUMN
    return SampleFile(table.path, tool_format, count_header=samples[0])


def read_sample_file(file: SampleFile) -> CountTable:
    """Read `file`. The counts have one column, or three for STAR."""
    raw_table = select_counts_tab(read_raw_tables(file.path))
    if not file.format.count_columns:
        return count_table.read_count_table(raw_table, OrientationHints(genes_in="rows"))
    if file.format in (STAR, HTSEQ):
        table = build_table(raw_table, [], raw_table.parse_cells(file.start_line, as_text=False))
    else:
        table = parse_table(raw_table, header_line=file.start_line)

    name_column = _find_column(table, file.format.name_column)
    is_summary = count_table.find_summary_names(table.cells[name_column])
    summaries = table.cells[name_column][is_summary].tolist()
    table = table.select_rows(~is_summary)
    names = table.get_names(name_column)
    if names.empty:
        raise ValueError(f"{file.path} lists no genes. Check that the counting tool finished.")
    if names.duplicated().mean() > _MAX_DUPLICATE_FRACTION:
        duplicates = format_names(names[names.duplicated()].unique())
        raise ValueError(f"{file.path} repeats {duplicates}, so it holds several samples. Pass one file per sample.")

    header = _convert_to_snake_case(table.header)
    annotations = {name: _find_column(table, name) for name in file.format.annotation_columns if name in header}
    if file.format == HTSEQ and len(header) > 2:
        annotations["gene_name"] = 1  # This is the most common value of HTSeq's --additional-attr.
    genes = pd.DataFrame({name: table.cells[column].array for name, column in annotations.items()}, names)
    count_columns = [_find_column(table, key) for key in file.format.count_columns]
    counts = table.parse_counts(count_columns, file.format.has_three_decimals)
    return CountTable(counts, genes, pd.DataFrame(), summaries)


def _find_column(table: ParsedTable, key: str | int) -> int:
    """Return the index of the column `key`, which is a header in snake case or an index that can be negative."""
    header = _convert_to_snake_case(table.header)
    return key % len(header) if isinstance(key, int) else header.index(key)
