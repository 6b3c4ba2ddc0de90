"""Fit penalized multinomial logistic regressions: the elastic net by coordinate descent, and ridge by L-BFGS."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.special import softmax

from sinc._utils import Array, compile_kernel

_TOLERANCE = 1e-6
"""Coordinate descent stops when no update in a sweep raises the mean log likelihood by this much."""
_MAX_SWEEPS = 500
"""The maximum number of passes over the active coefficients."""
_MIN_CURVATURE = 1e-3
"""The lower bound on p * (1 - p). A sample that is predicted with certainty would allow an unbounded Newton step."""
_MIN_RELATIVE_LOGIT = -50
"""The lower bound on a logit minus the sample's highest. Lower ones would give subnormal numbers, which are slow."""


def compute_max_penalty(features: Array, targets: Array, l1_ratio: float) -> float:
    """Return the smallest penalty at which `fit_elastic_net_path`, with the same arguments, sets every slope to 0."""
    gradient = features.T @ (targets - targets.mean(axis=0)) / len(features)
    return float(np.abs(gradient).max() / l1_ratio)


def fit_elastic_net_path(
    features: Array, targets: Array, penalties: Iterable[float], l1_ratio: float
) -> Iterator[tuple[Array, Array]]:
    """Yield the slopes (genes, classes) and the intercepts for each of `penalties`, starting each from the previous.

    `features` has the shape (samples, genes), and `targets` (samples, classes) is one-hot. Coordinate descent (Friedman
    et al. 2010) minimizes the mean cross-entropy plus penalty * (l1_ratio * |slopes| + (1 - l1_ratio) * slopes^2 / 2).
    """
    columns = np.vstack([features.T, np.ones(len(features))], dtype=np.float32)
    one_hot = np.ascontiguousarray(targets.T, np.float32)
    coefficients = np.zeros((len(one_hot), len(columns)), np.float32)
    coefficients[:, -1] = np.log(one_hot.mean(axis=1) + 1e-6)
    logits = coefficients @ columns
    for penalty in penalties:
        l1_penalty = penalty * l1_ratio
        active = np.zeros(coefficients.shape, bool)
        while True:
            # A coefficient can leave 0 only if its gradient exceeds the L1 penalty, and one product tests them all.
            gradient = (one_hot - softmax(logits, axis=0)) @ columns.T / len(features)
            candidates = (np.abs(gradient) > l1_penalty) | (coefficients != 0)
            if not (candidates & ~active).any():
                break
            active |= candidates
            _run_coordinate_descent(columns, one_hot, active, l1_penalty, penalty - l1_penalty, coefficients, logits)
        yield coefficients[:, :-1].T.copy(), coefficients[:, -1].copy()


@compile_kernel
def _run_coordinate_descent(
    columns: Array, targets: Array, active: Array, l1: float, l2: float, coefficients: Array, logits: Array
) -> None:
    """Update the `active` `coefficients` (classes, genes + 1) and the `logits` (classes, samples) in place.

    `columns` has the shape (genes + 1, samples), and `targets` has the shape of `logits`. Each coefficient takes a
    soft-thresholded Newton step under the penalties `l1` and `l2`. The last is the intercept, which has no penalty.
    """
    n_classes, n_samples = targets.shape
    odds = np.exp(np.minimum(logits, np.float32(60)))
    for _ in range(_MAX_SWEEPS):
        max_improvement = 0.0
        for class_index in range(n_classes):
            probabilities = odds[class_index] / (odds.sum(axis=0) + np.float32(1e-30))
            weights = np.maximum(probabilities * (np.float32(1) - probabilities), np.float32(_MIN_CURVATURE))
            residuals = targets[class_index] - probabilities
            for gene in np.flatnonzero(active[class_index]):
                column = columns[gene]
                gradient = curvature = np.float32(0)
                for i in range(n_samples):
                    gradient += residuals[i] * column[i]
                    curvature += weights[i] * column[i] * column[i]
                scale = n_samples * (gene < len(columns) - 1)
                numerator = gradient + curvature * coefficients[class_index, gene]
                updated = np.sign(numerator) * max(abs(numerator) - l1 * scale, 0) / (curvature + l2 * scale + 1e-30)
                step = np.float32(updated - coefficients[class_index, gene])
                coefficients[class_index, gene] = updated
                max_improvement = max(max_improvement, curvature * step * step / n_samples)
                for i in range(n_samples):
                    residuals[i] -= step * weights[i] * column[i]
                    logits[class_index, i] += step * column[i]
            odds[class_index] = np.exp(np.minimum(logits[class_index], np.float32(60)))
        if max_improvement < _TOLERANCE:
            break


def fit_ridge_logistic(
    features: Array, targets: Array, penalty: float | Array, start: Array | None = None, *, intercept: bool = True
) -> Array:
    """Minimize the mean cross-entropy plus `penalty` * slopes^2 / 2, and return the coefficients.

    `features` has the shape (samples, features). `targets` (samples, classes) is one-hot, and a row that is multiplied
    by a factor gives its sample that weight. `penalty` is a scalar, or has one value per feature. The result has a
    column for each class: the intercept, if `intercept` is True, and then the slopes. `start` is a nearby solution of
    that shape, which is refined for only 30 iterations.
    """
    from scipy.optimize import minimize  # It is slow to import, and prediction without adaptation does not need it.

    design = np.column_stack([np.ones((len(features), int(intercept))), features]).astype(np.float32)
    penalties = np.append(np.zeros(int(intercept)), np.full(features.shape[1], penalty))
    weights = targets.sum(axis=1, dtype=np.float32)
    target_moments = targets.T @ design.astype(float) / len(design)

    def compute_objective(parameters: Array) -> tuple[float, Array]:
        coefficients = parameters.reshape(target_moments.shape)
        logits = coefficients.astype(np.float32) @ design.T
        max_logits = logits.max(axis=0)
        logits -= max_logits
        odds = np.exp(np.maximum(logits, _MIN_RELATIVE_LOGIT, out=logits), out=logits)
        totals = odds.sum(axis=0)
        odds /= totals / weights
        loss = np.mean(weights * (np.log(totals) + max_logits), dtype=float) - np.vdot(coefficients, target_moments)
        gradient = odds @ design / len(design) - target_moments + penalties * coefficients
        return loss + np.sum(penalties * coefficients**2) / 2, gradient.ravel()

    initial, max_iterations = (np.zeros(target_moments.size), 300) if start is None else (start.T.ravel(), 30)
    result = minimize(compute_objective, initial, jac=True, method="L-BFGS-B", options={"maxiter": max_iterations})
    return result.x.reshape(target_moments.shape).T
