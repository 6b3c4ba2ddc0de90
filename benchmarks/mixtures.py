"""Evaluate `deconvolve`, and the statuses that `predict` gives to spots: mixtures.py TABLE

The truth is the fraction of cells. The error is the percentage of a sample's cells that are assigned to a wrong type.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp
import tasks
from harness import measure_seconds, print_selected_table
from scale import write_atlas
from sklearn.metrics import roc_auc_score

import sinc

FLOW_GATES = {
    "B": ["B.Cells"],
    "DC": ["mDCs", "pDCs"],
    "Mono": ["Monocytes"],
    "NK": ["NK"],
    "T": ["T.CD4.Memory", "T.CD4.Naive", "T.CD8.Memory", "T.CD8.Naive", "T.gd", "MAIT"],
}


class Task(NamedTuple):
    """A labelled reference, the mixtures, and their true fractions as (samples, types)."""

    reference: ad.AnnData
    mixtures: ad.AnnData
    truth: pd.DataFrame


def sum_cells(reference: ad.AnnData, cells: ad.AnnData, spots: np.ndarray, members: np.ndarray) -> Task:
    """Add each of the rows `members` of `cells` to the spot with the same position in `spots`."""
    assignment = sp.csr_matrix((np.ones(len(spots), np.float32), (spots, members)), (spots.max() + 1, cells.n_obs))
    mixtures, labels = ad.AnnData(assignment @ cells.X, var=cells.var), pd.get_dummies(cells.obs["label"], dtype=float)
    sizes = pd.DataFrame(assignment @ labels.to_numpy(), mixtures.obs_names, labels.columns.astype(str))
    return Task(reference, mixtures, sizes.div(sizes.sum(axis=1), axis=0))


def simulate_spots(splits: list[tasks.Split]) -> Task:
    """Make 500 spots of 2 to 12 query cells of 1 to 4 types, and keep a third of their reads."""
    (reference, cells), rng = splits[0], np.random.default_rng(0)
    rows_by_type = list(cells.obs.groupby("label", observed=True).indices.values())
    pairs = []
    for spot in range(500):
        types = rng.choice(len(rows_by_type), min(rng.integers(1, 5), len(rows_by_type)), replace=False)
        drawn = rng.choice(types, rng.integers(2, 13), p=rng.dirichlet(np.ones(len(types))))
        pairs += [(spot, rng.choice(rows_by_type[index])) for index in drawn]
    task = sum_cells(tasks.subsample_cells(reference, 3000), cells, *np.transpose(pairs))
    task.mixtures.X.data = rng.binomial(task.mixtures.X.data.round().astype(int), 1 / 3).astype(np.float32)
    task.mixtures.X.eliminate_zeros()
    return task


def bin_merfish_cells() -> Task:
    """Sum the cells of a MERFISH section in a grid of 30 by 30."""
    cells = ad.read_h5ad(tasks.DATA_DIRECTORY / "merfish_poa_fine.h5ad")
    cells.obs["label"], cells.X = cells.obs["label_coarse"], sp.csr_matrix(cells.X, dtype=np.float32)
    reference = tasks.rename_labels(tasks.load_dataset("moffitt_scrna_panel"), tasks.MOFFITT_LABELS)
    ((reference, cells),) = tasks.make_split(reference, cells)
    bins = [pd.cut(values, 30, labels=False) for values in np.asarray(cells.obsm["spatial"]).T]
    centers, spots = np.unique(np.column_stack(bins), axis=0, return_inverse=True)
    task = sum_cells(reference, cells, spots.ravel(), np.arange(cells.n_obs))
    task.mixtures.obsm["spatial"] = centers
    return task


def load_measured(reference: ad.AnnData, name: str, gates: dict[str, list[str]] | None = None) -> Task:
    """Load the mixtures `name` with their measured fractions. `gates` has the columns that make up each type."""
    truth = ad.read_h5ad(tasks.DATA_DIRECTORY / f"{name}.h5ad").obsm["proportions"]
    truth = pd.DataFrame({label: truth[columns].sum(axis=1) for label, columns in gates.items()}) if gates else truth
    return Task(reference, tasks.load_dataset(name), truth.div(truth.sum(axis=1), axis=0))


def load_seqfish_spots() -> Task:
    reference = tasks.load_dataset("seqfishplus_cortex_cells")
    reference.obs["label"] = reference.obs["label"].str.replace(r"\W", ".", regex=True)  # The truth has R's names.
    return load_measured(reference, "seqfishplus_cortex_spots")


def make_spot_task(suite: str, name: str) -> Callable[[], Task]:
    return lambda: simulate_spots(tasks.SUITES[suite][name]())


SPOT_TASKS: dict[str, Callable[[], Task]] = {
    "blood_spots": lambda: simulate_spots(tasks.make_split(*map(tasks.load_blood_study, ("pbmc3k", "kang_ifnb")))),
    "pancreas_spots": make_spot_task("shift", "nuclei_to_cells"),
    "immune_spots": make_spot_task("shift", "plate_to_droplet"),
    "merfish_squares": bin_merfish_cells,
    "seqfish_spots": load_seqfish_spots,
}
TASKS = SPOT_TASKS | {
    "blood_bulk": lambda: load_measured(tasks.load_blood_study("pbmc3k", coarse=True), "monaco_pbmc_flow", FLOW_GATES),
    "retina_bulk": lambda: load_measured(tasks.load_dataset("retina_mean_profiles"), "retina_bulk_matched"),
}
OTHER_ORGANS = {
    name: make_spot_task("organs", name)
    for name in ("heart_sanger_to_harvard", "kidney_park_to_adam", "brain_romanov_to_saunders")
}


def tabulate_tasks(
    measure: Callable[[Task], dict[str, float]], selected: dict[str, Callable[[], Task]]
) -> pd.DataFrame:
    """Return the results of `measure` on each `selected` task, and their mean, in percent."""
    table = 100 * pd.DataFrame({name: measure(load_task()) for name, load_task in selected.items()}).T
    table.loc["mean"] = table.mean()
    return table


def score_fractions(task: Task) -> dict[str, float]:
    sinc.tl.deconvolve(task.mixtures, task.reference, "label")
    actual, low, high = (task.mixtures.obsm[f"sinc_fractions{suffix}"] for suffix in ("", "_low", "_high"))
    truth = task.truth.reindex(columns=actual.columns, fill_value=0)
    return {
        "error": (1 - np.minimum(actual, truth).sum(axis=1)).mean(),
        "correlation": actual.corrwith(truth)[truth.std() > 1e-6].mean(),
        "coverage": ((low <= truth) & (truth <= high)).to_numpy().mean(),
        "interval_width": (high - low).to_numpy().mean(),
    }


def score_missing_types(task: Task) -> dict[str, float]:
    aurocs = []
    for label in task.truth.columns[(task.truth > 0.5).sum() > 10]:
        sinc.tl.deconvolve(task.mixtures, tasks.drop_labels(task.reference, label), "label")
        aurocs.append(roc_auc_score(task.truth[label] > 0.5, -task.mixtures.obs["sinc_fit"].fillna(1)))
    return {"mean_auroc": np.mean(aurocs), "lowest_auroc": min(aurocs)} if aurocs else {}


def score_statuses(task: Task) -> dict[str, float]:
    genes = task.reference.var_names.intersection(task.mixtures.var_names)
    sinc.tl.predict(task.mixtures, sinc.tl.train(task.reference[:, genes].copy(), "label", key_added=None))
    is_ok, purity = task.mixtures.obs["sinc_status"] == "ok", task.truth.max(axis=1)
    is_warned = task.mixtures.uns["sinc"]["prediction"]["are_mixtures"]
    return {"mixed_ok": is_ok[purity <= 0.6].mean(), "pure_ok": is_ok[purity > 0.9].mean(), "warned": float(is_warned)}


def measure_accuracy(selection: str = "main") -> pd.DataFrame:
    """Measure the error, the correlation across samples, and the intervals. `selection` can be "organs"."""
    return tabulate_tasks(score_fractions, OTHER_ORGANS if selection == "organs" else TASKS)


def measure_missing_types() -> pd.DataFrame:
    """Remove each type from the reference, and measure how well the fit finds the spots that are mostly of it."""
    return tabulate_tasks(score_missing_types, SPOT_TASKS | OTHER_ORGANS)


def measure_statuses() -> pd.DataFrame:
    """Measure how many mixed and pure spots `predict` calls ok."""
    return tabulate_tasks(score_statuses, SPOT_TASKS | OTHER_ORGANS)


def time_backed_file(path: str = "") -> pd.Series:
    """Deconvolve a million backed samples in a fresh process, or else the file `path` in this one."""
    if path:
        mixtures, reference = ad.read_h5ad(path, backed="r"), tasks.load_dataset("pbmc3k")
        seconds = measure_seconds(lambda: sinc.tl.deconvolve(mixtures, reference, "label"))
        peak_gb = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**20
        return pd.Series({"seconds": seconds, "peak_gb": peak_gb})
    with tempfile.TemporaryDirectory() as directory:
        write_atlas(file := Path(directory) / "spots.h5ad", 1_000_000)
        sys.exit(subprocess.call([sys.executable, __file__, "backed", file]))


if __name__ == "__main__":
    print_selected_table(
        accuracy=measure_accuracy, missing=measure_missing_types, statuses=measure_statuses, backed=time_backed_file
    )
