"""The report on one sample."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from scipy.special import expit, logit

from sinc._io.annotations import find_sample_row
from sinc._io.keys import ResultKeys
from sinc._io.results import build_probability_table, get_predicted_classes, get_prediction_record, get_training_mask
from sinc._model import Model
from sinc._uncertainty.threshold import compute_log_odds
from sinc._utils import Array
from sinc.pl import _style as style
from sinc.pl._html import render_image
from sinc.pl._predictions import read_predictions
from sinc.tl import explain

_MAX_GENES = 8
"""The number of genes that are listed for the predicted class, and for the alternative."""
_MAX_CLASSES = 12
"""The number of classes whose probabilities are listed, and whose reference samples are plotted."""
_PROBABILITY_TICKS = np.array([0.0001, 0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999, 0.9999])
_MAX_LOG_ODDS = np.log(1 / _PROBABILITY_TICKS[0])
"""The absolute log odds at which plotted values are clipped, which is that of the outermost ticks."""


def build_sample_context(
    adata: AnnData, sample: str | int, model: Model, keys: ResultKeys, count_options: dict[str, Any]
) -> dict[str, Any]:
    """Return the variables of `sample.html` for the name or row index `sample`, which `model` must have labelled.

    `count_options` are the options, such as `layer`, with which the prediction read the counts.
    """
    record = get_prediction_record(adata, keys)
    if record["model"] != model.checksum:
        raise ValueError("Another model labelled this object. Pass it as model, or run sinc.tl.predict with this one.")
    row = find_sample_row(adata, sample)
    prediction = read_predictions(adata, keys, unseen_only=False).iloc[row]
    probabilities = build_probability_table(adata, keys, None).iloc[row]
    class_index = get_predicted_classes(adata, keys)[row]
    has_label = class_index >= 0

    cohort_image = attributions = None
    if has_label and model.uncertainty.validation.probabilities is not None:
        plotted_class = model.uncertainty.threshold.positive if model.uncertainty.threshold else class_index
        cohort_image = render_image(_plot_sample_in_cohort, model, probabilities.to_numpy(), plotted_class)
    if has_label and model.classifier.has_attributions:
        table = explain(adata, model, cell=row, n_genes=None, key_added=keys.prefix, **count_options)
        attributions = _select_top_attributions(table)
    return {
        "prediction": prediction,
        "has_label": has_label,
        "has_depth": pd.notna(prediction["depth"]),
        "in_training": get_training_mask(adata, keys)[row],
        "probabilities": probabilities.dropna().nlargest(_MAX_CLASSES),
        "record": record,
        "model": model,
        "caveats": list(record["caveats"]),
        "cohort_image": cohort_image,
        "attributions": attributions,
    }


def _select_top_attributions(table: pd.DataFrame) -> list[tuple[Any, pd.DataFrame]]:
    """Return the predicted class and the runner-up, each with the rows of the genes that most support it.

    `table` is the result of `explain` for one sample, whose last comparison is the one with the runner-up.
    """
    predicted_class, runner_up = table[["class", "against"]].iloc[-1]
    table = table[table["against"] == runner_up]
    return [
        (predicted_class, table[table["attribution"] > 0].nlargest(_MAX_GENES, "attribution")),
        (runner_up, table[table["attribution"] < 0].nsmallest(_MAX_GENES, "attribution")),
    ]


def _plot_sample_in_cohort(model: Model, probabilities: Array, class_index: int) -> Axes:
    """Plot the probability of the class `class_index` for one sample and for the held-out reference samples.

    The sample, with its `probabilities` of all classes, is a vertical line. The reference samples are dots, in a row
    for each of the true classes whose median is highest. The x axis is linear in the log odds.
    """
    validation, class_names = model.uncertainty.validation, model.tree.class_names
    cohort_log_odds = compute_log_odds(np.asarray(validation.probabilities))[:, class_index]
    cohort_log_odds = np.clip(cohort_log_odds, -_MAX_LOG_ODDS, _MAX_LOG_ODDS)
    sample_log_odds = float(np.clip(compute_log_odds(probabilities)[class_index], -_MAX_LOG_ODDS, _MAX_LOG_ODDS))
    classes = sorted(pd.Series(cohort_log_odds).groupby(validation.classes).median().nlargest(_MAX_CLASSES).index)
    row_labels = [f"{class_names[index]} ({np.sum(validation.classes == index)})" for index in classes]
    ax = style.prepare_axes(None, 6.5 + style.estimate_width(row_labels), 1.3 + 0.4 * len(classes))
    style.set_row_labels(ax, row_labels)
    rng = np.random.default_rng(0)
    for row, index in enumerate(classes):
        values = cohort_log_odds[validation.classes == index]
        color = style.BLUE if index == class_index else style.GRAY
        ax.scatter(values, row + rng.uniform(-0.25, 0.25, len(values)), s=16, c=color, alpha=0.7, linewidths=0)
    ax.axvline(sample_log_odds, color="#d55e00", linewidth=2, label=f"this sample, {expit(sample_log_odds):.1%}")
    if model.uncertainty.threshold:
        ax.axvline(model.uncertainty.threshold.log_odds, color="black", linestyle="--", linewidth=1, label="threshold")
    left, right = ax.get_xlim()  # The limits are read first, because setting the ticks widens them.
    ax.set_xticks(logit(_PROBABILITY_TICKS), [f"{100 * tick:g}%" for tick in _PROBABILITY_TICKS])
    ax.set_xlim(min(left, -2.5), max(right, 2.5))
    ax.set_xlabel(f"Probability of {style.format_label(class_names[class_index])}")
    style.add_side_legend(ax)
    return ax
