"""Derive sample names from file paths, and match them to a sample sheet that spells them differently."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

import pandas as pd

from sinc._utils import format_names

_EXTENSIONS = (
    "gz|txt|tsv|csv|tab|xlsx|out|sf|results|genes|isoforms|rsem|star|salmon|kallisto|htseq|featurecounts|counts?"
    "|bam|sam|cram|sorted|markdup|dedup|rna_seq|augmented_star_gene_counts|star_gene_counts|mirnas|quantification"
)
_OUTPUTS = r"(?:[._-]?(?:ReadsPerGene|Aligned\.(?:sortedByCoord|out))|(?:^|[._-])(?:quant|abundance|accepted_hits))"
"""The fixed output names of STAR, salmon, kallisto and TopHat, which follow any prefix that the user chose."""
FILE_SUFFIX_PATTERN = re.compile(rf"{_OUTPUTS}?(?:\.(?:{_EXTENSIONS}))+$", re.IGNORECASE)
"""Matches the suffix that an aligner or a counting tool gives to a file name."""
_GENERIC_STEM_PATTERN = re.compile(r"(?:(?:raw|read|gene|feature)_?)?counts?|htseq|genes", re.IGNORECASE)
_MAX_PARENT_LEVELS = 3
"""The number of parent directories that can name a sample, as in S1/star/pass2/ReadsPerGene.out.tab."""


class SampleNames(NamedTuple):
    """The names of the samples, and the paths from which a sample sheet could have derived other names."""

    names: pd.Index
    paths: Sequence[Sequence[str]] = ()
    """For each sample, its file and then any BAM path or header of its counts. Empty if no sample has a path."""

    def list_aliases(self) -> list[list[str]]:
        """Return each sample's name, then its path suffixes, file stems and directories that no other sample has."""
        aliases = [[*_list_path_suffixes(paths), *_list_candidate_names(paths)] for paths in self.paths]
        return self._drop_shared(aliases) if self.paths else [[name] for name in self.names]

    def list_abbreviations(self) -> list[list[str]]:
        """Return each sample's name, then its unique prefixes, longest first, such as S1 for S1_L001_counts.

        A prefix can also start after the words that all names share, or after a GEO accession. The result is empty
        unless the names come from paths.
        """
        if not self.paths:
            return []
        split_names = [re.split(r"[._-]", name) for name in self.names]
        shared_count = next((n for n, words in enumerate(zip(*split_names, strict=False)) if len(set(words)) > 1), 0)
        prefixes = []
        for words in split_names:
            starts = sorted({0, shared_count, int(words[0].startswith("GSM"))})
            prefixes.append(["_".join(words[start:end]) for start in starts for end in range(len(words), start, -1)])
        return self._drop_shared(prefixes)

    def _drop_shared(self, aliases: list[list[str]]) -> list[list[str]]:
        """Return each sample's name, followed by those of its `aliases` that no other sample has."""
        uses = Counter(alias for row in aliases for alias in set(row))
        return [[name, *(a for a in row if uses[a] == 1)] for name, row in zip(self.names, aliases, strict=True)]


def derive_names_from_header(header: pd.Index) -> SampleNames:
    """Use the names in `header`. If all are file paths, as featureCounts writes them, shorten them to unique stems."""
    if not all(map(FILE_SUFFIX_PATTERN.search, header)):
        return SampleNames(header)
    paths = [[name] for name in header]
    names = _select_distinct_names(paths)
    return SampleNames(names if names.is_unique else header, paths)


def derive_names_from_paths(paths: Sequence[Sequence[str]]) -> SampleNames:
    """Name each sample after its `paths`, the first of which is its file. A duplicate name raises a ValueError."""
    names = _select_distinct_names(paths)
    if not names.is_unique:
        duplicate = names[names.duplicated()][0]
        raise make_duplicate_error(duplicate, (paths[index][0] for index in names.get_indexer_for([duplicate])))
    return SampleNames(names, paths)


def make_duplicate_error(name: str, files: Iterable[object]) -> ValueError:
    """Return the error for several `files` that give the same sample `name`."""
    return ValueError(f"Several files give the sample name {name!r}: {format_names(files)}. Pass one, or rename them.")


