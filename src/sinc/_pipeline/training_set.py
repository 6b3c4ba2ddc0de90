"""Read the labelled samples of an AnnData into a `TrainingSet`, for training or for cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np
import pandas as pd

from sinc._adaptation.units import are_cells
from sinc._counts.simulation import simulate_cells
from sinc._counts.sparse import count_detected_genes, normalize_rows, sum_by_gene
from sinc._genes import GeneSet
from sinc._io.annotations import LabelColumn, factorize_column, read_embedding
from sinc._io.counts import CountReader, CountSource
from sinc._io.groups import find_groups
from sinc._io.hierarchy import HierarchySource, read_labels
from sinc._io.studies import read_panels
from sinc._labels.tree import LabelTree
from sinc._pipeline import caveats
from sinc._stats.folds import sample_stratified, select_even_rows
from sinc._stats.variance import VarianceEstimator
from sinc._utils import Array, Sparse, check_column, check_integer, log
from sinc.classifiers import TrainingSet

MAX_SAMPLES = 30_000
_MAX_PROFILE_CLASSES = 200
"""A column with more labels than this, and one sample for each, is taken to hold the samples' names."""
_MAX_PROFILES_PER_CLASS = 10
"""A bulk reference with at most this many samples per class is taken as profiles, if the query consists of cells."""


@dataclass(frozen=True)
class ReferenceOptions:
    """The options of :func:`sinc.tl.train` that determine how a reference is read into a `TrainingSet`."""

    label_key: str
    unlabelled: Any = None
    batch_key: str | None = None
    group_key: str | bool | None = None
    hierarchy: HierarchySource = None
    max_samples: int | None = MAX_SAMPLES
    technical_variance: str = "auto"
    is_self_labeled: bool = False
    embedding: str | None = None


def read_training_set(
    source: CountSource,
    genes: GeneSet,
    options: ReferenceOptions,
    check_size: Callable[[int, int], None],
    rng: np.random.Generator,
    query_is_bulk: bool | None = None,
) -> tuple[TrainingSet, Array]:
    """Return the labelled samples of `source` that have counts in `genes`, and their rows in the AnnData.

    `check_size(sample_count, class_count)` and the checks of `options` run before any count is read. If
    `query_is_bulk` is not None, a reference of mean profiles is replaced by cells that are simulated from it.
    """
    adata, reader = source.adata, source.read_as_genes(genes)
    column, hierarchy = read_labels(adata, options.label_key, options.unlabelled, options.hierarchy)
    column = replace(
        column, are_profiles=query_is_bulk is not None and are_mean_profiles(reader, column, query_is_bulk)
    )
    rows = select_labeled_rows(column, options.max_samples, rng)
    targets, tree = column.build_targets(rows)
    check_size(len(rows), tree.n_classes)
    batches = factorize_column(adata, options.batch_key, rows)
    group_key, groups = find_groups(adata, rows, targets, options.label_key, options.batch_key, options.group_key)
    variance = _read_technical_variance(reader, options.technical_variance)
    positions = read_embedding(adata, options.embedding, rows) if options.embedding else None

    counts = reader.scan_rows(rows)
    nonempty = np.flatnonzero(count_detected_genes(counts))
    if not len(nonempty):
        raise ValueError(f"Every count of the labelled samples in {source.slot.describe()} is zero. Check the slot.")
    if len(nonempty) < len(rows):
        log.info(f"{len(rows) - len(nonempty):,} labelled samples have no counts, and are left out")
        counts, rows = counts[nonempty], rows[nonempty]
        targets, tree = column.build_targets(rows)
    class_sizes = np.bincount(targets)
    tree, nodes = tree.attach_hierarchy(hierarchy)
    selection_caveats = caveats.warn_of_gene_selection(source.var)
    if column.are_profiles:
        if options.embedding:
            log.info(f"the reference is taken as mean profiles, so no cell is placed in its {options.embedding!r}")
        groups = None if groups is None else groups[nonempty]
        data = _simulate_training_set(counts, targets, groups, tree, genes, rng)
        return replace(data, caveats=(*selection_caveats, caveats.SIMULATED_CELLS), group_key=group_key), rows

    # Each study of a combined object has its own genes, so it is a separate batch.
    studies, study_genes = read_panels(reader, rows)
    batches = pd.factorize(batches[nonempty] * len(study_genes) + studies)[0]
    data = TrainingSet(
        counts=counts,
        targets=nodes[targets],
        tree=tree,
        batches=batches,
        measured=study_genes[studies[np.unique(batches, return_index=True)[1]]],
        groups=None if groups is None else pd.factorize(groups[nonempty])[0],
        technical_variance=variance,
        genes=genes,
        names=adata.obs_names[rows].to_numpy(object),
        group_key=group_key,
        is_self_labeled=options.is_self_labeled,
        positions=None if positions is None else positions[nonempty],
        embedding_key=options.embedding or "",
    )
    is_confounded = caveats.are_batches_confounded(batches, tree.paths[targets], len(tree.parents))
    data = replace(data, caveats=(*caveats.warn_of_labels(data, class_sizes, is_confounded), *selection_caveats))
    if is_confounded:
        data = replace(data, batches=np.zeros_like(batches), measured=np.atleast_2d(data.measured.all(axis=0)))
    is_measured = np.any(data.measured, axis=0)
    return data if is_measured.all() else data.select_genes(is_measured), rows


