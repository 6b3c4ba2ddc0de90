import matplotlib.pyplot as plt
import numpy as np
import pytest
from support import predict_labels, train_fast

import sinc


def test_markup_and_long_labels_are_drawn_as_text_inside_the_figure(small_reference, small_query):
    labels = ["<script>alert(1)</script>", r"$\broken{$", "β cell", "a very long name " * 6]
    for adata in (small_reference, small_query):
        adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories(labels)
    model = train_fast(small_reference)
    predict_labels(small_query, model)
    for axes in (
        sinc.pl.confusion(small_query, "cell_type"),
        sinc.pl.status(small_query),
        sinc.pl.explanation(sinc.tl.explain(small_query, model)),
    ):
        figure = np.ravel(axes)[0].figure
        figure.canvas.draw()
        bounding_box = figure.get_tightbbox()
        assert bounding_box.x0 >= 0
        assert bounding_box.x1 <= figure.get_figwidth()


def test_a_plot_with_panels_needs_axes_for_each(small_query, small_model):
    table = sinc.tl.explain(small_query, small_model)
    axes = plt.subplots(2, 2)[1]
    assert list(sinc.pl.explanation(table, ax=axes)) == list(axes.ravel())
    with pytest.raises(ValueError, match=r"4 panels.*got 2"):
        sinc.pl.explanation(table, ax=axes[0])
