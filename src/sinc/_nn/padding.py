"""Pad arrays to a few fixed shapes, so that different folds, blocks and studies share compiled code."""

from typing import Any

import jax
import numpy as np

from sinc._nn.weights import Weights, build_weights, get_layers
from sinc._utils import Array

_GENE_COUNT_MULTIPLE = 256
_CLASS_COUNT_MULTIPLE = 16


def resize_axis(values: Array, size: int, axis: int = 0) -> Array:
    """Return `values` with `axis` truncated, or padded with zeros, to `size`."""
    values = np.moveaxis(np.asarray(values), axis, 0)[:size]
    return np.moveaxis(np.pad(values, [(0, size - len(values))] + [(0, 0)] * (values.ndim - 1)), 0, axis)


def resize_weights(weights: Weights, gene_count: int, class_count: int) -> Weights:
    """Return `weights` as NumPy arrays, truncated or zero-padded to `gene_count` inputs and `class_count` outputs."""
    kernels, biases = ([np.asarray(layer[name]) for layer in get_layers(weights)] for name in ("kernel", "bias"))
    kernels[0] = resize_axis(kernels[0], gene_count)
    kernels[-1], biases[-1] = (resize_axis(x, class_count, -1) for x in (kernels[-1], biases[-1]))
    return build_weights(kernels, biases)


def pad_weights(weights: Weights) -> Weights:
    """Pad the genes and the classes of `weights` to the next compiled shape."""
    first, *_, last = get_layers(weights)
    gene_count = _round_up(len(first["kernel"]), _GENE_COUNT_MULTIPLE)
    return resize_weights(weights, gene_count, _round_up(len(last["bias"]), _CLASS_COUNT_MULTIPLE))


def pad_genes(tree: Any) -> Any:
    """Pad the last axis of every array of the pytree `tree`, which indexes genes, to the next compiled shape."""
    return jax.tree.map(
        lambda x: resize_axis(np.asarray(x, np.float32), _round_up(x.shape[-1], _GENE_COUNT_MULTIPLE), -1), tree
    )


def _round_up(size: int, multiple: int) -> int:
    return -(-max(size, 1) // multiple) * multiple
