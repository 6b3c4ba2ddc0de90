"""Match the columns of a matrix to the genes of a reference."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sinc._genes.columns import MAX_GENES, GeneColumns, is_default_index, make_width_error
from sinc._genes.composite import split_names
from sinc._genes.vocabulary import infer_species, load_vocabulary
from sinc._utils import Array, format_names, format_option

MATCH_METHODS = ("unmatched", "Ensembl ID", "name", "vocabulary", "orthologue", "letter case")
_MIN_SHARED_GENES = 10
"""A study that shares fewer genes with the other studies uses another type of gene name."""


@dataclass(frozen=True)
class GeneMatch:
    """The assignment of a matrix's columns to the genes of a `GeneSet`."""

    targets: Array
    """For each column, the index of its gene, or -1. Columns with the same target are summed."""
    measured: Array
    """For each gene, whether a column is assigned to it."""
    methods: Array
    """For each gene, the index in `MATCH_METHODS` of the method that matched it."""


@dataclass(frozen=True)
class GeneSet:
    """The genes of a reference, sorted by name so that the order of its columns has no effect."""

    names: Array
    var_names: Array
    """The name of each gene in the reference's `var_names`."""
    aliases: Array
    """All symbols, IDs and `var_names` of the genes, sorted."""
    alias_genes: Array
    """The gene index of each alias."""

    @classmethod
    def from_columns(cls, columns: GeneColumns) -> "GeneSet":
        """Create one gene for each distinct name among the usable `columns`."""
        column_names, usable = columns.original_names, np.flatnonzero(columns.is_usable).tolist()
        names = sorted({column_names[column] for column in usable})
        if not names:
            raise ValueError("The matrix has no genes. Check the step that selected or filtered them.")
        if len(usable) > MAX_GENES:
            raise make_width_error(len(usable))
        alias_lists = [columns.ids, columns.symbols]
        # Row numbers are aliases only if the columns have no other names, so that they are called "column 0 of 5".
        if not is_default_index(columns.var_names) or names[0].startswith("column "):
            alias_lists.insert(0, columns.var_names)
        gene_indices = {name: index for index, name in enumerate(names)}
        genes = {aliases[i]: gene_indices[column_names[i]] for aliases in alias_lists for i in usable if aliases[i]}
        first_columns = {column_names[column]: column for column in reversed(usable)}
        var_names = np.array([columns.var_names[first_columns[name]] for name in names], object)
        aliases = np.array(sorted(genes), object)
        return cls(np.array(names, object), var_names, aliases, np.array([genes[alias] for alias in aliases], np.int32))

    @classmethod
    def from_column_count(cls, column_count: int) -> "GeneSet":
        """Create one gene for each column of a matrix without names. A gene's name is its index."""
        return cls(*[np.arange(column_count)] * 4)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def species(self) -> str:
        """The species of most genes according to their Ensembl IDs: "human", "mouse" or "unknown"."""
        prefix_counts = Counter(alias.rstrip("0123456789") for alias in self.aliases)
        prefixes = {"human": "ENSG", "mouse": "ENSMUSG"}
        return next((name for name, prefix in prefixes.items() if 2 * prefix_counts[prefix] > len(self)), "unknown")

    def select_genes(self, is_kept: Array) -> "GeneSet":
        """Return the genes for which `is_kept` (genes,) is True."""
        is_alias_kept = is_kept[self.alias_genes]
        alias_genes = (np.cumsum(is_kept) - 1).astype(np.int32)[self.alias_genes[is_alias_kept]]
        return GeneSet(self.names[is_kept], self.var_names[is_kept], self.aliases[is_alias_kept], alias_genes)

    def match_columns(self, columns: GeneColumns) -> GeneMatch:
        """Match `columns` to the genes by Ensembl ID, symbol, `var_names`, punctuation, vocabulary and letter case.

        Each step matches only the columns that the previous steps left unmatched.
        """
        genes = dict(zip(self.aliases.tolist(), self.alias_genes.tolist(), strict=True))
        names = columns.original_names
        by_id, by_symbol, by_name, by_var_name = (
            np.where(columns.is_usable, np.array([genes.get(alias, -1) for alias in aliases], int), -1)
            for aliases in (columns.ids, columns.symbols, names, columns.var_names)
        )
        exact = np.where(by_id >= 0, by_id, np.where(by_symbol >= 0, by_symbol, by_name))
        # Numeric `var_names` are Entrez IDs, or the row numbers of a filtered table, which contradict the symbols.
        is_consistent = (exact == by_var_name)[(exact >= 0) & (by_var_name >= 0)]
        if not is_default_index(columns.var_names) and 2 * is_consistent.sum() >= len(is_consistent):
            exact = np.where((exact < 0) & ~np.isin(by_var_name, exact), by_var_name, exact)
        # R's `read.table` converts HLA-DRA to HLA.DRA, and Seurat does the reverse.
        by_punctuation = self._match_normalized(exact, columns, names, lambda name: name.replace(".", "-"))
        by_vocabulary, vocabulary_method = self._match_by_vocabulary(by_punctuation, columns)
        targets = self._match_normalized(by_vocabulary, columns, names, lambda name: name.replace(".", "-").upper())
        steps = {"Ensembl ID": by_id, "name": by_punctuation, vocabulary_method: by_vocabulary, "letter case": targets}
        methods = np.select(list(map(self._find_matched_genes, steps.values())), list(map(MATCH_METHODS.index, steps)))
        return GeneMatch(targets, methods > 0, methods)

    def _match_by_vocabulary(self, targets: Array, columns: GeneColumns) -> tuple[Array, str]:
        """Extend `targets` with the unmatched `columns` and genes that the bundled vocabulary resolves to one gene.

        Also return the match method, which is "orthologue" if the species differ.
        """
        unmatched_columns = np.flatnonzero(columns.is_usable & (targets < 0))
        unmatched_genes = np.flatnonzero(~self._find_matched_genes(targets)).tolist()
        if not len(unmatched_columns) or not unmatched_genes:
            return targets, "vocabulary"
        ids = np.full(len(self), "", object)
        is_id = np.array([alias.startswith("ENS") for alias in self.aliases.tolist()])
        ids[self.alias_genes[is_id][::-1]] = self.aliases[is_id][::-1]  # An ID without a version sorts first, and wins.
        gene_names = self.names.tolist(), ids.tolist()
        reference_species, query_species = infer_species(*gene_names), columns.species
        if reference_species is None or query_species is None:
            return targets, "vocabulary"
        reference, query = load_vocabulary(reference_species), load_vocabulary(query_species)
        gene_ids = reference.resolve_genes(*gene_names, split_names(self.var_names.tolist()).numbers)
        column_ids = columns.current_ids
        if reference_species != query_species:
            gene_ids = [reference.human_orthologues.get(gene_id, "") for gene_id in gene_ids]
            column_ids = [query.human_orthologues.get(gene_id, "") for gene_id in column_ids]
        # If two genes resolve to one ID, the last one wins, so those with a current symbol are sorted last.
        unmatched_genes.sort(key=lambda gene: self.names[gene] in reference.by_symbol)
        genes = {gene_ids[gene]: gene for gene in unmatched_genes if gene_ids[gene]}
        targets = targets.copy()
        targets[unmatched_columns] = [genes.get(column_ids[column], -1) for column in unmatched_columns.tolist()]
        return targets, "vocabulary" if reference_species == query_species else "orthologue"

    def _match_normalized(
        self, targets: Array, columns: GeneColumns, names: list[str], normalize: Callable[[str], str]
    ) -> Array:
        """Extend `targets` with the unmatched `columns` and genes whose names are equal after `normalize`.

        `names` has one name per column. A normalized name must come from only one name on each side.
        """
        unmatched_columns = np.flatnonzero(columns.is_usable & (targets < 0)).tolist()
        unmatched_genes = np.flatnonzero(~self._find_matched_genes(targets)).tolist()
        genes: dict[str, int] = {}
        for gene in unmatched_genes:
            key = normalize(self.names[gene])
            genes[key] = -1 if key in genes else gene
        keys = {column: key for column in unmatched_columns if (key := normalize(names[column])) in genes}
        name_counts = Counter(map(normalize, {names[column] for column in keys}))
        targets = targets.copy()
        for column, key in keys.items():
            if name_counts[key] == 1:
                targets[column] = genes[key]
        return targets

    def _find_matched_genes(self, targets: Array) -> Array:
        """Return whether each gene's index occurs in `targets`."""
        return np.bincount(targets[targets >= 0], minlength=len(self)) > 0


