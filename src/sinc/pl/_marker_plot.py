"""Draw scanpy's dot plot of each predicted class's markers, in the query's own counts."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from sinc._counts.sparse import normalize_rows, take_genes
from sinc._io.counts import CountSource
from sinc._stats.folds import sample_by_class
from sinc.pl import _style as style

_MAX_SAMPLES_PER_CLASS = 200
_MAX_GENES = 75
_MAX_CLASS_MARKERS = 3


def draw_marker_dots(source: CountSource, markers: pd.Series, classes: pd.Series, record: dict[str, Any]) -> Axes:
    """Plot the expression in `source` of `markers`, which has the joined gene names of each class to show.

    `classes` has the predicted label of the samples to include, by row index. `record` is the prediction's `profiles`.
    """
    import scanpy as sc  # It takes a second to import.

    marker_count = int(np.clip(_MAX_GENES // len(markers), 1, _MAX_CLASS_MARKERS))
    var_names = dict(zip(record["names"], record["var_names"], strict=True))
    columns = {name: column for column, name in reversed(list(enumerate(source.columns.var_names)))}
    genes: list[str] = []
    for joined in markers:
        genes += [name for name in joined.split(", ") if name not in genes and var_names.get(name) in columns][
            :marker_count
        ]
    if not genes:
        raise ValueError("The genes have been renamed since the prediction.")
    codes = markers.index.get_indexer(classes)
    sampled = sample_by_class(codes, _MAX_SAMPLES_PER_CLASS, np.random.default_rng(0))
    counts = normalize_rows(source.read_as_columns().read_rows(classes.index.to_numpy()[sampled]), 1e4)
    selected, order = np.unique([columns[var_names[name]] for name in genes], return_inverse=True)
    # The groups and the genes are named by index, because shortened labels need not be unique.
    cells = AnnData(np.log1p(take_genes(counts, selected).toarray()[:, order]))
    cells.obs["label"] = pd.Categorical.from_codes(codes[sampled], np.arange(len(markers)).astype(str))
    size = (2 + 0.17 * len(genes), 1.2 + 0.2 * max(len(markers), 8))
    titles = {"colorbar_title": "Relative mean\nexpression", "size_title": "Detected in (%)"}
    plot = sc.pl.dotplot(cells, cells.var_names, "label", standard_scale="var", figsize=size, return_fig=True, **titles)
    ax = plot.style(largest_dot=110).get_axes()["mainplot_ax"]
    ax.set_xticklabels(map(style.format_label, genes), fontsize=8)
    ax.set_yticklabels(map(style.format_label, markers.index), fontsize=9)
    return ax
