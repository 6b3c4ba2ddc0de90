"""DESeq2's regularized logarithm: each sample's log expression, shrunk toward the gene's mean.

`counts` is a dense array of shape (samples, genes), and `factors` holds each sample's size factor.
"""

from typing import Any

import numpy as np
from scipy.stats import norm

from sinc._stats.dispersions import compute_irls_terms, fit_dispersions
from sinc._utils import Array


def fit_rlog(counts: Array, factors: Array) -> dict[str, Any]:
    """Return the expressed genes, their trend dispersions and intercepts, and the prior variance, in natural logs."""
    fit = fit_dispersions(counts, factors, shrink=False)
    genes = np.flatnonzero(fit.means > 0)
    counts, means, dispersions = counts[:, genes], fit.means[genes], fit.fitted[genes]
    # The prior is the normal distribution that matches the weighted 95th percentile of the absolute log fold changes.
    log_fold_changes = np.abs(np.log((counts / factors[:, None] + 0.5) / (means + 0.5)))
    weights = np.broadcast_to(1 / (1 / means + dispersions), log_fold_changes.shape)
    prior_sd = float(np.quantile(log_fold_changes, 0.95, weights=weights, method="inverted_cdf") / norm.ppf(0.975))
    state = {"genes": genes, "dispersions": dispersions, "prior_variance": max(prior_sd**2, 1e-8)}
    return state | {"intercepts": _shrink_logs(counts, factors, state, np.log(means), fit_intercepts=True)[1]}


def apply_rlog(counts: Array, factors: Array, state: dict[str, Any]) -> Array:
    """Transform `counts` to the log2 scale with the `state` of `fit_rlog`. Genes without training counts are 0."""
    values, genes = np.zeros(counts.shape), state["genes"]
    values[:, genes] = _shrink_logs(counts[:, genes], factors, state, state["intercepts"])[0] / np.log(2)
    return values


def _shrink_logs(
    counts: Array, factors: Array, state: dict[str, Any], intercepts: Array, fit_intercepts: bool = False
) -> tuple[Array, Array]:
    """Return the log expression shrunk toward each gene's intercept, and the `intercepts`, refitted if requested.

    This is iteratively reweighted ridge regression. With one coefficient per sample, each step has a closed form.
    """
    penalty, dispersions = 1 / state["prior_variance"], state["dispersions"]
    values = np.log(counts / factors[:, None] + 0.5)
    for _ in range(200):
        weights, responses = compute_irls_terms(counts, factors[:, None], values, dispersions)
        # For a count far above its mean, Fisher scoring overshoots and diverges. Damping gives Newton's shorter step.
        damping = np.maximum(1, (1 + dispersions * counts) * (1 - dispersions * weights))
        responses = values + (responses - values) / damping
        data_weights = weights * damping / (weights * damping + penalty)
        if fit_intercepts:
            intercepts = np.average(responses, axis=0, weights=data_weights)
        step = np.clip(intercepts + data_weights * (responses - intercepts) - values, -1, 1)
        values = values + step
        if np.abs(step).max(initial=0) < 1e-7:
            break
    return values, intercepts
