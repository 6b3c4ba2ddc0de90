"""Assign a class to each sample with a partial label: an inner node of the label tree, such as "T cell".

The samples are modeled as a Gaussian mixture in their principal components, with a tied covariance and an offset for
each batch. EM assigns each partially labelled sample to a named class, one that has exact labels, under its label.
Outliers go to the label's remainder class, which represents the subtypes that no sample is labelled with.
"""

import numpy as np
import pandas as pd

from sinc._adaptation.batch_model import BatchModel, MatchedSample
from sinc._adaptation.embedding import compute_root_moments, select_variable_genes
from sinc._adaptation.imputation import find_distinct_panels, impute_unmeasured_genes
from sinc._adaptation.neighbors import find_nearest_neighbors
from sinc._adaptation.profiles import MarkerProfiles, select_markers
from sinc._adaptation.scores import compute_misfit_logits, load_weights
from sinc._counts.products import multiply_sparse
from sinc._counts.sparse import count_detected_genes, normalize_l2, replace_values, take_genes
from sinc._labels.tree import LabelTree
from sinc._stats.components import compute_principal_components
from sinc._stats.folds import select_even_rows
from sinc._stats.mixture import Mixture, estimate_covariance, fit_mixture, run_e_step, run_m_step
from sinc._utils import Array, Sparse

_N_COMPONENTS = 100
"""The maximum number of principal components. A reference with dozens of types needs this many."""
_MAX_PCA_SAMPLES = 5000
"""The maximum number of samples on which the components are fitted."""
_N_ITERATIONS = 4
"""The number of EM iterations after the estimate from the exact labels. More let large classes absorb small ones."""
_SHRINKAGE = 0.1
"""The fraction of the median variance that is added to the diagonal of the covariance."""
_N_NEIGHBOR_COMPONENTS = 25
"""The number of leading components in which neighbors are found."""
_MAX_NEIGHBORS = 60
"""The number of neighbors that are searched for an exactly labelled sample."""
_N_VOTING_NEIGHBORS = 15
"""The number of neighbors that vote on an outlier, and from which the rate of exact labels is estimated."""
_N_CLOSE_NEIGHBORS = 5
"""The number of neighbors that show whether partial and exact labels occupy separate regions."""
_ISOLATION_P_VALUE = 0.001
"""A sample is isolated if it has a run of neighbors without an exact label that is this unlikely by chance."""
_MAX_EXACT_RATE = 0.7
"""The upper bound on the rate of exact labels among neighbors, which keeps that run several neighbors long."""
_NOVELTY_MARGIN = 3
"""An outlier's novelty logit exceeds the lower quartile of its class by this much."""
_NOVELTY_THRESHOLD_BOUNDS = (-1.75, 0)
"""The range to which the resulting threshold on the novelty logit is clipped."""
_MIN_REMAINDER_SIZE = 10
_MIN_REMAINDER_FRACTION = 0.03
"""The minimum number and fraction of a label's samples in its remainder. Fewer are likely doublets or damaged cells."""


def resolve_partial_labels(counts: Sparse, nodes: Array, tree: LabelTree, batches: Array, measured: Array) -> Array:
    """Return each sample's class index: its entry in `nodes` if that is a class of `tree`, or else a class under it.

    `batches` has each sample's batch index, and `measured` (batches, genes) is a mask. A sample gets -1 if its node has
    neither a named class nor a remainder under it.
    """
    is_exact = nodes < tree.n_classes
    if is_exact.all():
        return nodes.copy()
    is_named = np.bincount(nodes[is_exact], minlength=tree.n_classes) > 0
    is_assignable = ~is_exact & (tree.membership[nodes] @ is_named) & (is_named.sum() > 1)
    remainders = np.full(len(tree.membership), -1)
    remainders[tree.parents[np.flatnonzero(tree.is_remainder)]] = np.flatnonzero(tree.is_remainder)
    classes = np.where(is_exact, nodes, remainders[nodes])

    counts = impute_unmeasured_genes(counts, nodes, batches, measured)
    panels, sample_panels = find_distinct_panels(measured, batches)
    for panel in np.unique(sample_panels[is_assignable]):
        rows = np.flatnonzero(is_exact | (is_assignable & (sample_panels == panel)))
        panel_counts = take_genes(counts[rows], np.flatnonzero(panels[panel]))
        classes[rows], is_outlier = _assign_classes(panel_counts, nodes[rows], tree.membership, batches[rows])
        for node in np.unique(nodes[rows[is_outlier]]):
            in_node = nodes[rows] == node
            min_size = max(min(_MIN_REMAINDER_SIZE, in_node.sum() / 2), _MIN_REMAINDER_FRACTION * in_node.sum(), 2)
            if remainders[node] >= 0 and np.sum(is_outlier & in_node) >= min_size:
                classes[rows[is_outlier & in_node]] = remainders[node]
    return classes


def _assign_classes(counts: Sparse, nodes: Array, membership: Array, batches: Array) -> tuple[Array, Array]:
    """Return each sample's most probable named class, and a mask of the partially labelled samples that fit none.

    `nodes` and `batches` have one index per sample. `membership` (nodes, classes) marks the classes under each node.
    """
    is_exact = nodes < membership.shape[1]
    named_classes, targets = np.unique(nodes[is_exact], return_inverse=True)
    profiles = MarkerProfiles.from_scored_counts(counts[np.flatnonzero(is_exact)], targets, len(named_classes))
    embedding = _embed_counts(counts, profiles.scores)
    predictions = _predict_by_em(embedding, membership[:, named_classes][nodes], is_exact, batches)

    is_outlier = np.zeros(len(nodes), bool)
    for in_batch in np.unique(batches[~is_exact])[:, None] == batches:
        needs_matching = np.zeros(len(nodes), bool)
        for node in np.unique(nodes[in_batch & ~is_exact]):
            in_node = in_batch & (nodes == node)
            is_child = in_batch & is_exact & membership[node, named_classes[predictions]]
            if is_child.any():
                rows = np.flatnonzero(in_node | is_child)
                is_outlier[rows] |= _find_isolated_samples(embedding[rows, :_N_NEIGHBOR_COMPONENTS], is_child[rows])
            elif in_node.sum() >= _MIN_REMAINDER_SIZE:
                needs_matching |= in_node
        if needs_matching.any():
            rows = np.flatnonzero(in_batch)
            is_outlier[rows] |= needs_matching[rows] & _find_novel_samples(counts[rows], predictions[rows], profiles)
    return named_classes[predictions], is_outlier


