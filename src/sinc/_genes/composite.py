"""Split the names that join several identifiers of a gene, such as `NOC2L|26155`, and remove genome prefixes."""

import re
from collections.abc import Collection
from itertools import zip_longest
from typing import NamedTuple

from sinc._genes.vocabulary import are_mostly_symbols, subsample_names

_ENSEMBL_ID = r"(ENS[A-Z]*G\d{6,})(?:\.\d+)?(_PAR_Y)?"
_PLAIN_ID_PATTERN = re.compile(rf"{_ENSEMBL_ID}(?:-\d+)?")
"""Matches an Ensembl gene ID, with any version and any suffix from `var_names_make_unique`."""
_EMBEDDED_ID_PATTERN = re.compile(rf"(?:^|[\W_]+){_ENSEMBL_ID}(?:[\W_]+|$)")
_FIELD_SEPARATOR_PATTERN = re.compile(r" ?\| ?")
_NUMBERED_NAME_PATTERN = re.compile(r"(.+?)[ _.:;(]+(\d+)\)?|(\d+)[ _.:;]+(.+)")
"""Matches a name and a number in either order, such as DepMap's `NOC2L (26155)` or R's `NOC2L.26155`."""
_COMMON_GENOMES = r"(?:GRC[hm]\d\d|hg\d\d|mm\d\d?|human|mouse)(?:\.p\d+|-\d{4}-[A-Z]|-\d\.\d\.\d)?"
_MAX_FEATURES_PER_GENE = 10
"""The maximum mean number of probes or isoforms per gene. A field that repeats more often is not a gene's name."""


class NameParts(NamedTuple):
    """The identifiers in a list of gene names. Each list has one string per name, or "" if the name lacks that part."""

    symbols: list[str]
    """The symbol or, for a name that has neither a symbol nor an Ensembl ID, its number."""
    ids: list[str]
    """The Ensembl ID, without its version."""
    numbers: list[str]
    """The number in a composite name, which can be an Entrez ID."""


def parse_ensembl_id(name: str) -> str:
    """Return `name` without its version and duplicate suffix if it is an Ensembl gene ID, and "" otherwise."""
    match = _PLAIN_ID_PATTERN.fullmatch(name)
    return match[1] + (match[2] or "") if match else ""


def strip_genome_prefix(names: list[str], genomes: Collection[str] = ()) -> list[str]:
    """Remove the prefix that Cell Ranger adds to `names` when it has several genomes: GRCh38_CD4, mm10___Cd4.

    The prefix is one of `genomes`, or the name of a common assembly.
    """
    prefixes = [*map(re.escape, sorted(filter(None, genomes), key=len, reverse=True)), _COMMON_GENOMES]
    pattern = re.compile(rf"^(?:{'|'.join(prefixes)})[_-]+")
    return [pattern.sub("", name) for name in names] if any(map(pattern.match, subsample_names(names))) else names


def split_names(names: list[str]) -> NameParts:
    """Return the symbol, the Ensembl ID and the number in each of `names`. A name that is not composite stays whole."""
    ids = list(map(parse_ensembl_id, names))
    parts = NameParts(["" if gene_id else name for name, gene_id in zip(names, ids, strict=True)], ids, [""] * len(ids))
    # CEL-Seq writes `INS__chr11` for all genes, whereas a few plain symbols are like `RP11-59D5__B.2`.
    if 2 * sum("__" in name.strip("_") for name in names) > len(names):
        parts.symbols[:] = [re.sub(r"(?<=[^\W_])__+", "|", name) for name in parts.symbols]
    fields = {index: _split_fields(name) for index, name in enumerate(parts.symbols) if name and not name.isalnum()}
    fields = {index: items for index, items in fields.items() if len(items) > 1} or _split_numbered_names(names)
    words = {}
    for index, items in fields.items():
        parts.ids[index] = next(filter(None, map(parse_ensembl_id, items)), "")
        parts.numbers[index] = next(filter(str.isdecimal, items), "")
        words[index] = [item for item in items if not item.isdecimal() and not parse_ensembl_id(item)]
    symbols = _select_symbol_field([list(field) for field in zip_longest(*words.values(), fillvalue="")])
    for index, symbol in zip(words, symbols or [""] * len(words), strict=True):
        if parts.ids[index] or symbols:
            # TCGA writes `?|100130426` for a gene that has no symbol.
            parts.symbols[index] = symbol.strip("?") or ("" if parts.ids[index] else parts.numbers[index])
    return parts


def _split_fields(name: str) -> list[str]:
    """Split `name` at each "|", and at any punctuation next to an Ensembl ID."""
    if "ENS" in name:
        name = _EMBEDDED_ID_PATTERN.sub(r"|\1\2|", name)
    return list(filter(None, _FIELD_SEPARATOR_PATTERN.split(name)))


def _split_numbered_names(names: list[str]) -> dict[int, list[str]]:
    """Return the two fields of each of `names` by index, if most are a known symbol and a number. Otherwise return {}.

    The separators also occur within plain names, such as `AL627309.1`, so the whole list must show the pattern.
    """
    matches = [match for match in map(_NUMBERED_NAME_PATTERN.fullmatch, subsample_names(names)) if match]
    if 2 * len(matches) <= len(subsample_names(names)) or not are_mostly_symbols([m[1] or m[4] for m in matches]):
        return {}
    all_matches = enumerate(map(_NUMBERED_NAME_PATTERN.fullmatch, names))
    return {index: list(filter(None, match.groups())) for index, match in all_matches if match}


def _select_symbol_field(fields: list[list[str]]) -> list[str]:
    """Return the one of `fields`, each with one string per name, that holds symbols, or [] if none does.

    For a species that the vocabulary lacks, it is the first field whose values are diverse enough.
    """
    diverse = [field for field in fields if len(set(field)) > len(field) / _MAX_FEATURES_PER_GENE]
    diverse = [field for field in diverse if len(set(field)) > 1 or len(field) == 1]
    if len(fields) == len(diverse) == 1:
        return diverse[0]  # This avoids loading the vocabulary.
    return next(filter(are_mostly_symbols, fields), diverse[0] if diverse else [])
