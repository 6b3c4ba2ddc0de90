"""Detect padding: genes that a query stores as zeros but never measured, as after an outer join.

The evidence comes from housekeeping genes, which every class of the reference expresses well. No cell type lacks many
of them, so a set of samples in which many are exactly zero is a batch that did not measure them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sinc._counts import recovery, sparse
from sinc._stats.selection import select_top_genes
from sinc._utils import Array, Sparse

_MAX_HOUSEKEEPING_GENES = 500
"""The maximum number of housekeeping genes that are examined."""
_MIN_TESTABLE_GENES = 20
"""The minimum number of testable housekeeping genes from which the fraction of missing ones is estimated."""
_MIN_TESTABLE_READS = 30
"""The expected reads that make a gene testable: some would be detected even if the protocol lost 90% of them."""
_MIN_DROPOUT_READS = 4
"""The expected reads from which a zero in one sample is an unexpected dropout."""
_MIN_PANEL_GENES = 10
"""The minimum size of a panel. Cells that together detect fewer genes are red blood cells, not a batch."""
_N_SEED_GENES = 60
"""The number of genes, most unexpected dropouts first, that are tested for other genes that drop out with them."""
_MIN_JOINT_DROPOUTS = 8
"""The minimum number of housekeeping genes that must drop out together to split the samples into batches."""
_MIN_CONSISTENCY = 0.98
"""The minimum fraction of the samples lacking half of those genes that lack all. Cell types can reach lower values."""
_MIN_LARGE_BATCH = 20
_MIN_MISSING_FRACTION = 0.03
_MIN_SMALL_BATCH_MISSING_FRACTION = 0.15
"""The minimum fraction of the testable genes that a padded batch lacks, from `_MIN_LARGE_BATCH` samples and below.

One sample of another tissue can lack a tenth of them, but many samples together always have a few reads of each.
"""


class GenePanel(NamedTuple):
    """The genes that one batch of a query measured."""

    measured: Array
    """A mask over the model's genes."""
    missing: Array
    """The indices of the housekeeping genes that the batch lacks. A sample with no count in any belongs to it."""


def compute_housekeeping_fractions(counts: Sparse, classes: Array) -> Array:
    """Return each housekeeping gene's mean fraction of a sample's counts, at its 10th percentile over `classes`.

    A housekeeping gene is detected in at least 30% of the samples of most classes, and 50% on average. Others get 0.
    """
    sizes = np.bincount(classes)[:, None]
    detection = sparse.sum_by_group(sparse.binarize_counts(counts), classes, len(sizes)) / sizes
    is_housekeeping = (detection.mean(axis=0) >= 0.5) & (np.quantile(detection, 0.1, axis=0) >= 0.3)
    fractions = sparse.sum_by_group(sparse.normalize_rows(counts), classes, len(sizes)) / sizes
    return (np.quantile(fractions, 0.1, axis=0) * is_housekeeping).astype(np.float32)


def find_panels(counts: Sparse, measured: Array, housekeeping: Array, mean_fractions: Array) -> list[GenePanel]:
    """Find the gene panels of the samples in `counts`, fewest genes first. The last is `measured` and fits any sample.

    `measured` marks the genes that the query has a column for. `housekeeping` is the reference's result of
    `compute_housekeeping_fractions`, and `mean_fractions` is each gene's mean fraction of a reference sample.
    """
    genes = select_top_genes(np.where(measured & (housekeeping > 0), housekeeping, -np.inf), _MAX_HOUSEKEEPING_GENES)
    detected = sparse.take_genes(counts, genes).toarray() > 0
    # Plate-based reads are amplified copies. Their total would make a low-complexity cell's dropouts look like padding.
    depths = recovery.estimate_effective_reads(sparse.normalize_rows(counts))
    expected = np.outer(depths, housekeeping[genes] / mean_fractions[measured].sum()).astype(np.float32)

    panels = []
    for rows in _split_into_batches(np.flatnonzero(sparse.count_detected_genes(counts)), detected, expected):
        is_testable = expected[rows].sum(axis=0) >= _MIN_TESTABLE_READS
        is_missing = is_testable & ~detected[rows].any(axis=0)
        min_fraction = _MIN_MISSING_FRACTION if len(rows) >= _MIN_LARGE_BATCH else _MIN_SMALL_BATCH_MISSING_FRACTION
        # Overdispersion gives totals of one to three reads more often than it gives zeros. Padding gives only zeros.
        reads = sparse.sum_by_gene(sparse.normalize_rows(counts[rows]))[genes] * depths[rows].sum() / max(len(rows), 1)
        excess_zeros = is_missing.sum() - np.sum(is_testable & (reads > 0) & (reads < 3.5))
        if is_testable.sum() < _MIN_TESTABLE_GENES or excess_zeros < max(3, min_fraction * is_testable.sum()):
            continue
        # By Bayes's rule: a gene is padding with the probability `prior`, and a measured gene has no read with the
        # probability 1 / (1 + expected_reads), which allows for any gain.
        prior = is_missing.sum() / is_testable.sum()
        expected_reads = depths[rows].sum() * mean_fractions / mean_fractions[measured].sum()
        is_padding = (sparse.sum_by_gene(counts[rows]) == 0) & (prior * (1 + expected_reads) > 1 - prior)
        if np.sum(measured & ~is_padding) >= _MIN_PANEL_GENES:
            panels.append(GenePanel(measured & ~is_padding, genes[is_missing]))
    return [*sorted(panels, key=lambda panel: panel.measured.sum()), GenePanel(measured, genes[:0])]


