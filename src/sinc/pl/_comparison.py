"""Plots that compare methods, and plots of how a model trains."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.cluster.hierarchy import dendrogram

from sinc._evaluation.metrics import format_setting_names, pivot_metrics
from sinc._evaluation.ranking import Ranking
from sinc._io.keys import ResultKeys
from sinc._io.results import ModelSource, resolve_model
from sinc._pipeline.panel import Panel
from sinc._utils import Array, check_column, fill_docstring
from sinc.pl import _style as style

_METRIC_TITLES = {"error": "Error", "rescaled_error": "Error with a wrong depth", "concordance": "Concordance"}
_METRIC_COLORS = {"error": style.BLUE, "rescaled_error": style.ORANGE, "concordance": style.GRAY}


@fill_docstring
def comparison(table: pd.DataFrame, *, ax: Sequence[Axes] | None = None) -> Array:
    """Plot each method's error with its 95% interval, its error when the depth is misestimated, and its concordance.

    Parameters
    ----------
    table
        A result of :func:`sinc.tl.cross_validate`.
    {axes}

    Examples
    --------
    >>> table = sinc.tl.cross_validate(sinc.datasets.simulate(), "label", methods=["plda", "knn"])
    >>> axes = sinc.pl.comparison(table)
    """
    summary = pivot_metrics(table)
    metrics = [metric for metric in _METRIC_TITLES if metric in summary]
    width = 2.7 + style.estimate_width(summary.index) / len(metrics)
    axes = style.prepare_panels(ax, len(metrics), len(metrics), width, 1 + 0.26 * len(summary))
    max_error = summary.filter(["error_high", "rescaled_error"]).max().max()
    error_bars = summary[["error_low", "error_high"]].sub(summary["error"], axis=0).abs().T
    for panel, metric in zip(axes, metrics, strict=True):
        bar_style = {"color": _METRIC_COLORS[metric], "error_kw": {"linewidth": 0.8}}
        panel.barh(range(len(summary)), summary[metric], xerr=error_bars if metric == "error" else None, **bar_style)
        style.set_row_labels(panel, summary.index)
        panel.tick_params(labelleft=panel is axes[0])
        panel.set(xlabel=_METRIC_TITLES[metric], xlim=(0, 1 if metric == "concordance" else 1.05 * max_error))
        panel.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
        style.set_percent_ticks(panel.xaxis)
    return axes


def _plot_error_curves(table: pd.DataFrame, names: pd.Series, column: str, xlabel: str, ax: Axes | None) -> Axes:
    """Plot the errors in the metric table `table` against `column`. `names` gives the curve that each row is on."""
    ax = style.prepare_axes(ax, 5.5 + style.estimate_width(names), max(3.4, 0.6 + 0.2 * names.nunique()))
    errors = table[(table["metric"] == "error") & table[column].notna()].sort_values(column, kind="stable")
    for index, (name, rows) in enumerate(errors.groupby(names, sort=False)):
        line_style = style.get_series_style(index)
        ax.plot(rows[column].to_numpy(float), rows["value"], label=style.format_label(name), **line_style)
    ax.set(xlabel=xlabel, ylabel="Cross-validated error", ylim=(0, None))
    style.set_percent_ticks(ax.yaxis)
    style.add_side_legend(ax)
    return ax


@fill_docstring
def error_by_genes(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot each method's error against its number of genes.

    Parameters
    ----------
    table
        A result of :func:`sinc.tl.cross_validate` with several values of `n_genes`.
    {ax}

    Examples
    --------
    >>> table = sinc.tl.cross_validate(sinc.datasets.simulate(), "label", methods="plda", n_genes=[5, 20])
    >>> ax = sinc.pl.error_by_genes(table)
    """
    if table.groupby("method", observed=True)["n_genes"].nunique().max() < 2:
        raise ValueError("table has one value of n_genes for each method. Pass several to sinc.tl.cross_validate.")
    # With a constant `n_genes`, the names omit it, so all gene counts of a method are on one curve.
    return _plot_error_curves(table, format_setting_names(table.assign(n_genes=0)), "n_genes", "Genes", ax)


