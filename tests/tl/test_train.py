import logging
import re
import subprocess
import sys
import tracemalloc

import anndata as ad
import jax
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.naive_bayes import GaussianNB
from support import assert_raises_unchanged, compute_accuracy, predict_labels, split_by_column, thin_counts, train_fast

import sinc


def test_train_writes_the_documented_keys(small_reference):
    model = train_fast(small_reference, n_replicates=3)
    names = (
        "label",
        "confidence",
        "concordance",
        "novelty",
        "doublet",
        "status",
        "candidates",
        "depth",
        "resolved",
        "status_reason",
        "in_training",
    )
    assert list(small_reference.obs)[2:] == [f"sinc_{name}" for name in names]
    assert set(small_reference.var) == {"sinc_selected", "sinc_technical_variance"}
    assert set(small_reference.var_names[small_reference.var["sinc_selected"]]) == set(model.selected_genes)
    assert set(small_reference.uns["sinc"]) == {"model", "prediction", "classes"}
    assert small_reference.obsm["X_sinc"].shape[0] == 160
    np.testing.assert_allclose(small_reference.obsm["sinc_probabilities"].sum(axis=1), 1, atol=1e-5)
    assert model.loss_history[-10:].mean() < model.loss_history[0] / 2


def test_accuracy_on_other_donors_is_robust_to_thinning_and_missing_genes(query, model):
    assert compute_accuracy(predict_labels(query.copy(), model)) > 0.96
    assert compute_accuracy(predict_labels(thin_counts(query), model)) > 0.93
    assert compute_accuracy(predict_labels(query[:, ::3].copy(), model)) > 0.88


def test_the_selected_recipe_is_logged(small_reference, caplog):
    train_fast(small_reference)
    train_fast(sinc.datasets.simulate(), "label")
    assert re.findall(r"used the (\w+) recipe", caplog.text) == ["shallow", "deep"]


def test_training_is_deterministic_for_a_seed(small_reference, small_query, any_model, baseline_prediction):
    same_seed, other_seed = (
        predict_labels(
            small_query.copy(), train_fast(small_reference, method=any_model.method, rng=seed, key_added=None)
        )
        for seed in (0, 1)
    )
    np.testing.assert_array_equal(same_seed.obsm["sinc_probabilities"], baseline_prediction.obsm["sinc_probabilities"])
    assert not np.array_equal(other_seed.obsm["sinc_probabilities"], baseline_prediction.obsm["sinc_probabilities"])


def test_method_accepts_an_estimator_and_leaves_it_unfitted(small_reference, small_model):
    estimator = sinc.classifiers.SincClassifier(n_steps=100)
    assert sinc.tl.train(small_reference, "cell_type", method=estimator).checksum == small_model.checksum
    assert not hasattr(estimator, "weights_")


def test_augmentation_improves_accuracy_with_missing_genes(reference, query):
    unaugmented, augmented = (
        sinc.tl.train(reference, "cell_type", augment=augment, key_added=None) for augment in (False, True)
    )
    degraded = thin_counts(query)[:, ::3]
    assert (
        compute_accuracy(predict_labels(degraded.copy(), augmented))
        > compute_accuracy(predict_labels(degraded.copy(), unaugmented)) + 0.01
    )


def test_sinc_paper_learns_scale_invariance_from_augmentation():
    samples, concordances = sinc.datasets.simulate(120), {}
    # One class is sequenced more deeply, a spurious feature that only augmentation removes.
    depths = np.where(samples.obs["label"] == "class 1", 100, 30) / samples.obs["size"].to_numpy()
    samples.X = np.random.default_rng(0).poisson(samples.X * depths[:, None])
    for augment in (False, True):
        model = sinc.tl.train(samples[:60].copy(), "label", method="sinc-paper", augment=augment, n_replicates=0)
        sinc.tl.concordance(held_out := samples[60:].copy(), model, perturbation="scale")
        concordances[augment] = held_out.obs["sinc_concordance"].mean()
    assert concordances[True] > max(0.97, concordances[False] + 0.02)


