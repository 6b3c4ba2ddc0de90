"""Relate the labels of several studies: which are the same, which nest, and which have no counterpart."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from sinc._adaptation.profiles import Profiles
from sinc._genes import GeneSet
from sinc._io.annotations import LabelColumn, factorize_column, get_obs_column
from sinc._io.counts import CountSource
from sinc._io.studies import read_panels
from sinc._labels.counterparts import find_unrelated_pairs
from sinc._labels.hierarchy import Hierarchy
from sinc._labels.linking import link_labels
from sinc._labels.tree import LabelTree
from sinc._pipeline.cross_prediction import cross_predict_studies
from sinc._stats.folds import sample_by_class
from sinc._utils import Array, format_names, format_option, log
from sinc.classifiers import TrainingSet

_MAX_CELLS_PER_LABEL = 300
_MAX_LABELS = 3000
_MIN_REPORTED_FRACTION = 0.1


def harmonize_labels(
    source: CountSource, column: LabelColumn, batch_key: str, rng: np.random.Generator
) -> tuple[pd.Categorical, dict[str, str], pd.DataFrame]:
    """Harmonize the labels in `column` between the studies in the column `batch_key` of `obs`.

    Return each cell's harmonized label, the parent of each such label that has one, and a table of the evidence.
    """
    rows = column.find_labeled_rows()
    batches = factorize_column(source.adata, batch_key, rows)
    # Each label of each study is a separate class.
    pairs = batches * len(column.categories) + column.codes[rows]
    _, first_rows, classes, sizes = np.unique(pairs, return_index=True, return_inverse=True, return_counts=True)
    studies = get_obs_column(source.adata, batch_key).iloc[rows[first_rows]].to_numpy(str).astype(object)
    labels = column.label_strings[rows[first_rows]]
    _check_studies(studies, batch_key)

    sample = sample_by_class(classes, _MAX_CELLS_PER_LABEL, rng)
    data = _read_cells(source, rows[sample], classes[sample], batches[sample])
    fractions = cross_predict_studies(data, rng)
    # A shared name is evidence of its own, unless it ends in a cluster's number.
    has_same_name = (labels[:, None] == labels) & [not label[-1].isdigit() for label in labels]
    is_unrelated = _find_unrelated_labels(data, batches[first_rows], fractions) & ~has_same_name
    nodes, parents = link_labels(np.where(is_unrelated, 0, fractions), studies, labels, sizes)
    unmatched = [node for node in nodes if np.sum(nodes == node) == 1 and node not in [*parents, *parents.values()]]
    log.info(
        f"{len(labels)} labels became {len(set(nodes))}, of which {len(parents)} lie within another; "
        f"with no counterpart: {format_names(unmatched, 20)}"
    )
    harmonized = np.full(source.adata.n_obs, None, object)
    harmonized[rows] = nodes[classes]
    evidence = _build_evidence_table(fractions, studies, labels, nodes, Hierarchy(parents))
    return pd.Categorical(harmonized), dict(sorted(parents.items(), key=lambda item: item[::-1])), evidence


def _check_studies(studies: Array, batch_key: str) -> None:
    """Raise a ValueError unless there are several studies with several labels. `studies` has an entry per label."""
    sizes, option = pd.Series(studies).value_counts(), format_option("batch_key", batch_key)
    if len(sizes) < 2:
        raise ValueError(f"{option} has only one study with labels, so there is nothing to harmonize.")
    if sizes.min() < 2:
        raise ValueError(
            f"The studies {format_names(sizes.index[sizes < 2])} have one label each, so their type cannot be told "
            "from their batch effect. Leave them out here, and name their type yourself."
        )
    if len(studies) > _MAX_LABELS:
        raise ValueError(
            f"The groups of {option} have {len(studies):,} labels in total, and harmonize takes {_MAX_LABELS:,}. "
            "Name the column of studies, not that of donors."
        )


def _read_cells(source: CountSource, rows: Array, classes: Array, batches: Array) -> TrainingSet:
    """Read `rows` of `source` as a training set. `classes` and `batches` have one index for each of the rows."""
    genes = GeneSet.from_columns(source.columns)
    reader = source.read_as_genes(genes)
    studies, panels = read_panels(reader, rows)
    measured = np.array([panels[np.unique(studies[batches == batch])].all(axis=0) for batch in np.unique(batches)])
    data = TrainingSet.from_counts(reader.scan_rows(rows), classes, LabelTree.from_classes(np.unique(classes)), genes)
    return replace(data, batches=batches, measured=measured)


def _find_unrelated_labels(data: TrainingSet, class_batches: Array, fractions: Array) -> Array:
    """Return a mask (classes, classes) of the compared pairs of `data` whose markers contradict their `fractions`."""
    means = Profiles.from_counts(data.counts, data.targets, data.n_classes).means
    is_unrelated = np.zeros(fractions.shape, bool)
    for batch_pair in combinations(range(len(data.measured)), 2):
        first, second = (np.flatnonzero(class_batches == batch) for batch in batch_pair)
        forward, reverse = fractions[np.ix_(first, second)], fractions[np.ix_(second, first)]
        if not np.isnan(forward).any():
            genes = data.measured[list(batch_pair)].all(axis=0)
            pairs = find_unrelated_pairs(means[first][:, genes], means[second][:, genes], forward, reverse)
            is_unrelated[np.ix_(first, second)] = pairs
    return is_unrelated | is_unrelated.T


def _build_evidence_table(
    fractions: Array, studies: Array, labels: Array, nodes: Array, hierarchy: Hierarchy
) -> pd.DataFrame:
    """List the pairs of labels whose cross-predicted `fractions` reach a minimum, and the relation of their `nodes`."""

    def describe_relation(node: str, other: str) -> str:
        if node == other:
            return "same"
        if other in hierarchy.get_ancestors(node):
            return "within"
        return "holds" if node in hierarchy.get_ancestors(other) else "none"

    first, second = np.nonzero(np.fmax(fractions, fractions.T) >= _MIN_REPORTED_FRACTION)
    table = {
        "study": studies[first],
        "label": labels[first],
        "other_study": studies[second],
        "other_label": labels[second],
        "relation": np.array(list(map(describe_relation, nodes[first], nodes[second])), object),
        "share": fractions[first, second],
        "share_back": fractions[second, first],
    }
    return pd.DataFrame(table)
