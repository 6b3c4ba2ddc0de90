"""Determine the columns and the direction of a table that renames the genes of a query."""

from itertools import permutations

import numpy as np
import pandas as pd

from sinc._genes.columns import GeneColumns
from sinc._genes.matching import GeneSet
from sinc._utils import format_option


def select_gene_map(table: pd.DataFrame, query: GeneColumns, genes: GeneSet) -> dict[str, str]:
    """Return the mapping, between two text columns of `table`, that renames most of `query` to the reference's `genes`.

    Of equally good pairs of columns, the first is used. A name with several targets gets one that is in `genes`.
    """
    if table.shape[1] < 2:
        raise ValueError(f"{format_option('gene_map')} needs a column of query genes and one of reference genes.")
    query_names, aliases = {*query.var_names, *query.symbols, *query.ids}, set(genes.aliases.tolist())
    columns = [column.fillna("") for _, column in table.items()]
    is_source = [column.isin(query_names - {""}).to_numpy() for column in columns]
    # The reference's own name for a gene outranks one that matches through the vocabulary.
    target_scores = [
        column.isin(aliases).to_numpy(int) + (genes.match_columns(GeneColumns.from_names(column)).targets >= 0)
        for column in columns
    ]
    pairs = permutations(range(len(columns)), 2)
    source, target = max(pairs, key=lambda pair: target_scores[pair[1]][is_source[pair[0]]].sum())
    rows = np.argsort(target_scores[target], kind="stable")
    return {
        old: new for old, new in zip(columns[source].iloc[rows], columns[target].iloc[rows], strict=True) if old and new
    }
