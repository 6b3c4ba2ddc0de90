"""Extract the bundled pancreas sample from the counts of Baron et al. (2016): cut_pancreas.py baron_human.h5ad."""

import sys
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd

OUTPUT_PATH = Path(__file__).parent.parent / "src/sinc/datasets/pancreas.h5ad"
N_VARIABLE, N_RANDOM = 1400, 600

source = ad.read_h5ad(sys.argv[1])
source = source[source.obs.groupby("label", observed=True)["label"].transform("size") >= 10]
counts = source.X.toarray()

# Genes are chosen without the labels: the most overdispersed ones, and a random sample of the other expressed ones.
expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum() + 1e-12
residuals = (counts - expected) / np.sqrt(expected + expected**2 / 100)
max_residual = np.sqrt(len(counts))
expressed = np.flatnonzero((counts > 0).sum(axis=0) >= 10)
ranked = expressed[np.argsort(-residuals.clip(-max_residual, max_residual).var(axis=0)[expressed], kind="stable")]
random_genes = np.random.default_rng(0).choice(ranked[N_VARIABLE:], N_RANDOM, replace=False)
genes = np.sort(np.concatenate([ranked[:N_VARIABLE], random_genes]))

obs = pd.DataFrame({"cell_type": source.obs["label"], "donor": source.obs["donor"]})
# Dense 16-bit integers compress better than a sparse matrix does.
subset = ad.AnnData(counts[:, genes].astype(np.uint16), obs=obs, var=pd.DataFrame(index=source.var_names[genes]))
subset.write_h5ad(OUTPUT_PATH, compression="gzip", compression_opts=9)
print(subset.shape, f"{OUTPUT_PATH.stat().st_size / 1e6:.2f} MB")