def test_technical_variance_is_read_from_the_named_column(small_reference, small_model):
    small_reference.var["spike_ins"] = 0.5
    model = train_fast(small_reference, technical_variance="spike_ins")
    assert (small_reference.var["sinc_technical_variance"] == 0.5).all()
    assert not np.allclose(model.loss_history, small_model.loss_history)


def test_an_earlier_variance_estimate_is_not_reused(small_reference, small_model):
    small_reference.var["sinc_technical_variance"] = 9.0
    assert train_fast(small_reference).checksum == small_model.checksum


def test_whole_groups_are_held_out():
    samples = sinc.datasets.simulate(992)
    sizes = [32, 64, 128, 256, 512]  # Any union of whole groups has a multiple of 32 samples.
    samples.obs["lab"] = np.repeat(sizes, sizes)
    n_held_out = [
        train_fast(samples, "label", "nblda", group_key=key).accuracy["n_held_out"].sum() for key in ("lab", None)
    ]
    assert n_held_out[0] % 32 == 0 != n_held_out[1] % 32


def test_batch_key_excludes_batch_specific_markers():
    samples = sinc.datasets.simulate(240, 300, differential=0.1, effect_sd=0.8, dispersion=0.05)
    samples.obs["batch"] = np.repeat(["a", "b", "c"], 80)
    # These genes mark a class strongly, but in one batch only.
    misleading = np.flatnonzero(~samples.var["differential"])[:20]
    samples.X[np.ix_((samples.obs["batch"] == "a") & (samples.obs["label"] == "class 1"), misleading)] *= 50
    selections = [train_fast(samples, "label", n_genes=20, batch_key=key).selected_genes for key in (None, "batch")]
    without_key, with_key = (np.isin(genes, samples.var_names[misleading]).sum() for genes in selections)
    assert with_key == 0 < without_key


def test_a_class_present_in_only_one_batch_is_learned():
    cells = sinc.datasets.pancreas()
    reference, query = split_by_column(cells, "donor", ["human1", "human2"])
    reference = reference[(reference.obs["donor"] == "human1") | (reference.obs["cell_type"] != "delta")].copy()
    predict_labels(query, sinc.tl.train(reference, "cell_type", batch_key="donor", key_added=None))
    assert compute_accuracy(query[query.obs["cell_type"] == "delta"]) > 0.85


@pytest.mark.parametrize("get_batch", [str, lambda label: label < "c"])
def test_confounded_batches_cause_a_warning(small_reference, get_batch):
    small_reference.obs["batch"] = [get_batch(label) for label in small_reference.obs["cell_type"]]
    with pytest.warns(UserWarning, match="wholly confounded"), pytest.warns(UserWarning, match="not measurable"):
        train_fast(small_reference, batch_key="batch")
    assert compute_accuracy(small_reference) > 0.95


def test_a_type_with_15_cells_among_10000_is_predicted(load_dataset):
    cells = load_dataset("kang_ifnb")
    cells = cells[np.random.default_rng(0).permutation(cells.n_obs)]
    is_rare = (cells.obs["label"] == "DC").to_numpy()
    reference = cells[np.concatenate([np.flatnonzero(is_rare)[:15], np.flatnonzero(~is_rare)[:9985]])].copy()
    query = cells[np.flatnonzero(is_rare)[15:]].copy()
    assert compute_accuracy(predict_labels(query, sinc.tl.train(reference, "label", key_added=None)), "label") > 0.6


def test_default_options_learn_100_classes():
    cells = sinc.datasets.simulate(4000, 4000, n_classes=100, differential=0.05, effect_sd=0.6, dispersion=0.3)
    cells = thin_counts(cells, 0.04)
    model = sinc.tl.train(cells[:3000].copy(), "label", key_added=None)
    assert len(model.selected_genes) == 3000
    assert compute_accuracy(predict_labels(cells[3000:].copy(), model), "label") > 0.9


