"""`read_counts`, and the registry of file formats that it dispatches on."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import anndata as ad
import numpy as np

from sinc._counts.validation import UnreadableMatrixError
from sinc._genes import GeneColumns, GeneSet
from sinc._model import Model
from sinc._readers import count_table
from sinc._readers.archives import ARCHIVE_PATTERN, extract_archive
from sinc._readers.cohort import read_cohort
from sinc._readers.cosmx import find_cosmx_header, read_cosmx
from sinc._readers.discovery import find_matrix_file, find_sample_files
from sinc._readers.raw_table import read_raw_tables
from sinc._readers.sample_file import detect_sample_file
from sinc._readers.sample_names import FILE_SUFFIX_PATTERN, SampleNames, derive_names_from_header
from sinc._readers.sample_sheet import SampleSheet, SheetSource, read_sample_sheet
from sinc._readers.stores import is_store, read_store
from sinc._readers.tenx import is_10x, read_10x
from sinc._readers.transcripts import TranscriptSource, read_transcript_table, sum_transcripts
from sinc._utils import check_choice, format_names, log

_UNSUPPORTED_FORMATS = {
    ".loom": ("a loom file", 'Python: scanpy.read_loom("{}").write_h5ad("counts.h5ad")'),
    ".rds": ("an R object", 'R: anndataR::write_h5ad(readRDS("{}"), "counts.h5ad"), or write.csv for a matrix'),
    ".rdata .rda": ("R data", 'R: anndataR::write_h5ad(get(load("{}")), "counts.h5ad"), or write.csv for a matrix'),
    ".h5seurat": ("an h5Seurat file", 'R: SeuratDisk::Convert("{}", dest = "h5ad")'),
    ".parquet": ("a Parquet file", 'Python: pandas.read_parquet("{}").to_csv("counts.csv")'),
}
"""By file extensions: the name of a format that is recognized and not read, and the code that converts it."""


class _ReadOptions(NamedTuple):
    """The options of `read_counts`. The reader of each format uses those that apply to it."""

    samples: SheetSource | None
    genes_in: str | None
    reference: Model | ad.AnnData | None
    transcripts: TranscriptSource | None
    on_disk: bool


def read_counts(
    table: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    samples: SheetSource | None = None,
    *,
    genes_in: str | None = None,
    reference: Model | ad.AnnData | None = None,
    transcripts: TranscriptSource | None = None,
    on_disk: bool = False,
) -> ad.AnnData:
    """Read counts from files, and join a sample sheet to them by name.

    Parameters
    ----------
    table
        The path of a count table in CSV, TSV, GCT or xlsx format, gzipped or not; of an h5ad, h5mu or 10x h5 file, a
        zarr store, or the output directory of a single-cell pipeline; or of one sample's file from HTSeq, STAR,
        featureCounts, salmon, kallisto, RSEM or GDC. For several such samples, pass a list of files or their directory.
        A zip or tar archive is read as its content.
    samples
        The sample sheet, which becomes `obs`: a file or a data frame with a row for each sample. Any one of its columns
        must hold the names or the files of the samples.
    genes_in
        "rows" or "columns". It is needed if neither `samples` nor `reference` determines a table's orientation.
    reference
        The model or the labelled object that the counts are for. Its genes determine a table's orientation.
    transcripts
        The gene of each transcript, for files that count transcripts: a file, a data frame or a mapping.
    on_disk
        Whether to leave the matrices of an h5ad file or a zarr store on disk, to be read in blocks.

    Examples
    --------
    >>> simulated = sinc.datasets.simulate()
    >>> simulated.to_df().T.to_csv("counts.csv")
    >>> simulated.obs.to_csv("samples.csv")
    >>> sinc.read_counts("counts.csv", "samples.csv").shape
    (60, 200)
    """
    if genes_in is not None:
        check_choice("genes_in", genes_in, ("rows", "columns"))
    paths = [Path(path).expanduser() for path in ([table] if isinstance(table, str | os.PathLike) else table)]
    if not paths:
        raise ValueError("table is an empty list of files. Check the pattern that produced it.")
    if missing := [path for path in paths if not path.exists()]:
        raise FileNotFoundError(f"There is no file at {missing[0]}. Check the path.")
    return _read_paths(paths, _ReadOptions(samples, genes_in, reference, transcripts, on_disk))


def _read_paths(paths: list[Path], options: _ReadOptions) -> ad.AnnData:
    """Read `paths` with the reader of their format. Only the files of single samples can be combined."""
    if len(paths) == 1 and paths[0].is_dir() and not is_store(paths[0]) and (matrix := find_matrix_file(paths[0])):
        log.info(f"reading {matrix.relative_to(paths[0])}")
        paths = [matrix]
    for extensions, (name, code) in _UNSUPPORTED_FORMATS.items():
        if paths[0].name.lower().removesuffix(".gz").endswith(tuple(extensions.split())):
            raise ValueError(f"{paths[0]} is {name}, which sinc does not read. Convert it in {code.format(paths[0])}")
    read = next(reader for matches, reader in FORMAT_REGISTRY if matches(paths[0])) if len(paths) == 1 else _read_cohort
    return read(paths, options)


@contextmanager
def _translate_library_errors(path: Path, formats: str) -> Iterator[None]:
    """Turn the errors of the library that reads `path`, as one of `formats`, into a ValueError that names both."""
    try:
        yield
    except (MemoryError, PermissionError):
        raise
    except UnreadableMatrixError as error:
        raise ValueError(f"{path} cannot be read. {error}") from error
    except Exception as error:  # h5py, zarr, anndata and SciPy have no exception type in common.
        problem = f"{path} cannot be read as {formats}: {str(error).rstrip('.')}"
        raise ValueError(f"{problem}. Check that it has one of these formats, and is not damaged.") from error


def _read_container(read: Callable[[Path, bool], ad.AnnData], paths: list[Path], options: _ReadOptions) -> ad.AnnData:
    """Load the only one of `paths` with `read(path, on_disk)`, and join the sample sheet to it."""
    sheet = read_sample_sheet(options.samples)
    with _translate_library_errors(paths[0], "h5ad, zarr or 10x output"):
        adata = read(paths[0], options.on_disk)
    return sheet.join_to(adata, SampleNames(adata.obs_names))


def _read_archive(paths: list[Path], options: _ReadOptions) -> ad.AnnData:
    """Extract the only one of `paths` to a temporary directory, and read its content into memory."""
    with TemporaryDirectory(prefix="sinc-") as directory:
        output = Path(directory, paths[0].stem)
        with _translate_library_errors(paths[0], "zip, tar or gzip"):
            content = extract_archive(paths[0], output)
        try:
            return _read_paths([content], options._replace(on_disk=False))
        except ValueError as error:
            raise ValueError(str(error).replace(str(output), str(paths[0]))) from error


def _read_cohort(paths: list[Path], options: _ReadOptions) -> ad.AnnData:
    """Read one file for each sample from `paths`, which are files or directories."""
    sheet = read_sample_sheet(options.samples)
    transcript_table = read_transcript_table(options.transcripts)
    files = find_sample_files(paths, prefer_transcripts=transcript_table is not None)
    return _build_anndata(*read_cohort(files, transcript_table), sheet)


def _read_cosmx(paths: list[Path], options: _ReadOptions) -> ad.AnnData:
    sheet, adata = read_sample_sheet(options.samples), read_cosmx(paths[0])
    return sheet.join_to(adata, SampleNames(adata.obs_names))


def _read_table(paths: list[Path], options: _ReadOptions) -> ad.AnnData:
    """Read the only one of `paths`, a text file or a workbook, as one sample's file or else as a count table."""
    raw_table = count_table.select_counts_tab(read_raw_tables(paths[0]))
    sheet = read_sample_sheet(options.samples, raw_table)
    transcript_table = read_transcript_table(options.transcripts)
    if file := detect_sample_file(raw_table):
        header = file.count_header
        # Unless the header of the counts names the sample, the path does.
        if not header or FILE_SUFFIX_PATTERN.search(header) or count_table.UNIT_HEADER_PATTERN.fullmatch(header):
            return _build_anndata(*read_cohort([file], transcript_table), sheet)
    hints = count_table.OrientationHints(options.genes_in, sheet, _get_reference_genes(options.reference))
    table = sum_transcripts(count_table.read_count_table(raw_table, hints), transcript_table, paths[0])
    if not (names := table.samples.index).is_unique:
        raise ValueError(f"{paths[0]} repeats the sample names {format_names(names[names.duplicated()])}. Rename them.")
    return _build_anndata(table, derive_names_from_header(names), sheet)


