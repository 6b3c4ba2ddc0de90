"""Fit size factors and transforms on a bounded sample of one object, and apply them to another in blocks."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from sinc._counts import sparse
from sinc._io.counts import CountSource
from sinc._stats.folds import select_fitting_rows
from sinc._stats.size_factors import compute_size_factors, fit_size_factors
from sinc._stats.transforms import TRANSFORMS, Transform, compute_voom_weights
from sinc._utils import Array, Sparse, format_names


class _SizeFactorFit(NamedTuple):
    """Fitted size factors, with the positions of the fitted genes and samples in the matrix that they apply to."""

    state: dict[str, Any]
    columns: Array
    """The matrix's column for each fitted gene."""
    var_genes: Array
    """The index of the fitted gene for each row of `adata.var`, or -1."""
    rows: Array
    """The matrix's rows that were fitted on. It is empty if the fit used a separate reference."""
    factors: Array
    """The factors of those rows. For scran, they differ from the factors that new samples would get."""

    def compute_factors(self, block: Sparse, rows: slice) -> Array:
        """Return the size factor of each sample in `block`, which holds the `rows` of the matrix."""
        factors = compute_size_factors(sparse.take_genes(block, self.columns), self.state)
        is_in_block = (self.rows >= rows.start) & (self.rows < rows.stop)
        factors[self.rows[is_in_block] - rows.start] = self.factors[is_in_block]
        return factors


class Normalizer:
    """Normalizes the samples of `source`, with size factors of the method `normalization`.

    The factors and transforms are fitted on `reference` or, if that is None, on `source`.
    """

    def __init__(self, source: CountSource, reference: CountSource | None, normalization: str) -> None:
        training = reference or source
        genes = np.flatnonzero(training.columns.is_usable)
        columns = genes if reference is None else _find_reference_columns(reference, source)
        rows = select_fitting_rows(training.adata.n_obs, len(genes))
        self._counts = _read_dense_counts(training, rows, genes)
        state, self._factors = fit_size_factors(self._counts, normalization)
        var_genes = pd.Index(columns).get_indexer(source.get_var_indices())
        self._fit = _SizeFactorFit(state, columns, var_genes, rows if reference is None else rows[:0], self._factors)
        self._reader = source.read_as_columns(keep_scale=True)

    def compute_factors(self) -> Array:
        """Return the size factor of each sample."""
        return np.concatenate(list(self._reader.iterate_results(self._fit.compute_factors, "normalizing")))

    def transform_counts(self, transform: Transform, lengths: Array | None) -> Any:
        """Return the transformed counts as a layer, which is sparse if `transform` keeps zeros.

        `lengths` has the gene length of each of the matrix's columns, if `transform` needs them.
        """
        state = transform.fit(self._counts, self._factors)
        if lengths is not None:
            state["lengths"] = lengths[self._fit.columns]
        blocks = self._reader.iterate_results(partial(_transform_block, self._fit, transform, state), "transforming")
        tiles = [tile for block in blocks for tile in block]
        return sp.csr_matrix(sp.vstack(tiles)) if transform.keeps_zeros else np.concatenate(tiles)

    def compute_voom_weights(self, classes: Array) -> Array:
        """Return voom's precision weights as a dense layer, given the class index of each sample in `classes`."""
        counts = _read_dense_counts(self._reader.source, np.arange(len(classes)), self._fit.columns)
        library_sizes = TRANSFORMS["voom"].fit(self._counts, self._factors)["library"] * self.compute_factors()
        return _reindex_dense(compute_voom_weights(counts, library_sizes, classes), self._fit.var_genes)


def _read_dense_counts(source: CountSource, rows: Array, columns: Array) -> Array:
    """Return the ascending `rows` and the `columns` of `source` in float64, with each sample's scale factor kept."""
    return sparse.take_genes(source.read_as_columns(keep_scale=True).scan_rows(rows), columns).toarray().astype(float)


def _find_reference_columns(reference: CountSource, query: CountSource) -> Array:
    """Return the column of `query` that has the name of each gene of `reference`. All must be present."""
    reference_names = pd.Index(reference.columns.names)[reference.columns.is_usable]
    columns = np.flatnonzero(query.columns.is_usable)
    query_names = pd.Index(query.columns.names)[columns]
    if query_names.equals(reference_names):
        return columns
    if not query_names.is_unique or not reference_names.is_unique:
        raise ValueError("Gene names repeat, and adata and reference order them differently. Give both the same order.")
    positions = query_names.get_indexer(reference_names)
    if (positions < 0).any():
        missing = format_names(reference_names[positions < 0])
        raise ValueError(f"adata lacks the reference's genes {missing}. Subset both objects to their shared genes.")
    return columns[positions]


def _transform_block(
    fit: _SizeFactorFit, transform: Transform, state: dict[str, Any], block: Sparse, rows: slice
) -> list[Any]:
    """Apply `transform`, with its fitted `state`, to the `rows` in `block`. Return tiles of rows in `var` order."""
    factors, counts, tiles = fit.compute_factors(block, rows), sparse.take_genes(block, fit.columns), []
    if not transform.keeps_zeros:
        for tile in sparse.iterate_dense_tiles(counts):
            tile_factors, factors = factors[: len(tile)], factors[len(tile) :]
            tiles.append(_reindex_dense(transform.apply(tile, tile_factors, state), fit.var_genes))
        return tiles
    # Zeros stay zeros, so the transform is applied only to each sample's stored entries, packed into a dense row.
    for tile_rows in sparse.make_packing_slices(counts):
        tile = sparse.slice_rows(counts, tile_rows)
        lengths = {"lengths": sparse.pack_rows(tile, state["lengths"][tile.indices], 1)} if "lengths" in state else {}
        values = transform.apply(sparse.pack_rows(tile, tile.data.astype(float)), factors[tile_rows], state | lengths)
        tiles.append(sparse.reindex_genes(sparse.unpack_rows(tile, values), fit.var_genes))
    return tiles


def _reindex_dense(values: Array, genes: Array) -> Array:
    """Return `values[:, genes]` in float32, with a column of zeros for each -1."""
    return np.where(genes >= 0, values.astype(np.float32)[:, genes], np.float32(0))
