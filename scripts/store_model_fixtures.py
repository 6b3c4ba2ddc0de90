"""Store small models and results in the current format, which later releases are tested against.

Run it once for each new format version. Never replace the files of an earlier one.
"""

import warnings
from pathlib import Path

import anndata as ad
import numpy as np

import sinc
from sinc._model.storage import FORMAT_VERSION

SMALL_MODEL_OPTIONS = {
    "sinc": {"hidden": (8, 4)},
    "sinc-paper": {"hidden": (8, 4)},
    "rf": {"n_estimators": 5},
    "bagsvm": {"n_estimators": 5},
}
REFERENCE_TYPES = ["alpha", "beta", "ductal"]
UNSEEN_TYPE = "acinar"
MARKER_GENES = ["IRX2", "GC", "TM4SF4", "MAFA", "HADH", "ADCYAP1", "KRT19", "CFTR", "KRT7", "CPA2", "CTRC", "PNLIP"]


def store_models(output_directory: Path) -> None:
    """Write one model of each method, and their predictions on nine samples as answers.h5ad."""
    warnings.filterwarnings("ignore", "A .* model holds the expression")
    samples = sinc.datasets.simulate(45, 30, n_classes=3, effect_sd=0.8)
    query = ad.AnnData(samples.X[36:], obs=samples.obs[36:][[]], var=samples.var[[]])
    reference = samples[:36].copy()
    models = {
        method: sinc.tl.train(reference, "label", method=method, **SMALL_MODEL_OPTIONS.get(method, {}))
        for method in sinc.classifiers.METHODS
    }
    models["panel"] = sinc.tl.select_panel(reference, "label", n_genes=10, positive="class 2", sensitivity=0.8).model
    for name, model in models.items():
        model.save(output_directory / f"{name}.sinc")
        sinc.tl.predict(query, model, key_added=name)
    query.uns.clear()
    query.write_h5ad(output_directory / "answers.h5ad")


def store_labelled_cells(output_directory: Path) -> None:
    """Write labelled.h5ad, with pancreas cells, their predictions and the model, and tables of results as CSV.

    The model is validated on held-out donors, the prediction is adapted and projected, and the query has a type that
    the reference lacks, so that the optional parts of the stored records are present.
    """
    cells = sinc.datasets.pancreas()
    cells = cells[cells.obs["cell_type"].isin([*REFERENCE_TYPES, UNSEEN_TYPE])]
    ranked_genes = cells.var_names[np.argsort(-cells.X.getnnz(axis=0), kind="stable")]
    # With the most detected genes, the reads per gene would be so high that the cells are taken for bulk samples.
    cells = cells[:, ranked_genes[100:160].union(MARKER_GENES)]
    is_reference = cells.obs["donor"].isin(["human1", "human2"])
    reference = cells[is_reference & (cells.obs["cell_type"] != UNSEEN_TYPE)][::4].copy()
    query = cells[~is_reference][::5].copy()

    reference.obsm["X_layout"] = reference[:, ["GC", "HADH"]].X.log1p().toarray()
    options = {"group_key": "donor", "hidden": (8, 4), "embedding": "X_layout"}
    model = sinc.tl.train(reference, "cell_type", key_added=None, **options)
    sinc.tl.predict(query, model, adapt=True)
    query.uns["sinc"]["model"] = model.to_dict()
    sinc.tl.vote(query, "cell_type").to_csv(output_directory / "vote.csv")
    sinc.tl.proportions(query, "donor").to_csv(output_directory / "proportions.csv", index=False)
    sinc.tl.explain(query, model, n_genes=5).to_csv(output_directory / "explain.csv", index=False)
    query.X = query.X.toarray().astype(np.uint16)  # This is smaller than the sparse matrix.
    query.write_h5ad(output_directory / "labelled.h5ad")


if __name__ == "__main__":
    output_directory = Path(__file__).parent.parent / f"tests/models/format_{FORMAT_VERSION}"
    output_directory.mkdir(parents=True)
    store_models(output_directory)
    store_labelled_cells(output_directory)
