"""Impute the genes that a batch did not measure, so that a classifier cannot learn the batch from their zeros."""

from itertools import product

import numpy as np

from sinc._counts import sparse
from sinc._counts.recovery import find_integer_rows
from sinc._utils import Array, Sparse


def find_distinct_panels(measured: Array, batches: Array) -> tuple[Array, Array]:
    """Return the distinct rows of the mask `measured` (batches, genes), and the row for each entry of `batches`."""
    # The rows are compared as bytes, because `axis=0` would build a slow record type with a field for each gene.
    _, first, panel_of_batch = np.unique([row.tobytes() for row in measured], return_index=True, return_inverse=True)
    return measured[first], panel_of_batch[batches]


def impute_unmeasured_genes(counts: Sparse, classes: Array, batches: Array, measured: Array) -> Sparse:
    """Return `counts` with each sample's unmeasured genes copied from a random sample that measured them.

    `classes` and `batches` have one index per sample, and `measured` (batches, genes) is a mask. The source is of the
    same class if possible. Otherwise it is of any class, so that the gene has no information about this one.
    """
    if measured.all():
        return counts
    rng = np.random.default_rng(0)
    panels, sample_panels = find_distinct_panels(measured, batches)
    largest_first = np.argsort(-panels.sum(axis=1), kind="stable")
    blocks = []
    for panel, class_index in np.unique(np.column_stack([sample_panels, classes]), axis=0):
        rows = np.flatnonzero((sample_panels == panel) & (classes == class_index))
        observed = block = sparse.mask_genes(counts[rows], panels[panel])
        missing = ~panels[panel]
        for is_eligible, source_panel in product((classes == class_index, True), largest_first):
            source_rows = np.flatnonzero((sample_panels == source_panel) & is_eligible)
            genes = panels[source_panel]
            if len(source_rows) and (missing & genes).any():
                sources = counts[rng.choice(source_rows, len(rows))]
                block = block + _match_depth(sources, observed, panels[panel] & genes, missing & genes, rng)
                missing = missing & ~genes
        blocks.append(block)
    # The blocks are sorted by panel and then by class, so the inverse of that sort restores the order of the samples.
    return sparse.drop_zeros(sparse.stack_rows(blocks)[np.argsort(np.lexsort((classes, sample_panels)))])


def _match_depth(sources: Sparse, targets: Sparse, shared: Array, copied: Array, rng: np.random.Generator) -> Sparse:
    """Return the `copied` genes of `sources`, scaled so that each row's sum over `shared` genes is that of `targets`.

    `shared` and `copied` are masks of the genes. Rows whose target has integer counts are rounded stochastically.
    """
    factors = (targets @ shared) * sparse.invert_nonzero(sources @ shared)
    scaled = sparse.scale_rows(sparse.mask_genes(sources, copied), factors)
    rounded = np.floor(scaled.data + rng.random(scaled.nnz, np.float32))
    is_integer = np.repeat(find_integer_rows(targets), sparse.count_detected_genes(scaled))
    return sparse.replace_values(scaled, np.where(is_integer, rounded, scaled.data))
