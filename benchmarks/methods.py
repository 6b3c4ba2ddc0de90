"""Each method maps a labelled reference to a function from a query to labels.

Every method starts from raw counts, so a peer's required normalization is part of its time.
Imports are local because sinc and the peers live in different environments.
"""

from collections.abc import Callable
from typing import Any

import anndata as ad
import numpy as np
import scipy.sparse as sp

Predictor = Callable[[ad.AnnData], np.ndarray]


def _fit_sinc(reference: ad.AnnData, n_replicates: int = 0, **options: object) -> Predictor:
    import sinc

    model = sinc.tl.train(reference, "label", n_replicates=n_replicates, **options)

    def predict(query: ad.AnnData) -> np.ndarray:
        sinc.tl.predict(query, model, n_replicates=n_replicates)
        return query.obs["sinc_label"].to_numpy()

    return predict


def _fit_sinc_transfer(reference: ad.AnnData) -> Predictor:
    import sinc

    def predict(query: ad.AnnData) -> np.ndarray:
        sinc.tl.transfer(reference, query, "label", adapt=True, n_replicates=0)
        return query.obs["sinc_label"].to_numpy()

    return predict


def log_normalize(adata: ad.AnnData) -> ad.AnnData:
    import scanpy as sc

    adata = adata.copy()
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    return adata


def _fit_celltypist(reference: ad.AnnData, **options: object) -> Predictor:
    import celltypist

    model = celltypist.train(log_normalize(reference), "label", n_jobs=2, check_expression=False, **options)
    return lambda query: (
        celltypist.annotate(log_normalize(query), model=model).predicted_labels["predicted_labels"].to_numpy()
    )


def _fit_actinn(reference: ad.AnnData) -> Predictor:
    import actinn_jax

    model = actinn_jax.train_reference(reference, train_label_name="label", use_raw=False, print_cost=False)
    return lambda query: model.predict_frame(query, use_raw=False)[0]["celltype"].to_numpy()


def run_singler(reference: ad.AnnData, query: ad.AnnData) -> Any:
    """Return SingleR's results. It selects its markers among the genes of `query`, so it is trained for each query."""
    import singler

    expression, counts = (np.asarray(adata.X.T.toarray(), float) for adata in (log_normalize(reference), query))
    labels, genes = list(reference.obs["label"]), list(reference.var_names)
    model = singler.train_single(expression, labels, genes, test_features=list(query.var_names), num_threads=2)
    return singler.classify_single(counts, model, num_threads=2)


def _fit_singler(reference: ad.AnnData) -> Predictor:
    return lambda query: np.array(run_singler(reference, query)["best"])


def _fit_scanvi(reference: ad.AnnData) -> Predictor:
    """Follow scvi-tools' label transfer, with scVI's epochs capped so that a task takes minutes on a CPU."""
    import scanpy as sc
    import scvi

    def predict(query: ad.AnnData) -> np.ndarray:
        scvi.settings.seed = 0
        query.obs["label"] = "unlabelled"
        combined = ad.concat({"reference": reference, "query": query}, label="origin", index_unique="-")
        if combined.n_vars > 2000:
            sc.pp.highly_variable_genes(
                combined, flavor="seurat_v3", n_top_genes=2000, batch_key="origin", span=0.6, subset=True
            )
        scvi.model.SCVI.setup_anndata(combined, batch_key="origin")
        scvi_model = scvi.model.SCVI(combined, n_layers=2, n_latent=30)
        scvi_model.train(max_epochs=min(400, 1_200_000 // combined.n_obs), enable_progress_bar=False)
        model = scvi.model.SCANVI.from_scvi_model(scvi_model, unlabeled_category="unlabelled", labels_key="label")
        model.train(max_epochs=20, n_samples_per_label=100, enable_progress_bar=False)
        return np.asarray(model.predict())[reference.n_obs :]

    return predict


def fit_harmony_neighbors(reference: ad.AnnData, query: ad.AnnData) -> Any:
    """Run Harmony on a joint PCA. Return a k-NN classifier fitted on `reference`, and the embedding of `query`."""
    import harmonypy
    import scanpy as sc
    from sklearn.neighbors import KNeighborsClassifier

    combined = log_normalize(ad.concat({"reference": reference, "query": query}, label="origin", index_unique="-"))
    if combined.n_vars > 2000:
        sc.pp.highly_variable_genes(combined, n_top_genes=2000, batch_key="origin", subset=True)
    sc.pp.scale(combined, max_value=10)
    sc.pp.pca(combined, n_comps=min(30, combined.n_vars - 1))
    corrected = np.asarray(harmonypy.run_harmony(combined.obsm["X_pca"], combined.obs, "origin", verbose=False).Z_corr)
    reference_embedding, query_embedding = np.split(
        corrected if len(corrected) == combined.n_obs else corrected.T, [reference.n_obs]
    )
    classifier = KNeighborsClassifier(min(15, reference.n_obs // 5), weights="distance", metric="cosine")
    return classifier.fit(reference_embedding, reference.obs["label"].to_numpy(str)), query_embedding


def _fit_harmony(reference: ad.AnnData) -> Predictor:
    def predict(query: ad.AnnData) -> np.ndarray:
        classifier, query_embedding = fit_harmony_neighbors(reference, query)
        return classifier.predict(query_embedding)

    return predict


def _fit_sklearn(reference: ad.AnnData, estimator: Any) -> Predictor:
    estimator.fit(log_normalize(reference).X, reference.obs["label"].to_numpy(str))

    def predict(query: ad.AnnData) -> np.ndarray:
        matrix = log_normalize(query).X
        if query.n_vars < reference.n_vars:  # Unmeasured genes are filled with zeros.
            columns = reference.var_names.get_indexer(query.var_names).astype(np.int32)
            matrix = sp.csr_matrix(
                (matrix.data, columns[matrix.indices], matrix.indptr), shape=(query.n_obs, reference.n_vars)
            )
        return estimator.predict(matrix)

    return predict


def _fit_linear_svm(reference: ad.AnnData) -> Predictor:
    from sklearn.svm import LinearSVC

    return _fit_sklearn(reference, LinearSVC(random_state=0))


def _fit_pca_logistic(reference: ad.AnnData) -> Predictor:
    from sklearn.decomposition import PCA
    from sklearn.feature_selection import SelectKBest
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, StandardScaler

    steps = (
        SelectKBest(k=min(2000, reference.n_vars)),
        FunctionTransformer(lambda matrix: matrix.toarray()),
        StandardScaler(),
        PCA(min(100, reference.n_obs - 1), random_state=0),
        LogisticRegression(max_iter=500),
    )
    return _fit_sklearn(reference, make_pipeline(*steps))


METHODS: dict[str, Callable[[ad.AnnData], Predictor]] = {
    "sinc": _fit_sinc,
    "sinc-concordance": lambda reference: _fit_sinc(reference, n_replicates=20),
    "sinc-transfer": _fit_sinc_transfer,
    "celltypist": _fit_celltypist,
    "celltypist-sgd": lambda reference: _fit_celltypist(reference, use_SGD=True, mini_batch=reference.n_obs > 10_000),
    "actinn-jax": _fit_actinn,
    "singler": _fit_singler,
    "scanvi": _fit_scanvi,
    "harmony-knn": _fit_harmony,
    "linear-svm": _fit_linear_svm,
    "pca-logistic": _fit_pca_logistic,
}
