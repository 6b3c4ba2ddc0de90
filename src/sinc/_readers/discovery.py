"""Find the single-cell matrix, or the count file of each sample, among the other outputs of a pipeline."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from sinc._genes import holds_entrez_ids, holds_gene_names
from sinc._readers import sample_file
from sinc._readers.sample_file import FEATURECOUNTS, HTSEQ, SINGLE_COLUMN, SampleFile
from sinc._readers.sample_names import get_sample_stem, make_duplicate_error
from sinc._readers.tenx import find_name_files
from sinc._readers.transcripts import strip_gene_version
from sinc._utils import format_names, log

_AUXILIARY_FILE_PATTERN = re.compile(
    r"\.(?:[bs]am|[bc]ai|cram|f(?:ast)?[aq]|g[tf]f3?|bed|bw|json|log|html|pdf|png|zip|summary|jcounts|mate[12])"
    r"(?:\.gz)?$|Log\.(?:\w+\.)?out$|SJ\.out\.tab$|^abundance\.h5$|^bs_abundance|\.FPKM(?:-UQ)?\.txt",
    re.IGNORECASE,
)
"""Matches the names of files that never hold counts, and are skipped without being opened."""
_MATRIX_FILE_PATTERN = re.compile(r"(?:(?:/matrix)?\.mtx|(?<=matrix)\.h5)(?:\.gz)?$")
"""Matches the end of a single-cell matrix's path, which differs between its h5, MatrixMarket and gzipped copies."""
_GENERIC_FORMATS = (HTSEQ, FEATURECOUNTS, SINGLE_COLUMN)
"""The formats of names with one column of numbers, which files other than samples have too."""
_MIN_UNKNOWN_GENE_COUNT = 50
"""The number of unrecognized names in a file's head that suggests the genes of another species rather than a log."""


def find_matrix_file(directory: Path) -> Path | None:
    """Return the file with the filtered cells at any depth below `directory`, or None if there is no such matrix.

    Raise a ValueError if there are several that are not copies of one matrix.
    """
    names = {path: path.relative_to(directory).as_posix() for path in _iterate_files(directory)}
    paths = [path for path in names if _MATRIX_FILE_PATTERN.search(path.name)]
    paths = [path for path in paths if ".h5" in path.suffixes or find_name_files(path)] or paths
    if filtered := [path for path in paths if re.search("(?<!un)filtered", names[path])]:
        paths = [path for path in paths if path in filtered or not re.search("raw|unfiltered", names[path])]
    if len({_MATRIX_FILE_PATTERN.sub("", names[path]) for path in paths}) > 1:
        raise ValueError(f"{directory} has several matrices, {format_names(map(names.get, paths))}. Pass one of them.")
    return next(iter(paths), None)


def find_sample_files(paths: list[Path], prefer_transcripts: bool) -> list[SampleFile]:
    """Return one file for each sample in `paths`, which are files or directories.

    Other files in a directory are skipped, but a file that is listed in `paths` must hold a sample. If a sample has
    counts of both genes and transcripts, `prefer_transcripts` selects the latter.
    """
    files: dict[Path, SampleFile] = {}
    uncertain, skipped = [], []
    for root in paths:
        for path in _iterate_files(root):
            if _AUXILIARY_FILE_PATTERN.search(path.name) or path.absolute() in files:
                continue
            if _MATRIX_FILE_PATTERN.search(path.name):
                raise ValueError(f"{path} is a matrix of cells, so cannot be joined with other files. Pass it alone.")
            is_required = path == root or bool(sample_file.SAMPLE_FILE_PATTERN.search(path.name))
            if (file := SampleFile.from_path(path)) and (is_required or file.format not in _GENERIC_FORMATS):
                files[path.absolute()] = file
            elif is_required:
                raise ValueError(f"{path} does not hold the counts of one sample. Omit it, or pass it alone.")
            elif file and _has_gene_names(file):
                files[path.absolute()] = file
                uncertain.append(file)
            else:
                skipped.append(path)
    if not files:
        raise ValueError(
            f"Found no counts in {format_names(paths)}. Pass the path of a file, or a directory with a MatrixMarket "
            "matrix or a file for each sample from HTSeq, STAR, featureCounts, salmon, kallisto, RSEM or GDC."
        )
    for file in _find_false_positives(uncertain, [file for file in files.values() if file not in uncertain]):
        skipped.append(files.pop(file.path.absolute()).path)
    if names := dict.fromkeys(path.name for path in skipped):
        log.info(f"skipped files that do not hold one sample's counts: {format_names(names, 15)}")
    return _select_one_per_sample(list(files.values()), prefer_transcripts)


def _iterate_files(path: Path) -> Iterator[Path]:
    """Yield `path` if it is a file, or else the files at any depth below it, except hidden ones and lock files."""
    if not path.is_dir():
        yield path
    # Workflow managers link to their results, and store their state in hidden directories.
    for directory, subdirectories, names in os.walk(path, followlinks=True):
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        yield from (Path(directory, name) for name in sorted(names) if not name.startswith((".", "~$")))


def _has_gene_names(file: SampleFile) -> bool:
    """Return whether the rows of `file` are genes, as opposed to barcodes, row numbers, chromosomes or a log's lines.

    Outside the vocabulary, the evidence is a header such as "gene", HTSeq's summary rows, or the number of names.
    """
    names, header = list(file.first_names), file.first_names[0].lower() if file.count_header else ""
    non_gene_count = sum(bool(re.search(r"[ACGT]{8}|^\d\d?$|^chr", name)) for name in names)
    has_evidence = "gene" in header or len(names) >= _MIN_UNKNOWN_GENE_COUNT or names[-1].startswith("__")
    is_likely = has_evidence and 2 * non_gene_count < len(names) and not re.search("cell|barcode", header)
    return is_likely or holds_gene_names(names) or holds_entrez_ids(pd.to_numeric(names, errors="coerce"))


def _find_false_positives(uncertain: list[SampleFile], certain: list[SampleFile]) -> list[SampleFile]:
    """Return the `uncertain` files that are not samples of the same cohort as the others.

    A sample must start with genes of a typical file. That is one of the `certain` files or, if there are none, the
    largest of those that start with the most common names.
    """
    if not uncertain:
        return []
    frequencies = Counter(file.first_names[1:] for file in uncertain)
    typical = max(certain or uncertain, key=lambda file: (frequencies[file.first_names[1:]], file.path.stat().st_size))
    genes = set(map(strip_gene_version, sample_file.read_sample_file(typical).genes.index))

    def is_sample(file: SampleFile) -> bool:
        if certain and file.format == SINGLE_COLUMN:
            return False  # It was derived from the tool's files, as a column of TPM is.
        return 2 * sum(strip_gene_version(name) in genes for name in file.first_names) >= len(file.first_names)

    return [file for file in uncertain if file != typical and not is_sample(file)]


def _select_one_per_sample(files: list[SampleFile], prefer_transcripts: bool) -> list[SampleFile]:
    """Of the gene and transcript `files` that salmon and RSEM write to one directory, keep the preferred one.

    Raise a ValueError if files from different tools have the same sample name.
    """
    by_name, by_location = defaultdict(list), defaultdict(list)
    for file in files:
        directory, stem = file.path.absolute().parent, get_sample_stem(file.path.name)
        by_name[stem or directory.name].append(file)
        by_location[directory, stem].append(file)
    for name, group in by_name.items():
        if len({file.format.tool for file in group}) > 1:
            raise make_duplicate_error(name, (file.path for file in group))
    selected = []
    for group in by_location.values():
        selected += [file for file in group if file.format.has_transcripts == prefer_transcripts] or group
    return selected
