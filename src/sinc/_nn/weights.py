"""The parameters of a fully connected network, as NumPy arrays in the layout of its Flax module."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from sinc._utils import Array

MAX_LAYERS = 32
_MAX_LINEAR_RANK = 64
"""Maximum rank of an added linear function. Hundreds of classes still differ in few directions."""
Weights = dict[str, dict[str, Any]]
"""Maps `layer_0`, `layer_1` and so on to a `kernel` (inputs, outputs) and a `bias` (outputs,).

A first layer of low rank also has a `basis` (rank, outputs): orthonormal rows that span those of its kernel.
"""


def get_layers(weights: Weights) -> list[dict[str, Any]]:
    """Return the layers of `weights`, from input to output."""
    return [weights[f"layer_{index}"] for index in range(len(weights))]


def get_widths(weights: Weights) -> tuple[int, ...]:
    """Return the width of each hidden layer, followed by the number of classes."""
    return tuple(layer["bias"].shape[0] for layer in get_layers(weights))


def build_weights(kernels: Sequence[Array], biases: Sequence[Array]) -> Weights:
    """Build float32 weights from the `kernels` and `biases` of the layers, from input to output."""
    return {
        f"layer_{index}": {"kernel": kernel.astype(np.float32), "bias": bias.astype(np.float32)}
        for index, (kernel, bias) in enumerate(zip(kernels, biases, strict=True))
    }


def initialize_weights(sizes: Sequence[int], first_layer_scale: float, rng: np.random.Generator) -> Weights:
    """Draw LeCun-normal weights for layers of `sizes`, starting with the input. Flax's initializers compile slowly."""
    kernels = [rng.standard_normal(shape, np.float32) / shape[0] ** 0.5 for shape in pairwise(sizes)]
    kernels[0] *= first_layer_scale
    return build_weights(kernels, [np.zeros(size) for size in sizes[1:]])


def add_linear_function(weights: Weights, slopes: Array, intercepts: Array) -> Weights:
    """Return a network whose logits are those of `weights` plus `input @ slopes + intercepts`, up to a constant.

    Extra units at the end of each hidden layer carry the linear function, using x = relu(x) - relu(-x).
    """
    u, singular_values, vt = np.linalg.svd(slopes - slopes.mean(axis=1, keepdims=True), full_matrices=False)
    rank = min(len(intercepts) - 1, _MAX_LINEAR_RANK)
    encoder, decoder = u[:, :rank] * singular_values[:rank], vt[:rank]
    first, *middle, last = get_layers(weights)
    extra_width = 2 * len(decoder)
    kernels = [
        np.hstack([first["kernel"], encoder, -encoder]),
        *(block_diag(layer["kernel"], np.eye(extra_width)) for layer in middle),
        np.vstack([last["kernel"], decoder, -decoder]),
    ]
    hidden_biases = [np.pad(layer["bias"], (0, extra_width)) for layer in [first, *middle]]
    return build_weights(kernels, [*hidden_biases, last["bias"] + intercepts])


def truncate_first_layer(weights: Weights, rank: int) -> Weights:
    """Return `weights` with the best approximation of the first kernel that has `rank`, and with its `basis`."""
    first = weights["layer_0"]
    kernel = first["kernel"].astype(np.float64)
    basis = np.linalg.eigh(kernel.T @ kernel)[1][:, ::-1][:, :rank].T
    arrays = {"kernel": kernel @ basis.T @ basis, "basis": basis}
    return weights | {"layer_0": first | {name: np.ascontiguousarray(x, np.float32) for name, x in arrays.items()}}
