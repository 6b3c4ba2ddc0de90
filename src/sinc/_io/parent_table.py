"""Read a hierarchy from a table with a child and its parent in each row."""

from collections.abc import Collection

import pandas as pd

from sinc._io.cells import convert_to_cells
from sinc._labels.hierarchy import Hierarchy

PARENT_TABLE_HEADER = ("child", "parent")


def read_parent_table(table: pd.DataFrame | pd.Series, labels: Collection[str]) -> dict[str, str]:
    """Return the parent of each child in `table`. A child with two parents raises a ValueError.

    Unless the header is `PARENT_TABLE_HEADER`, in any order, the children are the column that has most of `labels`,
    and the parents are the next column, or the previous one if there is none.
    """
    cells = convert_to_cells(table).fillna("")
    header = [text.lower() for text in cells.iloc[0]]
    if set(PARENT_TABLE_HEADER) <= set(header):
        cells, (child, parent) = cells.iloc[1:], map(header.index, PARENT_TABLE_HEADER)
    else:
        child = max(cells.columns, key=lambda column: len(set(labels).intersection(cells[column])))
        parent = child + 1 if child + 1 < len(header) else max(child - 1, 0)
    pairs = cells[[child, parent]].set_axis(PARENT_TABLE_HEADER, axis=1)
    return Hierarchy.from_columns(pairs[pairs["child"] != pairs["parent"]]).parents