def test_a_wide_matrix_is_never_made_dense(small_reference):
    cells = ad.concat([small_reference] * 20, index_unique="-")
    wide = ad.AnnData(sp.hstack([cells.X, sp.csr_matrix((cells.n_obs, 100_000))], format="csr"), obs=cells.obs)
    wide.var_names = [f"gene{index}" for index in range(wide.n_vars)]
    tracemalloc.start()
    train_fast(wide)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < wide.n_obs * wide.n_vars * 4 / 3


def test_the_accelerator_path_compiles_nothing_for_a_second_study(small_reference, query, caplog, enable_accelerator):
    accelerator = enable_accelerator()
    predict_labels(query[::20].copy(), train_fast(small_reference), n_replicates=1)
    _, _, resampled, *_ = accelerator.compute_replicate_logits.call_args.args
    assert resampled.shape[0], "The first study must resample some cells, or that function is not compiled yet."
    accelerator.reset_mock()
    with caplog.at_level(logging.WARNING):
        jax.config.update("jax_log_compiles", True)  # A context manager would not affect the worker threads.
        try:
            predict_labels(
                query[query.obs["cell_type"] == "beta"].copy(), train_fast(small_reference, rng=1), n_replicates=3
            )
            second_study_log = caplog.text
            accelerator.compute_activations.assert_called()
            accelerator.compute_replicate_logits.assert_called()
            train_fast(small_reference, hidden=(7, 5))
        finally:
            jax.config.update("jax_log_compiles", False)
    assert "Compiling" not in second_study_log
    assert "Compiling" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "sync"}, "Did you mean 'sinc'"),
        ({"method": GaussianNB()}, "cross_validate only"),
        ({"n_step": 5}, "Did you mean 'n_steps'"),
        ({"n_steps": 0}, "n_steps must be"),
        ({"n_genes": 10**6}, "n_genes must be an integer between"),
        ({"augment": ["dpeth"]}, "Did you mean 'depth'"),
        ({"n_replicates": -1}, "n_replicates"),
        ({"batch_key": "doner"}, "Did you mean 'donor'"),
        ({"technical_variance": "spikes"}, "adata.var has no column 'spikes'"),
        ({"key_added": "a/b"}, "slashes"),
    ],
)
def test_invalid_options_are_rejected(small_reference, options, message):
    with assert_raises_unchanged(small_reference, message):
        sinc.tl.train(small_reference, "cell_type", **options)


@pytest.mark.parametrize("method", ["knn", "svm", "bagsvm", "cart", "rf", "nblda", "tsp", "ktsp"])
def test_slow_methods_reject_too_many_samples_before_reading_counts(method):
    unreadable = ad.AnnData(np.full((100_000, 2), np.nan), obs={"label": ["a", "b"] * 50_000})
    with pytest.raises(ValueError, match=r"at most [\d,]+ samples.*max_samples="):
        sinc.tl.train(unreadable, "label", method=method)


def test_an_interrupt_stops_training_on_every_thread():
    code = """
import os, signal, threading, time, sinc
from sinc._nn import training
check_cancellation, chunks = training.raise_if_cancelled, []
def count_chunks():
    chunks.append(None)
    if len(chunks) == 5:
        os.kill(os.getpid(), signal.SIGINT)
    check_cancellation()
training.raise_if_cancelled = count_chunks
signal.signal(signal.SIGINT, signal.default_int_handler)
samples = sinc.datasets.simulate()
try:
    sinc.tl.train(samples, "label", n_steps=10**6)
except KeyboardInterrupt:
    while threading.active_count() > 2 and len(chunks) < 200:
        time.sleep(0.1)
    print(list(samples.uns), len(chunks) < 200)
"""
    assert subprocess.check_output([sys.executable, "-c", code], timeout=120).strip() == b"[] True"


def test_importing_the_cli_loads_neither_numpy_jax_nor_anndata():
    code = "import sys, sinc._cli; print(*(name for name in ('numpy', 'jax', 'anndata') if name in sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""


def test_key_added_none_returns_the_same_model_and_writes_nothing(small_reference):
    unmodified = small_reference.copy()
    assert train_fast(unmodified, key_added=None).checksum == train_fast(small_reference).checksum
    assert not unmodified.uns
    assert not unmodified.obs.columns.str.startswith("sinc").any()
