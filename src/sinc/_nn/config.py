"""The inputs of the training loop that a classifier builds without importing JAX."""

from collections.abc import Callable
from typing import Any, NamedTuple

from sinc._utils import Array

STEPS_PER_CHUNK = 20
"""Steps in one compiled call. Between calls, the progress bar advances and an interrupt can take effect."""
MinibatchSampler = Callable[[], tuple[Array, Any]]
"""Returns the rows of one chunk, of shape (steps, batch size), and the augmentation's draws for those rows."""


class TrainingConfig(NamedTuple):
    """The hyperparameters of AdamW and of the cross-entropy loss."""

    step_count: int
    batch_size: int
    learning_rate: float
    dropout: float
    weight_decay: float = 0
    label_smoothing: float = 0
    use_schedule: bool = False
    """Whether the learning rate has a linear warm-up and a cosine decay. Otherwise it is constant."""
