"""Attribute the score of a class, or of one sample's prediction, to genes."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sinc._adaptation.gains import remove_gains
from sinc._adaptation.gene_panels import GenePanel
from sinc._counts.sparse import count_detected_genes, normalize_rows, sum_by_group, take_genes
from sinc._io.annotations import get_obs_column
from sinc._model.model import Model
from sinc._pipeline.batches import EMPTY_DROPLET, NOT_ADAPTED, SMALL_BATCHES, GroupKey, split_groups
from sinc._pipeline.query import Query
from sinc._utils import Array, Sparse

_OTHER_CLASSES = "the rest"


class _ClassSums(NamedTuple):
    """Sums over the samples of each predicted class. The last two have the shape (classes, selected genes)."""

    sizes: Array
    attributions: Array
    fractions: Array


class RecordedCorrection:
    """The gene panels and the gains of a recorded prediction, which restore the counts that its classifier saw.

    `record` is that of the prediction of `query`. Samples in the mask `in_training` were not corrected.
    """

    def __init__(self, query: Query, record: Mapping[str, Any], in_training: Array) -> None:
        adata, model, outcomes = query.reader.source.adata, query.model, record["adaptation"]
        # A record of format 2 has no panels, so the gains of a batch apply to each panel that `query` has.
        recorded = outcomes.get("panels", {})
        self.panels = [GenePanel(**recorded[str(index)]) for index in range(len(recorded))] or query.panels
        batch_names = pd.Index(outcomes["batch"]).unique()
        self.batches = np.where(in_training, NOT_ADAPTED, 0)
        self.log_gains: dict[GroupKey, Array] = {}
        for row, gains in zip(np.flatnonzero(outcomes["adapted"]), outcomes.get("log_gains", ()), strict=True):
            log_gains = np.bincount(model.classifier.genes_, np.nan_to_num(gains), len(model.genes))
            for panel in [outcomes["panel"][row]] if recorded else range(len(self.panels)):
                self.log_gains[panel, batch_names.get_loc(outcomes["batch"][row])] = log_gains
        if self.log_gains and record["batch_key"]:
            names = get_obs_column(adata, record["batch_key"]).astype(str)[~in_training]
            self.batches[~in_training] = batch_names.get_indexer(names.where(names.isin(batch_names), SMALL_BATCHES))

    def correct_groups(self, counts: Sparse, block_rows: slice) -> Iterator[tuple[Array | slice, Sparse, Array]]:
        """Yield the rows, the corrected counts and the mask of measured genes of each group in a block of `counts`."""
        for key, rows, group in split_groups(counts, self.panels, self.batches[block_rows]):
            corrected = remove_gains(group, self.log_gains[key]) if key in self.log_gains else group
            yield rows, corrected, self.panels[key[0]].measured


def explain_classes(
    query: Query, correction: RecordedCorrection, predictions: Array, n_genes: int | None
) -> pd.DataFrame:
    """Return the top `n_genes` for each class against the others, averaged over its samples in `predictions`."""
    predictions = np.where(query.batches.indices == EMPTY_DROPLET, -1, predictions)
    sums = query.reader.sum_blocks(partial(_sum_attributions, query.model, correction, predictions), "explaining")
    if not sums.sizes.any():
        raise ValueError("No sample has counts in the model's genes, so there is no prediction to explain.")
    build_table = partial(_build_table, query.model, correction.panels[-1].measured)
    tables = [
        build_table(index, _OTHER_CLASSES, sums.attributions[index] / size, sums.fractions[index] / size)
        for index, size in enumerate(sums.sizes)
        if size
    ]
    return pd.concat([table[:n_genes] for table in tables], ignore_index=True)


def explain_sample(
    query: Query, correction: RecordedCorrection, row: int, prediction: int, n_genes: int | None
) -> pd.DataFrame:
    """Return the top `n_genes` for the `prediction` of one `row`, against the other classes and the runner-up."""
    model, classifier = query.model, query.model.classifier
    ((_, counts, measured),) = correction.correct_groups(query.reader.read_rows(np.array([row])), slice(row, row + 1))
    inputs = classifier.select_input_genes(counts)
    if prediction < 0 or not inputs.nnz:
        raise ValueError("That sample has no counts in the model's genes, so there is no prediction to explain.")
    logits = classifier.compute_scores(inputs, measured[classifier.genes_]).logits[0]
    runner_up = next(index for index in np.argsort(-logits, kind="stable") if index != prediction)
    identity = np.eye(len(logits))
    contrasts = np.array([_make_contrasts(len(logits))[prediction], identity[prediction] - identity[runner_up]])
    attributions = classifier.compute_attributions(inputs[[0, 0]], measured[classifier.genes_], contrasts)
    fractions = take_genes(normalize_rows(counts), classifier.selected_).toarray()[0]
    comparisons = zip((_OTHER_CLASSES, model.tree.class_names[runner_up]), attributions, strict=True)
    tables = [_build_table(model, measured, prediction, *comparison, fractions)[:n_genes] for comparison in comparisons]
    return pd.concat(tables, ignore_index=True)


def _make_contrasts(class_count: int) -> Array:
    """Return for each class the weights of the logits that give its logit minus the mean of the others."""
    return (class_count * np.eye(class_count) - 1) / (class_count - 1)


def _sum_attributions(
    model: Model, correction: RecordedCorrection, predictions: Array, counts: Sparse, block_rows: slice
) -> _ClassSums:
    """Sum the attributions and the genes' fractions by predicted class, for `counts`: the `block_rows` of the query."""
    classifier, class_count = model.classifier, model.tree.n_classes
    sums = _ClassSums(np.zeros(class_count, int), *np.zeros((2, class_count, len(classifier.selected_))))
    for rows, group, measured in correction.correct_groups(counts, block_rows):
        inputs, classes = classifier.select_input_genes(group), predictions[block_rows][rows]
        kept = np.flatnonzero((classes >= 0) & (count_detected_genes(inputs) > 0))
        inputs, classes = inputs[kept], classes[kept]
        contrasts = _make_contrasts(class_count)[classes]
        attributions = classifier.compute_attributions(inputs, measured[classifier.genes_], contrasts)
        fractions = take_genes(normalize_rows(group[kept]), classifier.selected_)
        sums.sizes[:] += np.bincount(classes, minlength=class_count)
        sums.attributions[:] += np.eye(class_count, dtype=attributions.dtype)[classes].T @ attributions
        sums.fractions[:] += sum_by_group(fractions, classes, class_count)
    return sums


