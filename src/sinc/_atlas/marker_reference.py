"""Build a reference from the cells of a query that clearly match a list of markers."""

from collections.abc import Callable, Collection, Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData

from sinc._atlas.marker_scoring import UNCLEAR, find_seed_cells
from sinc._atlas.marker_table import read_marker_table
from sinc._counts.sparse import count_detected_genes
from sinc._genes import GeneColumns, GeneSet
from sinc._io.cells import convert_to_cells
from sinc._io.counts import CountReader, CountSource
from sinc._utils import Array, Sparse, format_names, log

Markers: TypeAlias = Mapping[str, Collection[str]] | pd.DataFrame

UNASSIGNED = "unassigned"
_MIN_CELLS = 100
_MAX_CELLS = 10_000
CellSampler = Callable[[CountReader, int], Sparse]
"""A function that reads at most the given number of cells from throughout a query."""


def read_nonempty_cells(query: CountSource, genes: GeneSet, max_count: int, read_sample: CellSampler) -> Sparse:
    """Read `genes` in at most `max_count` cells of `query` with `read_sample`, and drop those without counts."""
    cells = read_sample(query.read_as_genes(genes), max_count)
    return cells[np.flatnonzero(count_detected_genes(cells))]


def build_marker_reference(query: CountSource, markers: Markers, read_sample: CellSampler) -> AnnData:
    """Return the cells that clearly match one list of `markers`, or none, with that name in `obs["cell_type"]`."""
    genes = GeneSet.from_columns(query.columns)
    if isinstance(markers, pd.DataFrame):
        markers = read_marker_table(convert_to_cells(markers), genes)
        log.info(f"read the markers of {len(markers):,} types: {format_names(markers)}")
    marker_indices = _match_markers(genes, markers)
    cells = read_nonempty_cells(query, genes, _MAX_CELLS, read_sample)
    if (cell_count := cells.shape[0]) < _MIN_CELLS:
        raise ValueError(f"Markers need {_MIN_CELLS} cells to learn from, and there are {cell_count}. Name a tissue.")
    classes = find_seed_cells(cells, list(marker_indices.values()))
    rows = np.flatnonzero(classes != UNCLEAR)
    labels = pd.Categorical.from_codes(classes[rows], [*marker_indices, UNASSIGNED])
    if absent := [name for name in marker_indices if name not in labels]:
        log.info(f"no cells clearly match {format_names(absent, 20)}")
    if labels.unique().size < 2:
        matched = f"only {format_names(labels.unique())}" if len(rows) else "no cells"
        raise ValueError(f"The markers pick out {matched}, so there is nothing to tell apart. Check that they suit it.")
    obs = pd.DataFrame({"cell_type": labels}, [f"seed {row}" for row in rows])
    return AnnData(cells[rows], obs=obs, var=pd.DataFrame(index=genes.names))


def _match_markers(genes: GeneSet, markers: Mapping[str, Collection[str]]) -> dict[str, Array]:
    """Return the index in `genes` of each marker, or -1, for each type that has at least one marker there."""
    if not isinstance(markers, Mapping) or UNASSIGNED in markers:
        raise ValueError(f'markers maps each type, other than {UNASSIGNED!r}, to its genes: {{"B cell": ["MS4A1"]}}.')
    lists = {str(label): [item] if isinstance(item, str) else list(map(str, item)) for label, item in markers.items()}
    names = list(dict.fromkeys(name for marker_list in lists.values() for name in marker_list))
    indices = pd.Series(genes.match_columns(GeneColumns.from_names(names)).targets, names, int)
    if (indices < 0).all():
        examples = format_names(genes.names, 3)
        raise ValueError(f"None of the markers ({format_names(names, 3)}) is among the genes ({examples}).")
    if len(missing := indices.index[indices < 0]):
        log.info(f"these markers are not among the genes: {format_names(missing, 20)}")
    return {label: indices[items].to_numpy() for label, items in lists.items() if (indices[items] >= 0).any()}
