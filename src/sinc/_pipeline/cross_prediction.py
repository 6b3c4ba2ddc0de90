"""Train a classifier on each study, and predict the cells of a few similar studies with it."""

from functools import partial

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.special import softmax

from sinc._adaptation.alignment import Alignment
from sinc._adaptation.batch_model import BatchModel, MatchedSample
from sinc._adaptation.gains import remove_gains
from sinc._adaptation.label_similarity import compute_signatures
from sinc._adaptation.profiles import MarkerProfiles
from sinc._adaptation.scores import compute_misfit_logits, load_weights
from sinc._counts.sparse import count_detected_genes, invert_nonzero, mask_genes
from sinc._labels.tree import LabelTree
from sinc._stats.folds import sample_stratified
from sinc._utils import Array, Sparse, map_in_threads, show_progress
from sinc.classifiers import TrainingSet
from sinc.classifiers._sinc.method import Sinc

_PARTNERS_PER_STUDY = 3
"""Each study is compared with this many similar ones, which keeps the time linear in the number of studies."""
_MAX_NOVELTY_LOGIT = 1
"""Cells above this count for no class. It is lenient, because linking also requires predictions in both directions."""
_MAX_PARTNER_CELLS = 8000
"""The neighbor search takes time quadratic in this number."""
_SUFFICIENT_SHARED_GENES = 1000
"""If a study and all of its partners share this many genes, it is trained on those alone."""
_MIN_SHARED_GENES = 10


def cross_predict_studies(data: TrainingSet, rng: np.random.Generator) -> Array:
    """Return a matrix whose entry (i, j) is the fraction of class i that the study of class j predicts as j.

    The studies are the batches of `data`, and no class spans two. Entries of studies that are not compared are NaN.
    """
    partners = _select_partners(data)
    studies = np.flatnonzero(partners.any(axis=1))
    predict_partners = partial(_train_and_cross_predict, data, partners, int(rng.integers(2**30)))
    fractions = np.full((data.n_classes, data.n_classes), np.nan)
    with show_progress("comparing", len(studies), "study") as progress:
        for partner_classes, study_classes, values in map_in_threads(predict_partners, studies):
            fractions[np.ix_(partner_classes, study_classes)] = values
            progress.update()
    return fractions


def _select_partners(data: TrainingSet) -> Array:
    """Return a symmetric mask (studies, studies) that joins each to its most similar ones, and connects them all."""
    signatures = compute_signatures(data.counts, data.targets, data.batches, data.measured)
    similarity = np.zeros((len(data.measured),) * 2)
    for first, (_, first_signatures) in signatures.items():
        for second, (_, second_signatures) in signatures.items():
            similarity[first, second] = (first_signatures @ second_signatures.T).max(axis=1).mean()
    distances = 3 - similarity - similarity.T
    np.fill_diagonal(distances, np.inf)
    is_partner = minimum_spanning_tree(distances).toarray() > 0
    np.put_along_axis(is_partner, np.argsort(distances, axis=1, kind="stable")[:, :_PARTNERS_PER_STUDY], True, axis=1)
    shared_gene_counts = data.measured.astype(np.float32) @ data.measured.T
    return (is_partner | is_partner.T) & np.isfinite(distances) & (shared_gene_counts >= _MIN_SHARED_GENES)


def _train_and_cross_predict(data: TrainingSet, partners: Array, seed: int, study: int) -> tuple[Array, Array, Array]:
    """Train on one `study`, and predict its `partners`.

    Return the partners' classes, the study's classes, and the fraction of each of the first that is
    predicted as each of the second.
    """
    genes = data.measured[study] & data.measured[partners[study]].all(axis=0)
    genes = genes if genes.sum() >= _SUFFICIENT_SHARED_GENES else data.measured[study]
    rows = np.flatnonzero(data.batches == study)
    classes, targets = np.unique(data.targets[rows], return_inverse=True)
    counts = mask_genes(data.counts[rows], genes)
    training = TrainingSet.from_counts(counts, targets, LabelTree.from_classes(classes), data.genes)
    classifier = Sinc().clone_with(random_state=seed).fit_training_set(training)
    profiles = MarkerProfiles.from_scored_counts(counts, targets, len(classes))

    def classify_cells(measured: Array, cells: Sparse) -> Array:
        scores = classifier.compute_scores(classifier.select_input_genes(cells), measured[classifier.genes_])
        return softmax(scores.logits, axis=1)

    confusion = np.zeros((data.n_classes, len(classes)))
    sizes = np.zeros(data.n_classes)
    for partner in np.flatnonzero(partners[study]):
        rows = np.flatnonzero(data.batches == partner)
        rows = rows[sample_stratified(data.targets[rows], _MAX_PARTNER_CELLS, np.random.default_rng(seed))]
        sizes += np.bincount(data.targets[rows], minlength=data.n_classes)
        measured = genes & data.measured[partner]
        cells = mask_genes(data.counts[rows], measured)
        is_detected = count_detected_genes(cells) > 0
        rows, cells = rows[is_detected], cells[np.flatnonzero(is_detected)]
        allowed = np.ones(len(classes), bool)
        classify = partial(classify_cells, measured)
        sample = MatchedSample.fit(cells, classify(cells), measured, profiles, allowed)
        alignment = Alignment.fit(sample, classify)
        locations, features = BatchModel.from_sample(sample).describe_cells(cells)
        evidence = alignment.compute_class_evidence(locations, features, strength=1)
        probabilities = evidence.compute_probabilities(
            np.log(classify(remove_gains(cells, alignment.log_gains)) + 1e-30)
        )
        is_known = compute_misfit_logits(load_weights(), features) < _MAX_NOVELTY_LOGIT
        np.add.at(confusion, (data.targets[rows], probabilities.argmax(axis=1)), is_known)
    return np.flatnonzero(sizes), classes, (confusion * invert_nonzero(sizes)[:, None])[sizes > 0]
