"""Read the labels of a reference together with their hierarchy."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import anndata as ad
import numpy as np
import pandas as pd

from sinc._io.annotations import LabelColumn
from sinc._io.parent_table import read_parent_table
from sinc._labels.hierarchy import Hierarchy
from sinc._labels.ontology import load_ontology
from sinc._utils import Array, format_names, format_option, log

HierarchySource: TypeAlias = Sequence[str] | Mapping[Any, Any] | pd.DataFrame | Literal["ontology"] | None


def read_labels(adata: ad.AnnData, key: str, unlabelled: Any, source: HierarchySource) -> tuple[LabelColumn, Hierarchy]:
    """Return the labels in `adata.obs[key]`, and their hierarchy from `source`, which is the option `hierarchy`.

    If `source` names coarser columns, an unlabelled sample takes its label from the finest of them that has one.
    """
    column = LabelColumn.from_obs(adata, key, unlabelled)
    if isinstance(source, str) and source == "ontology":
        return column, _build_ontology_hierarchy(adata, column)
    if source is None:
        hierarchy = Hierarchy()
    elif isinstance(source, Mapping | pd.Series | pd.DataFrame):
        is_mapping = isinstance(source, Mapping) or (source.ndim == 1 and source.index.is_unique)
        parents = dict(source.items()) if is_mapping else read_parent_table(source, _list_labels(column))
        hierarchy = Hierarchy.from_mapping(parents)
        if hierarchy.parents and hierarchy.parents.keys().isdisjoint(labels := _list_labels(column)):
            raise ValueError(
                f"{format_option('hierarchy')} has parents for {format_names(hierarchy.parents, 3)}, but none of those "
                f"is a label in the column {key!r}, which has {format_names(labels, 3)}. Map each label to its parent."
            )
    else:
        keys = [key, *([source] if isinstance(source, str) else source)]
        table = pd.DataFrame({name: LabelColumn.from_obs(adata, name, unlabelled).label_strings for name in keys})
        hierarchy = Hierarchy.from_columns(table)
        for level in hierarchy.levels:
            column = _fill_missing_labels(column, table[level].to_numpy())
    terms = _find_terms(adata, column)
    # A few labels, such as "PD" or "VIP", can be a synonym of a term by coincidence, so most labels must have a term.
    return column, replace(hierarchy, terms=terms if 2 * len(terms) > len(_list_labels(column)) else {})


def _list_labels(column: LabelColumn) -> list[str]:
    """Return the labels of `column` that have at least one sample, as strings."""
    return [str(label) for label in column.categories[np.unique(column.codes[column.codes >= 0])]]


def _fill_missing_labels(column: LabelColumn, coarse_labels: Array) -> LabelColumn:
    """Give the unlabelled samples of a `column` of strings their `coarse_labels` (samples,), where these are not ""."""
    rows = np.flatnonzero((column.codes < 0) & (coarse_labels != ""))
    if not len(rows) or column.categories.dtype != object:
        return column
    categories = pd.Index(column.categories).append(pd.Index(coarse_labels[rows])).unique()
    codes = column.codes.copy()
    codes[rows] = categories.get_indexer(coarse_labels[rows])
    colors = column.colors if len(categories) == len(column.categories) else column.colors[:0]
    return replace(column, categories=categories.to_numpy(object), codes=codes, colors=colors)


def _find_terms(adata: ad.AnnData, column: LabelColumn) -> dict[str, str]:
    """Map the labels of `column` to Cell Ontology IDs, omitting those that have none.

    An ID that all samples of a label have in a CELLxGENE column takes precedence over a lookup of the label's name.
    """
    terms = {label: load_ontology().find_term(label) for label in _list_labels(column)}
    for key in adata.obs.columns.intersection(["cell_type_ontology_term_id", f"{column.key}_ontology_term_id"]):
        sample_terms = LabelColumn.from_obs(adata, key).label_strings
        pairs = pd.DataFrame({"label": column.label_strings, "term": sample_terms}).drop_duplicates()
        for label, term in pairs[(pairs != "").all(axis=1)].drop_duplicates("label", keep=False).to_numpy():
            terms[label] = load_ontology().find_term(term) or terms[label]
    return {label: term for label, term in terms.items() if term}


def _build_ontology_hierarchy(adata: ad.AnnData, column: LabelColumn) -> Hierarchy:
    """Build the hierarchy of the labels in `column` from the Cell Ontology, and log the labels that are not in it."""
    terms = _find_terms(adata, column)
    unknown = [label for label in _list_labels(column) if label not in terms]
    if not terms:
        raise ValueError(
            f"None of the labels in {column.key!r} ({format_names(unknown, 3)}) is a Cell Ontology ID, name or exact "
            "synonym. Store their IDs in a column 'cell_type_ontology_term_id', or pass another hierarchy."
        )
    if unknown:
        log.info(f"labels that are not in the Cell Ontology stay classes with no parent: {format_names(unknown, 100)}")
    return load_ontology().build_hierarchy(terms)
