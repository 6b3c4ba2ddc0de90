"""The layout, colors and text formatting that all plots share. Sizes are in inches."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import PercentFormatter

from sinc._utils import Array

BLUE, ORANGE, GRAY = "#0072b2", "#e69f00", "#999999"
_MAX_LABEL_LENGTH = 64
"""The number of characters beyond which a label is shortened. Cell Ontology names need up to about 60."""
_CHARACTER_WIDTH = 0.075
"""The mean width of a character at 9 points, in inches."""


def format_label(value: Any) -> str:
    """Format a user's `value` as one line, with the middle of a long text elided, and `$` escaped from mathtext."""
    text = " ".join(str(value).split())
    if len(text) > _MAX_LABEL_LENGTH:
        text = f"{text[: _MAX_LABEL_LENGTH // 2]}…{text[1 - _MAX_LABEL_LENGTH // 2 :]}"
    return text.replace("$", r"\$")


def estimate_width(labels: Iterable[Any]) -> float:
    """Return the width of the longest of `labels` after formatting, in inches."""
    return _CHARACTER_WIDTH * max((len(format_label(label)) for label in labels), default=0)


def prepare_axes(ax: Axes | None, width: float = 5, height: float = 3.4) -> Axes:
    """Return `ax`, or the axes of a new figure of `width` by `height`, with no grid and no top or right spine."""
    if ax is None:
        ax = plt.subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(False)
    return ax


def prepare_panels(ax: Sequence[Axes] | None, n_panels: int, max_columns: int, width: float, height: float) -> Array:
    """Return the first `n_panels` axes of `ax`, or a new grid in which each panel is `width` by `height`."""
    if ax is None:
        n_columns = min(max_columns, n_panels)
        n_rows = math.ceil(n_panels / n_columns)
        figure = plt.figure(figsize=(width * n_columns, height * n_rows), layout="constrained")
        ax = [figure.add_subplot(n_rows, n_columns, index + 1) for index in range(n_panels)]
    panels = np.ravel(np.array(ax, object))
    if len(panels) < n_panels:
        raise ValueError(f"This plot has {n_panels} panels, so ax must be a list of that many axes; got {len(panels)}.")
    return np.array([prepare_axes(panel) for panel in panels[:n_panels]])


def set_row_labels(ax: Axes, labels: Collection[Any]) -> None:
    """Put `labels` at y = 0, 1, 2 and so on, from top to bottom."""
    ax.set_yticks(range(len(labels)), [format_label(label) for label in labels], fontsize=9)
    ax.set_ylim(len(labels) - 0.5, -0.5)


def set_percent_ticks(axis: Axis) -> None:
    """Show the fractions on `axis` as percentages."""
    axis.set_major_formatter(PercentFormatter(1))


def add_side_legend(ax: Axes, **options: Any) -> None:
    """Add a legend to the right of `ax`, where it covers no data. `options` are those of `Axes.legend`."""
    ax.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize=9, **options)


def get_series_style(index: int) -> dict[str, Any]:
    """Return the color and the marker of the series at `index`. The first 70 combinations are distinct."""
    return {"color": plt.get_cmap("tab10")(index % 10), "marker": "osD^vPX"[index % 7], "markersize": 4}


def get_palette() -> Array:
    """Return 48 RGBA colors for categories, the most distinct first. None is gray, which marks other things."""
    tab20, tab20b, tab20c = (plt.get_cmap(name)(np.arange(20)) for name in ("tab20", "tab20b", "tab20c"))
    without_grays = np.delete(tab20, [14, 15], axis=0)
    return np.vstack(
        [without_grays[::2], without_grays[1::2], tab20b[::2], tab20b[1::2], tab20c[1:16:3], tab20c[2:16:3]]
    )
