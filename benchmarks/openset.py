"""Print calibration, novelty and status metrics across studies and platforms as CSV: openset.py METHOD [organs]"""

import contextlib
import sys
from collections.abc import Callable

import anndata as ad
import numpy as np
import pandas as pd
import tasks
import trust
from methods import fit_harmony_neighbors, run_singler
from sklearn.metrics import roc_auc_score

CELL_TASKS, SHIFT_TASKS = tasks.SUITES["cells"], tasks.SUITES["shift"]
# Each task runs with its full reference, and then once with each listed type removed from it.
CASES: dict[str, tuple[Callable, tuple[str, ...]]] = {
    "pbmc3k_to_kang": (
        lambda: tasks.make_split(tasks.load_blood_study("pbmc3k"), tasks.load_blood_study("kang_ifnb")),
        ("B", "NK", "Mono_CD16"),
    ),
    "kang_to_chemistries": (SHIFT_TASKS["kang_to_chemistries"], ("B", "Mono_CD14")),
    "control_to_stimulated": (CELL_TASKS["control_to_stimulated"], ("DC", "NK")),
    "indrop_to_smartseq": (CELL_TASKS["indrop_to_smartseq"], ("delta", "ductal")),
    "cells_to_nuclei": (SHIFT_TASKS["cells_to_nuclei"], ("endothelial cell", "pancreatic A cell")),
    "plate_to_droplet": (SHIFT_TASKS["plate_to_droplet"], ("B cell", "NK cell")),
    "cells_to_merfish": (SHIFT_TASKS["cells_to_merfish"], ("Astrocyte", "Ependymal")),
}
ORGAN_CASES = {
    name: (tasks.SUITES["organs"][name], unseen_types)
    for name, unseen_types in {
        "heart_sanger_to_harvard": ("Pericytes", "Lymphoid"),
        "kidney_adam_to_park": ("loop of Henle", "endothelial"),
        "brain_romanov_to_saunders": ("ependymal", "microglia/macrophage"),
        "brain_tasic_to_saunders": ("astrocyte", "mural"),
        "brain_tasic_to_starmap": ("inhibitory",),
        "brain_tasic_to_seqfishplus": ("endothelial",),
        "lung_travaglini_to_cosmx": ("myeloid",),
        "blood_pbmc3k_to_zanini": ("NK",),
    }.items()
}
COLUMNS = ("label", "confidence", "novelty", "status")


def _score_sinc(reference: ad.AnnData, query: ad.AnnData) -> pd.DataFrame:
    import sinc

    sinc.tl.predict(query, sinc.tl.train(reference, "label", n_replicates=0), n_replicates=0)
    return pd.DataFrame({key: query.obs[f"sinc_{key}"] for key in COLUMNS})


def _score_sinc_transfer(reference: ad.AnnData, query: ad.AnnData) -> pd.DataFrame:
    import sinc

    sinc.tl.transfer(reference, query, "label", adapt=True, n_replicates=0)
    return pd.DataFrame({key: query.obs[f"sinc_{key}"] for key in COLUMNS})


def _score_singler(reference: ad.AnnData, query: ad.AnnData) -> pd.DataFrame:
    results = run_singler(reference, query)
    max_scores = np.max([results["scores"][name] for name in results["scores"].column_names], axis=0)
    return pd.DataFrame({"label": list(results["best"]), "novelty": -max_scores})


def _score_harmony(reference: ad.AnnData, query: ad.AnnData) -> pd.DataFrame:
    classifier, query_embedding = fit_harmony_neighbors(reference, query)
    distance = classifier.kneighbors(query_embedding)[0].mean(axis=1)
    return pd.DataFrame(
        {
            "label": classifier.predict(query_embedding),
            "confidence": classifier.predict_proba(query_embedding).max(axis=1),
            "novelty": distance,
        }
    )


SCORERS: dict[str, Callable[[ad.AnnData, ad.AnnData], pd.DataFrame]] = {
    "sinc": _score_sinc,
    "sinc-transfer": _score_sinc_transfer,
    "singler": _score_singler,
    "harmony-knn": _score_harmony,
    "celltypist": lambda reference, query: trust.SCORERS["celltypist"](reference)(query),
}


def compute_metrics(scores: pd.DataFrame, truth: np.ndarray, unseen_type: str | None) -> dict[str, float]:
    """Return the metrics of `unseen_type` or, if it is None, those of the known types, in percent."""
    status = scores["status"].to_numpy(str) if "status" in scores else None
    if unseen_type:
        row = {"novelty_auroc": 100 * roc_auc_score(truth == unseen_type, scores["novelty"].fillna(1))}
        return row if status is None else row | {"unseen_ok": 100 * np.mean(status[truth == unseen_type] == "ok")}
    row = {"calibration_error": trust.compute_calibration_error(scores, truth)} if "confidence" in scores else {}
    if status is None:
        return row
    is_ok, is_wrong = status == "ok", scores["label"].to_numpy(str) != truth
    return row | {
        "known_novel": 100 * np.mean(status == "novel"),
        "known_ok": 100 * is_ok.mean(),
        "ok_wrong": 100 * is_wrong[is_ok].sum() / max(is_ok.sum(), 1),
    }


def build_table(method: str, cases: dict[str, tuple[Callable, tuple[str, ...]]] = CASES) -> pd.DataFrame:
    rows = {}
    with contextlib.redirect_stdout(sys.stderr):
        for name, (load_splits, unseen_types) in cases.items():
            ((reference, query),) = load_splits()
            reference, query = tasks.subsample_cells(reference, 3000), tasks.subsample_cells(query, 3000)
            truth = query.obs.pop("label").to_numpy(str)
            for unseen_type in (None, *unseen_types):
                scores = SCORERS[method](tasks.drop_labels(reference, unseen_type), query.copy())
                row_name = f"{name} without {unseen_type}" if unseen_type else name
                rows[row_name] = compute_metrics(scores, truth, unseen_type)
    frame = pd.DataFrame(rows).T
    frame.loc["mean"] = frame.mean()
    return frame.round(1).rename_axis("task")


if __name__ == "__main__":
    selected = ORGAN_CASES if sys.argv[2:] == ["organs"] else CASES
    build_table(sys.argv[1], selected).assign(method=sys.argv[1]).to_csv(sys.stdout)
