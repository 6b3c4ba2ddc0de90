"""Convert the logits of any method to calibrated probabilities, with a temperature that depends on depth."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logsumexp, softmax

from sinc._uncertainty.depth import build_depth_basis
from sinc._utils import Array, limit_blas_threads

_N_RANK_EDGES = 24
"""The fit bins the classes by rank, between this many log-spaced edges. About the first ten each get a bin."""
_PRIOR_MEAN = np.array([1.0, 0, 0, 0])
_PRIOR_PRECISION = np.array([0.01, 1, 3, 3])
"""The normal prior on the coefficients. The overall temperature is almost free, and the others need evidence."""
_BOUNDS = [(-8, 5), (-3, 3), (-1, 1), (-1, 1)]
"""The bounds on the coefficients, which would diverge on a study with no errors or no signal."""


@dataclass(frozen=True)
class Calibration:
    """A probability is proportional to exp(-s * gap ** e), where gap is the distance from the highest logit.

    The inverse temperature s depends on depth, the number of detected genes. The order of the classes never changes.
    """

    coefficients: Array
    """The three coefficients of log s as a quadratic in log depth, followed by log e."""
    log_depth_quantiles: Array
    """The minimum, the median and the maximum of log(1 + depth) in the fit. Beyond that range, s is constant."""
    gap_scale: float
    """The unit of the gaps: the median difference between the two highest logits."""

    @classmethod
    def fit(cls, logits: Array, classes: Array, depths: Array, n_independent: float) -> "Calibration":
        """Minimize the log loss of the event that the prediction is correct, on held-out samples.

        `logits` has the shape (samples, classes), and `classes` and `depths` have one value per sample. The samples
        may include downsampled copies, so `n_independent` gives their effective number.
        """
        from scipy.optimize import minimize  # It is slow to import, and prediction without adaptation does not need it.

        # Each bin of ranks is represented by its middle class.
        edges = np.unique(np.geomspace(1, logits.shape[1], _N_RANK_EDGES).round().astype(int))
        gaps = np.sort(_compute_gaps(logits), axis=1)[:, (edges[:-1] + edges[1:] - 1) // 2]
        log_bin_sizes = np.log(np.diff(edges))
        margins = gaps[:, 0][np.isfinite(gaps[:, 0]) & (gaps[:, 0] > 1e-9)]
        unit = float(np.median(margins)) if len(margins) else 1.0
        log_gaps = np.log(np.clip(gaps / unit, 1e-6, 1e3))
        log_depths = np.quantile(np.log1p(depths), [0, 0.5, 1])
        basis = build_depth_basis(np.log1p(depths), log_depths)
        # Laplace's rule of succession: a small study without errors does not show that the error rate is 0.
        smoothing = 1 / (n_independent + 2)
        targets = np.where(logits.argmax(axis=1) == classes, 1 - smoothing, smoothing / (logits.shape[1] - 1))

        def compute_objective(coefficients: Array) -> tuple[float, Array]:
            exponent = np.exp(coefficients[3])
            scaled_gaps = np.exp(np.minimum((basis @ coefficients[:3])[:, None] + exponent * log_gaps, 20))
            log_odds = -logsumexp(log_bin_sizes - scaled_gaps, axis=1)
            bin_weights = np.exp(log_odds[:, None] + log_bin_sizes - scaled_gaps)
            derivatives = (expit(log_odds) - targets)[:, None] * bin_weights * scaled_gaps
            gradient = np.append(derivatives.sum(axis=1) @ basis, exponent * (derivatives * log_gaps).sum())
            deviation = coefficients - _PRIOR_MEAN
            loss = (np.logaddexp(0, log_odds) - targets * log_odds).sum() + _PRIOR_PRECISION @ deviation**2 / 2
            return loss / len(logits), (gradient + _PRIOR_PRECISION * deviation) / len(logits)

        with limit_blas_threads():  # Starting threads takes longer than a fit of four coefficients.
            result = minimize(compute_objective, _PRIOR_MEAN, jac=True, method="L-BFGS-B", bounds=_BOUNDS)
        return cls(result.x, log_depths, unit)

    @classmethod
    def make_uninformative(cls) -> "Calibration":
        """Return a calibration that gives almost equal probabilities, for a model with no held-out samples."""
        return cls(np.array([-3.0, 0, 0, -1]), np.zeros(3), 1.0)

    def compute_log_odds(self, logits: Array, depths: Array) -> Array:
        """Return the calibrated log odds against the best class, for `logits` (samples, classes) at `depths`."""
        log_scales = (build_depth_basis(np.log1p(depths), self.log_depth_quantiles) * self.coefficients[:3]).sum(axis=1)
        return -np.exp(log_scales[:, None]) * (_compute_gaps(logits) / self.gap_scale) ** np.exp(self.coefficients[3])

    def compute_probabilities(self, logits: Array, depths: Array) -> Array:
        """Return the calibrated probabilities for `logits` (samples, classes) at `depths`. Minus infinity gives 0."""
        return softmax(self.compute_log_odds(logits, depths), axis=1).astype(np.float32)


def _compute_gaps(logits: Array) -> Array:
    """Return how far each of `logits` (samples, classes) is below its sample's highest."""
    return logits.max(axis=1, keepdims=True).astype(np.float64) - logits
