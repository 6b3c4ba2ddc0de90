"""The plot of a label tree."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from sinc._io.keys import ResultKeys
from sinc._io.results import ModelSource, resolve_model
from sinc._labels.hierarchy import Hierarchy
from sinc._labels.tree import LabelTree
from sinc._utils import Array, fill_docstring
from sinc.pl import _style as style

_MAX_LEAVES = 400
"""The largest number of classes at which a tree is legible."""
_PADDING = 0.3
"""The distance from the end of a name to the next level, in inches."""


@fill_docstring
def hierarchy(model: ModelSource | Mapping[str, str], *, key_added: str = "sinc", ax: Axes | None = None) -> Axes:
    """Plot a model's label tree, with each class's number of training samples and its held-out accuracy.

    Parameters
    ----------
    model
        A model in any form, or a mapping from child to parent, such as :func:`sinc.tl.harmonize` returns.
    {key_added}
    {ax}

    Examples
    --------
    >>> ax = sinc.pl.hierarchy({"CD4 T": "T cell", "CD8 T": "T cell", "T cell": "lymphocyte", "B": "lymphocyte"})
    """
    tree, annotations = _build_tree(model) if isinstance(model, Mapping) else _read_tree(model, key_added)
    if tree.n_classes > _MAX_LEAVES:
        raise ValueError(f"A tree of {tree.n_classes:,} classes is illegible. Pass a mapping with one of its branches.")
    names = [style.format_label(name) for name in tree.node_names]
    for leaf in np.flatnonzero(tree.is_remainder):
        names[leaf] = f"other {names[leaf]}"
    x = _compute_x_positions(tree, names)
    # The leaves take the rows 0, 1, 2 and so on, and an inner node is at the mean row of its leaves.
    y = tree.membership @ np.argsort(tree.order_classes()) / tree.membership.sum(axis=1)
    annotation_x = x[0] + style.estimate_width(names[: tree.n_classes]) + _PADDING
    width = annotation_x + style.estimate_width(annotations) + _PADDING
    ax = style.prepare_axes(ax, width, 0.5 + 0.21 * tree.n_classes)

    for node, parent in enumerate(tree.parents):
        ax.plot(x[[parent, parent, node]], y[[parent, node, node]], color=style.GRAY, linewidth=0.8)
        if node < tree.n_classes:
            ax.text(x[node] + 0.05, y[node], names[node], va="center", fontsize=9)
            ax.text(annotation_x, y[node], annotations[node], va="center", fontsize=8, color="#555555")
        else:
            text = ax.text(x[node] - 0.05, y[node], names[node], ha="right", va="center", fontsize=9, color=style.BLUE)
            text.set_bbox({"facecolor": "white", "linewidth": 0, "pad": 1})
    ax.set(xlim=(-0.05, width), ylim=(tree.n_classes - 0.4, -0.6))
    ax.set_axis_off()
    return ax


def _compute_x_positions(tree: LabelTree, names: list[str]) -> Array:
    """Return the x of each node, with the root last, in inches. `names` has every node but the root.

    The edge to an inner node is long enough to hold that node's name, and all leaves have the same x.
    """
    x = np.zeros(len(names) + 1)
    for path in tree.paths:
        for node in path[path < len(names)][::-1]:
            name_width = style.estimate_width([names[node]]) if node >= tree.n_classes else 0
            x[node] = x[tree.parents[node]] + _PADDING + name_width
    x[: tree.n_classes] = x.max()
    return x


def _read_tree(source: ModelSource, key_added: str) -> tuple[LabelTree, list[str]]:
    """Return the tree of the model in `source`, and for each class a text with its size and its held-out accuracy."""
    model = resolve_model(source, ResultKeys(key_added))
    return model.tree, [
        f"n = {row.n_samples:,}" + (f", {row.accuracy:.0%} correct" if row.accuracy >= 0 else "")
        for row in model.accuracy.itertuples()
    ]


def _build_tree(parents: Mapping[str, str]) -> tuple[LabelTree, list[str]]:
    """Return the tree of a mapping from child to parent, and an empty text for each of its leaves."""
    label_hierarchy = Hierarchy.from_mapping(parents)
    leaves = [name for name in label_hierarchy.parents if name not in label_hierarchy.parents.values()]
    if not leaves:
        raise ValueError("The mapping that was passed as model gives no label a parent, so there is no tree to plot.")
    return LabelTree.from_classes(np.array(leaves, object)).attach_hierarchy(label_hierarchy)[0], [""] * len(leaves)
