"""Negative binomial linear discriminant analysis (Dong et al. 2016)."""

import numpy as np

from sinc._counts.sparse import invert_nonzero, replace_values, sum_by_gene
from sinc._utils import Array, Sparse, check_range
from sinc.classifiers._base import declare_options, define_option
from sinc.classifiers._discriminant import CountDiscriminant


@declare_options
class NBLDAClassifier(CountDiscriminant):
    """PLDA's model with negative binomial counts, whose dispersions are moment estimates shrunk toward a target.

    Parameters
    ----------
    shrinkage
        The soft threshold (rho) that shrinks class effects toward 1, which drops genes. None tunes it.
    target
        The dispersion that the estimates are shrunk toward.
    dispersion
        One dispersion for every gene, instead of the estimates.
    {normalization}
    {genes}
    {random_state}

    Examples
    --------
    >>> samples = sinc.datasets.simulate()
    >>> NBLDAClassifier().fit(samples.X, samples.obs["label"]).predict(samples.X).shape
    (60,)
    """

    name = "nblda"
    max_samples = 10_000
    max_classes = 50
    _shrinkage_grid_size = 10

    target: float = define_option(0, check_range, 0, np.inf)
    dispersion: float | None = define_option(None, check_range, 0, np.inf)

    def _estimate_dispersions(self, counts: Sparse) -> Array:
        """Return moment estimates, shrunk toward `target`. As in the R packages, they use raw counts of all classes."""
        sample_count, gene_count = counts.shape
        if self.dispersion is not None:
            return np.full(gene_count, float(self.dispersion))
        means = sum_by_gene(counts) / sample_count
        scatter = sum_by_gene(replace_values(counts, counts.data**2)) - sample_count * means**2
        estimates = np.maximum((scatter / (sample_count - 1) - means) * invert_nonzero(means**2), 0)
        about_mean, about_target = (((estimates - center) ** 2).sum() for center in (estimates.mean(), self.target))
        weight = np.clip((gene_count - 2) / max(gene_count - 1, 1) * about_mean / (about_target + 1e-300), 0, 1)
        return weight * self.target + (1 - weight) * estimates