def _build_table(
    model: Model, measured: Array, class_index: int, against: str, attributions: Array, fractions: Array
) -> pd.DataFrame:
    """Return the model's selected genes, highest attribution first, for the class `class_index` `against` others.

    `attributions` and `fractions` have one value per selected gene. The fold change compares a gene's fraction of the
    counts with the reference's, within the mask `measured`.
    """
    selected, mean_fractions = model.classifier.selected_, model.reference.mean_fractions
    expected = mean_fractions[selected] / mean_fractions[measured].sum()
    pseudocount = np.median(expected) / 10
    fold_changes = np.where(measured[selected], np.log2((fractions + pseudocount) / (expected + pseudocount)), np.nan)
    order = np.argsort(-attributions, kind="stable")
    table = {
        "class": model.classes[class_index],
        "against": against,
        "gene": model.genes.names[selected[order]],
        "attribution": attributions[order].astype(float),
        "log2_fold_change": fold_changes[order],
        "score": float(attributions.sum()),
    }
    return pd.DataFrame(table)


def explain_gene_pairs(query: Query, row: int | None) -> pd.DataFrame:
    """Return the gene pairs of a TSP or k-TSP model and, if `row` is given, the vote of each pair in that sample."""
    model = query.model
    classifier: Any = model.classifier
    pairs = classifier.pairs_["genes"]
    # Shape (pairs, classes): 1 for the classes that a higher first gene votes for, and -1 for their opponents.
    sides = np.repeat(classifier.sides_[:, classifier.outputs_], pairs.shape[1], axis=0)
    opponents = [model.tree.class_names[side < 0] for side in sides]
    other_count = model.tree.n_classes - 1
    first, second = pairs.reshape(-1, 2).T
    table = {
        "class": model.classes[sides.argmax(axis=1)],
        "against": [_OTHER_CLASSES if 1 < len(names) == other_count else " | ".join(names) for names in opponents],
        "gene": model.genes.names[first],
        "above": model.genes.names[second],
        "score": classifier.pairs_["scores"].ravel(),
    }
    if row is not None:
        first_counts, second_counts = query.reader.read_rows(np.array([row])).toarray()[0][[first, second]]
        table |= {"count": first_counts, "count_above": second_counts, "vote": np.sign(first_counts - second_counts)}
    return pd.DataFrame(table)
