"""Estimate the class fractions of any block of a query's samples, with their intervals and a goodness of fit."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sinc._adaptation.profiles import Profiles
from sinc._counts.sparse import count_detected_genes, slice_rows
from sinc._mixtures.signature import Signature, read_fractions
from sinc._mixtures.uncertainty import ErrorModel, GoodnessOfFit
from sinc._utils import Array, Sparse, make_slices

_CONTENT_EXPONENT = 0.75
"""The power of the classes' total counts that is their RNA content. Totals also reflect the protocol."""
_MAX_TILE_ENTRIES = 2**21
"""Bounds the dense arrays of genes, and those of pairs of classes."""


def estimate_rna_contents(reference: Profiles) -> Array:
    """Return the relative amount of RNA in one cell of each class of `reference`."""
    return (np.maximum(reference.reads / reference.sizes, 1e-9) ** _CONTENT_EXPONENT).astype(np.float32)


@dataclass(frozen=True)
class Deconvolver:
    """Everything that is fitted for one query. Dask sends it to each worker."""

    signature: Signature
    errors: ErrorModel
    goodness: GoodnessOfFit
    contents: Array
    """The amount of RNA in one unit of each class. Equal amounts give fractions of RNA."""
    membership: Array
    """For each node of the label tree, 1 for its classes and 0 for the others: (nodes, classes)."""

    @classmethod
    def fit(cls, reference: Profiles, counts: Sparse, contents: Array, membership: Array) -> Self:
        """Fit on `counts`, a sample of the query without empty rows, in the genes of `reference`."""
        signature = Signature.fit(reference, counts)
        goodness = GoodnessOfFit.fit(reference, signature, counts)
        return cls(signature, ErrorModel.from_signature(signature), goodness, contents, membership.astype(np.float32))

    def __call__(self, counts: Sparse) -> dict[str, Array]:
        """Return the `fractions`, `low` and `high`, each (samples, nodes), and the `fit`. An empty sample gets NaN."""
        row_size = max(len(self.goodness.genes), len(self.membership) * len(self.contents))
        tiles = make_slices(counts.shape[0], _MAX_TILE_ENTRIES // row_size)
        parts = [self._deconvolve_tile(slice_rows(counts, rows)) for rows in tiles]
        results = {name: np.concatenate([part[name] for part in parts], dtype=np.float32) for name in parts[0]}
        for values in results.values():
            values[count_detected_genes(counts) == 0] = np.nan
        return results

    def _deconvolve_tile(self, counts: Sparse) -> dict[str, Array]:
        genes, reads = read_fractions(counts, self.goodness.genes)
        markers = np.take(genes, np.searchsorted(self.goodness.genes, self.signature.genes), axis=1)
        loadings = self.signature.estimate_loadings(markers, reads)
        fractions = loadings / self.contents
        fractions /= fractions.sum(axis=1, keepdims=True)
        totals = np.minimum(fractions @ self.membership.T, 1)
        half_widths = self.errors.compute_half_widths(fractions, reads, self.membership)
        low, high = np.maximum(totals - half_widths, 0), np.minimum(totals + half_widths, 1)
        return {"fractions": totals, "low": low, "high": high, "fit": self.goodness(genes, markers, reads, loadings)}
