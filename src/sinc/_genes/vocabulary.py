"""The bundled tables of human and mouse gene names, which translate between symbols, Ensembl IDs and Entrez IDs."""

import lzma
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Literal, get_args

Species = Literal["human", "mouse"]

_SAMPLE_SIZE = 500
"""The approximate number of names that are looked up to classify a list."""
_MIN_PREVIOUS_SYMBOL_LENGTH = 4
"""Shorter previous symbols, such as T, DC, S1 and NA, are more often cell types, samples or missing values."""


class Vocabulary:
    """The gene names of one species. A gene is identified by its current Ensembl ID.

    `symbols` maps each gene to its symbol, and `human_orthologues` to its human orthologue or "". `by_symbol`,
    `by_previous_symbol`, `by_previous_id` and `by_entrez_id` map names to genes.
    """

    def __init__(self, species: Species) -> None:
        text = lzma.decompress(Path(__file__).with_name(f"{species}.tsv.xz").read_bytes()).decode()
        header, *rows = (line.split("\t") for line in text.splitlines())
        # The rows are reversed so that, of several genes with one name, the first in the file takes precedence.
        table = dict(zip(header, zip(*reversed(rows), strict=True), strict=True))
        self.symbols = dict(zip(table["id"], table["symbol"], strict=True))
        self.human_orthologues = dict(zip(table["id"], table.get("human", table["id"]), strict=True))
        self.by_symbol = dict(zip(table["symbol"], table["id"], strict=True))
        self.by_previous_symbol = _index_names(table, "earlier")
        self.by_previous_id = _index_names(table, "earlier_ids")
        self.by_entrez_id = _index_names(table, "entrez")

    def resolve_genes(self, symbols: Sequence[str], ids: Sequence[str], numbers: Sequence[str] = ()) -> list[str]:
        """Return the gene for each pair from `symbols` and Ensembl `ids`, or "" if neither name is known.

        If `numbers`, one for each pair, are Entrez IDs, they resolve the remaining genes.
        """
        by_entrez_id = self.by_entrez_id if self.are_entrez_ids(symbols) else {}

        def resolve_gene(symbol: str, gene_id: str) -> str:
            gene_id = self.by_previous_id.get(gene_id, gene_id)
            if gene_id in self.symbols:
                return self.by_symbol[self.symbols[gene_id]]  # IDs with one symbol are one gene, as they are by name.
            hyphenated = symbol.replace(".", "-")  # R replaces hyphens with dots.
            gene = self.by_symbol.get(symbol) or self.by_symbol.get(hyphenated) or by_entrez_id.get(symbol)
            return gene or self.by_previous_symbol.get(symbol) or self.by_previous_symbol.get(hyphenated, "")

        genes = list(map(resolve_gene, symbols, ids))
        if not self.are_entrez_ids(numbers):
            return genes
        return [gene or self.by_entrez_id.get(number, "") for gene, number in zip(genes, numbers, strict=True)]

    def are_entrez_ids(self, symbols: Sequence[str]) -> bool:
        """Return whether the numeric `symbols` are Entrez IDs, and not the row numbers of a filtered table.

        Up to two thirds of row numbers are valid Entrez IDs, so numbers that are small enough to be row numbers need a
        higher valid fraction.
        """
        numbers = [symbol for symbol in symbols if symbol.isdecimal()]
        valid_fraction = sum(number in self.by_entrez_id for number in numbers) / max(len(numbers), 1)
        if valid_fraction >= 0.95 and len(numbers) >= 30:
            return True
        return valid_fraction >= 0.8 and max(map(int, numbers)) > 100_000


load_vocabulary = cache(Vocabulary)


def _index_names(table: dict[str, tuple[str, ...]], column: str) -> dict[str, str]:
    """Map each "|"-separated name in the optional `column` of `table` to the Ensembl ID of its row."""
    rows = zip(table["id"], table.get(column, ()), strict=False)
    return {name: gene for gene, names in rows if names for name in names.split("|")}


def subsample_names(names: Sequence[str]) -> list[str]:
    """Return all of `names` if they are few, or else about `_SAMPLE_SIZE` evenly spaced ones."""
    return list(names[:: max(1, len(names) // _SAMPLE_SIZE)])


@cache
def _load_uppercase_symbols(species: Species) -> frozenset[str]:
    """Return the current symbols of `species`, and the previous ones that are too long to be common abbreviations."""
    vocabulary = load_vocabulary(species)
    previous = (symbol for symbol in vocabulary.by_previous_symbol if len(symbol) >= _MIN_PREVIOUS_SYMBOL_LENGTH)
    return frozenset(map(str.upper, (*vocabulary.by_symbol, *previous)))


def is_known_symbol(name: str) -> bool:
    """Return whether `name` is a human or mouse symbol, in any letter case, and with dots or hyphens."""
    if not name or name.isdecimal():
        return False
    spellings = {name.upper(), name.upper().replace(".", "-")}
    # Only mouse symbols have lowercase letters, so other names do not load that table.
    species_list: Sequence[Species] = ["human"] if name.isupper() else get_args(Species)
    return any(not spellings.isdisjoint(_load_uppercase_symbols(species)) for species in species_list)


def are_mostly_symbols(names: Sequence[str]) -> bool:
    """Return whether most of the non-empty `names` are human or mouse symbols."""
    sample = subsample_names(list(filter(None, names)))
    return 2 * sum(map(is_known_symbol, sample)) > len(sample)


def infer_species(symbols: Sequence[str], ids: Sequence[str]) -> Species | None:
    """Return a species whose vocabulary resolves over a fifth of the pairs from `symbols` and `ids`, or None."""
    symbols, ids = subsample_names(symbols), subsample_names(ids)
    # Mouse symbols have lowercase letters. Trying the likelier species first usually avoids loading the other's table.
    pairs = zip(symbols, ids, strict=True)
    mouse_count = sum(gene_id.startswith("ENSMUS") or symbol != symbol.upper() for symbol, gene_id in pairs)
    for species in get_args(Species)[:: -1 if 2 * mouse_count > len(symbols) else 1]:
        if 5 * sum(map(bool, load_vocabulary(species).resolve_genes(symbols, ids))) > len(symbols):
            return species
    return None
