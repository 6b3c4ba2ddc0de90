"""Recognize gene names by their values, to find the rows or columns of a table that hold genes."""

import re
from collections.abc import Iterable, Sequence
from operator import eq

import numpy as np
import pandas as pd

from sinc._genes.columns import GeneColumns
from sinc._genes.composite import split_names, strip_genome_prefix
from sinc._genes.matching import GeneSet
from sinc._genes.vocabulary import is_known_symbol, load_vocabulary, subsample_names
from sinc._utils import Array

_ACCESSION_PATTERN = re.compile(
    r"ENS[A-Z]*[GT]\d{6}|[NX][MR]_\d{6}|FBgn\d{7}|WBGene\d{8}|AT[1-5CM]G\d{5}|[a-z]{3}-(?:mi[rR]|let)-\d"
)
"""Matches the start of an Ensembl, RefSeq, FlyBase, WormBase, TAIR or miRBase name of a gene or a transcript."""
_MIN_SYMBOL_COUNT = 10
"""Fewer names, such as those of the samples C1 to C9, can be mostly symbols by chance."""


def find_gene_names(names: Sequence[str], known_genes: GeneSet | None = None) -> Array:
    """Return whether each of `names`, or a part of it, is an accession, a bundled symbol, or in `known_genes`."""
    return np.fromiter(_iterate_gene_flags(list(names), known_genes), bool)


def holds_gene_names(values: Iterable[object], known_genes: GeneSet | None = None) -> bool:
    """Return whether most of the non-empty `values` are gene names, as `find_gene_names` defines them."""
    names = subsample_names(
        [name for name in map(str.strip, map(str, pd.Series(values, dtype=object).dropna())) if name]
    )
    # Most gene columns pass without the vocabulary, which is slow to load.
    for use_vocabulary in (False, True):
        if 2 * sum(_iterate_gene_flags(names, known_genes, use_vocabulary)) > len(names):
            return True
    return False


def _iterate_gene_flags(names: list[str], known_genes: GeneSet | None, use_vocabulary: bool = True) -> Iterable[bool]:
    """Yield whether each of `names` is a gene name. Symbols that `known_genes` lacks need `use_vocabulary`."""
    aliases = set() if known_genes is None else set(known_genes.aliases.tolist())
    parts = split_names(strip_genome_prefix(names))
    for name, symbol, gene_id in zip(names, parts.symbols, parts.ids, strict=True):
        is_known = bool(gene_id or _ACCESSION_PATTERN.match(name)) or name in aliases or symbol in aliases
        yield is_known or (use_vocabulary and is_known_symbol(symbol))


def count_gene_names(names: Sequence[str], known_genes: GeneSet | None = None) -> int:
    """Estimate how many of `names` are genes, as evidence on whether they label a table's genes or its samples.

    Accessions and `known_genes` always count. Other symbols and Entrez IDs count only if they are many, and most of
    `names`.
    """
    sample = subsample_names(names)
    count = sum(_iterate_gene_flags(sample, known_genes, use_vocabulary=False))
    if known_genes is not None and 2 * count <= len(sample):  # A panel's few genes can be missing from a sample.
        return int(known_genes.match_columns(GeneColumns.from_names(names)).measured.sum()) or count_gene_names(names)
    if 2 * count <= len(sample) >= _MIN_SYMBOL_COUNT:
        if all(map(str.isdecimal, sample)):
            return len(names) * holds_entrez_ids(np.array(sample, float))
        symbol_count = int(find_gene_names(sample).sum())
        count = symbol_count if 2 * symbol_count > len(sample) and symbol_count >= _MIN_SYMBOL_COUNT else count
    return count * len(names) // max(len(sample), 1)


def holds_entrez_ids(numbers: Array) -> bool:
    """Return whether `numbers`, which label rows or columns and can include NaN, are human Entrez IDs."""
    ids = numbers[numbers > 0]
    if len(ids) < _MIN_SYMBOL_COUNT or (ids % 1).any() or len(np.unique(ids)) < 0.9 * len(ids):
        return False
    return load_vocabulary("human").are_entrez_ids([f"{number:.0f}" for number in ids])


def find_entrez_columns(numbers: Array, names: list[str]) -> Array:
    """Return whether each column of `numbers` (genes, columns) holds the Entrez IDs of most of the genes `names`."""
    # Counts repeat and IDs rarely do, so most tables need no vocabulary.
    is_entrez = (np.diff(np.sort(numbers, axis=0), axis=0) == 0).sum(axis=0) <= 0.1 * len(numbers)
    if is_entrez.any():
        vocabulary, parts = load_vocabulary("human"), split_names(names)
        genes = vocabulary.resolve_genes(parts.symbols, parts.ids)
        for column in np.flatnonzero(is_entrez):
            listed = [vocabulary.by_entrez_id.get(f"{number:.0f}") for number in numbers[:, column]]
            is_entrez[column] = 2 * sum(map(eq, listed, genes)) > len(genes)
    return is_entrez