def _get_reference_genes(reference: Model | ad.AnnData | None) -> GeneSet | None:
    if isinstance(reference, Model):
        return reference.genes
    return None if reference is None else GeneSet.from_columns(GeneColumns.from_var(reference.var))


def _build_anndata(table: count_table.CountTable, samples: SampleNames, sheet: SampleSheet) -> ad.AnnData:
    """Return `table` as an AnnData of `samples` by genes, joined with `sheet`. Log the totals that were dropped."""
    if table.dropped_names:
        log.info(f"left out totals and summaries: {format_names(dict.fromkeys(table.dropped_names))}")
    adata = ad.AnnData(np.ascontiguousarray(table.counts.T), table.samples.set_axis(samples.names), table.genes)
    return sheet.join_to(adata, samples)


FORMAT_REGISTRY: tuple[tuple[Callable[[Path], bool], Callable[[list[Path], _ReadOptions], ad.AnnData]], ...] = (
    (is_store, partial(_read_container, read_store)),
    (is_10x, partial(_read_container, lambda path, _: read_10x(path))),
    (Path.is_dir, _read_cohort),
    (lambda path: bool(ARCHIVE_PATTERN.search(path.name)), _read_archive),
    (lambda path: find_cosmx_header(path) > 0, _read_cosmx),
    (Path.exists, _read_table),
)
"""A predicate on the path and a reader for each format. The first format whose predicate is true is used."""
