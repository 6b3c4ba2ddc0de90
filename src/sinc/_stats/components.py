"""Compute principal components in NumPy, because prediction must not import scikit-learn."""

import numpy as np

from sinc._utils import Array

_N_OVERSAMPLES = 10
"""The number of additional basis vectors, which make the last requested components converge."""


def compute_principal_components(centered: Array, n_components: int, iteration_count: int) -> Array:
    """Return the leading principal axes of `centered` (samples, genes), of shape (genes, `n_components`).

    The method is randomized subspace iteration (Halko, Martinsson and Tropp 2011) with `iteration_count` power
    iterations and a fixed seed. The columns of `centered` must have a mean of 0.
    """
    basis = np.random.default_rng(0).standard_normal((centered.shape[1], n_components + _N_OVERSAMPLES), np.float32)
    for _ in range(iteration_count):
        basis = np.linalg.qr(centered.T @ (centered @ basis))[0]
    projected = centered @ basis
    return np.ascontiguousarray(basis @ np.linalg.eigh(projected.T @ projected)[1][:, ::-1][:, :n_components])
