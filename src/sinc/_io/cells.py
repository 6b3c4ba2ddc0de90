"""Convert a user's table to the form in which a file is read, so that one set of rules interprets both."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd


def convert_to_cells(table: pd.DataFrame | pd.Series | Mapping[Any, Any]) -> pd.DataFrame:
    """Return `table` as stripped text, with numbered rows and columns, and None in each empty cell.

    A data frame's header becomes the first row and its index the first columns, unless they are the defaults. A mapping
    or a series becomes a column of keys and a column of values.
    """
    if not isinstance(table, pd.DataFrame):
        table = pd.DataFrame(list(table.items()), dtype=object)
    has_header = not isinstance(table.columns, pd.RangeIndex)
    if any(table.index.names) or not pd.api.types.is_integer_dtype(table.index):
        table = table.reset_index(names=[name or "" for name in table.index.names], allow_duplicates=True)
    rows = [table.columns.to_numpy(object)] * has_header + [table.to_numpy(object)]
    return pd.DataFrame(np.vstack(rows)).map(_format_cell).astype(object)


def _format_cell(value: Any) -> str | None:
    """Return `value` as text, or None if it is empty. The items of a list are joined with commas."""
    if pd.api.types.is_list_like(value):
        value = ",".join(map(str, value))
    if pd.isna(value):
        return None
    # pandas stores a column of integers as floats if it has a missing value.
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip() or None
