"""The fully connected network, as a Flax module."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import flax.linen as nn
import jax

from sinc._nn.encoding import InvariantEncoding, LogEncoding

jax.tree_util.register_dataclass(InvariantEncoding)
jax.tree_util.register_dataclass(LogEncoding)


class Network(nn.Module):
    """ReLU layers and a linear output. `widths` lists the hidden layers' widths, and then the number of classes."""

    widths: tuple[int, ...]
    # A GPU's default matrix products keep three decimal digits: enough for training, but not for scale invariance.
    precision: Any = jax.lax.Precision.HIGHEST

    @nn.compact
    def __call__(self, features: jax.Array, dropout_masks: Sequence[jax.Array] = ()) -> tuple[jax.Array, jax.Array]:
        """Return the output of the last hidden layer and the logits. `dropout_masks` has one array per hidden layer."""
        # The weights come from `initialize_weights`. Flax traces the initializer anyway, and zeros trace fastest.
        dense = partial(
            nn.Dense, precision=self.precision, kernel_init=nn.initializers.zeros, dot_general=_multiply_matrices
        )
        for index, width in enumerate(self.widths[:-1]):
            features = nn.relu(dense(width, name=f"layer_{index}")(features))
            if dropout_masks:
                features *= dropout_masks[index]
        return features, dense(self.widths[-1], name=f"layer_{len(self.widths) - 1}")(features)


def _multiply_matrices(inputs: jax.Array, kernel: jax.Array, _dimensions: Any, precision: Any) -> jax.Array:
    """Return `inputs @ kernel`. On a CPU, its gradient for `kernel` takes half the time of the automatic one."""

    @jax.custom_gradient
    def multiply(inputs: jax.Array, kernel: jax.Array) -> Any:
        def compute_gradients(cotangent: jax.Array) -> tuple[jax.Array, jax.Array]:
            # Without the barrier, XLA folds the transpose into the product, which its fast kernels do not support.
            return cotangent @ kernel.T, jax.lax.optimization_barrier(inputs.T) @ cotangent

        return jax.numpy.matmul(inputs, kernel, precision=precision), compute_gradients

    return multiply(inputs, kernel)
