"""Plot samples at their coordinates in an embedding or a tissue section, colored by a categorical result."""

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from sinc._io.annotations import get_obs_column
from sinc._io.keys import ResultKeys
from sinc._io.results import get_prediction_record
from sinc._stats.folds import select_even_rows
from sinc._utils import Array, fill_docstring
from sinc.pl import _style as style

_MAX_POINTS = 100_000
_MAX_CATEGORIES = 200
_MAX_UNNUMBERED_CATEGORIES = 10
"""More colors than this are hard to tell apart, so each category also gets a number on the map."""
_LEGEND_ROWS = 32
_MAP_INCHES = 4.6


@fill_docstring
def projection(adata: AnnData, color: str | None = None, *, key_added: str = "sinc", ax: Axes | None = None) -> Axes:
    """Plot the query's cells in the reference's embedding, over the outline of the reference in gray.

    Cells that are `novel` have no position, so they are only counted.

    Parameters
    ----------
    adata
        An object that has been labelled by a model with an `embedding`.
    color
        A categorical column of `obs`, such as "sinc_status". By default it is the predicted label.
    {key_added}
    {ax}

    Examples
    --------
    >>> cells = sinc.datasets.pancreas()
    >>> cells.obsm["X_hormones"] = cells[:, ["INS", "GCG"]].X.log1p().toarray()
    >>> query = cells[cells.obs["donor"] != "human1"].copy()
    >>> model = sinc.tl.transfer(cells[cells.obs["donor"] == "human1"], query, "cell_type", embedding="X_hormones")
    >>> ax = sinc.pl.projection(query)
    """
    keys = ResultKeys(key_added)
    record = get_prediction_record(adata, keys).get("projection")
    if record is None or not has_coordinates(adata, record["key"]):
        raise ValueError('adata has no projection. Train the model with an embedding, such as embedding="X_umap".')
    positions = np.asarray(adata.obsm[record["key"]])
    ax = draw_map(adata, record["key"], color or keys["label"], ax)
    # Opaque discs merge into one shape, and the slightly larger ones below them give it a border.
    for area, gray in ((130, "#b5bcc2"), (100, "#f0f2f3")):
        ax.scatter(
            record["outline"][:, 0], record["outline"][:, 1], area, gray, linewidths=0, zorder=0, rasterized=True
        )
    if missing_count := np.isnan(positions[:, 0]).sum():
        ax.set_title(f"{missing_count:,} novel or empty samples are not shown", fontsize=9, loc="left")
    return ax


def has_coordinates(adata: AnnData, key: str) -> bool:
    """Return whether `adata.obsm[key]` exists and has at least two columns."""
    return key in adata.obsm and adata.obsm[key].ndim == 2 and adata.obsm[key].shape[1] > 1


def draw_map(adata: AnnData, basis: str, color: str, ax: Axes | None = None, is_image: bool = False) -> Axes:
    """Plot `adata.obsm[basis]`, colored by the obs column `color`. If `is_image`, y increases downward."""
    values, positions = pd.Categorical(get_obs_column(adata, color)), np.asarray(adata.obsm[basis], float)[:, :2]
    rows = np.flatnonzero(np.isfinite(positions).all(axis=1) & (values.codes >= 0))
    # A random order keeps one category from covering the others.
    rows = np.random.default_rng(0).permutation(rows[select_even_rows(len(rows), _MAX_POINTS)])
    positions, codes = positions[rows], values.codes[rows]
    present = np.unique(codes)
    if len(present) > _MAX_CATEGORIES:
        raise ValueError(f"{color!r} has {len(present):,} values, and a map can show {_MAX_CATEGORIES}. Pass another.")
    colors = _get_colors(adata, color, values)
    is_numbered, column_count = len(present) > _MAX_UNNUMBERED_CATEGORIES, -(-max(len(present), 1) // _LEGEND_ROWS)
    names = [
        f"{number} " * is_numbered + style.format_label(values.categories[code])
        for number, code in enumerate(present, 1)
    ]
    width = _MAP_INCHES + column_count * (0.6 + style.estimate_width(names))
    ax = style.prepare_axes(ax, width, max(_MAP_INCHES, 0.2 * len(present) / column_count))
    point_area = np.clip((6e4 if is_image else 2e4) / max(len(rows), 1), 0.5, 40)
    ax.scatter(positions[:, 0], positions[:, 1], point_area, colors[codes], linewidths=0, rasterized=True)
    for number, code in enumerate(present if is_numbered else (), 1):
        members = positions[codes == code]
        x, y = members[np.abs(members - np.median(members, axis=0)).sum(axis=1).argmin()]
        halo = [withStroke(linewidth=2, foreground="white")]
        ax.text(x, y, str(number), fontsize=8, ha="center", va="bottom", path_effects=halo)
    handles = [Line2D([], [], marker="o", linestyle="", color=tuple(colors[code])) for code in present]
    style.add_side_legend(ax, handles=handles, labels=names, ncols=column_count, labelspacing=0.3, handletextpad=0.1)
    ax.set_aspect("equal", adjustable="datalim")
    ax.yaxis.set_inverted(is_image)
    ax.set_axis_off()
    return ax


def _get_colors(adata: AnnData, key: str, values: pd.Categorical) -> Array:
    """Return an RGBA color for each category of `values`: scanpy's stored ones, or the clearest for the commonest."""
    stored = np.asarray(adata.uns.get(f"{key}_colors", ()))
    if len(stored) == len(values.categories):
        return to_rgba_array(stored.tolist())
    ranks = values.value_counts().rank(method="first", ascending=False).to_numpy(int) - 1
    return style.get_palette()[ranks % len(style.get_palette())]
