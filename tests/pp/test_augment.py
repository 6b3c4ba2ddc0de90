import anndata as ad
import numpy as np
from support import to_dense

import sinc


def test_thinning_is_binomial():
    adata = ad.AnnData(np.tile(np.repeat([1, 2, 5, 30, 1000], [600] * 4 + [20]), (40, 1)))
    sinc.pp.augment(adata, kinds=["depth"])
    thinned = to_dense(adata.layers["sinc_augmented"]).astype(float)
    keep_fractions = thinned[:, -20:].mean(axis=1, keepdims=True) / 1000
    counts, thinned = np.array([1, 2, 5, 30]), thinned[:, :-20].reshape(40, 4, 600)
    assert keep_fractions.min() < 0.3 < 0.8 < keep_fractions.max() <= 1
    np.testing.assert_allclose(thinned.mean(axis=2).mean(axis=0), (counts * keep_fractions).mean(axis=0), rtol=0.02)
    np.testing.assert_allclose(
        thinned.var(axis=2).mean(axis=0), (counts * keep_fractions * (1 - keep_fractions)).mean(axis=0), rtol=0.08
    )


def test_deep_samples_are_thinned_further_than_shallow_ones(small_query, load_dataset):
    min_fractions = []
    for adata in (small_query, load_dataset("cervical")):
        sinc.pp.augment(adata, kinds=["depth"])
        min_fractions.append(
            (to_dense(adata.layers["sinc_augmented"]).sum(axis=1) / to_dense(adata.X).sum(axis=1)).min()
        )
    assert min_fractions[1] < 0.01 < 0.08 < min_fractions[0]


def test_augmentation_is_seeded_and_adds_no_gene(small_query):
    copies = []
    for seed in (0, 0, 1):
        sinc.pp.augment(small_query, rng=seed)
        copies.append(to_dense(small_query.layers["sinc_augmented"]))
    assert np.array_equal(copies[0], copies[1])
    assert not np.array_equal(copies[0], copies[2])
    assert not copies[0][to_dense(small_query.X) == 0].any()