def get_sample_stem(file_name: str) -> str:
    """Return `file_name` without the tool's suffix, or an empty string if only a word such as "counts" remains."""
    stem = FILE_SUFFIX_PATTERN.sub("", file_name)
    return "" if _GENERIC_STEM_PATTERN.fullmatch(stem) else stem


def make_cosmx_names(fovs: Iterable[object], cell_ids: Iterable[object]) -> pd.Index:
    """Return `<cell_ID>_<fov>` for each CosMx cell, as squidpy does. `cell_ids` restart in each field of view."""
    return pd.Index([f"{cell_id}_{fov}" for fov, cell_id in zip(fovs, cell_ids, strict=True)], dtype=object)


def _split_path(path: str) -> tuple[str, ...]:
    """Return the components of a POSIX or Windows `path`."""
    return PurePosixPath(path.replace("\\", "/")).parts or ("",)


def _list_candidate_names(paths: Sequence[str]) -> list[str]:
    """Return the file stems of one sample's `paths`, and then their parent directories, nearest first."""
    stems = [get_sample_stem(_split_path(path)[-1]) for path in paths]
    directories = [directory for path in paths for directory in _split_path(path)[-2::-1][:_MAX_PARENT_LEVELS]]
    return [name for name in (*stems, *directories) if name.strip("/.")] or [paths[0]]


def _select_distinct_names(paths: Sequence[Sequence[str]]) -> pd.Index:
    """Return the stems of the samples' `paths` or, if those are all equal, the nearest directories that differ."""
    levels = list(zip(*map(_list_candidate_names, paths), strict=False))
    return pd.Index(next((level for level in levels if len(set(level)) > 1), levels[0]), dtype=object)


def _list_path_suffixes(paths: Sequence[str]) -> list[str]:
    """Return each trailing part of `paths`: a/b/c, b/c and c for a/b/c."""
    return ["/".join(parts[start:]) for parts in map(_split_path, paths) for start in range(len(parts))]


def _normalize_name(name: str) -> str:
    """Fold the case of `name`, unify its word separators, and drop a number's leading zeros, as spreadsheets do."""
    name = re.sub(r"(?<=\w)[-_. ](?=\w)", ".", unicodedata.normalize("NFKC", name).casefold())
    return name.lstrip("0") if name.isdigit() else name


def _normalize_r_name(name: str) -> str:
    """Normalize `name` after applying R's `make.names`, which `read.table` applies to a header."""
    name = re.sub(r"[^\w.]", ".", name)
    return _normalize_name(name if re.match(r"[^\W\d_]|\.(?!\d)", name) else f"X{name}")


_NORMALIZERS: tuple[tuple[Callable[[str], str], Callable[[str], str]], ...] = (
    (str, str),
    (_normalize_name, _normalize_name),
    (_normalize_name, _normalize_r_name),
    (_normalize_r_name, _normalize_name),
    (_normalize_name, lambda path: _normalize_name(_list_candidate_names([path])[0])),
)
"""Pairs of functions for a sample's alias and for a name in the sheet, from the strictest comparison to the loosest.

R's rule is never applied to both sides, because it makes CD4+ and CD4- equal.
"""


def match_names(aliases: Sequence[Sequence[str]], sheet_names: Iterable[str]) -> dict[int, str]:
    """Map the index of each sample to the one of `sheet_names` that matches its `aliases`, if that is one to one."""
    matches: dict[int, str] = {}
    unclaimed = set(sheet_names)
    for normalize_alias, normalize_sheet_name in _NORMALIZERS:
        if len(matches) == len(aliases):
            break
        keys = {name: normalize_sheet_name(name) for name in unclaimed}
        key_counts = Counter(keys.values())
        names_by_key = {key: name for name, key in keys.items() if key_counts[key] == 1}
        candidates = {}
        for sample, row in enumerate(aliases):
            if sample not in matches and (hits := [key for key in map(normalize_alias, row) if key in names_by_key]):
                candidates[sample] = names_by_key[hits[0]]
        claim_counts = Counter(candidates.values())
        matches |= {sample: name for sample, name in candidates.items() if claim_counts[name] == 1}
        unclaimed -= claim_counts.keys()
    return matches
