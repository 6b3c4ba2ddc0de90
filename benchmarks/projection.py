"""Evaluate the placement of query cells in a reference's UMAP: projection.py TABLE"""

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
import tasks
from harness import measure_seconds, print_selected_table
from sklearn.neighbors import KNeighborsClassifier

import sinc

STUDIES = {"pbmc3k": True, "baron_human": False, "park_kidney_mouse": False, "pollock_tumour": True}
UNSEEN_STUDIES = {"saunders_hippocampus_mouse": True, "litvinukova_heart_harvard": False, "zheng_sorted": False}
"""For each study, whether its genes are scaled before the PCA. The settings were chosen on the first four."""


def compute_umap(counts: ad.AnnData, scale: bool = False) -> ad.AnnData:
    """Run the standard scanpy analysis on a copy of `counts`, and give `counts` its UMAP."""
    cells = counts.copy()
    sc.pp.normalize_total(cells, target_sum=1e4)
    sc.pp.log1p(cells)
    sc.pp.highly_variable_genes(cells, n_top_genes=2000, subset=True)
    if scale:
        sc.pp.scale(cells, max_value=10)
    sc.pp.pca(cells)
    sc.pp.neighbors(cells)
    sc.tl.umap(cells)
    counts.obsm["X_umap"] = cells.obsm["X_umap"]
    return cells


def measure_organs() -> pd.DataFrame:
    """Measure how many ok cells land among reference cells of their label, and their spread relative to those."""
    rows = {}
    for name, load_splits in tasks.SUITES["organs"].items():
        reference, query = load_splits()[0]
        if reference.n_vars < 12_000:  # A gene panel.
            continue
        compute_umap(reference)
        sinc.tl.transfer(reference, query, "label", n_replicates=0)
        ok_cells = query[query.obs["sinc_status"] == "ok"]
        positions, labels = ok_cells.obsm["X_sinc_umap"], ok_cells.obs["sinc_label"].to_numpy(str)
        neighbors = KNeighborsClassifier(15).fit(reference.obsm["X_umap"], reference.obs["label"].to_numpy(str))
        spreads = [
            pd.DataFrame(xy).groupby(y).var().sum(axis=1) ** 0.5
            for xy, y in ((positions, labels), (reference.obsm["X_umap"], reference.obs["label"].to_numpy(str)))
        ]
        rows[name] = {
            "among_own_type": 100 * np.mean(neighbors.predict(positions) == labels),
            "relative_spread": (spreads[0] / spreads[1]).median(),
        }
    return pd.DataFrame(rows).T


def compare_with_ingest(name: str, scale: bool) -> dict[str, float]:
    """Return the distances of a held-out quarter of the study `name` from its own UMAP positions, and the times."""
    counts = tasks.load_dataset(name)
    cells, is_query = compute_umap(counts, scale), np.arange(counts.n_obs) % 4 == 0
    reference, query = cells[~is_query].copy(), cells[is_query].copy()
    sc.pp.pca(reference)
    sc.pp.neighbors(reference)
    row = {"ingest_seconds": measure_seconds(lambda: sc.tl.ingest(query, reference, embedding_method="umap"))}
    raw_query, raw_reference = counts[is_query].copy(), counts[~is_query].copy()
    row["sinc_seconds"] = measure_seconds(lambda: sinc.tl.transfer(raw_reference, raw_query, "label"))
    is_projected = ~np.isnan(raw_query.obsm["X_sinc_umap"][:, 0])
    for method, positions in {"ingest": query.obsm["X_umap"], "sinc": raw_query.obsm["X_sinc_umap"]}.items():
        distances = np.linalg.norm(positions - counts.obsm["X_umap"][is_query], axis=1)[is_projected]
        row |= {f"{method}_mean": distances.mean(), f"{method}_median": np.median(distances)}
    return row | {"projected": 100 * is_projected.mean()}


def measure_held_out() -> pd.DataFrame:
    """Compare with sc.tl.ingest on held-out cells. It needs umap-learn 0.5.7 and pynndescent 0.5."""
    return pd.DataFrame({name: compare_with_ingest(name, x) for name, x in (STUDIES | UNSEEN_STUDIES).items()}).T


def time_projection() -> pd.Series:
    """Time the default prediction of 100,000 cells, with and without a projection, as the median of three."""
    cells = tasks.make_timing_atlas(110_000)
    reference, query = cells[:10_000].copy(), cells[10_000:].copy()
    compute_umap(reference)
    models = {key: sinc.tl.train(reference, "label", embedding=key, key_added=None) for key in (None, "X_umap")}
    runs = [
        {str(key): measure_seconds(lambda x=x: sinc.tl.predict(query, x)) for key, x in models.items()} for _ in "abc"
    ]
    return pd.DataFrame(runs).median()


if __name__ == "__main__":
    print_selected_table(organs=measure_organs, held_out=measure_held_out, seconds=time_projection)
