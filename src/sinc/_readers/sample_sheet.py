"""Read a sample sheet, and join it to the samples by name."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import anndata as ad
import numpy as np
import pandas as pd

from sinc._io.sheet_problems import SHEET_PROBLEMS_KEY, ColumnProblem, describe_conflicts, find_misspellings
from sinc._readers import sample_names
from sinc._readers.parsed_table import ID_HEADER_PATTERN, parse_table
from sinc._readers.raw_table import QUOTE_MARKER, RawTable, read_raw_tables
from sinc._readers.sample_names import FILE_SUFFIX_PATTERN, SampleNames, match_names
from sinc._utils import format_names, log

SheetSource: TypeAlias = pd.DataFrame | str | os.PathLike[str]

_MISSING_VALUES = ("NA", "N/A", "n/a", "#N/A", "NaN", "")
_MAX_INSPECTED_NAMES = 200
"""The number of names that decide what a column holds. A sheet must list every sample, so the first few suffice."""
_SAMPLE_HEADER_PATTERN = re.compile(r"sample(?:[ _.]?(?:id|name))?|names?", re.IGNORECASE)
_PATH_HEADER_PATTERN = re.compile(r"file|path|folder|dir|bam", re.IGNORECASE)


class _KeyColumn(NamedTuple):
    """A column of the sheet, as a candidate for the key of the join."""

    tab: str
    position: int
    names: pd.Series
    matches: dict[int, str]
    """The name in this column of each sample that it lists, by sample index."""
    score: tuple[int, ...]
    """The column with the largest score is the key."""


class SampleSheet(NamedTuple):
    """The tables of a sample sheet, by tab name. There are none if the user gave no sheet."""

    tabs: dict[str, pd.DataFrame]
    is_from_file: bool = False
    """The cells of a file are all text, and are checked for inconsistent spelling."""

    def compute_listed_fraction(self, names: Sequence[str]) -> float:
        """Return the fraction of `names` that the best-matching column lists."""
        samples = pd.Index(names[:_MAX_INSPECTED_NAMES], dtype=object).unique()
        if not self.tabs or samples.empty:
            return 0
        return len(self._rank_columns(sample_names.derive_names_from_header(samples))[0].matches) / len(samples)

    def join_to(self, adata: ad.AnnData, samples: SampleNames) -> ad.AnnData:
        """Add the sheet's columns to `adata.obs`, rename its `samples` as the sheet does, and return `adata`.

        Columns with conflicting rows or inconsistent spelling are recorded in `adata.uns`.
        """
        if not self.tabs:
            return adata
        key, table = self._select_key_column(samples)
        sheet_names = [key.matches[sample] for sample in range(adata.n_obs)]
        row_mask = key.names.isin(sheet_names).to_numpy()
        columns = [position for position, name in enumerate(table.columns) if name != "" and position != key.position]
        rows = table.iloc[row_mask, columns].set_axis(pd.Index(key.names[row_mask], dtype=object).rename(None))
        rows, problems = _merge_duplicate_rows(rows.rename(columns=str))
        rows = rows.loc[sheet_names]

        header = str(key.names.name)
        if samples.paths and (_PATH_HEADER_PATTERN.search(header) or all(map(FILE_SUFFIX_PATTERN.search, sheet_names))):
            rows = _index_by_sample(rows.assign(**{header or "file": sheet_names}), samples.names)
        if len(renamed := np.flatnonzero(rows.index != samples.names)):
            old_name, new_name = samples.names[renamed[0]], rows.index[renamed[0]]
            log.info(f"renamed the samples as in the sample sheet, such as {old_name!r} to {new_name!r}")
            adata.obs_names = rows.index
        for name, column in rows.items():
            adata.obs[name] = (column if pd.api.types.is_numeric_dtype(column) else column.astype("category")).array
            if self.is_from_file and name not in problems and (problem := find_misspellings(name, column)):
                problems[name] = problem
        if problems:
            adata.uns[SHEET_PROBLEMS_KEY] = adata.uns.get(SHEET_PROBLEMS_KEY, {}) | problems
        return adata

    def _select_key_column(self, samples: SampleNames) -> tuple[_KeyColumn, pd.DataFrame]:
        """Return the best column and its table. Raise if it lacks one of `samples`, or ties with another tab's."""
        tabs, (best, *others) = self.tabs, self._rank_columns(samples)
        if self.is_from_file and len(best.matches) < len(samples.names):
            # A first row that lists a sample is not a header.
            headerless = SampleSheet({tab: _demote_header(table) for tab, table in tabs.items()})
            if len((ranking := headerless._rank_columns(samples))[0].matches) > len(best.matches):
                tabs, (best, *others) = headerless.tabs, ranking
                log.info(f"the sample sheet has no header: named its columns {format_names(tabs[best.tab].columns)}")
        if missing := [name for sample, name in enumerate(samples.names) if sample not in best.matches]:
            raise ValueError(
                f"The sample sheet has no row for {format_names(missing)}, or several with similar names. It lists "
                f"{format_names(best.names.dropna(), 3)}. Add the missing samples, or remove them from the counts."
            )
        if tied_tabs := {other.tab for other in others if other.score == best.score} - {best.tab}:
            names = format_names([best.tab, *sorted(tied_tabs)])
            raise ValueError(f"Several tabs of the sample sheet list the samples: {names}. Save one as its own file.")
        header = tabs[best.tab].columns
        if self.is_from_file and (duplicates := sorted(set(header[header.duplicated()]) - {""})):
            raise ValueError(f"The sample sheet has several columns called {format_names(duplicates)}. Rename them.")
        return best, tabs[best.tab]

    def _rank_columns(self, samples: SampleNames) -> list[_KeyColumn]:
        """Match `samples` to each column of each tab, and return the columns in descending order of score."""
        columns = [
            (tab, position, column.astype(object).map(str, na_action="ignore").replace("", None))
            for tab, table in self.tabs.items()
            for position, (_, column) in enumerate(table.items())
        ]
        # Inexact matching is slow for a million cells, and unnecessary if one column has every name.
        is_inexact = not any(samples.names.isin(names).all() for _, _, names in columns)
        aliases, abbreviations = (samples.list_aliases(), samples.list_abbreviations()) if is_inexact else ([], [])
        candidates = []
        for tab, position, names in columns:
            exact = {int(sample): samples.names[sample] for sample in np.flatnonzero(samples.names.isin(names))}
            unabbreviated = matches = exact
            if is_inexact and _can_identify_samples(names, position):
                unabbreviated = exact | match_names(aliases, names.dropna())
                matches = unabbreviated or match_names(abbreviations, names.dropna())
            # The strictness of the matches outranks their number, so a sample that the correct column lacks is an
            # error and does not select another column. An unnamed column loses ties, as it may hold row numbers.
            score = (bool(exact), bool(unabbreviated), len(matches), len(exact), names.name != "")
            candidates.append(_KeyColumn(tab, position, names, matches, score))
        return sorted(candidates, key=lambda candidate: candidate.score, reverse=True)