def are_mean_profiles(reader: CountReader, column: LabelColumn, query_is_bulk: bool) -> bool:
    """Return whether the reference is of mean profiles: bulk samples, one per class or, for a query of cells, a few."""
    if reader.source.adata.uns.get("mean_profiles", False):
        return True
    rows = np.flatnonzero(column.codes >= 0)
    class_sizes = np.unique(column.codes[rows], return_counts=True)[1]
    max_size = 1 if query_is_bulk else _MAX_PROFILES_PER_CLASS
    if not 1 < len(class_sizes) <= _MAX_PROFILE_CLASSES or np.median(class_sizes) > max_size:
        return False
    counts = reader.read_rows(rows[select_even_rows(len(rows), _MAX_PROFILE_CLASSES)])
    return bool(counts.nnz) and are_bulk_samples(counts)


def are_bulk_samples(counts: Sparse) -> bool:
    """Return whether `counts` are of bulk samples, by comparing them with their own mean expression."""
    return not (counts.nnz and are_cells(counts, sum_by_gene(normalize_rows(counts))))


def _simulate_training_set(
    profiles: Sparse, classes: Array, groups: Array | None, tree: LabelTree, genes: GeneSet, rng: np.random.Generator
) -> TrainingSet:
    """Simulate cells from mean `profiles`. A profile cannot be split, so "T cell" beside "CD4 T" stays a class."""
    counts, sources = simulate_cells(profiles, classes, rng)
    log.info(f"took the {len(classes):,} samples as mean profiles of {tree.n_classes} types, and drew cells from them")
    data = TrainingSet.from_counts(counts, classes[sources], tree, genes)
    return replace(data, groups=None if groups is None else groups[sources], is_drawn=True)


def select_labeled_rows(column: LabelColumn, max_samples: int | None, rng: np.random.Generator) -> Array:
    """Return the labelled rows of `column`, subsampled to `max_samples` unless that is None."""
    rows = column.find_labeled_rows()
    if max_samples is None:
        return rows
    check_integer("max_samples", max_samples, 2)
    if len(rows) > max_samples:
        log.info(f"training on {max_samples:,} of {len(rows):,} labelled samples, with rare classes kept whole")
    return rows[sample_stratified(column.build_targets(rows)[0], max_samples, rng)]


def _read_technical_variance(reader: CountReader, key: Any) -> VarianceEstimator | Array:
    """Return `key` if it names an estimator, and otherwise that column of `var`, for each gene of `reader`."""
    if key in get_args(VarianceEstimator):
        return key
    var, genes = reader.source.var, reader.match.targets
    check_column("adata.var", key, var.columns)
    variance = pd.to_numeric(var[key], errors="coerce").to_numpy(float, na_value=np.nan)[genes >= 0]
    if not (np.isfinite(variance) & (variance >= 0)).all():
        raise ValueError(f"technical_variance={key!r} must hold a variance, finite and not negative, for every gene.")
    return np.bincount(genes[genes >= 0], variance) / np.bincount(genes[genes >= 0])
