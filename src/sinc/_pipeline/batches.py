"""Divide a query into the batches that are adapted one by one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from anndata import AnnData

from sinc._adaptation.gene_panels import GenePanel, split_by_panel
from sinc._io.annotations import factorize_column, get_obs_column
from sinc._stats.folds import select_row_runs
from sinc._utils import Array, Sparse, format_option

NOT_ADAPTED = -1
EMPTY_DROPLET = -2
MIN_SAMPLES = 20
SMALL_BATCHES = "small batches"
"""Batches with fewer than `MIN_SAMPLES` samples are merged under this name."""
_MAX_BATCHES = 500
_TOTAL_ANCHORS = 30_000
_ANCHORS_PER_BATCH = (500, 5000)
"""Each batch is adapted from an equal part of `_TOTAL_ANCHORS` samples, within these bounds."""
GroupKey = tuple[int, int]
"""The indices of a gene panel and of a batch. The samples that share both share an adaptation."""


@dataclass(frozen=True)
class Batches:
    """Each sample's index in `names`, or `NOT_ADAPTED`, or `EMPTY_DROPLET`."""

    indices: Array
    names: Array

    @classmethod
    def from_obs(cls, adata: AnnData, batch_key: str | None, rows: Array | None = None) -> Self:
        """Read the batches of `rows`, or of all samples. Batches that are too small to adapt to are merged."""
        rows = np.arange(adata.n_obs) if rows is None else rows
        indices = np.full(adata.n_obs, NOT_ADAPTED, np.int16)
        if batch_key is None or not len(rows):
            indices[rows] = 0
            return cls(indices, np.array([""], object))
        codes = factorize_column(adata, batch_key, rows)
        names = np.asarray(get_obs_column(adata, batch_key).iloc[rows].unique(), str).astype(object)
        merged_codes, names = pd.factorize(np.where(np.bincount(codes) < MIN_SAMPLES, SMALL_BATCHES, names))
        if len(names) > _MAX_BATCHES:
            raise ValueError(
                f"{format_option('batch_key', batch_key)} has {len(names):,} batches, and at most {_MAX_BATCHES} are "
                f"adapted to. Name a coarser column, such as the study, or pass {format_option('adapt', False)}."
            )
        indices[rows] = merged_codes[codes]
        return cls(indices, names)

    def exclude_empty_droplets(self, is_empty: Array) -> Self:
        """Return the batches without the rows that the mask `is_empty` marks."""
        return replace(self, indices=np.where(is_empty, EMPTY_DROPLET, self.indices))

    def select_sample_rows(self, max_unadapted: int, by_batch: bool = True) -> Array:
        """Return sorted rows from throughout each batch, and up to `max_unadapted` of the rows that are in none.

        Unless `by_batch`, all rows count as in no batch. Empty droplets are never selected.
        """
        if not by_batch:
            rows = np.flatnonzero(self.indices != EMPTY_DROPLET)
            return rows[select_row_runs(len(rows), max_unadapted)]
        max_anchors = int(np.clip(_TOTAL_ANCHORS / len(self.names), *_ANCHORS_PER_BATCH))
        limits = dict.fromkeys(range(len(self.names)), max_anchors) | {NOT_ADAPTED: max_unadapted}
        members = {batch: np.flatnonzero(self.indices == batch) for batch in limits}
        samples = [rows[select_row_runs(len(rows), limits[batch])] for batch, rows in members.items()]
        return np.sort(np.concatenate(samples))


def split_groups(
    counts: Sparse, panels: list[GenePanel], batches: Array
) -> Iterator[tuple[GroupKey, Array | slice, Sparse]]:
    """Yield each combination of gene panel and batch in `counts`, with its rows and their measured counts."""
    for panel, rows, panel_counts in split_by_panel(counts, panels):
        present = np.unique(batches[rows])
        if len(present) <= 1:
            yield (panel, int(present.max(initial=NOT_ADAPTED))), rows, panel_counts
            continue
        for batch in present:
            members = np.flatnonzero(batches[rows] == batch)
            yield (panel, int(batch)), np.arange(len(batches))[rows][members], panel_counts[members]
