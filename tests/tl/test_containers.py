"""Test that every function that reads results accepts every container that `predict` does."""

from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from support import predict_labels

import sinc

FAST_PLDA = sinc.classifiers.PLDAClassifier(power=0.5, shrinkage=0)


def open_backed(adata):
    adata.write_h5ad("cells.h5ad")
    return ad.read_h5ad("cells.h5ad", backed="r")


def open_lazy(adata):
    adata.write_zarr("cells.zarr")
    return ad.experimental.read_lazy("cells.zarr")


def open_view(adata):
    return adata.copy()[np.arange(adata.n_obs)]


def open_lazy_view(adata):
    return open_lazy(adata)[np.arange(adata.n_obs)]


def write_results(adata, model):
    predict_labels(adata, model, n_replicates=2)
    sinc.tl.cross_validate(adata, "cell_type", methods=FAST_PLDA, n_folds=2, n_replicates=0, n_jobs=1)
    sinc.pp.technical_variance(adata)
    sinc.pp.dispersions(adata)


def read_results(adata, model):
    """Return the output of each function that reads results, as a table. Plots give their coordinates."""
    tables = {
        "proportions": sinc.tl.proportions(adata, "donor"),
        "probabilities": sinc.tl.probabilities(adata),
        "out-of-fold probabilities": sinc.tl.probabilities(adata, method="plda"),
        "explain": sinc.tl.explain(adata, model, n_genes=3),
    }
    plots = dict.fromkeys(("scores", "status", "roc", "technical_variance", "dispersions"), ())
    plots |= dict.fromkeys(("confusion", "reliability", "accuracy_by_depth", "precision_recall"), ("cell_type",))
    for name, arguments in plots.items():
        tables[name] = pd.DataFrame(getattr(sinc.pl, name)(adata, *arguments).dataLim.get_points())
    sinc.pl.report(adata, "sample.html", sample=adata.obs_names[3], model=model)
    tables["vote"] = sinc.tl.vote(adata, "cell_type")
    sinc.pl.report(adata, "cells.html", label_key="cell_type", batch_key="donor")
    tables["reports"] = pd.DataFrame([Path(name).read_text("utf-8") for name in ("sample.html", "cells.html")])
    sinc.tl.concordance(adata, model, n_replicates=3)
    columns = ("sinc_concordance", "sinc_status", "sinc_vote")
    return tables | {"concordance": pd.DataFrame({key: np.asarray(adata.obs[key], str) for key in columns})}


@pytest.fixture(scope="module")
def in_memory():
    """The labelled object in memory and its results, which the first test computes."""
    return []


@pytest.mark.filterwarnings("ignore::anndata.ImplicitModificationWarning", "ignore:More than 20 figures")
@pytest.mark.parametrize(
    ("open_container", "is_labeled_first"),
    [
        (open_backed, True),
        (open_view, True),
        (open_lazy, False),
        (open_lazy_view, True),
    ],
)
def test_results_are_read_from_every_container(
    small_query, small_model, in_memory, monkeypatch, open_container, is_labeled_first
):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *arguments, **options: None)  # Rendering is slow.
    if not in_memory:
        write_results(labeled := small_query.copy(), small_model)
        in_memory.extend([labeled, read_results(labeled.copy(), small_model)])
    labeled, expected_results = in_memory
    adata = open_container(labeled.copy() if is_labeled_first else small_query)
    if not is_labeled_first:
        write_results(adata, small_model)
    for name, table in read_results(adata, small_model).items():
        # anndata 0.14 gives the index of a lazy object a name.
        pd.testing.assert_frame_equal(table, expected_results[name], check_dtype=False, check_names=False, obj=name)


def test_a_lazy_reference_keeps_its_studies_and_its_model(small_reference, small_query):
    atlas = sinc.pp.combine({"a": small_reference[:80], "b": small_reference[80:, 100:]})
    expected = sinc.tl.train(atlas, "cell_type", method=FAST_PLDA, n_replicates=0)
    lazy = open_lazy(atlas)
    assert predict_labels(small_query, lazy).uns["sinc"]["prediction"]["model"] == expected.checksum
    assert sinc.tl.train(lazy, "cell_type", method=FAST_PLDA, n_replicates=0).checksum == expected.checksum
