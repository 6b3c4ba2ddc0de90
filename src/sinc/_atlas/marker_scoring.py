"""Score cells against lists of marker genes, to find the seed cells that a classifier is then trained on."""

import numpy as np

from sinc._adaptation.neighbors import build_averaging_matrix
from sinc._counts.sparse import binarize_counts, invert_nonzero, normalize_rows, take_genes
from sinc._utils import Array, Sparse

UNCLEAR = -1
"""The result for a cell that is not a seed."""
_N_PEAK_CELLS = 15
"""A peak is the mean over this many highest cells, so this is the size of the smallest detectable type."""
_MIN_DETECTION = 0.2
"""A marker is expressed if its detection rate among neighbors peaks at this value or more."""
_MIN_TRANSCRIPTOME_GENES = 5000
"""In data with this many genes, an absent marker was probably filtered out, and counts as unexpressed."""
_UNEXPRESSED_WEIGHT = 0.5
"""The weight of an unexpressed marker. It is below 1 because droplet protocols miss some published markers."""
_MIN_PEAK_SCORE = 0.6
"""The minimum peak of a list's scores for its type to count as present."""
_MIN_SEED_SCORE = 0.4
_MIN_SEED_MARGIN = 0.1
"""The minimum best score of a seed, and its minimum margin over the second best."""
_MAX_UNMATCHED_SCORE = 0.15
"""A cell whose neighbors have a lower mean best score matches no list."""
_MIN_SEEDS = 5
"""The minimum number of seeds of one type. Fewer are discarded."""


def find_seed_cells(counts: Sparse, markers: list[Array]) -> Array:
    """Return the index of each cell's list in `markers`, `len(markers)` if it clearly matches none, or `UNCLEAR`.

    Each list holds columns of `counts`, with -1 for a gene that is absent. The markers of a type that is not in the
    data peak in different cells or in none, so no cell gets a high score for it.
    """
    averaging = build_averaging_matrix(counts)
    fractions = normalize_rows(counts)
    scores = np.column_stack([_score_markers(fractions, averaging, genes) for genes in markers])
    scores = np.where(_compute_peaks(scores) >= _MIN_PEAK_SCORE, scores, 0)

    second, best = np.sort(np.pad(scores, [(0, 0), (1, 0)]), axis=1)[:, -2:].T
    labels = np.where((best >= _MIN_SEED_SCORE) & (best - second >= _MIN_SEED_MARGIN), scores.argmax(axis=1), UNCLEAR)
    labels[averaging @ best < _MAX_UNMATCHED_SCORE] = len(markers)
    return np.where(np.bincount(labels + 1)[labels + 1] >= _MIN_SEEDS, labels, UNCLEAR)


def _score_markers(fractions: Sparse, averaging: Sparse, markers: Array) -> Array:
    """Return each cell's score, from 0 to 1, for the columns `markers` of `fractions` (cells, genes).

    The score is the mean level of the markers after `averaging` (cells, cells) over neighbors. Each marker's level is
    scaled from 0 at its 10th percentile to 1 at its peak.
    """
    values = take_genes(fractions, np.unique(markers[markers >= 0]))
    is_expressed = _compute_peaks(averaging @ binarize_counts(values).toarray()) >= _MIN_DETECTION
    levels = averaging @ np.sqrt(values.toarray()[:, is_expressed])
    baseline = np.quantile(levels, 0.1, axis=0) if is_expressed.any() else 0
    n_unexpressed = np.sum(~is_expressed) + np.sum(markers < 0) * (fractions.shape[1] >= _MIN_TRANSCRIPTOME_GENES)
    levels = np.clip((levels - baseline) * invert_nonzero(_compute_peaks(levels) - baseline), 0, 1)
    return levels.sum(axis=1) / max(is_expressed.sum() + _UNEXPRESSED_WEIGHT * n_unexpressed, 1)


def _compute_peaks(values: Array) -> Array:
    """Return the mean of the `_N_PEAK_CELLS` highest values in each column of `values`."""
    return np.sort(values, axis=0)[-_N_PEAK_CELLS:].mean(axis=0)
