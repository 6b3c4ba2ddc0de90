"""Plots of the predicted labels, their scores and their proportions."""

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from sinc._counts.sparse import count_detected_genes
from sinc._io.annotations import LabelColumn
from sinc._io.counts import CountSource
from sinc._io.keys import CLASSES, PREDICTION, PREDICTION_COLUMNS, ResultKeys
from sinc._io.results import build_prediction_table, get_predicted_classes, get_uns_entry
from sinc._io.updates import STATUS_COLORS
from sinc._io.values import Values
from sinc._utils import Array, check_choice, check_integer, fill_docstring, format_names, log
from sinc.pl import _style as style

_MAX_ANNOTATED_CLASSES = 20
"""The largest number of rows or columns at which a confusion matrix prints the count in each cell."""
_MAX_CONFUSION_CLASSES = 300
"""The largest number of rows or columns at which a confusion matrix is legible."""
_MIN_BIN_SIZE = 10
"""The smallest number of samples that a point of an accuracy curve averages."""
_MAX_GROUPS = 100
"""The largest number of groups whose proportions can be distinguished within one class's row."""


def read_predictions(adata: AnnData, keys: ResultKeys, unseen_only: bool) -> pd.DataFrame:
    """Return a table of `sample` and the result columns without their prefix, such as `label`, indexed by row number.

    With `unseen_only`, the samples that the model was trained on are excluded.
    """
    table = build_prediction_table(adata, keys, unseen_only=unseen_only)
    return table.rename(columns={keys[name]: name for name in PREDICTION_COLUMNS})


def _read_test_predictions(adata: AnnData, keys: ResultKeys) -> pd.DataFrame:
    """Return the results of the samples that have a predicted `label` and were not trained on. There must be some."""
    predictions = read_predictions(adata, keys, unseen_only=True).dropna(subset="label")
    if predictions.empty:
        raise ValueError(
            "There are no predictions to plot, except for samples that the model was trained on. Label other samples "
            "with sinc.tl.predict, or use sinc.tl.cross_validate."
        )
    return predictions.assign(label=predictions["label"].astype("category").cat.remove_unused_categories())


def _read_labeled_predictions(adata: AnnData, keys: ResultKeys, label_key: str) -> pd.DataFrame:
    """Return the test predictions of the samples that have a label in the obs column `label_key`.

    The columns `label` and `true_label` are both categorical, with strings as categories.
    """
    predictions = _read_test_predictions(adata, keys)
    column = LabelColumn.from_obs(adata, label_key)
    true_labels = pd.Categorical.from_codes(column.codes[predictions.index], column.categories.astype(str))
    if true_labels.isna().all():
        raise ValueError(f"The obs column {label_key!r} labels no sample outside the training set. Pass another one.")
    predictions["true_label"] = true_labels.remove_unused_categories()
    predictions["label"] = predictions["label"].cat.rename_categories(str)
    return predictions.dropna(subset="true_label")


