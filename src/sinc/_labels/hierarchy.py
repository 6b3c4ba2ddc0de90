"""A hierarchy of label names, as a user or the Cell Ontology defines it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import combinations, pairwise
from typing import Any, Self

import pandas as pd

from sinc._utils import format_names, format_option


@dataclass(frozen=True)
class Hierarchy:
    """A forest of label names. The constructor raises a ValueError if it has a cycle."""

    parents: dict[str, str] = field(default_factory=dict)
    """The parent of each name that has one."""
    levels: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each coarser column of `obs`, from fine to coarse, the value of each name in that column."""
    terms: dict[str, str] = field(default_factory=dict)
    """The Cell Ontology ID of each label that has one."""

    def __post_init__(self) -> None:
        for name in self.parents:
            self.get_ancestors(name)

    def get_ancestors(self, name: str) -> list[str]:
        """Return the ancestors of `name`, starting with its parent."""
        path = [name]
        while path[-1] in self.parents:
            path.append(self.parents[path[-1]])
            if path[-1] in path[:-1]:
                cycle = " under ".join(map(repr, path[path.index(path[-1]) :]))
                raise ValueError(f"The hierarchy has a cycle: {cycle}. Remove one of those links.")
        return path[1:]

    @classmethod
    def from_mapping(cls, parents: Mapping[Any, Any]) -> Self:
        """Create a hierarchy from a child-to-parent mapping, ignoring parents that are missing, empty or the child."""
        if invalid := [child for child, parent in parents.items() if pd.api.types.is_list_like(parent)]:
            raise ValueError(
                f"{format_option('hierarchy')} must map each child to its one parent, but has a list for "
                f'{format_names(invalid)}. Write it as {{"CD4 T": "T cell", "CD8 T": "T cell"}}.'
            )
        pairs = ((str(child), str(parent)) for child, parent in parents.items() if pd.notna(parent))
        return cls({child: parent for child, parent in pairs if parent not in ("", child)})

    @classmethod
    def from_columns(cls, table: pd.DataFrame) -> Self:
        """Create a hierarchy from a `table` of strings with one row per sample, and "" for missing values.

        The first column holds the labels. The others hold coarser labels, and may be in any order.
        """
        table = table.drop_duplicates()
        level_keys = sorted(table.columns[1:], key=lambda key: -table.loc[table[key] != "", key].nunique())
        table = table[[table.columns[0], *level_keys]]
        levels: dict[str, dict[str, str]] = {key: {} for key in level_keys}
        for finer_key, key in combinations(table.columns, 2):
            for name, value in zip(table[finer_key], table[key], strict=True):
                if name and value and levels[key].setdefault(name, value) != value:
                    raise ValueError(
                        f"{name!r} is under both {levels[key][name]!r} and {value!r} in the column {key!r}, but a "
                        "label can have only one parent. Correct those samples, or give the two types different names."
                    )
        # A name that occurs in several columns is one node. Its parent is the candidate in the finest column.
        candidates: dict[str, tuple[int, str]] = {}
        for row in table.to_numpy():
            for (_, child), (level, parent) in pairwise((level, name) for level, name in enumerate(row) if name):
                if parent != child:
                    candidates[child] = min(candidates.get(child, (level, parent)), (level, parent))
        levels = {key: {value: value for value in table[key] if value} | values for key, values in levels.items()}
        return cls({child: parent for child, (_, parent) in candidates.items()}, levels)