def read_sample_sheet(source: SheetSource | None, counts: RawTable | None = None) -> SampleSheet:
    """Read the file or data frame `source`. The tab of `counts` is skipped if it is in the same workbook."""
    if source is None:
        return SampleSheet({})
    if isinstance(source, pd.DataFrame):
        is_unnamed = source.index.name is None or source.index.name in source.columns
        return SampleSheet({"": _add_cosmx_names(source.reset_index(names="" if is_unnamed else None))})
    path = Path(source).expanduser()
    raw_tables = read_raw_tables(path)
    if counts is not None and len(raw_tables) > 1 and path.samefile(counts.path):
        raw_tables = [raw_table for raw_table in raw_tables if raw_table.tab != counts.tab]
    tabs, errors = {}, []
    for raw_table in raw_tables:
        try:
            tabs[raw_table.tab] = _add_cosmx_names(_parse_tab(raw_table))
        except ValueError as error:  # A tab of notes need not be a table.
            errors.append(error)
    if not tabs:
        raise errors[0]
    return SampleSheet(tabs, is_from_file=True)


def _parse_tab(raw_table: RawTable) -> pd.DataFrame:
    """Return the rows of `raw_table` as text, with its header as the column names."""
    table = parse_table(raw_table, as_text=True)
    return table.cells.map(_clean_cell, na_action="ignore").astype(object).set_axis(table.header, axis=1)


def _demote_header(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with its header as the first row, and with columns named "column_1" and so on."""
    rows = np.vstack([list(map(_clean_cell, table.columns)), table.to_numpy()])
    return pd.DataFrame(rows, columns=[f"column_{index + 1}" for index in range(table.shape[1])])


def _clean_cell(cell: str) -> str | None:
    """Strip `cell`, and replace non-breaking spaces. As in R, an unquoted NA is missing and a quoted one is text."""
    text = cell.replace("\u00a0", " ").strip()
    return None if text in _MISSING_VALUES else text.replace(QUOTE_MARKER, "")


def _add_cosmx_names(table: pd.DataFrame) -> pd.DataFrame:
    """If `table` is CosMx metadata, which identifies a cell by two columns, append an unnamed column of cell names."""
    if {"fov", "cell_ID"} <= set(table.columns):
        names = sample_names.make_cosmx_names(table["fov"], table["cell_ID"])
        table.insert(table.shape[1], "", names, allow_duplicates=True)
    return table


def _can_identify_samples(column: pd.Series, position: int) -> bool:
    """Return False if `column` holds measurements, row numbers or classes, which can resemble names by chance.

    Repeated values count as classes, except at `position` 0 or under a header such as "sample".
    """
    values = column.dropna().astype(str)
    if values.head(_MAX_INSPECTED_NAMES).str.fullmatch(r"-?\d+\.\d+").all():
        return False
    if column.name == "" and values.str.isdigit().all() and not values.str.startswith("0").iloc[1:].any():
        return False
    return values.is_unique or position == 0 or bool(ID_HEADER_PATTERN.fullmatch(str(column.name)))


def _merge_duplicate_rows(rows: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, ColumnProblem]]:
    """Merge the `rows` that have the same index, such as the lanes of a sample.

    Values that conflict are joined with " | ", and their column is returned as a problem. Rows that conflict in every
    column raise a ValueError.
    """
    if rows.index.is_unique:
        return rows, {}
    by_sample = rows.groupby(level=0, sort=False)
    has_conflict = by_sample.nunique() > 1
    if rows.shape[1] and len(samples := has_conflict.index[has_conflict.all(axis=1)]):
        raise ValueError(f"The sample sheet has conflicting rows for {format_names(samples)}. Keep one row for each.")
    merged = by_sample.first()
    problems = {}
    for name in has_conflict.columns[has_conflict.any()]:
        merged[name] = by_sample[name].agg(lambda cells: " | ".join(map(str, cells.dropna().unique())) or None)
        problems[name] = describe_conflicts(name, merged.loc[has_conflict[name], name])
    return merged, problems


def _index_by_sample(rows: pd.DataFrame, default_names: pd.Index) -> pd.DataFrame:
    """Index `rows`, which were matched by file, by a column such as GDC's "Sample ID", or else by `default_names`."""
    for name, column in rows.items():
        if _SAMPLE_HEADER_PATTERN.fullmatch(name) and column.notna().all() and column.is_unique:
            return rows.drop(columns=name).set_axis(pd.Index(column.map(str).tolist(), dtype=object))
    return rows.set_axis(default_names)
