"""Plot the cell type fractions of spots and bulk samples."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from sinc._io.annotations import get_obs_column
from sinc._io.keys import DECONVOLUTION, ResultKeys
from sinc._io.results import get_fraction_table, get_uns_entry
from sinc._utils import Array, check_choice, fill_docstring
from sinc.pl import _style as style

MAX_BARS = 100
_MAX_COLORED_TYPES = 18
"""Further colors would be hard to tell apart, so the rarer types are merged."""
_MAX_DEFAULT_MAPS = 12
_MAP_INCHES = 2.6


@fill_docstring
def fractions(adata: AnnData, group_key: str | None = None, *, key_added: str = "sinc", ax: Axes | None = None) -> Axes:
    """Plot the cell type fractions of each sample, or their mean in each group, as stacked bars.

    Parameters
    ----------
    adata
        An object with the results of :func:`sinc.tl.deconvolve`.
    group_key
        A column of `obs`, such as regions or conditions. It is needed for more than 100 samples.
    {key_added}
    {ax}

    Examples
    --------
    {example_spots}
    >>> ax = sinc.pl.fractions(spots)
    """
    keys = ResultKeys(key_added)
    table = get_fraction_table(adata, keys)
    if group_key is not None:
        table = table.groupby(pd.Categorical(get_obs_column(adata, group_key)), observed=True).mean()
    if len(table) > MAX_BARS:
        raise ValueError(f"{len(table):,} bars are illegible. Pass a group_key with at most {MAX_BARS} groups.")
    table = table[table.mean().sort_values(ascending=False, kind="stable").index]
    palette = style.get_palette()
    layers = [
        (name, table[name], color) for name, color in zip(table.columns[:_MAX_COLORED_TYPES], palette, strict=False)
    ]
    if len(others := table.columns[_MAX_COLORED_TYPES:]):
        layers.append((f"{len(others)} other types", table[others].sum(axis=1), style.GRAY))
    width = 5 + style.estimate_width(table.index) + style.estimate_width(table.columns[:_MAX_COLORED_TYPES])
    ax = style.prepare_axes(ax, width, 0.8 + 0.22 * max(len(table), len(layers)))
    left = np.zeros(len(table))
    for name, values, color in layers:
        ax.barh(range(len(table)), values, left=left, color=color, label=style.format_label(name))
        left = left + values.to_numpy()
    style.set_row_labels(ax, table.index)
    ax.set(xlabel=_describe_unit(adata, keys), xlim=(0, 1))
    style.set_percent_ticks(ax.xaxis)
    style.add_side_legend(ax)
    return ax


@fill_docstring
def fraction_map(
    adata: AnnData,
    cell_types: Any = None,
    *,
    basis: str = "spatial",
    key_added: str = "sinc",
    ax: Sequence[Axes] | None = None,
) -> Array:
    """Plot the fraction of each cell type over one tissue section, and return the panels.

    Parameters
    ----------
    adata
        One section, with the results of :func:`sinc.tl.deconvolve`.
    cell_types
        One or more types, or coarser labels of the hierarchy. By default they are the twelve most abundant types.
    basis
        The key in `obsm` of the coordinates. As in an image, y increases downward.
    {key_added}
    {axes}

    Examples
    --------
    {example_spots}
    >>> spots.obsm["spatial"] = spots.obsm["sinc_fractions"][["alpha", "beta"]].to_numpy()
    >>> len(sinc.pl.fraction_map(spots, ["beta", "acinar"]))
    2
    """
    keys = ResultKeys(key_added)
    table = get_fraction_table(adata, keys)
    if basis not in adata.obsm:
        raise ValueError(f"adata.obsm has no {basis!r}. Name the key of the coordinates with basis.")
    names = (
        table.mean().nlargest(_MAX_DEFAULT_MAPS).index if cell_types is None else pd.Index(np.atleast_1d(cell_types))
    )
    if keys["group_fractions"] in adata.obsm:
        table = get_fraction_table(adata, keys, "group_fractions").combine_first(table)
    for name in names:
        check_choice("cell_types", str(name), table.columns.tolist())
    x, y = np.asarray(adata.obsm[basis], float)[:, :2].T
    panels = style.prepare_panels(ax, len(names), 4, _MAP_INCHES + 0.7, _MAP_INCHES + 0.2)
    point_area = min(200, 0.8 * (72 * _MAP_INCHES) ** 2 / len(x))
    for name, panel in zip(map(str, names), panels, strict=True):
        highest = max(table[name].quantile(0.99), 0.05)
        points = panel.scatter(x, y, point_area, table[name], vmin=0, vmax=highest, linewidths=0, rasterized=True)
        panel.set_title(style.format_label(name), fontsize=9)
        panel.set(aspect="equal")
        panel.yaxis.set_inverted(True)
        panel.set_axis_off()
        colorbar = panel.figure.colorbar(points, shrink=0.7, format=PercentFormatter(1, decimals=0))
        colorbar.set_label(_describe_unit(adata, keys), fontsize=8)
        colorbar.ax.tick_params(labelsize=8)
    return panels


def _describe_unit(adata: AnnData, keys: ResultKeys) -> str:
    """Return the axis label for the fractions in `adata`."""
    unit = get_uns_entry(adata, keys).get(DECONVOLUTION, {}).get("unit")
    return "Fraction of RNA" if unit == "rna" else "Fraction of cells"