def split_by_panel(counts: Sparse, panels: list[GenePanel]) -> Iterator[tuple[int, Array | slice, Sparse]]:
    """Assign each sample of `counts` to the first of `panels` whose missing genes it lacks.

    Yield the index of each panel that has samples, its rows, and their counts without the unmeasured genes.
    """
    if len(panels) == 1 or not counts.shape[0]:
        yield 0, slice(None), counts
        return
    fits_panel = [sparse.count_detected_genes(sparse.take_genes(counts, panel.missing)) == 0 for panel in panels]
    sample_panels = np.argmax(fits_panel, axis=0)
    for index in np.unique(sample_panels):
        rows = np.flatnonzero(sample_panels == index)
        yield index, rows, sparse.mask_genes(counts[rows], panels[index].measured)


def _split_into_batches(rows: Array, detected: Array, expected: Array) -> list[Array]:
    """Split `rows` recursively into the samples that lack a whole set of housekeeping genes and those that do not.

    The mask `detected` and the `expected` reads have the shape (all samples, housekeeping genes).
    """
    in_set = _find_joint_dropouts(detected[rows], expected[rows])
    set_detected, set_expected = detected[rows][:, in_set], expected[rows][:, in_set]
    lacks_all = set_detected.sum(axis=1) == 0
    # A shallow sample can lack the set by chance, and would then add its detected genes to the wrong panel.
    members = rows[lacks_all & (set_expected.sum(axis=1) >= _MIN_TESTABLE_READS / 2)]
    # A type with low expression of the set has occasional reads, but a padded sample that lacks half of it lacks all.
    lacks_half = ~set_detected[:, ::2].any(axis=1) & (set_expected[:, ::2].sum(axis=1) >= 2 * _MIN_DROPOUT_READS)
    is_consistent = lacks_half.any() and lacks_all[lacks_half].mean() >= _MIN_CONSISTENCY
    if not is_consistent or in_set.sum() < _MIN_JOINT_DROPOUTS or lacks_all.all() or not len(members):
        return [rows]
    return _split_into_batches(members, detected, expected) + _split_into_batches(rows[~lacks_all], detected, expected)


def _find_joint_dropouts(detected: Array, expected: Array) -> Array:
    """Return a mask of the genes that drop out together with one seed gene, in some samples but not in all.

    The mask `detected` and the `expected` reads have the shape (samples, genes). The chosen seed is the one whose set
    has the most expected detections in the samples in which the seed drops out.
    """
    is_expressed = detected.sum(axis=0) > 0
    is_dropout = ~detected & (expected >= _MIN_DROPOUT_READS) & is_expressed
    seeds = np.argsort(-(is_dropout * expected).sum(axis=0), kind="stable")[:_N_SEED_GENES]
    lacks_seed, has_seed = is_dropout[:, seeds].T.astype(np.float32), detected[:, seeds].T.astype(np.float32)
    detection_probabilities = -np.expm1(-expected)
    expected_detections = lacks_seed @ detection_probabilities
    # A gene that is low in the whole query is no evidence, so it must be common in the samples that have the seed.
    is_common = has_seed @ detected > 0.5 * (has_seed @ detection_probabilities)
    in_set = is_common & (lacks_seed @ detected < 0.2 * expected_detections)
    return in_set[(in_set * expected_detections).sum(axis=1).argmax()] if len(seeds) else is_expressed
