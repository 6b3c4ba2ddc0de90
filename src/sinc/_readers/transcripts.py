"""Sum the counts of each gene's transcripts."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from sinc._io.cells import convert_to_cells
from sinc._readers.count_table import CountTable
from sinc._readers.raw_table import read_text_cells
from sinc._utils import format_names, format_option, log

TranscriptSource: TypeAlias = pd.DataFrame | pd.Series | Mapping[str, str] | str | os.PathLike[str]

_ID_PATTERNS = {"transcript": re.compile(r"ENS[A-Z]*T\d{6}|[NX][MR]_\d"), "gene": re.compile(r"ENS[A-Z]*G\d{6}")}
"""The accessions of Ensembl and RefSeq transcripts, and of Ensembl genes."""
_VERSION_PATTERN = re.compile(r"\.\d+(?=(?:_PAR_Y)?$)")
_VERSIONED_GENE_PATTERN = re.compile(r"^(ENS[A-Z]*G\d+)\.\d+")
_SYMBOL_HEADER_PATTERN = re.compile(r"(?:external.)?gene.?name|(?:gene.?|hgnc.|mgi.)?symbol", re.IGNORECASE)
_MIN_MAPPED_FRACTION = 0.5
"""The fraction of transcripts that need a gene. Patches and haplotypes leave about a tenth without one."""


def detect_id_type(names: Collection[str]) -> str | None:
    """Return "transcript" or "gene" if most `names` are accessions of that type, and otherwise None."""
    for id_type, pattern in _ID_PATTERNS.items():
        if 2 * sum(bool(pattern.match(str(name))) for name in names) > len(names):
            return id_type
    return None


def strip_gene_version(gene: str) -> str:
    """Remove the version, which changes between releases, from an Ensembl gene ID. Other names are unchanged."""
    return _VERSIONED_GENE_PATTERN.sub(r"\1", gene)


def read_transcript_table(source: TranscriptSource | None) -> pd.DataFrame | None:
    """Return the transcript-to-gene table `source` as text, with numbered columns and any header as the first row."""
    if source is None:
        return None
    table = read_text_cells(Path(source)) if isinstance(source, str | os.PathLike) else source
    cells = convert_to_cells(table).dropna(axis=1, how="all")
    if cells.shape[1] < 2:
        raise ValueError(f"{format_option('transcripts')} needs a transcript and a gene column; got {cells.shape[1]}.")
    return cells


def sum_transcripts(
    table: CountTable, transcript_table: pd.DataFrame | None, path: Path, has_transcripts: bool = False
) -> CountTable:
    """Sum `table`, which was read from `path`, by gene if its rows are transcripts. Otherwise return it unchanged.

    The rows are transcripts if the file's format says so (`has_transcripts`), or if `transcript_table` shows it.
    Without a `transcript_table`, the file must name the genes itself. Transcripts without a unique gene are dropped.

    The sums are not corrected for length. tximport's `lengthScaledTPM` scales to the mean length in the cohort, which
    would make a sample's counts depend on the other samples, and differ between a reference and its query.
    """
    names = table.genes.index
    if not has_transcripts and (transcript_table is None or not _are_transcripts(names, transcript_table)):
        return table
    genes = _extract_genes(table, path) if transcript_table is None else _look_up_genes(names, transcript_table)
    is_mapped = genes["gene_id"].notna().to_numpy()
    unmapped = format_names(names[~is_mapped], 3)
    if is_mapped.mean() < _MIN_MAPPED_FRACTION:
        raise ValueError(
            f"{format_option('transcripts')} has a gene for only {is_mapped.sum():,} of the {len(names):,} transcripts "
            f"in {path}, and none for {unmapped}. Pass the table of the annotation that was quantified."
        )
    if count := (~is_mapped).sum():
        fraction = table.counts[~is_mapped].sum() / max(table.counts.sum(), 1)
        log.info(f"left out {count:,} transcripts, with {fraction:.1%} of the reads, without a unique gene: {unmapped}")
    counts = pd.DataFrame(table.counts).groupby(genes["gene_id"], sort=False).sum().to_numpy()
    return table._replace(counts=counts, genes=genes.groupby("gene_id", sort=False).first().rename_axis(None))


def _are_transcripts(names: pd.Index, transcript_table: pd.DataFrame) -> bool:
    """Return whether `names` are transcript accessions, or other IDs that `transcript_table` maps many to one."""
    if id_type := detect_id_type(names):
        return id_type == "transcript"
    genes = _look_up_genes(names, transcript_table)["gene_id"].dropna()
    return len(genes) >= _MIN_MAPPED_FRACTION * len(names) and not genes.is_unique


def _extract_genes(table: CountTable, path: Path) -> pd.DataFrame:
    """Return the `gene_id` of each row of `table`, from RSEM's column or GENCODE's names. Raise if it has neither."""
    if "gene_id" in table.genes and not table.genes["gene_id"].eq(table.genes.index).all():
        return table.genes[["gene_id"]].reset_index(drop=True)
    # GENCODE's names are `transcript|gene|Havana gene|Havana transcript|transcript name|symbol|length|type|`.
    fields = pd.DataFrame([name.split("|") for name in table.genes.index])
    if fields.shape[1] > 5 and detect_id_type(fields[1]) == "gene":
        return pd.DataFrame({"gene_id": fields[1], "gene_name": fields[5]})
    raise ValueError(
        f"{path} counts transcripts ({format_names(table.genes.index, 3)}), and sinc needs genes. Pass a "
        f"transcript-to-gene table, as in {format_option('transcripts', 'tx2gene.tsv')}."
    )


def _look_up_genes(names: pd.Index, table: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each transcript in `names`, with its `gene_id`, and its `gene_name` if `table` has symbols.

    The transcript column of `table` is the one that lists most of `names`. A transcript that is not listed, or is
    listed with several genes, gets a missing value.
    """
    queries = names.to_series()
    unversioned = set(_strip_transcript_versions(queries))
    hits = table.apply(lambda ids: _strip_transcript_versions(ids.dropna().drop_duplicates()).isin(unversioned).sum())
    transcript_column = hits.idxmax()
    # BioMart lists each ID with and without its version, so another column of transcripts is the last choice.
    gene_column, *other_columns = sorted(
        table.columns.drop(transcript_column),
        key=lambda column: (detect_id_type(table[column].dropna()) != "gene", 2 * hits[column] > len(names)),
    )
    rows = table.dropna(subset=[transcript_column, gene_column])
    genes = pd.DataFrame({"gene_id": rows[gene_column]})
    for column in other_columns:
        if _SYMBOL_HEADER_PATTERN.fullmatch(str(table[column].iloc[0])):
            genes["gene_name"] = rows[column]

    result = pd.DataFrame(index=range(len(names)), columns=genes.columns, dtype=object)
    for get_keys in (_strip_transcript_versions, _get_first_fields):  # A match with the version overrides one without.
        pairs = genes.assign(key=get_keys(rows[transcript_column])).drop_duplicates(["key", "gene_id"])
        unambiguous = pairs.drop_duplicates("key", keep=False).set_index("key")
        result.update(unambiguous.reindex(get_keys(queries)).reset_index(drop=True))
    return result


def _get_first_fields(names: pd.Series) -> pd.Series:
    """Return the part of each of `names` before any "|", which is the transcript ID in GENCODE's sequence names."""
    return names.str.replace(r"\|.*", "", regex=True)


def _strip_transcript_versions(names: pd.Series) -> pd.Series:
    """Return the transcript ID of each of `names`, without its version."""
    return _get_first_fields(names).str.replace(_VERSION_PATTERN, "", regex=True)
