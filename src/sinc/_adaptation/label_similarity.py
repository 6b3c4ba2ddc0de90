"""Compare the labels of different batches by their mean expression, without training a classifier."""

from itertools import combinations

import numpy as np

from sinc._adaptation.profiles import Profiles
from sinc._counts.sparse import normalize_l2
from sinc._stats.selection import select_top_genes
from sinc._utils import Array, Sparse

_N_GENES = 1000
"""The number of genes in a signature: those that vary most between classes."""
_MIN_CLASS_SIZE = 5
"""The minimum number of samples in a batch for a class to get a signature."""
_MIN_SYNONYM_COSINE = 0.6
"""The minimum similarity of synonyms. One type in two blood studies reaches it, and no two lineages do."""
_MAX_BATCHES = 30
"""Only this many of the largest batches are compared, since the number of pairs grows quadratically."""

Signatures = dict[int, tuple[Array, Array]]
"""For each batch index: the indices of its classes, and their signatures, of shape (those classes, genes)."""


def compute_signatures(counts: Sparse, classes: Array, batches: Array, measured: Array) -> Signatures:
    """Compute the signatures of the classes of each batch that has at least two.

    A signature is a class's log expression minus the mean of its batch's classes, scaled to unit length. `classes` and
    `batches` have one index per sample. Only genes that are `measured` (batches, genes) in every batch are used.
    """
    shared_genes = np.flatnonzero(measured.all(axis=0))
    centered = {}
    for batch in np.unique(batches).tolist():
        rows = np.flatnonzero(batches == batch)
        profiles = Profiles.from_counts(counts[rows], classes[rows], classes.max() + 1).select_genes(shared_genes)
        present = np.flatnonzero(profiles.sizes >= _MIN_CLASS_SIZE)
        if len(present) > 1:
            log_means = np.log1p(1e4 * profiles.means[present])
            centered[batch] = present, log_means - log_means.mean(axis=0)
    if not centered:
        return {}
    genes = select_top_genes(np.mean([values.std(axis=0) for _, values in centered.values()], axis=0), _N_GENES)
    return {batch: (present, normalize_l2(values[:, genes])) for batch, (present, values) in centered.items()}


def find_synonymous_labels(
    counts: Sparse, nodes: Array, membership: Array, batches: Array, measured: Array
) -> list[tuple[int, int]]:
    """Return the pairs of nodes of the label tree that seem to denote one type in different batches.

    The two are mutual best matches, never occur in one batch, and have no class in common in `membership` (nodes,
    classes). `nodes` and `batches` have one index per sample, and `measured` (batches, genes) is a mask.
    """
    occurs = np.zeros((len(membership), batches.max() + 1), bool)
    occurs[nodes, batches] = True
    is_eligible = ~(occurs @ occurs.T) & ~(membership @ membership.T) & np.outer(occurs.any(axis=1), occurs.any(axis=1))
    if not is_eligible.any():
        return []
    signatures = compute_signatures(counts, nodes, batches, measured)
    largest = [signatures[batch] for batch in sorted(signatures, key=lambda batch: -np.sum(batches == batch))]
    is_match = np.zeros_like(is_eligible)
    for (first_nodes, first), (second_nodes, second) in combinations(largest[:_MAX_BATCHES], 2):
        cosines = first @ second.T
        is_mutual_best = (cosines == cosines.max(axis=0)) & (cosines == cosines.max(axis=1, keepdims=True))
        is_match[np.ix_(first_nodes, second_nodes)] |= is_mutual_best & (cosines >= _MIN_SYNONYM_COSINE)
    return [(int(row), int(column)) for row, column in np.argwhere(np.triu(is_eligible & (is_match | is_match.T)))]
