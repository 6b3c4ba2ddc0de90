"""Plots of per-gene values."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from sinc._io.annotations import load_table
from sinc._io.counts import CountSource
from sinc._io.keys import ResultKeys
from sinc._io.values import Values
from sinc._stats.summary import summarize_counts
from sinc._utils import Array, check_choice, check_integer, fill_docstring
from sinc.pl import _style as style


def _get_var_column(adata: AnnData, key: str, function_name: str) -> Array:
    """Return the var column `key`. If it is missing, the error names `function_name`, which writes it."""
    if key not in adata.var.columns:
        raise ValueError(f"There is no var column {key!r}. Run {function_name} first, with the same key_added.")
    return load_table(adata.var)[key].to_numpy()


@fill_docstring
def technical_variance(
    adata: AnnData,
    *,
    key_added: str = "sinc",
    layer: str | None = None,
    use_raw: bool = False,
    gene_key: str | None = None,
    values: Values = "auto",
    ax: Axes | None = None,
) -> Axes:
    """Plot each gene's technical variance against its mean count, with any selected genes highlighted.

    Parameters
    ----------
    adata
        An object that :func:`sinc.pp.technical_variance` or :func:`sinc.tl.train` has run on.
    {key_added}
    {reading}
    {ax}

    Examples
    --------
    >>> cells = sinc.datasets.pancreas()
    >>> sinc.pp.technical_variance(cells)
    >>> ax = sinc.pl.technical_variance(cells)
    """
    keys, reader = ResultKeys(key_added), CountSource(adata, layer, use_raw, gene_key, values).read_as_columns()
    variances = _get_var_column(adata, keys["technical_variance"], "sinc.pp.technical_variance")
    summary = summarize_counts(reader.sum_blocks)
    means = reader.map_to_var(summary.summed_fractions * np.concatenate(summary.totals).mean() / adata.n_obs, np.nan)
    is_selected = np.asarray(load_table(adata.var).get(keys["selected"], np.zeros(adata.n_vars)), bool)
    ax = style.prepare_axes(ax, 6 if is_selected.any() else 5)
    gene_sets = [(~is_selected, style.GRAY, "other genes", 14), (is_selected, style.BLUE, "selected", 3)]
    for is_member, color, label, marker_size in gene_sets:
        if (mask := is_member & (means > 0)).any():
            ax.scatter(means[mask], variances[mask], marker_size, color, linewidths=0, label=label, rasterized=True)
    ax.set(xscale="log", xlabel="Mean count", ylabel="Technical variance of log(1 + count)")
    if is_selected.any():
        style.add_side_legend(ax, markerscale=2.5)
    return ax


@fill_docstring
def dispersions(adata: AnnData, *, key_added: str = "sinc", ax: Axes | None = None) -> Axes:
    """Plot a histogram of the genes' dispersions, with their median.

    Parameters
    ----------
    adata
        An object that :func:`sinc.pp.dispersions` has run on.
    {key_added}
    {ax}

    Examples
    --------
    >>> samples = sinc.datasets.simulate()
    >>> sinc.pp.dispersions(samples, "label")
    >>> ax = sinc.pl.dispersions(samples)
    """
    values = _get_var_column(adata, ResultKeys(key_added)["dispersion"], "sinc.pp.dispersions")
    values = values[np.isfinite(values)]
    # The bins span at least 0.01 to 1. The first one also counts the values below 1e-4, such as zeros.
    bin_edges = np.geomspace(np.clip(values.min(), 1e-4, 0.01), max(values.max(), 1), 41)
    ax = style.prepare_axes(ax)
    ax.hist(np.maximum(values, bin_edges[0]), bin_edges.tolist(), color=style.BLUE)
    ax.axvline(np.median(values), color=style.ORANGE, label=f"median {np.median(values):.2g}")
    ax.set(xscale="log", xlabel="Dispersion", ylabel="Genes")
    ax.legend(frameon=False)
    return ax


@fill_docstring
def explanation(
    table: pd.DataFrame, *, classes: Iterable[Any] | None = None, n_genes: int = 8, ax: Sequence[Axes] | None = None
) -> Array:
    """Plot the genes that support each class, or one sample's prediction, with a panel for each comparison.

    Parameters
    ----------
    table
        A result of :func:`sinc.tl.explain`.
    classes
        The classes to show, if not all.
    n_genes
        The number of genes, or gene pairs, in each panel.
    {axes}

    Examples
    --------
    {example_query}
    >>> axes = sinc.pl.explanation(sinc.tl.explain(query, model, cell=0))
    """
    check_integer("n_genes", n_genes)
    if classes is not None:
        classes = [classes] if isinstance(classes, str) else list(classes)
        for name in classes:
            check_choice("classes", name, table["class"].unique())
        table = table[table["class"].isin(classes)]
    has_pairs = "above" in table.columns  # The table of a "tsp" or "ktsp" model has a gene pair in each row.
    table = table.assign(name=table["gene"] + " > " + table["above"] if has_pairs else table["gene"])
    table["subtitle"] = "vs " + table["against"]
    groups = [rows.head(n_genes) for _, rows in table.groupby(["class", "against"], sort=False)]
    title_width = style.estimate_width([*table["class"], *table["subtitle"]])
    width = max(1.9, 0.6 + title_width) + style.estimate_width(table["name"])
    max_columns = 4 if len(groups) <= 24 else 6
    axes = style.prepare_panels(ax, len(groups), max_columns, width, 1.3 + 0.19 * max(map(len, groups)))
    for panel, rows in zip(axes, groups, strict=True):
        colors = style.BLUE if has_pairs else np.where(rows["log2_fold_change"] >= 0, style.BLUE, style.ORANGE)
        panel.barh(range(len(rows)), rows["score" if has_pairs else "attribution"], color=colors)
        style.set_row_labels(panel, rows["name"])
        panel.set_title("\n".join(style.format_label(rows[key].iloc[0]) for key in ("class", "subtitle")), fontsize=9)
        panel.set_xlabel("Score of the pair" if has_pairs else "Attribution", fontsize=9)
        panel.tick_params(axis="x", labelsize=8)
    if not has_pairs and ax is None:
        handles = [Patch(color=style.BLUE, label="above average"), Patch(color=style.ORANGE, label="below average")]
        n_columns = min(2, len(axes))
        axes[0].figure.legend(handles=handles, loc="outside upper center", ncols=n_columns, frameon=False, fontsize=9)
    return axes
