import numpy as np
import pytest

from sinc._counts.sparse import to_sparse


@pytest.fixture
def draw_cells():
    """Return a function that draws Poisson counts of 300 genes, and class indices, for up to 5 classes.

    Each class has 20 markers at 10 times their baseline. `log_gains` is a batch effect.
    """
    rng = np.random.default_rng(0)
    profiles = np.tile(np.exp(0.5 * rng.normal(size=300)), (5, 1))
    profiles[:, :100] *= 1 + 9 * np.repeat(np.eye(5), 20, axis=1)

    def draw(class_sizes, log_gains=0):
        classes = np.repeat(np.arange(len(class_sizes)), class_sizes)
        means = profiles[classes] * np.exp(log_gains)
        return to_sparse(rng.poisson(2000 * means / means.sum(axis=1, keepdims=True))), classes

    return draw


@pytest.fixture
def log_gains():
    return 0.7 * np.random.default_rng(1).normal(size=300)
