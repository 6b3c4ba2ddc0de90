"""Read the gene names of a matrix's columns, and match them to the genes of a reference."""

from sinc._genes.columns import MAX_GENES, SUMMARY_ROWS, GeneColumns, make_width_error
from sinc._genes.matching import GeneMatch, GeneSet
from sinc._genes.recognition import (
    count_gene_names,
    find_entrez_columns,
    find_gene_names,
    holds_entrez_ids,
    holds_gene_names,
)

__all__ = [
    "MAX_GENES",
    "SUMMARY_ROWS",
    "GeneColumns",
    "GeneMatch",
    "GeneSet",
    "count_gene_names",
    "find_entrez_columns",
    "find_gene_names",
    "holds_entrez_ids",
    "holds_gene_names",
    "make_width_error",
]
