"""Read one file for each sample, and join the files by gene."""

import os
from collections import Counter

import numpy as np
import pandas as pd

from sinc._readers.count_table import CountTable
from sinc._readers.sample_file import STAR, SampleFile, read_sample_file
from sinc._readers.sample_names import SampleNames, derive_names_from_paths
from sinc._readers.transcripts import strip_gene_version, sum_transcripts
from sinc._utils import format_names, log, show_progress

_STRAND_NAMES = ("unstranded", "forward-strand", "reverse-strand")
_MIN_POOLED_STRAND_FRACTION = 0.8
"""A stranded cohort has more of its reads on one strand. Unstranded kits give about 0.5, stranded ones 0.9 or more."""
_MIN_FILE_STRAND_FRACTION = 0.65
"""Each file of a stranded cohort has at least this fraction of its reads on the cohort's strand."""
_MIN_SHARED_GENE_FRACTION = 0.5
"""Releases of an annotation share most genes. Less indicates other IDs, another species or a truncated file."""


def read_cohort(files: list[SampleFile], transcript_table: pd.DataFrame | None) -> tuple[CountTable, SampleNames]:
    """Return the counts of the genes that all `files` have, with a column for each file, and the sample names.

    Counts of transcripts are summed by gene, as `transcript_table` or the file itself assigns them.
    """
    tables = _select_star_strand(_read_files(files))
    samples = derive_names_from_paths([[os.path.abspath(f.path), *filter(None, [f.count_header])] for f in files])
    tools = Counter(file.format.tool for file in files)
    log.info("read " + " and ".join(f"{count:,} file{'s' * (count > 1)} of {tool}" for tool, count in tools.items()))

    # Files with the same genes form a block, so that transcripts are mapped and genes are aligned once per block.
    groups: dict[int, list[int]] = {}
    for index, file in enumerate(files):
        groups.setdefault(id(tables[file].genes), []).append(index)
    blocks = {}
    for indices in groups.values():
        first = files[indices[0]]
        block = tables[first]._replace(counts=np.hstack([tables[files[index]].counts for index in indices]))
        blocks[first] = sum_transcripts(block, transcript_table, first.path, first.format.has_transcripts)
    joined = _join_shared_genes(blocks)

    counts = joined.counts[:, np.argsort(np.concatenate(list(groups.values())))]
    dropped_names = [name for table in tables.values() for name in table.dropped_names]
    return CountTable(counts, joined.genes, pd.DataFrame(index=samples.names), dropped_names), samples


def _read_files(files: list[SampleFile]) -> dict[SampleFile, CountTable]:
    """Read `files`. Tables with equal genes share one data frame, as the copies would be larger than the counts."""
    tables = {}
    distinct_genes: list[pd.DataFrame] = []
    with show_progress("reading", len(files), "file") as progress:
        for file in files:
            table = read_sample_file(file)
            genes = next(filter(table.genes.equals, distinct_genes), table.genes)
            if genes is table.genes:
                distinct_genes.append(genes)
            tables[file] = table._replace(genes=genes)
            progress.update()
    return tables


def _select_star_strand(tables: dict[SampleFile, CountTable]) -> dict[SampleFile, CountTable]:
    """Reduce STAR's `tables` to one of their three columns: the same for all, since overlapping genes differ in each.

    The dominant strand is used if every file agrees with it. Otherwise the unstranded counts are, which suit any kit.
    """
    files = [file for file in tables if file.format == STAR]
    if not files:
        return tables
    totals = np.array([tables[file].counts.sum(axis=0) for file in files])
    stranded_totals = totals[:, 1:].sum(axis=1)
    column = 1 + int(totals[:, 1:].sum(axis=0).argmax())
    is_dominant = totals[:, column].sum() > _MIN_POOLED_STRAND_FRACTION * stranded_totals.sum()
    if not is_dominant or (totals[:, column] < _MIN_FILE_STRAND_FRACTION * stranded_totals).any():
        column = 0
    log.info(f"using STAR's {_STRAND_NAMES[column]} counts, which are consistent with the reads of every file")
    return tables | {file: tables[file]._replace(counts=tables[file].counts[:, [column]]) for file in files}


def _join_shared_genes(blocks: dict[SampleFile, CountTable]) -> CountTable:
    """Concatenate the samples of `blocks`, on the genes that all have. A gene that a file lacks is unmeasured, not 0.

    Each block is keyed by its first file. The genes have the order and the annotations of the first block.
    """
    first, *others = blocks.values()
    if not others:
        return first
    frames = {
        file.path: pd.DataFrame(block.counts).groupby(block.genes.index.map(strip_gene_version), sort=False).sum()
        for file, block in blocks.items()
    }
    shared = pd.concat(frames.values(), axis=1, join="inner")
    shortest, *_, longest = sorted(frames, key=lambda path: len(frames[path]))
    if len(shared) < _MIN_SHARED_GENE_FRACTION * len(frames[longest]):
        raise ValueError(
            f"Only {len(shared):,} genes are in every file. {longest} has {format_names(frames[longest].index, 2)}; "
            f"{shortest} has {format_names(frames[shortest].index, 2)}. Pass complete files of one gene annotation."
        )
    if dropped := sorted(set().union(*(frame.index for frame in frames.values())).difference(shared.index)):
        log.info(f"left out {len(dropped):,} genes that some files lack ({shortest}): {format_names(dropped, 3)}")
    gene_ids = first.genes.index.map(strip_gene_version)
    gene_mask = gene_ids.isin(shared.index) & ~gene_ids.duplicated()
    return first._replace(counts=shared.loc[gene_ids[gene_mask]].to_numpy(), genes=first.genes[gene_mask])
