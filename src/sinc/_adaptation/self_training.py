"""Self-training: fit a linear discriminant in the embedding of a batch, with the initial predictions as priors."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import log_softmax

from sinc._stats.mixture import Mixture, fit_mixture, run_m_step
from sinc._utils import Array

_N_ITERATIONS = 5
"""The number of EM iterations after the estimate from the initial predictions."""
_CELLS_PER_COMPONENT = 10
"""The number of cells that the covariance needs for each dimension of the embedding that is used."""


@dataclass(frozen=True)
class Discriminant:
    """A linear discriminant, from a Gaussian mixture with one component for each class."""

    slopes: Array
    intercepts: Array
    """The coefficients of the logits, of shapes (leading components, classes) and (classes,)."""

    @classmethod
    def fit(cls, coordinates: Array, priors: Array) -> Self:
        """Fit on cells with `coordinates` (cells, components) and the class odds `priors` (cells, classes).

        With too few cells for one component, all coefficients are 0.
        """
        coordinates = coordinates[:, : len(coordinates) // _CELLS_PER_COMPONENT].astype(float)
        if not coordinates.size:
            return cls(np.zeros((0, priors.shape[1]), np.float32), np.zeros(priors.shape[1], np.float32))

        def estimate_mixture(responsibilities: Array, previous: Mixture | None = None) -> Mixture:
            return run_m_step(coordinates, responsibilities, shrinkage=1e-3)

        priors = priors / priors.sum(axis=1, keepdims=True) + 1e-4
        mixture = fit_mixture(coordinates, estimate_mixture(priors), estimate_mixture, _N_ITERATIONS, np.log(priors))
        return cls(*(values.astype(np.float32) for values in mixture.compute_discriminant()))

    def compute_log_probabilities(self, coordinates: Array) -> Array:
        """Return the log probabilities, of shape (cells, classes), of cells with `coordinates` (cells, components)."""
        return log_softmax(coordinates[:, : len(self.slopes)] @ self.slopes + self.intercepts, axis=1)
