"""Run a trained network, or a function of dense rows, on a GPU or a TPU.

Counts are transferred sparse and made dense on the device. Every block is padded to one shape, so the size of a query
never causes a compilation. JAX's calls are asynchronous, so a block is transferred while the one before it is computed.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sinc._counts.resampling import NoiseBank, Replicate, get_noise_bank, thin_dense_counts
from sinc._counts.sparse import count_detected_genes, slice_rows
from sinc._nn.encoding import Encoding, encode_dense
from sinc._nn.module import Network
from sinc._nn.padding import pad_genes, pad_weights, resize_axis
from sinc._nn.weights import Weights, get_widths
from sinc._utils import Array, Sparse, make_slices

_BLOCK_ROWS = 4096
_BLOCK_ENTRIES = 2**21
_REPLICATES_PER_CALL = 20


class _Model(NamedTuple):
    """A network and the mask of the query's measured genes, padded to a compiled shape."""

    weights: Weights
    encoding: Encoding
    measured: Any


class _Block(NamedTuple):
    """The stored entries of up to `_BLOCK_ROWS` samples, padded with zeros to `_BLOCK_ENTRIES`."""

    flat_indices: Any
    values: Any


def compute_activations(weights: Weights, encoding: Encoding, counts: Sparse, measured: Array) -> list[Array]:
    """Return the output of the last hidden layer and the logits, each with one row per sample of `counts`."""
    model = _transfer_model(weights, encoding, measured)
    outputs = [(rows, _apply_to_block(model, block)) for rows, block in _split_blocks(counts, len(model.measured))]
    results = [np.empty((counts.shape[0], width), np.float32) for width in get_widths(weights)[-2:]]
    for rows, layers in outputs:
        for result, layer in zip(results, layers, strict=True):
            result[rows] = np.asarray(layer)[: rows.stop - rows.start, : result.shape[1]]
    return results


def compute_replicate_logits(
    weights: Weights,
    encoding: Encoding,
    counts: Sparse,
    measured: Array,
    is_integer: Array,
    replicates: Sequence[Replicate],
) -> Array:
    """Return the logits of `replicates` of `counts`, with the shape (replicates, samples, classes)."""
    model = _transfer_model(weights, encoding, measured)
    sample_count, gene_count = counts.shape
    positions = np.add.outer([replicate.noise_offset for replicate in replicates], np.arange(gene_count))
    gains = np.array([replicate.gains for replicate in replicates])
    draws = pad_genes([*(numbers[positions] for numbers in get_noise_bank(gene_count)), gains])
    fractions = np.where(is_integer, replicates[0].keep_fraction, 1).astype(np.float32)[:, None]
    outputs = []
    for subset in make_slices(len(replicates), _REPLICATES_PER_CALL):
        subset_draws = jax.device_put([resize_axis(values[subset], _REPLICATES_PER_CALL) for values in draws])
        for rows, block in _split_blocks(counts, len(model.measured)):
            arguments = resize_axis(fractions[rows], _BLOCK_ROWS), subset_draws, len(gains[subset])
            outputs.append((subset, rows, _apply_to_replicates(model, block, *arguments)))
    logits = np.empty((len(replicates), sample_count, get_widths(weights)[-1]), np.float32)
    for subset, rows, output in outputs:
        logits[subset, rows] = np.asarray(output)[tuple(map(slice, logits[subset, rows].shape))]
    return logits


def map_row_tiles(function: Callable[..., Any], arrays: Sequence[Array], constants: Sequence[Array]) -> Array:
    """Return `function(*arrays, *constants, xp=jnp)`, which must treat the rows of `arrays` independently."""
    compiled, constants, row_count = _compile_function(function), jax.device_put(constants), len(arrays[0])
    tiles = ([resize_axis(x[rows], _BLOCK_ROWS) for x in arrays] for rows in make_slices(row_count, _BLOCK_ROWS))
    return np.concatenate(jax.device_get([compiled(*tile, *constants) for tile in tiles]))[:row_count]


@cache
def _compile_function(function: Callable[..., Any]) -> Any:
    return jax.jit(partial(function, xp=jnp))


def _transfer_model(weights: Weights, encoding: Encoding, measured: Array) -> _Model:
    return jax.device_put(_Model(pad_weights(weights), *pad_genes((encoding, measured))))


def _split_blocks(counts: Sparse, padded_gene_count: int) -> Iterator[tuple[slice, _Block]]:
    """Yield slices of the rows of `counts` that fit in a block, and their entries."""
    start = 0
    while start < counts.shape[0]:
        last_row = np.searchsorted(counts.indptr, int(counts.indptr[start]) + _BLOCK_ENTRIES, side="right") - 1
        rows = slice(start, min(int(last_row), start + _BLOCK_ROWS))
        block = slice_rows(counts, rows)
        row_indices = np.repeat(np.arange(block.shape[0], dtype=np.int32), count_detected_genes(block))
        flat_indices = row_indices * padded_gene_count + block.indices
        yield rows, _Block(resize_axis(flat_indices, _BLOCK_ENTRIES), resize_axis(block.data, _BLOCK_ENTRIES))
        start = rows.stop


def _densify_block(block: _Block, gene_count: int) -> jax.Array:
    dense = jnp.zeros(_BLOCK_ROWS * gene_count, np.float32).at[block.flat_indices].add(block.values)
    return dense.reshape(_BLOCK_ROWS, gene_count)


def _apply_network(model: _Model, counts: jax.Array) -> tuple[jax.Array, jax.Array]:
    features = encode_dense(model.encoding, counts, model.measured, jnp)
    return Network(get_widths(model.weights)).apply({"params": model.weights}, features)


@jax.jit
def _apply_to_block(model: _Model, block: _Block) -> tuple[jax.Array, jax.Array]:
    return _apply_network(model, _densify_block(block, len(model.measured)))


@jax.jit
def _apply_to_replicates(model: _Model, block: _Block, fractions: Any, draws: Any, replicate_count: Any) -> jax.Array:
    """Return the logits of the first `replicate_count` rows of `draws`: the two arrays of noise, and the gains."""
    counts = _densify_block(block, len(model.measured))

    def add_replicate(index: jax.Array, logits: jax.Array) -> jax.Array:
        *noise, gains = (values[index] for values in draws)
        thinned = thin_dense_counts(counts, fractions, NoiseBank(*noise), jnp)
        return logits.at[index].set(_apply_network(model, thinned * gains)[-1])

    shape = _REPLICATES_PER_CALL, _BLOCK_ROWS, get_widths(model.weights)[-1]
    return jax.lax.fori_loop(0, replicate_count, add_replicate, jnp.zeros(shape, np.float32))
