"""Record problems in the columns of a sample sheet, and raise one when its column is used as labels, batches or groups.

The reader cannot reject such a column, because it may hold only notes. It stores the problems in `uns` instead.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from sinc._utils import format_names

SHEET_PROBLEMS_KEY = "sinc_sheet_doubts"
ColumnProblem = dict[str, Any]
"""`problem` is an error message. It applies while the column has both values of any row of `cells`, of shape (n, 2)."""


def find_misspellings(name: str, column: pd.Series) -> ColumnProblem | None:
    """Return a problem if values of the text `column` differ only in case, word separators or a trailing period."""
    by_key = defaultdict(list)
    for text in column.dropna().unique():
        normalized = unicodedata.normalize("NFKC", text).casefold().rstrip(".")
        by_key[re.sub(r"(?<=[^\W\d_])[-_\s]+(?=[^\W_])", "", normalized)].append(text)
    groups = [spellings for spellings in by_key.values() if len(spellings) > 1]
    if not groups:
        return None
    examples = "; ".join(map(format_names, groups[:5]))
    return {
        "cells": np.array([pair for spellings in groups for pair in combinations(sorted(spellings), 2)], object),
        "problem": f"The sample sheet's column {name!r} has several spellings of what seems to be one value: "
        f"{examples}. Use one spelling for each value or, if the values are distinct, names that differ more.",
    }


def describe_conflicts(name: str, merged: pd.Series) -> ColumnProblem:
    """Return the problem of samples whose rows conflict in the column `name`. `merged` has each one's joined values."""
    return {
        "cells": np.array([(text, text) for text in merged.unique()], object),
        "problem": f"The sample sheet has conflicting rows for {format_names(merged.index)} in the column {name!r}, "
        f"such as {merged.iloc[0]!r}. Give each sample one value in that column.",
    }


def check_sheet_column(uns: Mapping[str, Any], name: str, column: pd.Series) -> None:
    """Raise the problem that `uns` records for the column `name` as a ValueError, unless `column` was corrected."""
    if (problem := uns.get(SHEET_PROBLEMS_KEY, {}).get(name)) is not None:
        values = set(column.dropna().unique())
        if any(values.issuperset(pair) for pair in np.asarray(problem["cells"])):
            raise ValueError(problem["problem"])
