"""The base class of the two neural networks."""

from collections.abc import Iterator, Sequence
from copy import copy
from types import ModuleType
from typing import Any, ClassVar, Self

import numpy as np

from sinc._counts.resampling import Replicate
from sinc._counts.sparse import replace_values
from sinc._nn import inference, runtime
from sinc._nn.encoding import Encoding
from sinc._nn.weights import MAX_LAYERS, Weights
from sinc._utils import Array, Sparse, check_integer, log
from sinc.classifiers._base import Classifier, Scores

MAX_NETWORK_GENES = 10_000
"""Upper limit of `n_genes`, which is the width of the input layer."""
_MIN_ACCELERATOR_SAMPLES = 500_000
"""A CPU runs the network on fewer samples in less time than it takes to start JAX and to compile."""


def check_layer_widths(parameter: str, widths: Sequence[int]) -> None:
    """Raise a ValueError unless `widths` holds positive integers, for as many hidden layers as a model can store."""
    check_integer(f"len({parameter})", len(widths), 1, MAX_LAYERS - 1)
    for index, width in enumerate(widths):
        check_integer(f"{parameter}[{index}]", width)


class NetworkClassifier(Classifier):
    """A fully connected network. It trains in JAX, and predicts in JAX only on an accelerator."""

    encoding_class: ClassVar[type[Encoding]]

    weights_: Weights
    encoding_: dict[str, Any]
    """The fields of an instance of `encoding_class`."""
    loss_history_: Array
    embedding_size_: int | None = None
    """The number of leading units of the last hidden layer that form the embedding, or None for all."""

    _prefers_accelerator = False

    @property
    def _encoding(self) -> Any:
        return self.encoding_class(**self.encoding_)

    def preload_libraries(self) -> None:
        runtime.preload_training_module()

    def select_device(self, sample_count: int) -> Self:
        if sample_count < _MIN_ACCELERATOR_SAMPLES:
            if runtime.has_jax_plugin():
                log.info(f"predicting on the CPU, which is faster for under {_MIN_ACCELERATOR_SAMPLES:,} samples")
            return self
        accelerated = copy(self)
        accelerated._prefers_accelerator = True
        return accelerated

    def _load_backend(self) -> ModuleType:
        """Return the accelerator module if it is preferred and this process has a device, or else `inference`."""
        return (self._prefers_accelerator and runtime.load_accelerator_module()) or inference

    def _compute_scores(self, counts: Sparse, measured: Array, depth_factor: float) -> Scores:
        if depth_factor != 1:
            counts = replace_values(counts, counts.data * np.float32(depth_factor))
        backend = self._load_backend()
        *_, hidden, logits = backend.compute_activations(self.weights_, self._encoding, counts, measured)
        return Scores(logits, np.maximum(hidden[:, : self.embedding_size_], 0))

    def compute_replicate_logits(
        self, counts: Sparse, measured: Array, is_integer: Array, replicates: Sequence[Replicate]
    ) -> Iterator[Array]:
        network = self.weights_, self._encoding
        logits = self._load_backend().compute_replicate_logits(*network, counts, measured, is_integer, replicates)
        return iter(self._expand_to_classes(logits))

    def _compute_attributions(self, counts: Sparse, measured: Array, contrasts: Array) -> Array:
        return inference.compute_attributions(self.weights_, self._encoding, counts, measured, contrasts)