@fill_docstring
def learning_curve(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot each method's error against its number of training samples.

    Parameters
    ----------
    table
        A result of :func:`sinc.tl.learning_curve`.
    {ax}

    Examples
    --------
    >>> ax = sinc.pl.learning_curve(sinc.tl.learning_curve(sinc.datasets.simulate(), "label", methods="plda"))
    """
    check_column("The table, which must come from sinc.tl.learning_curve,", "n_train", table.columns)
    return _plot_error_curves(table, format_setting_names(table), "n_train", "Training samples", ax)


@fill_docstring
def panel_size(panel: Panel, *, ax: Axes | None = None) -> Axes:
    """Plot the expected accuracy against the number of genes, with its 95% interval.

    Parameters
    ----------
    panel
        A result of :func:`sinc.tl.select_panel`.
    {ax}

    Examples
    --------
    >>> ax = sinc.pl.panel_size(sinc.tl.select_panel(sinc.datasets.simulate(), "label", n_genes=5))
    """
    curve = panel.accuracy
    ax = style.prepare_axes(ax)
    ax.fill_between(curve.index, curve["low"], curve["high"], color=style.BLUE, alpha=0.15, linewidth=0)
    ax.plot(curve.index, curve["accuracy"], "o-", color=style.BLUE, markersize=4)
    ax.axvline(len(panel.genes), color=style.ORANGE, linestyle="--", label="this panel")
    ax.set(xscale="log", xlabel="Genes", ylabel="Held-out accuracy")
    ax.set_xticks(curve.index, map(str, curve.index))
    ax.minorticks_off()
    style.set_percent_ticks(ax.yaxis)
    ax.legend(frameon=False, loc="upper left")
    return ax


@fill_docstring
def ranking(result: Ranking, *, ax: Sequence[Axes] | None = None) -> Array:
    """Plot the methods, best first, with their metric on each data set, and a dendrogram of their similarity.

    Parameters
    ----------
    result
        A result of :func:`sinc.tl.rank_methods`.
    {axes}

    Examples
    --------
    >>> studies = [sinc.datasets.simulate(dispersion=dispersion) for dispersion in (0.1, 0.5)]
    >>> tables = [sinc.tl.cross_validate(study, "label", methods=["knn", "plda"]) for study in studies]
    >>> axes = sinc.pl.ranking(sinc.tl.rank_methods(tables))
    """
    methods, metric = list(result.table.index), result.metric.replace("_", " ")
    axes = style.prepare_panels(ax, 2, 2, 3.2 + style.estimate_width(methods), 1.5 + 0.28 * len(methods))
    metric_ax, tree_ax = axes
    rows = np.repeat(range(len(methods)), len(result.scores))
    metric_ax.scatter(result.scores.T, rows, s=14, c=style.GRAY, alpha=0.6, linewidths=0, label="one data set")
    metric_ax.scatter(result.table["mean"], range(len(methods)), s=30, c=style.BLUE, marker="D", label="mean")
    style.set_row_labels(metric_ax, [f"{rank}. {method}" for rank, method in enumerate(methods, 1)])
    metric_ax.set_xlabel(metric.capitalize())
    metric_ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False, fontsize=9)

    tree = dendrogram(result.linkage, no_plot=True)
    # SciPy puts the leaves at 5, 15, 25 and so on.
    tree_ax.plot(np.transpose(tree["dcoord"]), (np.transpose(tree["icoord"]) - 5) / 10, color=style.BLUE)
    style.set_row_labels(tree_ax, [methods[leaf] for leaf in tree["leaves"]])
    tree_ax.set(xlabel=f"Distance in {metric}", xlim=(0, None))
    return axes


@fill_docstring
def training_curve(model: ModelSource, *, key_added: str = "sinc", ax: Axes | None = None) -> Axes:
    """Plot a network's loss at each training step. Augmentation and label smoothing keep it above zero.

    Parameters
    ----------
    {model}
    {key_added}
    {ax}

    Examples
    --------
    >>> ax = sinc.pl.training_curve(sinc.tl.train(sinc.datasets.simulate(), "label"))
    """
    model = resolve_model(model, ResultKeys(key_added))
    losses = pd.Series(model.loss_history)
    if losses.empty:
        raise ValueError(f'A {model.method!r} model has no training curve. Pass a "sinc" or "sinc-paper" model.')
    running_mean = losses.rolling(max(5, len(losses) // 50), center=True, min_periods=1).mean()
    ax = style.prepare_axes(ax)
    ax.plot(losses.index + 1, losses, color=style.BLUE, alpha=0.25, linewidth=0.6, label="each step")
    ax.plot(losses.index + 1, running_mean, color=style.BLUE, label="running mean")
    ax.set(xlabel="Step", ylabel="Cross-entropy loss", ylim=(0, None))
    ax.legend(frameon=False)
    return ax
