import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import log_softmax

from sinc._counts.sparse import to_sparse
from sinc._nn import accelerator, inference, training
from sinc._nn.augmentation import LogShiftAugmentation, LogShiftDraws
from sinc._nn.config import STEPS_PER_CHUNK, TrainingConfig
from sinc._nn.encoding import InvariantEncoding, LogEncoding, encode_dense
from sinc._nn.weights import add_linear_function, initialize_weights, truncate_first_layer

CLASSES = np.arange(24) % 3
COUNTS = to_sparse(sp.csr_array(np.random.default_rng(0).poisson(1 + 6 * (np.arange(30) % 3 == CLASSES[:, None]))))
MEASURED = np.ones(30, bool)
INITIAL_WEIGHTS = initialize_weights([30, 8, 3], 1, np.random.default_rng(0))


def train_on_full_batches(**options):
    """Train without augmentation or dropout, so that every step sees the same 24 samples."""
    rows = np.tile(np.arange(24), (STEPS_PER_CHUNK, 1))
    minibatches = rows, LogShiftDraws(np.zeros(rows.shape, np.float32), np.zeros(rows.shape, bool))
    inputs = COUNTS, CLASSES, LogEncoding.fit(COUNTS), LogShiftAugmentation(np.zeros(30)), lambda: minibatches
    config = TrainingConfig(batch_size=24, dropout=0, **options)
    return training.train_network(INITIAL_WEIGHTS, *inputs, config, np.random.default_rng(0))


def test_the_first_loss_is_the_smoothed_cross_entropy_of_the_initial_weights():
    logits = inference.compute_activations(INITIAL_WEIGHTS, LogEncoding.fit(COUNTS), COUNTS, MEASURED)[-1]
    targets = 0.85 * np.eye(3)[CLASSES] + 0.05
    _, losses = train_on_full_batches(step_count=1, learning_rate=0.01, label_smoothing=0.15)
    assert losses == pytest.approx([-(targets * log_softmax(logits, axis=1)).sum(axis=1).mean()], rel=1e-3)


@pytest.mark.parametrize(
    ("use_schedule", "factor"),
    # A single step is evaluated halfway through the schedule, which is 4/9 of the way down its cosine.
    [(False, 1), (True, (1 + np.cos(np.pi * 4 / 9)) / 2)],
)
def test_one_step_of_adam_moves_each_weight_by_the_learning_rate(use_schedule, factor):
    weights, _ = train_on_full_batches(step_count=1, learning_rate=0.01, use_schedule=use_schedule)
    changes = weights["layer_1"]["kernel"] - INITIAL_WEIGHTS["layer_1"]["kernel"]
    np.testing.assert_allclose(np.abs(changes), 0.01 * factor, rtol=1e-3)


def test_the_loss_converges_to_the_entropy_of_the_smoothed_labels():
    _, losses = train_on_full_batches(step_count=310, learning_rate=0.02, label_smoothing=0.15, use_schedule=True)
    assert len(losses) == 310
    assert losses[-1] == pytest.approx(-(0.9 * np.log(0.9) + 0.1 * np.log(0.05)), abs=1e-3)


def test_numpy_inference_equals_the_flax_module():
    encoding = InvariantEncoding.fit(COUNTS, np.linspace(0.5, 1, 30), 0.5)
    expected = accelerator.compute_activations(INITIAL_WEIGHTS, encoding, COUNTS, MEASURED)[-1]
    actual = inference.compute_activations(INITIAL_WEIGHTS, encoding, COUNTS, MEASURED)[-1]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_an_added_linear_function_changes_the_log_probabilities_by_its_value():
    encoding, rng = LogEncoding.fit(COUNTS), np.random.default_rng(1)
    slopes, intercepts = rng.normal(size=(30, 3)), rng.normal(size=3)
    before, after = (
        inference.compute_activations(weights, encoding, COUNTS, MEASURED)[-1]
        for weights in (INITIAL_WEIGHTS, add_linear_function(INITIAL_WEIGHTS, slopes, intercepts))
    )
    expected = before + encode_dense(encoding, COUNTS.toarray(), MEASURED, np) @ slopes + intercepts
    np.testing.assert_allclose(log_softmax(after, axis=1), log_softmax(expected, axis=1), atol=1e-4)


def test_truncation_keeps_the_largest_singular_values_and_inference_agrees():
    weights = truncate_first_layer(INITIAL_WEIGHTS, 3)
    original, actual = (np.linalg.svd(x["layer_0"]["kernel"], compute_uv=False) for x in (INITIAL_WEIGHTS, weights))
    np.testing.assert_allclose(actual, original * (np.arange(len(original)) < 3), atol=1e-5)
    encoding = LogEncoding.fit(COUNTS)
    expected = accelerator.compute_activations(weights, encoding, COUNTS, MEASURED)[-1]
    np.testing.assert_allclose(
        inference.compute_activations(weights, encoding, COUNTS, MEASURED)[-1], expected, atol=1e-4
    )
