"""Run a trained network on sparse counts in NumPy, so that prediction on a CPU does not import JAX."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from sinc._counts.products import multiply_replicates, multiply_sparse
from sinc._counts.resampling import Replicate, make_entry_resampler
from sinc._counts.sparse import replace_values, slice_rows, sum_weighted_squares
from sinc._nn.encoding import Encoding, InvariantEncoding, encode_dense
from sinc._nn.weights import Weights, get_layers, get_widths
from sinc._utils import Array, Sparse, make_slices

_BLAS_TILE_ROWS = 96
# These two keep the replicates of one call within the CPU's cache.
_ENTRIES_PER_CALL = 2**15
_REPLICATES_PER_CALL = 32


class _SparseNetwork:
    """A network for counts that are zero in the genes that are not `measured`.

    The encoding's scale and offset are applied after the first product, which keeps its input sparse.
    """

    def __init__(self, weights: Weights, encoding: Encoding, measured: Array) -> None:
        first, *self.later_layers = get_layers(weights)
        self.encoding, self.measured, self.basis = encoding, measured.astype(np.float32), first.get("basis")
        kernel = first["kernel"] if self.basis is None else first["kernel"] @ self.basis.T
        self.kernel = encoding.weights[:, None] * kernel
        _, offset = encoding.compute_scale_and_offset(np.ones(1), self.measured, np)
        self.bias = offset @ first["kernel"] + first["bias"]

    def compute_activations(self, counts: Sparse, replicates: Array | None = None) -> list[Array]:
        """Return each layer's output before its ReLU.

        If `replicates` (stored entries, replicates) is given, it replaces the stored values of `counts`, and each
        sample has one output row per replicate.
        """
        values = self.encoding.compress_counts(counts.data if replicates is None else replicates, np)
        squared_norms = sum_weighted_squares(counts, self.encoding.weights, values).reshape(-1, 1)
        if replicates is None:
            output = multiply_sparse(replace_values(counts, values), self.kernel)
        else:
            output = multiply_replicates(counts, values, self.kernel).reshape(-1, self.kernel.shape[1])
        output *= self.encoding.compute_scale_and_offset(squared_norms, self.measured, np)[0]
        outputs = [output + self.bias if self.basis is None else _apply_dense_layer(output, self.basis, self.bias)]
        for layer in self.later_layers:
            outputs.append(_apply_dense_layer(np.maximum(outputs[-1], 0), layer["kernel"], layer["bias"]))
        return outputs


def compute_activations(weights: Weights, encoding: Encoding, counts: Sparse, measured: Array) -> list[Array]:
    """Return each layer's output before its ReLU. The last is the logits, of shape (samples, classes).

    `counts` must be zero in the genes that are not `measured`.
    """
    return _SparseNetwork(weights, encoding, measured).compute_activations(counts)


def compute_replicate_logits(
    weights: Weights,
    encoding: Encoding,
    counts: Sparse,
    measured: Array,
    is_integer: Array,
    replicates: Sequence[Replicate],
) -> Array:
    """Return the logits of `replicates` of `counts`, with the shape (replicates, samples, classes)."""
    network, class_count = _SparseNetwork(weights, encoding, measured), get_widths(weights)[-1]
    logits = np.empty((len(replicates), counts.shape[0], class_count), np.float32)
    for subset in make_slices(len(replicates), _REPLICATES_PER_CALL):
        resample_entries = make_entry_resampler(replicates[subset])
        for rows in make_slices(counts.shape[0], _ENTRIES_PER_CALL * counts.shape[0] // max(counts.nnz, 1)):
            block = slice_rows(counts, rows)
            values = resample_entries(block, is_integer[rows])
            output = network.compute_activations(block, values)[-1]
            logits[subset, rows] = output.reshape(-1, values.shape[1], class_count).swapaxes(0, 1)
    return logits


def _apply_dense_layer(inputs: Array, kernel: Array, bias: Array) -> Array:
    """Return `inputs @ kernel + bias`, with rounding errors that do not depend on a sample's row."""
    # BLAS rounds the rows of an incomplete tile differently, so those are padded to a complete one.
    split = len(inputs) - len(inputs) % _BLAS_TILE_ROWS
    result = np.empty((len(inputs), len(bias)), np.float32)
    np.matmul(inputs[:split], kernel, out=result[:split])
    last_tile = np.zeros((_BLAS_TILE_ROWS, inputs.shape[1]), np.float32)
    last_tile[: len(inputs) - split] = inputs[split:]
    result[split:] = (last_tile @ kernel)[: len(inputs) - split]
    result += bias
    return result


def estimate_logit_noise(
    weights: Weights, encoding: InvariantEncoding, counts: Sparse, variance: Array, is_integer: Array
) -> Array:
    """Estimate the SD of each sample's logits between technical replicates, by the delta method.

    The noise is each gene's technical `variance`, plus Poisson noise in the samples for which `is_integer` is True.
    The network is linearized by taking half of each hidden layer as active.
    """
    slopes = reduce(lambda left, right: left @ right / 2, [layer["kernel"] for layer in get_layers(weights)])
    sensitivity = encoding.power * encoding.weights * slopes.std(axis=1)
    values = encoding.compress_counts(counts.data, np)
    technical = sum_weighted_squares(counts, sensitivity * np.sqrt(variance), values)
    poisson = sum_weighted_squares(counts, sensitivity, values / np.sqrt(counts.data)) * is_integer[:, None]
    squared_norms = sum_weighted_squares(counts, encoding.weights, values)
    scale, _ = encoding.compute_scale_and_offset(squared_norms, np.ones_like(sensitivity), np)
    return (scale * np.sqrt(technical + poisson))[:, 0]


def compute_attributions(
    weights: Weights, encoding: Encoding, counts: Sparse, measured: Array, contrasts: Array
) -> Array:
    """Split each sample's `logits @ contrast` among the genes, by DeepLIFT's rescale rule (Shrikumar et al. 2017).

    `contrasts` has the shape (samples, classes). The attributions, of shape (samples, genes), sum to the difference
    from the mean training sample.
    """
    activations = compute_activations(weights, encoding, counts, measured)
    baseline = compute_activations(weights, encoding, counts[:1] * 0, np.zeros_like(measured))
    multipliers = contrasts.astype(np.float32)
    for index, layer in reversed(list(enumerate(get_layers(weights)))):
        multipliers = multipliers @ layer["kernel"].T
        if index:
            actual, base = activations[index - 1], baseline[index - 1]
            multipliers *= (np.maximum(actual, 0) - np.maximum(base, 0)) / np.where(actual == base, 1, actual - base)
    return multipliers * encode_dense(encoding, counts.toarray(), measured.astype(np.float32), np)
