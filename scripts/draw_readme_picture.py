"""Draw docs/pancreas.png: three donors labelled from a fourth, whose endothelial cells were removed."""

from pathlib import Path

import matplotlib.pyplot as plt
import scanpy as sc

import sinc

cells = sinc.datasets.pancreas()
is_reference = cells.obs["donor"] == "human1"
query = cells[~is_reference].copy()
sinc.tl.predict(
    query, sinc.tl.train(cells[is_reference & (cells.obs["cell_type"] != "endothelial")].copy(), "cell_type")
)

sc.pp.normalize_total(query, target_sum=1e4)
sc.pp.log1p(query)
sc.pp.pca(query, n_comps=30)
sc.pp.neighbors(query)
sc.tl.umap(query)
figure, axes = plt.subplots(1, 2, figsize=(10.5, 3.6), layout="constrained")
for ax, column in zip(axes, ("sinc_label", "sinc_status"), strict=True):
    sc.pl.umap(query, color=column, ax=ax, size=18, show=False)
centroid = query[query.obs["cell_type"] == "endothelial"].obsm["X_umap"].mean(axis=0)
axes[1].annotate(
    "endothelial cells, which\nthe reference lacks",
    centroid,
    (0.62, 0.1),
    textcoords="axes fraction",
    fontsize=8,
    ha="center",
    arrowprops={"arrowstyle": "->", "shrinkB": 8},
)
figure.savefig(Path(__file__).parent.parent / "docs/pancreas.png", dpi=110)