@fill_docstring
def confusion(adata: AnnData, label_key: str, *, key_added: str = "sinc", ax: Axes | None = None) -> Axes:
    """Plot the fraction of each given label that received each prediction. The two may have different names.

    If the model has a hierarchy, the classes of each branch are adjacent.

    Parameters
    ----------
    {labelled}
    {true_labels}
    {key_added}
    {ax}

    Examples
    --------
    {example_query}
    >>> ax = sinc.pl.confusion(query, "cell_type")
    """
    counts = _build_confusion_matrix(adata, ResultKeys(key_added), label_key)
    n_rows, n_columns = counts.shape
    if max(n_rows, n_columns) > _MAX_CONFUSION_CLASSES:
        raise ValueError(f"A {n_rows:,} by {n_columns:,} confusion matrix is illegible. Plot a subset of the classes.")
    fractions = counts.div(counts.sum(axis=1), axis=0).to_numpy()

    is_annotated = max(n_rows, n_columns) <= _MAX_ANNOTATED_CLASSES
    cell_size = 0.42 if is_annotated else 0.17
    width = 2 + style.estimate_width(counts.index) + max(1.8, cell_size * n_columns)
    ax = style.prepare_axes(ax, width, 0.9 + style.estimate_width(counts.columns) + max(1.8, cell_size * n_rows))
    image = ax.imshow(fractions, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for row, column in np.argwhere(fractions) if is_annotated else ():
        color = "white" if fractions[row, column] > 0.6 else "black"
        ax.text(column, row, counts.iat[row, column], ha="center", va="center", fontsize=7, color=color)
    style.set_row_labels(ax, counts.index)
    ax.set_xticks(range(n_columns), [style.format_label(name) for name in counts.columns], rotation=90, fontsize=9)
    ax.set(xlabel="Prediction", ylabel=style.format_label(label_key))
    colorbar = ax.figure.colorbar(image, ax=ax, label="Fraction of the row", shrink=min(1, 16 / n_rows))
    style.set_percent_ticks(colorbar.ax.yaxis)
    return ax


def _build_confusion_matrix(adata: AnnData, keys: ResultKeys, label_key: str) -> pd.DataFrame:
    """Count the test samples by given label (rows) and prediction (columns), ordered to form a diagonal."""
    predictions = _read_labeled_predictions(adata, keys, label_key)
    counts = pd.crosstab(predictions["true_label"], predictions["label"])
    entry = get_uns_entry(adata, keys)
    if "order" in entry.get(PREDICTION, {}):
        tree_order = pd.Index(entry[CLASSES][entry[PREDICTION]["order"]]).astype(str)
        counts = counts.iloc[:, np.argsort(tree_order.get_indexer(counts.columns), kind="stable")]
    # A row sorts at the column with its name. Without one, it sorts just after its most frequent prediction.
    matching_columns = counts.columns.astype(str).get_indexer(counts.index.astype(str))
    positions = np.where(matching_columns >= 0, matching_columns, counts.to_numpy().argmax(axis=1) + 0.5)
    return counts.iloc[np.argsort(positions, kind="stable")]


@fill_docstring
def scores(adata: AnnData, score: str = "confidence", *, key_added: str = "sinc", ax: Axes | None = None) -> Axes:
    """Draw a box plot of one score for each predicted class, in the object's colors.

    The whiskers reach the 5th and the 95th percentile.

    Parameters
    ----------
    {labelled}
    score
        "confidence", "concordance", "novelty" or "doublet".
    {key_added}
    {ax}

    Examples
    --------
    {example_query}
    >>> ax = sinc.pl.scores(query, "concordance")
    """
    check_choice("score", score, ("confidence", "concordance", "novelty", "doublet"))
    keys = ResultKeys(key_added)
    predictions = _read_test_predictions(adata, keys)
    if score not in predictions.columns:
        raise ValueError(f"There is no obs column {keys[score]!r}: sinc.tl.predict did not compute score={score!r}.")
    column = LabelColumn.from_obs(adata, keys["label"])
    colors = dict(zip(column.categories.tolist(), column.colors, strict=False))
    ax = _prepare_class_axes(ax, adata, keys, predictions["label"], width=4.5)
    for row, (label, values) in enumerate(predictions.groupby("label", observed=True)[score]):
        low, first_quartile, median, third_quartile, high = values.quantile([0.05, 0.25, 0.5, 0.75, 0.95])
        color = colors.get(label, style.BLUE)
        ax.plot([low, high], [row, row], color=color, linewidth=1)
        ax.barh(row, third_quartile - first_quartile, height=0.65, left=first_quartile, color=color)
        ax.plot(median, row, "o", color="white", markeredgecolor="black", markersize=4, zorder=3)
    ax.set(xlabel=score.capitalize(), xlim=(-0.02, 1.02))
    return ax


@fill_docstring
def status(adata: AnnData, *, key_added: str = "sinc", ax: Axes | None = None) -> Axes:
    """Plot the fraction of each status in each predicted class.

    Parameters
    ----------
    {labelled}
    {key_added}
    {ax}

    Examples
    --------
    {example_query}
    >>> ax = sinc.pl.status(query)
    """
    keys = ResultKeys(key_added)
    predictions = _read_test_predictions(adata, keys)
    fractions = pd.crosstab(predictions["label"], predictions["status"].astype(str), normalize="index")
    fractions = fractions.reindex(columns=list(STATUS_COLORS), fill_value=0)
    offsets = fractions.cumsum(axis=1) - fractions
    ax = _prepare_class_axes(ax, adata, keys, predictions["label"], width=5.5)
    for name, color in STATUS_COLORS.items():
        ax.barh(range(len(fractions)), fractions[name], left=offsets[name], color=color, label=name)
    ax.set(xlabel="Fraction of predictions", xlim=(0, 1))
    style.set_percent_ticks(ax.xaxis)
    style.add_side_legend(ax)
    return ax


def _prepare_class_axes(ax: Axes | None, adata: AnnData, keys: ResultKeys, labels: pd.Series, width: float) -> Axes:
    """Return axes with a row for each category of `labels`, which shows its name and its number of samples.

    A new figure is wider than `width`, in inches, by the width of those names.
    """
    row_labels = [f"{label} ({count:,})" for label, count in labels.value_counts(sort=False).items()]
    ax = style.prepare_axes(ax, width + style.estimate_width(row_labels), 1.2 + 0.22 * len(row_labels))
    style.set_row_labels(ax, row_labels)
    ax.set_ylabel(f"Prediction\n({get_uns_entry(adata, keys).get(PREDICTION, {}).get('noun', 'samples')})")
    return ax


@fill_docstring
def proportions(table: pd.DataFrame, color_key: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot the fraction of each class in each group, with its interval.

    Parameters
    ----------
    table
        A result of :func:`sinc.tl.proportions`.
    color_key
        The group column, such as the condition, by which the groups are colored and ordered. By default, of several
        group columns it is the one with the fewest values.
    {ax}

    Examples
    --------
    {example_query}
    >>> ax = sinc.pl.proportions(sinc.tl.proportions(query, "donor"))
    """
    if not isinstance(table, pd.DataFrame) or not {"label", "share", "low", "high"} <= set(table.columns[1:]):
        raise ValueError("table must be a result of sinc.tl.proportions, with the columns label, share, low and high.")
    group_keys = list(table.columns[: table.columns.get_loc("label")])
    color_key = color_key or str(table[group_keys].nunique().idxmin())
    check_choice("color_key", color_key, group_keys)
    table = table.assign(color_index=pd.factorize(table[color_key], sort=True)[0])
    groups = table.sort_values("color_index", kind="stable").groupby(group_keys, observed=True, sort=False)
    if groups.ngroups > _MAX_GROUPS:
        raise ValueError(f"table has {groups.ngroups:,} groups, which is illegible. Plot at most {_MAX_GROUPS}.")
    labels = table.groupby("label", sort=False)["share"].mean().sort_values(ascending=False, kind="stable").index
    row_height = np.clip(0.07 * (groups.ngroups + 1), 0.25, 1.5)
    height = 1 + max(row_height * len(labels), 0.2 * table[color_key].nunique())
    ax = style.prepare_axes(ax, 6 + style.estimate_width(labels), height)
    for row in range(0, len(labels), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="#f2f2f2", linewidth=0)
    handles = {}
    for index, (_, rows) in enumerate(groups):
        # The groups are evenly spaced within the row of each class.
        y = labels.get_indexer(rows["label"]) + (index + 1) / (groups.ngroups + 1) - 0.5
        marker_style = style.get_series_style(rows["color_index"].iloc[0])
        ax.hlines(y, rows["low"], rows["high"], color=marker_style["color"], linewidth=1)
        handles[rows[color_key].iloc[0]] = ax.plot(rows["share"], y, ls="", **marker_style)[0]
    style.set_row_labels(ax, labels)
    ax.set(xlabel="Fraction of cells, with its 95% interval", xlim=(-0.005, None))
    style.set_percent_ticks(ax.xaxis)
    names = list(map(style.format_label, handles))
    style.add_side_legend(ax, handles=list(handles.values()), labels=names, title=style.format_label(color_key))
    return ax


@fill_docstring
def reliability(
    adata: AnnData, label_key: str, *, n_bins: int = 10, key_added: str = "sinc", ax: Axes | None = None
) -> Axes:
    """Plot accuracy against confidence. Points below the diagonal are overconfident.

    Parameters
    ----------
    {labelled}
    {true_labels}
    n_bins
        The number of bins, which hold equal numbers of samples.
    {key_added}
    {ax}

    Examples
    --------
    {example_query}
    >>> ax = sinc.pl.reliability(query, "cell_type")
    """
    predictions, exclusion_note = _score_predictions(adata, ResultKeys(key_added), label_key)
    confidence, accuracy = _average_in_bins(predictions[["confidence", "is_correct"]], "confidence", n_bins).T
    calibration_error = np.abs(confidence - accuracy).mean()
    lower_limit = max(0, min(0.85, confidence.min(), accuracy.min()) - 0.05)
    ax = style.prepare_axes(ax, 4, 3.8)
    ax.plot([lower_limit, 1], [lower_limit, 1], color=style.GRAY, linestyle="--", label="perfect")
    ax.plot(confidence, accuracy, "o-", color=style.BLUE, label=f"calibration error {calibration_error:.1%}")
    ax.set(xlabel="Confidence", ylabel="Fraction of correct predictions")
    ax.legend(frameon=False, loc="best")
    ax.set_title(exclusion_note, fontsize=9)
    return ax


@fill_docstring
def accuracy_by_depth(
    adata: AnnData,
    label_key: str,
    *,
    n_bins: int = 10,
    key_added: str = "sinc",
    layer: str | None = None,
    use_raw: bool = False,
    gene_key: str | None = None,
    values: Values = "auto",
    ax: Axes | None = None,
) -> Axes:
    """Plot accuracy and mean confidence against the number of detected genes.

    Parameters
    ----------
    {labelled}
    {true_labels}
    n_bins
        The number of bins, which hold equal numbers of samples.
    {key_added}
    {reading}
    {ax}

    Examples
    --------
    {example_query}
    >>> ax = sinc.pl.accuracy_by_depth(query, "cell_type")
    """
    reader = CountSource(adata, layer, use_raw, gene_key, values).read_as_columns()
    predictions, exclusion_note = _score_predictions(adata, ResultKeys(key_added), label_key)
    blocks = reader.iterate_results(lambda counts, _: count_detected_genes(counts), "reading")
    table = predictions[["is_correct", "confidence"]].assign(n_genes=np.concatenate(list(blocks))[predictions.index])
    accuracy, confidence, n_genes = _average_in_bins(table, "n_genes", n_bins).T
    ax = style.prepare_axes(ax, 6)
    ax.plot(n_genes, accuracy, "o-", color=style.BLUE, label="accuracy")
    ax.plot(n_genes, confidence, "s--", color=style.ORANGE, label="confidence")
    ax.set(xlabel="Genes detected", ylabel="Mean in the bin")
    style.set_percent_ticks(ax.yaxis)
    style.add_side_legend(ax)
    ax.set_title(exclusion_note, fontsize=9)
    return ax


def _score_predictions(adata: AnnData, keys: ResultKeys, label_key: str) -> tuple[pd.DataFrame, str]:
    """Compare the test predictions with the obs column `label_key`.

    Return the table of predictions with a column `is_correct`, and a note for the plot's title. The table excludes
    the labels that are not classes of the model, since no prediction can match them. The note names them, or is empty.
    """
    predictions = _read_labeled_predictions(adata, keys, label_key)
    get_predicted_classes(adata, keys)  # This raises an error unless the predicted labels are the model's classes.
    classes = [str(name) for name in get_uns_entry(adata, keys)[CLASSES]]
    excluded_labels = [name for name in predictions["true_label"].cat.categories if name not in classes]
    predictions = predictions[predictions["true_label"].isin(classes)]
    if predictions.empty:
        raise ValueError(
            f"The labels in the obs column {label_key!r} ({format_names(excluded_labels, 3)}) have other names than "
            f"the model's classes ({format_names(classes, 3)}). Rename them, or compare the two with sinc.pl.confusion."
        )
    note = ""
    if excluded_labels:
        note = f"Without {style.format_label(format_names(excluded_labels, 2))},\nwhich the model lacks"
        log.info(f"excluding the labels that the model lacks: {format_names(excluded_labels, 20)}")
    is_correct = predictions["true_label"].astype(str) == predictions["label"].astype(str)
    return predictions.assign(is_correct=is_correct), note


def _average_in_bins(table: pd.DataFrame, column: str, n_bins: int) -> Array:
    """Split `table` into at most `n_bins` quantile bins of `column`, and return their means as bins by columns."""
    check_integer("n_bins", n_bins)
    n_bins = min(n_bins, max(1, len(table) // _MIN_BIN_SIZE))
    bin_indices = (table[column].rank(method="first") - 1) * n_bins // len(table)
    return table.groupby(bin_indices).mean().to_numpy()
