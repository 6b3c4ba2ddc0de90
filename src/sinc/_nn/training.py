"""Train a network with Flax and optax. The same jitted step runs on a CPU, a GPU or a TPU."""

from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from sinc._counts.resampling import NoiseBank, draw_noise_offsets, get_noise_bank
from sinc._counts.sparse import copy_rows_to_dense
from sinc._nn.augmentation import Augmentation
from sinc._nn.compilation import compile_with_cache
from sinc._nn.config import STEPS_PER_CHUNK, MinibatchSampler, TrainingConfig
from sinc._nn.encoding import Encoding
from sinc._nn.module import Network
from sinc._nn.padding import pad_genes, pad_weights, resize_weights
from sinc._nn.weights import Weights, get_widths
from sinc._utils import Array, Sparse, raise_if_cancelled, show_progress

_WARMUP_FRACTION = 0.1
_PADDING_LOGIT = -1e4


class _Constants(NamedTuple):
    """The inputs that all steps share. They are traced, so that one executable serves all of their values."""

    encoding: Encoding
    augmentation: Augmentation
    is_real_class: Any
    config: TrainingConfig
    noise_bank: NoiseBank


class _Minibatch(NamedTuple):
    """The inputs of one step or, with a leading axis of steps, of one chunk."""

    counts: Any
    classes: Any
    draws: Any
    augmentation_offsets: Any
    dropout_offsets: Any


def train_network(
    weights: Weights,
    counts: Sparse,
    classes: Array,
    encoding: Encoding,
    augmentation: Augmentation,
    sample_minibatches: MinibatchSampler,
    config: TrainingConfig,
    rng: np.random.Generator,
) -> tuple[Weights, Array]:
    """Train from the initial `weights` on `counts` and their `classes`. Return the weights and each step's loss."""
    padded = pad_weights(weights)
    gene_count, class_count = len(padded["layer_0"]["kernel"]), get_widths(weights)[-1]
    # Two buffers alternate, so that one is filled while a compiled call reads the other.
    buffers = cycle([_allocate_aligned((STEPS_PER_CHUNK, config.batch_size, gene_count)) for _ in range(2)])

    def draw_chunk() -> _Minibatch:
        rows, draws = sample_minibatches()
        offsets = [draw_noise_offsets(rng, (len(rows), size)) for size in (augmentation.noise_count, len(weights) - 1)]
        dense = next(buffers)
        copy_rows_to_dense(counts, rows.ravel(), dense.reshape(-1, gene_count))
        return _Minibatch(dense, classes[rows].astype(np.int32), draws, *offsets)

    chunk = draw_chunk()
    bank = get_noise_bank(config.batch_size * max(gene_count, *get_widths(padded)))
    is_real_class = np.arange(get_widths(padded)[-1]) < class_count
    encoding, augmentation = pad_genes((encoding, augmentation))
    constants = _Constants(encoding, augmentation, is_real_class, jax.tree.map(np.float32, config), bank)
    # Calling the optimizer's `init` would compile a program for each array, only to fill it with zeros.
    optimizer_state = jax.tree.map(
        lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(_make_optimizer(config).init, padded)
    )
    state, constants = jax.device_put(((padded, optimizer_state), constants))
    train_chunk = compile_with_cache(_train_chunk, state, chunk, constants)

    losses = []
    with show_progress("training", config.step_count, "step") as progress:
        for remaining in range(config.step_count, 0, -STEPS_PER_CHUNK):
            raise_if_cancelled()
            state, chunk_losses = train_chunk(state, chunk, constants)
            if remaining > STEPS_PER_CHUNK:  # The call is asynchronous, so this overlaps with it.
                chunk = draw_chunk()
            losses.append(np.asarray(chunk_losses)[:remaining])
            progress.update(len(losses[-1]))
    loss_history = np.concatenate(losses)
    if not np.isfinite(loss_history).all():
        raise ValueError(f"Training diverged with learning_rate={config.learning_rate:g}. Pass a smaller one.")
    return resize_weights(state[0], counts.shape[1], class_count), loss_history


def _allocate_aligned(shape: tuple[int, ...]) -> Array:
    """Allocate a float32 array at a multiple of 64 bytes, which JAX's CPU backend reads without a copy."""
    memory = np.empty(np.prod(shape) + 16, np.float32)
    return memory[-memory.ctypes.data % 64 // 4 :][: np.prod(shape)].reshape(shape)


def _make_optimizer(config: TrainingConfig) -> optax.GradientTransformation:
    """Return AdamW, with a learning rate of 0 after the last step, because the last chunk can overrun it."""
    # The schedule spans 0 to 1, since optax needs its length at tracing time and `config.step_count` is traced.
    schedule = optax.warmup_cosine_decay_schedule(0, 1, warmup_steps=_WARMUP_FRACTION, decay_steps=1)

    def compute_learning_rate(step: jax.Array) -> jax.Array:
        factor = jnp.where(config.use_schedule, schedule((step + 0.5) / config.step_count), 1)
        return config.learning_rate * factor * (step < config.step_count)

    return optax.adamw(compute_learning_rate, weight_decay=config.weight_decay)


@partial(jax.jit, donate_argnames="state")
def _train_chunk(state: Any, chunk: _Minibatch, constants: _Constants) -> tuple[Any, jax.Array]:
    """Take one step per minibatch of `chunk`. Return the new `state` and the loss of each step."""
    return jax.lax.scan(partial(_train_step, constants), state, chunk)


def _train_step(constants: _Constants, state: Any, minibatch: _Minibatch) -> tuple[Any, jax.Array]:
    """Augment one `minibatch`, and update `state`: the weights and the optimizer's state. Also return the loss."""
    encoding, augmentation, is_real_class, config, bank = constants
    weights, optimizer_state = state
    network = Network(get_widths(weights), precision=None)
    batch_size, gene_count = minibatch.counts.shape

    def read_noise(offset: jax.Array, width: int) -> NoiseBank:
        return NoiseBank(*(jax.lax.dynamic_slice(x, [offset], [batch_size * width]).reshape(-1, width) for x in bank))

    noise = [read_noise(offset, gene_count) for offset in minibatch.augmentation_offsets]
    features = augmentation.encode_minibatch(encoding, minibatch.counts, minibatch.draws, noise, jnp)
    dropout_masks = [
        (read_noise(offset, width).log_uniform > jnp.log(config.dropout + 1e-30)) / (1 - config.dropout)
        for offset, width in zip(minibatch.dropout_offsets, network.widths[:-1], strict=True)
    ]
    targets = jax.nn.one_hot(minibatch.classes, len(is_real_class), dtype=np.float32)
    targets = is_real_class * optax.smooth_labels(targets, config.label_smoothing, where=is_real_class)

    def compute_loss(weights: Weights) -> jax.Array:
        _, logits = network.apply({"params": weights}, features, dropout_masks)
        return optax.softmax_cross_entropy(jnp.where(is_real_class, logits, _PADDING_LOGIT), targets).mean()

    loss, gradients = jax.value_and_grad(compute_loss)(weights)
    updates, optimizer_state = _make_optimizer(config).update(gradients, optimizer_state, weights)
    return (optax.apply_updates(weights, updates), optimizer_state), loss
