"""Find the limitations of a reference. Each `warn_of` function issues its warnings, and returns them for the model."""

import numpy as np
import pandas as pd

from sinc._adaptation.label_similarity import find_synonymous_labels
from sinc._stats.chance import compute_independence_weights
from sinc._uncertainty.threshold import DiagnosticTarget
from sinc._utils import Array, format_function, format_names, format_option, warn
from sinc.classifiers import TrainingSet

SIMULATED_CELLS = (
    "The model was trained on cells drawn from mean profiles, so its held-out accuracy is no measure, and no "
    "prediction for a bulk sample is ok."
)
_MIN_CLASS_SIZE = 3
"""With fewer samples, holding one out leaves nothing to average."""


def warn_of_labels(data: TrainingSet, class_sizes: Array, is_confounded: bool) -> list[str]:
    """Warn of classes with too few samples, of synonymous labels in different batches, and of confounded batches.

    `class_sizes` has the number of samples of each class, and `is_confounded` comes from `are_batches_confounded`.
    """
    tree, caveats = data.tree, []
    if len(small := tree.class_names[(class_sizes < _MIN_CLASS_SIZE) & ~tree.is_remainder]):
        caveats.append(f"The classes {format_names(small)} have only one or two samples each, so expect to miss them.")
    if pairs := find_synonymous_labels(data.counts, data.targets, tree.membership, data.batches, data.measured):
        synonyms = format_names([" and ".join(tree.node_names[list(pair)]) for pair in pairs], 10)
        caveats.append(
            f"These labels of different batches look like one type: {synonyms}. A model can tell them apart only by "
            f"their batch. Give them one name, or run {format_function('harmonize')} and train on its labels."
        )
    if is_confounded:
        caveats.append(
            "Labels and batches are wholly confounded: every batch holds one class, or no class is in two batches. "
            f"A batch effect therefore cannot be told from biology. If {format_option('batch_key')} names patients, "
            f"pass it as {format_option('group_key')}."
        )
    for caveat in caveats:
        warn(caveat)
    return caveats


def warn_of_gene_selection(var: pd.DataFrame) -> list[str]:
    """Warn if `var` has only genes that sinc selected with the labels, which leaks them into every held-out fold."""
    if "sinc_selected" not in var or not var["sinc_selected"].all() or "sinc_score" not in var:
        return []
    caveat = (
        "The object holds only genes that were selected with its own labels, so the held-out accuracy is too high. "
        f"Pass all genes, and let {format_option('n_genes')} or {format_function('select_panel')} select in each fold."
    )
    warn(caveat)
    return [caveat]


def warn_of_target(target: DiagnosticTarget, data: TrainingSet, test_rows: Array) -> list[str]:
    """Warn if the `test_rows` of `data` hold too few independent samples for a threshold to meet `target`."""
    weights = compute_independence_weights(data.targets, data.groups)[test_rows]
    sample_count = round(weights[target.select_counted_samples(data.tree, data.targets[test_rows])].sum())
    if sample_count >= target.min_samples:
        return []
    caveat = (
        f"The threshold for {target} rests on {sample_count} independent samples, and that target needs "
        f"{target.min_samples}. Expect about {sample_count / (sample_count + 1):.0%} at best."
    )
    warn(caveat)
    return [caveat]


def are_batches_confounded(batches: Array, paths: Array, root: int) -> bool:
    """Return whether each of several `batches` holds one class, or no top-level branch occurs in two of them.

    `paths` holds each sample's nodes from its class up to `root`. Branches are compared instead of classes, because
    "T cell" in one study overlaps "CD4 T" in another.
    """
    classes = paths[:, 0]
    branches = paths[np.arange(len(paths)), (paths != root).sum(axis=1) - 1]
    if len(np.unique(branches)) == 1:
        branches = classes
    has_one_class_each = pd.Series(classes).groupby(batches).nunique().max() == 1
    shares_no_branch = pd.Series(batches).groupby(branches).nunique().max() == 1
    return bool(batches.max() and (has_one_class_each or shares_no_branch))
