"""Measure time and memory on large inputs of several shapes: scale.py TABLE [DIRECTORY]. DIRECTORY needs 15 GB free."""

import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import scipy.sparse as sp
import tasks
from harness import measure_seconds, print_selected_table

import sinc


def write_atlas(path: Path, n_cells: int) -> None:
    """Write `n_cells` cells to `path`, as repeats of one block of 100,000."""
    block = tasks.make_timing_atlas(100_000)
    block.X.indptr = block.X.indptr.astype(np.int64)
    block.write_h5ad(path)
    with h5py.File(path, "r+") as file:
        for _ in range(n_cells // block.n_obs - 1):
            ad.io.sparse_dataset(file["X"]).append(block.X)
        obs = pd.concat([block.obs[["label"]]] * (n_cells // block.n_obs), ignore_index=True)
        ad.io.write_elem(file, "obs", obs.set_axis(obs.index.astype(str)))


def time_backed_file(path: str) -> pd.Series:
    """Train on one backed file, and label it with the defaults and with adaptation forced, in this process."""
    cells, models = ad.read_h5ad(path, backed="r"), []
    seconds = {
        "train_s": measure_seconds(lambda: models.append(sinc.tl.train(cells, "label"))),
        "predict_s": measure_seconds(lambda: sinc.tl.predict(cells, models[0])),
        "adapted_s": measure_seconds(lambda: sinc.tl.predict(cells, models[0], adapt=True)),
    }
    peak_gb = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**20
    return pd.Series(seconds | {"peak_gb": peak_gb})


def time_backed_atlases(directory: str) -> pd.DataFrame:
    """Run the table `backed_file` on 200,000 and on 2,000,000 cells, each in a fresh process."""
    rows = {}
    for n_cells in (200_000, 2_000_000):
        with tempfile.TemporaryDirectory(dir=directory) as temporary_directory:
            write_atlas(path := Path(temporary_directory) / "atlas.h5ad", n_cells)
            output = subprocess.check_output([sys.executable, __file__, "backed_file", path])
        rows[n_cells] = pd.read_csv(io.BytesIO(output), index_col=0).iloc[:, 0]
    return pd.DataFrame(rows).T


def pin_threads(core: int) -> None:
    """Restrict every thread of this process to one `core`."""
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), {core})


def time_dask_cluster(directory: str) -> pd.DataFrame:
    """Label 200,000 cells of a zarr store, with concordance, on one and on two Dask workers with a core each."""
    from distributed import Client, LocalCluster

    cells, rows = tasks.make_timing_atlas(200_000), {}
    model = sinc.tl.train(cells[:20_000].copy(), "label")
    sinc.tl.predict(cells, model)
    with tempfile.TemporaryDirectory(dir=directory) as temporary_directory:
        ad.AnnData(cells.X, var=cells.var).write_zarr(path := Path(temporary_directory) / "atlas.zarr")
        for n_workers in (1, 2):
            options = {"n_workers": n_workers, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
            with LocalCluster(**options) as cluster, Client(cluster) as client:
                for core, worker in zip(os.sched_getaffinity(0), client.scheduler_info()["workers"], strict=False):
                    client.run(pin_threads, core, workers=[worker])
                lazy = ad.experimental.read_lazy(path)
                first, second = (measure_seconds(lambda lazy=lazy: sinc.tl.predict(lazy, model)) for _ in range(2))
            agreement = np.mean(np.asarray(lazy.obs["sinc_label"], str) == np.asarray(cells.obs["sinc_label"], str))
            rows[n_workers] = {"first_s": first, "second_s": second, "same_labels": agreement}
    return pd.DataFrame(rows).T


def time_command_line(directory: str) -> pd.Series:
    """Time `sinc predict` on 100,000 cells, and a script that reads them and calls the library."""
    cells = tasks.make_timing_atlas(100_000)
    with tempfile.TemporaryDirectory(dir=directory) as temporary_directory:
        sinc.tl.train(cells[:20_000].copy(), "label").save(f"{temporary_directory}/model.sinc")
        cells.write_h5ad(f"{temporary_directory}/cells.h5ad")
        script = "import anndata, sinc; sinc.tl.predict(anndata.read_h5ad('cells.h5ad'), 'model.sinc')"
        commands = {
            "library_s": [sys.executable, "-c", script],
            "command_s": [
                Path(sys.executable).parent / "sinc",
                "predict",
                "cells.h5ad",
                "--model",
                "model.sinc",
                "-o",
                "predictions.csv",
            ],
        }

        def time_command(command: list) -> float:
            return measure_seconds(
                lambda: subprocess.run(command, cwd=temporary_directory, check=True, capture_output=True)
            )

        return pd.Series(
            {name: np.median([time_command(command) for _ in range(3)]) for name, command in commands.items()}
        )


def simulate_cells(n_cells: int, n_genes: int, n_classes: int) -> ad.AnnData:
    """Simulate cells of 1,000 UMIs each from log-normal class profiles."""
    rng = np.random.default_rng(0)
    profiles = np.exp(2 * rng.standard_normal(n_genes) + 0.7 * rng.standard_normal((n_classes, n_genes)))
    genes = np.concatenate(
        [rng.choice(n_genes, (n_cells // n_classes, 1000), p=profile / profile.sum()) for profile in profiles]
    )
    counts = sp.csr_matrix(
        (np.ones(genes.size, np.float32), genes.ravel(), np.arange(n_cells + 1) * 1000), (n_cells, n_genes)
    )
    counts.sum_duplicates()
    obs = pd.DataFrame(
        {"label": pd.Categorical(np.repeat(np.arange(n_classes), n_cells // n_classes))},
        index=np.arange(n_cells).astype(str),
    )
    obs["study"] = pd.Categorical(np.arange(n_cells) % 2)
    return ad.AnnData(counts, obs=obs, var=pd.DataFrame(index=[f"gene{index}" for index in range(n_genes)]))


def make_function_calls(cells: ad.AnnData) -> dict[str, Callable[[], object]]:
    return {
        "tl.train": lambda: sinc.tl.train(cells, "label"),
        "tl.predict": lambda: sinc.tl.predict(cells, cells),
        "tl.concordance": lambda: sinc.tl.concordance(cells, cells),
        "tl.probabilities": lambda: sinc.tl.probabilities(cells),
        "tl.vote": lambda: sinc.tl.vote(cells, "label"),
        "tl.proportions": lambda: sinc.tl.proportions(cells, "study"),
        "tl.explain": lambda: sinc.tl.explain(cells, cells),
        "tl.transfer": lambda: sinc.tl.transfer(cells, cells, "label", adapt=True, key_added="other"),
        "tl.deconvolve": lambda: sinc.tl.deconvolve(cells[:5000].copy(), cells, "label"),
        "tl.harmonize": lambda: sinc.tl.harmonize(cells, "label", batch_key="study"),
        "tl.select_panel": lambda: sinc.tl.select_panel(cells, "label"),
        "tl.check_labels": lambda: sinc.tl.check_labels(cells, "label"),
        "tl.cross_validate": lambda: sinc.tl.cross_validate(cells, "label"),
        "tl.learning_curve": lambda: sinc.tl.learning_curve(cells, "label", n_folds=2, fractions=[0.1]),
        "pl.report": lambda: sinc.pl.report(cells, Path(tempfile.gettempdir()) / "report.html", key_added="other"),
        "pp.combine": lambda: sinc.pp.combine({"one": cells, "other": cells}, batch_key="copy"),
        "pp.technical_variance": lambda: sinc.pp.technical_variance(cells),
        "pp.filter_genes": lambda: sinc.pp.filter_genes(cells),
        "pp.select_genes": lambda: sinc.pp.select_genes(cells, "label"),
        "pp.dispersions": lambda: sinc.pp.dispersions(cells, "label"),
        "pp.size_factors": lambda: sinc.pp.size_factors(cells),
        "pp.transform": lambda: sinc.pp.transform(cells, method="log"),
        "pp.augment": lambda: sinc.pp.augment(cells),
    }


def time_functions(*input_names: str) -> pd.DataFrame:
    """Time every function that reads counts, on a small input and on large ones of several shapes."""
    inputs = {
        "small": lambda: simulate_cells(2000, 2000, 10),
        "large": lambda: simulate_cells(100_000, 2000, 10),
        "dense": lambda: convert_matrix(simulate_cells(100_000, 2000, 10), sp.csr_matrix.toarray),
        "CSC": lambda: convert_matrix(simulate_cells(100_000, 2000, 10), sp.csc_matrix),
        "60,000 genes": lambda: simulate_cells(100_000, 60_000, 10),
        "200 classes": lambda: simulate_cells(100_000, 2000, 200),
    }
    columns = {
        name: {
            function_name: measure_seconds(function)
            for function_name, function in make_function_calls(inputs[name]()).items()
        }
        for name in input_names or inputs
    }
    return pd.DataFrame(columns)


def measure_many_classes() -> pd.DataFrame:
    """Measure the error on 20,000 cells of 200 similar types of unequal sizes, against `max_samples`."""
    rng = np.random.default_rng(0)
    families = 2 * rng.standard_normal(5000) + 0.7 * rng.standard_normal((20, 5000))
    type_effects = 1.5 * rng.standard_normal((200, 5000)) * (rng.random((200, 5000)) < 0.015)
    profiles = np.exp(np.repeat(families, 10, axis=0) + type_effects)
    class_weights = rng.lognormal(0, 1, 200)
    classes = rng.choice(200, 170_000, p=class_weights / class_weights.sum())
    means = (1500 * profiles / profiles.sum(axis=1, keepdims=True)).astype(np.float32)
    blocks = [
        sp.csr_matrix(rng.poisson(means[block] * rng.gamma(2, 0.5, (len(block), 5000))).astype(np.float32))
        for block in np.array_split(classes, 40)
    ]
    cells = ad.AnnData(sp.vstack(blocks, "csr"), obs={"label": classes.astype(str)})
    cells.var_names = "gene" + cells.var_names
    reference, query, rows = cells[20_000:].copy(), cells[:20_000].copy(), {}
    for max_samples in (10_000, 30_000, 60_000, 150_000):
        start = time.perf_counter()
        model = sinc.tl.train(reference, "label", max_samples=max_samples, key_added=None)
        seconds = time.perf_counter() - start
        sinc.tl.predict(query, model, n_replicates=0)
        is_wrong = query.obs["sinc_label"].astype(str) != query.obs["label"].astype(str)
        by_type = is_wrong.groupby(query.obs["label"].astype(str)).mean()
        rows[max_samples] = {
            "error": 100 * is_wrong.mean(),
            "mean_over_types": 100 * by_type.mean(),
            "train_s": seconds,
        }
    return pd.DataFrame(rows).T


def convert_matrix(cells: ad.AnnData, convert: Callable) -> ad.AnnData:
    return ad.AnnData(convert(cells.X), obs=cells.obs, var=cells.var)


def compare_with_hardware_limits() -> pd.Series:
    """Compare the prediction time per cell with the minimum time of its multiplications and memory reads."""
    cells = tasks.make_timing_atlas(100_000)
    model = sinc.tl.train(cells[:20_000].copy(), "label", n_replicates=0)
    predict_seconds = min(measure_seconds(lambda: sinc.tl.predict(cells, model, n_replicates=0)) for _ in range(3))
    first_kernel, *other_kernels = (layer["kernel"] for layer in model.classifier.weights_.values())
    entries_per_cell = cells[:, model.selected_genes].X.nnz / cells.n_obs
    products = entries_per_cell * first_kernel.shape[1] + sum(kernel.size for kernel in other_kernels)
    square = np.ones((4096, 4096), np.float32)
    peak_rate = 4096**3 / min(measure_seconds(lambda: square @ square) for _ in range(3))
    read_seconds = min(measure_seconds(lambda: (cells.X.data.max(), cells.X.indices.max())) for _ in range(3))
    microseconds = {
        "predict": predict_seconds / cells.n_obs,
        "multiplications": products / peak_rate,
        "one read of the counts": read_seconds / cells.n_obs,
    }
    return pd.Series(
        {f"{name}, us": 1e6 * value for name, value in microseconds.items()}
        | {"products": products, "peak, G/s": peak_rate / 1e9}
    )


if __name__ == "__main__":
    print_selected_table(
        backed=time_backed_atlases,
        backed_file=time_backed_file,
        cluster=time_dask_cluster,
        command_line=time_command_line,
        functions=time_functions,
        many_classes=measure_many_classes,
        arithmetic=compare_with_hardware_limits,
    )
