import numpy as np
import pytest
from support import predict_labels, replace_matrix, train_fast

import sinc
from sinc._nn.weights import get_layers


def test_hormones_are_among_the_top_genes_of_the_islet_types(query, model):
    table = sinc.tl.explain(query, model, n_genes=5).set_index(["class", "gene"])
    for pair in [("beta", "INS"), ("alpha", "GCG"), ("delta", "SST"), ("gamma", "PPY")]:
        assert table.loc[pair, "log2_fold_change"] > 0


def compute_baseline_logits(model):
    """Return the logits that attributions are measured from. For a network, those of the mean training sample."""
    if model.method in ("plda", "nblda"):
        return np.zeros(len(model.classes))
    layers = get_layers(model.classifier.weights_)
    activations = np.zeros(len(layers[0]["kernel"]))  # The input is centered.
    for layer in layers:
        logits = activations @ layer["kernel"] + layer["bias"]
        activations = np.maximum(logits, 0)
    return logits


@pytest.mark.parametrize("method", ["sinc", "sinc-paper", "plda", "nblda"])
def test_attributions_sum_to_the_logit_difference(small_reference, method):
    samples = small_reference[small_reference.obs["cell_type"].isin(["alpha", "beta"])].copy()
    model = train_fast(samples, method=method)
    cells = np.flatnonzero(samples.obs["cell_type"] == "beta")[:6]
    tables = [sinc.tl.explain(samples, model, cell=cell, n_genes=None).query("against == 'alpha'") for cell in cells]
    sums = [table["attribution"].sum() for table in tables]
    inputs = model.classifier.select_input_genes(samples[cells, model.genes.names].X)
    logits = model.classifier.compute_scores(inputs, np.ones(inputs.shape[1], bool)).logits
    changes = logits - compute_baseline_logits(model)
    expected = changes[:, 1] - changes[:, 0]
    np.testing.assert_allclose(sums, expected, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(np.diff(sums), np.diff(expected), rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose([table["score"].iloc[0] for table in tables], expected, rtol=1e-4, atol=1e-4)


def test_zeroing_top_genes_lowers_the_confidence_more_than_zeroing_random_genes(query, model):
    cells, rng = query[::160].copy(), np.random.default_rng(0)
    columns = list(model.classes)
    before = predict_labels(cells.copy(), model)
    without_top, without_random = cells.X.toarray(), cells.X.toarray()
    for cell in range(cells.n_obs):
        genes = sinc.tl.explain(cells, model, cell=cell, n_genes=None).query("against == 'the rest'")["gene"]
        expressed = [column for column in cells.var_names.get_indexer(genes) if without_top[cell, column]]
        without_top[cell, expressed[:20]] = without_random[cell, rng.choice(expressed[20:], 20, replace=False)] = 0
    indices = np.arange(cells.n_obs), [columns.index(label) for label in before.obs["sinc_label"]]
    decreases = [
        np.mean(
            before.obs["sinc_confidence"]
            - predict_labels(replace_matrix(cells, counts), model).obsm["sinc_probabilities"][indices]
        )
        for counts in (without_top, without_random)
    ]
    assert decreases[0] > max(0.3, 10 * decreases[1])


def test_one_cell_is_explained_against_its_runner_up(query, model):
    table = sinc.tl.explain(query, model, cell=query.obs_names[5], n_genes=3)
    runner_up, predicted = model.classes[np.argsort(predict_labels(query, model).obsm["sinc_probabilities"][5])[-2:]]
    assert table["class"].tolist() == [predicted] * 6
    assert table["against"].tolist() == ["the rest"] * 3 + [runner_up] * 3


def test_tsp_explanation_lists_pairs_that_separate_their_classes(small_reference):
    model = train_fast(small_reference, method="tsp", scheme="one-vs-one")
    pairs = sinc.tl.explain(small_reference, model)
    assert len(pairs) == 6
    for pair in pairs.rename(columns={"class": "label"}).itertuples():
        is_higher = (small_reference[:, pair.gene].X > small_reference[:, pair.above].X).toarray()[:, 0]
        assert (
            is_higher[small_reference.obs["cell_type"] == pair.label].mean()
            > 0.9
            > is_higher[small_reference.obs["cell_type"] == pair.against].mean()
        )
    assert set(sinc.tl.explain(small_reference, model, cell=0)["vote"]) <= {-1, 0, 1}


def test_invalid_arguments_are_rejected(small_reference, small_model):
    with pytest.raises(ValueError, match="no score that splits by gene"):
        sinc.tl.explain(small_reference, train_fast(small_reference, method="cart"))
    with pytest.raises(ValueError, match="0 samples are named"):
        sinc.tl.explain(small_reference, small_model, cell="nobody")
    with pytest.raises(ValueError, match="no row 160"):
        sinc.tl.explain(small_reference, small_model, cell=160)