def _embed_counts(counts: Sparse, scores: Array) -> Array:
    """Return the principal components of the square roots of `counts`, of shape (samples, components).

    The genes are the best markers by `scores` (named classes, genes), and the variable genes, which separate the
    unnamed subtypes. They are weighted by SD ** -0.5, which is halfway to standardizing them.
    """
    counts = take_genes(
        counts, np.union1d(select_markers(scores), select_variable_genes(*compute_root_moments(counts)))
    )
    features = normalize_l2(replace_values(counts, np.sqrt(counts.data)))
    subsample = features[select_even_rows(features.shape[0], _MAX_PCA_SAMPLES)].toarray()
    weights = (subsample.var(axis=0) + 1e-9) ** -0.25
    n_components = min(_N_COMPONENTS, len(subsample) // 5 + 1)
    centered = (subsample - subsample.mean(axis=0)) * weights
    components = compute_principal_components(centered, n_components, iteration_count=4)
    return multiply_sparse(features, components * weights[:, None]).astype(float)


def _predict_by_em(embedding: Array, allowed: Array, is_exact: Array, batches: Array) -> Array:
    """Return each sample's most probable class among those that the mask `allowed` (samples, classes) gives it.

    The mixture is fitted on `embedding` (samples, components), starting from the samples in the mask `is_exact`.
    """

    def run_batch_m_step(responsibilities: Array, previous: Mixture | None, weights: Array | None = None) -> Mixture:
        """Estimate the means under the `previous` offsets, then each batch's offset, and last the covariance."""
        mixture = run_m_step(embedding - (previous.offsets if previous else 0), responsibilities, _SHRINKAGE, weights)
        residuals = embedding - responsibilities @ mixture.means
        offsets = pd.DataFrame(residuals).groupby(batches).transform("mean").to_numpy()
        covariance = estimate_covariance(residuals - offsets, _SHRINKAGE, weights)
        return mixture._replace(covariance=covariance, offsets=offsets)

    priors = allowed * allowed[is_exact].sum(axis=0)
    initial = run_batch_m_step(priors / priors.sum(axis=1, keepdims=True), None, is_exact)
    log_priors = np.where(allowed, 0, -np.inf)
    mixture = fit_mixture(embedding, initial, run_batch_m_step, _N_ITERATIONS, log_priors)
    return run_e_step(embedding, mixture, log_priors).argmax(axis=1)


def _find_isolated_samples(embedding: Array, is_exact: Array) -> Array:
    """Return a mask of the partially labelled samples that lie in a region of `embedding` without exact labels.

    The samples are of one batch and under one node, and the mask `is_exact` marks those that are labelled with a class.
    """
    neighbors = find_nearest_neighbors(embedding, embedding, _MAX_NEIGHBORS)
    is_neighbor_exact = is_exact[neighbors[:, 1:]]
    close_fractions = is_neighbor_exact[:, :_N_CLOSE_NEIGHBORS].mean(axis=1)
    # If the two sets of labels occupy separate regions, the partial label already denotes the other subtypes.
    if is_exact.sum() >= _N_CLOSE_NEIGHBORS and close_fractions[~is_exact].mean() < is_exact.mean() / 2:
        return ~is_exact & (close_fractions < 0.5)
    exact_rate = np.clip(is_neighbor_exact[is_exact, :_N_VOTING_NEIGHBORS].mean(), 0.01, _MAX_EXACT_RATE)
    run_length = int(np.ceil(np.log(_ISOLATION_P_VALUE) / np.log1p(-exact_rate)))
    is_isolated = ~is_neighbor_exact[:, :run_length].any(axis=1) & (run_length <= is_neighbor_exact.shape[1])
    return ~is_exact & (is_isolated[neighbors[:, :_N_VOTING_NEIGHBORS]].mean(axis=1) > 0.5)


def _find_novel_samples(counts: Sparse, predictions: Array, profiles: MarkerProfiles) -> Array:
    """Return a mask of the samples of one batch's `counts` that do not fit the `profiles` of their `predictions`.

    This serves a node whose exact labels are all in other batches, so the batch is matched as a query is. A sample is
    marked if it is novel, or if it fits its class far worse than the batch's other samples of that class.
    """
    class_count, gene_count = profiles.means.shape
    is_detected = count_detected_genes(counts) > 0
    probabilities = np.eye(class_count, dtype=np.float32)[predictions[is_detected]]
    measured, allowed = np.ones(gene_count, bool), np.ones(class_count, bool)
    sample = MatchedSample.fit(counts[np.flatnonzero(is_detected)], probabilities, measured, profiles, allowed)
    _, features = BatchModel.from_sample(sample).describe_cells(counts)
    novelty_logits = compute_misfit_logits(load_weights(), features)
    lower_quartiles = pd.Series(novelty_logits).groupby(predictions).transform("quantile", 0.25).to_numpy()
    return novelty_logits > np.clip(lower_quartiles + _NOVELTY_MARGIN, *_NOVELTY_THRESHOLD_BOUNDS)
