import os
import signal
from functools import partial

import anndata as ad
import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from support import assert_same_predictions, predict_labels, replace_matrix, train_fast

import sinc

ALL_SCORES = ("confidence", "novelty", "concordance")


@pytest.fixture
def large_query(query):
    """A query with more rows than one block."""
    return ad.concat([query] * 3, index_unique="-")


def open_backed(adata, convert=lambda matrix: matrix):
    replace_matrix(adata, convert(adata.X)).write_h5ad("cells.h5ad")
    return ad.read_h5ad("cells.h5ad", backed="r")


def open_lazy(adata):
    adata.write_zarr("cells.zarr")
    return ad.experimental.read_lazy("cells.zarr")


def open_on_disk(adata):
    adata.write_zarr("cells.zarr")
    return sinc.read_counts("cells.zarr", on_disk=True)


@pytest.fixture(
    params=[
        open_backed,
        lambda adata: open_backed(adata, lambda matrix: matrix.toarray()),
        lambda adata: open_backed(adata, lambda matrix: matrix.tocsc()),
        open_lazy,
        open_on_disk,
    ],
    ids=["backed", "backed dense", "backed csc", "lazy zarr", "on_disk"],
)
def stored_query(request, large_query):
    return request.param(large_query)


@pytest.fixture(scope="module")
def in_memory_results():
    return {}


@pytest.fixture
def run_in_memory(request, in_memory_results, large_query):
    """A function that applies its argument to `large_query` once for each test, and returns the object and result."""

    def run_once(function):
        if request.function not in in_memory_results:
            in_memory_results[request.function] = large_query, function(large_query)
        return in_memory_results[request.function]

    return run_once


def test_prediction_matches_in_memory_result(stored_query, run_in_memory, model):
    predict = partial(predict_labels, model=model, n_replicates=2)
    assert_same_predictions(predict(stored_query), run_in_memory(predict)[0], ALL_SCORES)
    sinc.tl.concordance(stored_query, model, perturbation="scale", n_replicates=2)
    assert np.asarray(stored_query.obs["sinc_concordance"]).min() == 1
    assert "sinc_concordance" not in predict_labels(stored_query, model, adapt=False).obs.columns


def test_training_matches_in_memory_result(stored_query, run_in_memory):
    train = partial(train_fast, max_samples=500, batch_key="donor")
    expected, expected_model = run_in_memory(train)
    assert train(stored_query).checksum == expected_model.checksum
    assert_same_predictions(stored_query, expected)


def test_transfer_matches_in_memory_result(stored_query, run_in_memory, small_reference):
    def transfer_labels(query):
        sinc.tl.transfer(small_reference, query, "cell_type", n_steps=40, n_replicates=0, batch_key="donor")

    transfer_labels(stored_query)
    assert_same_predictions(stored_query, run_in_memory(transfer_labels)[0])


def test_statistics_match_in_memory_result(stored_query, run_in_memory):
    def compute_statistics(adata):
        sinc.pp.technical_variance(adata)
        sinc.pp.filter_genes(adata)
        sinc.pp.select_genes(adata, "cell_type", n_genes=100)
        sinc.pp.size_factors(adata, method="total")

    compute_statistics(stored_query)
    expected, _ = run_in_memory(compute_statistics)
    for key in ("technical_variance", "passes_filter", "selected"):
        np.testing.assert_allclose(
            np.asarray(stored_query.var[f"sinc_{key}"], float), expected.var[f"sinc_{key}"], rtol=1e-9
        )
    np.testing.assert_allclose(stored_query.obs["sinc_size_factor"], expected.obs["sinc_size_factor"])


def test_view_of_backed_file_raises(large_query, model):
    with pytest.raises(ValueError, match="to_memory"):
        predict_labels(open_backed(large_query)[:10], model)


def test_max_samples_keeps_all_cells_of_rare_classes(large_query):
    train_fast(large_query, max_samples=1500)
    totals = large_query.obs.groupby("cell_type", observed=True)["sinc_in_training"].agg(["sum", "size"])
    assert 1450 < totals["sum"].sum() <= 1500
    assert totals.loc["mast", "sum"] == totals.loc["mast", "size"]


def test_interrupt_leaves_adata_unchanged(large_query, model):
    def raise_interrupt(block, block_id=None):
        if block_id[0] == 4:
            raise KeyboardInterrupt
        return block

    chunks = da.from_array(large_query.X.toarray(), chunks=(1024, -1))
    adata = replace_matrix(large_query, chunks.map_blocks(raise_interrupt, meta=np.zeros((0, 0), np.float32)))
    with dask.config.set(scheduler="synchronous"), pytest.raises(KeyboardInterrupt):
        predict_labels(adata, model)
    assert (list(adata.obs), list(adata.obsm), list(adata.uns)) == (list(large_query.obs), [], [])


@pytest.mark.parametrize(("error_type", "message"), [(OSError, "cannot be read"), (ValueError, "^failure$")])
def test_only_storage_errors_of_a_dask_graph_are_translated(query, model, error_type, message):
    def raise_error(block):
        raise error_type("failure")

    chunks = da.from_array(query.X.toarray()).map_blocks(raise_error, meta=np.zeros((0, 0), np.float32))
    with pytest.raises(ValueError, match=message):
        predict_labels(replace_matrix(query, chunks), model)


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_cluster_result_is_correct_after_a_worker_is_killed(query, model, tmp_path):
    large_query, marker = ad.concat([query] * 8, index_unique="-"), tmp_path / "killed"
    large_query.write_zarr(tmp_path / "cells.zarr")

    def kill_worker_once(block, block_id=None):
        if block_id[0] == 9 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster):
        matrix = ad.experimental.read_lazy(tmp_path / "cells.zarr").X
        remote = predict_labels(
            replace_matrix(large_query, matrix.map_blocks(kill_worker_once, meta=matrix._meta)), model, n_replicates=2
        )
        sinc.pp.technical_variance(remote)
    assert marker.exists()
    assert_same_predictions(remote, predict_labels(large_query, model, n_replicates=2), ALL_SCORES)
    sinc.pp.technical_variance(large_query)
    np.testing.assert_allclose(remote.var["sinc_technical_variance"], large_query.var["sinc_technical_variance"])