def build_union_var(studies: Mapping[str, GeneColumns]) -> pd.DataFrame:
    """Return a `var` table with one row for each gene of any of the named `studies`, and its Ensembl ID if known."""
    ids: dict[str, str] = {}
    # Studies that have both symbols and IDs come first, because they link the studies that have only one of them.
    for study, columns in sorted(studies.items(), key=lambda item: not (any(item[1].ids) and any(item[1].symbols))):
        names = columns.original_names
        if ids:
            genes = GeneSet.from_columns(GeneColumns.from_var(_build_var(ids)))
            targets = genes.match_columns(columns).targets
            if (shared_count := np.sum(targets >= 0)) < min(_MIN_SHARED_GENES, columns.is_usable.sum()):
                raise ValueError(
                    f"The study {study!r} shares {shared_count} genes with the previous studies. Its names are like "
                    f"{format_names(names[:3])}, and theirs like {format_names(genes.names[:3])}. Pass a var column "
                    f"with the same type of name as {format_option('gene_key')}."
                )
            names = [name if gene < 0 else genes.var_names[gene] for name, gene in zip(names, targets, strict=True)]
        for column in np.flatnonzero(columns.is_usable):
            ids[names[column]] = ids.get(names[column]) or columns.ids[column]
    return _build_var(ids)


def _build_var(ids: dict[str, str]) -> pd.DataFrame:
    """Return a table indexed by the gene names in `ids`, with their Ensembl IDs in "gene_ids" unless all are ""."""
    var = pd.DataFrame({"gene_ids": pd.Series(ids, dtype=object)})
    return var if any(ids.values()) else var[[]]
