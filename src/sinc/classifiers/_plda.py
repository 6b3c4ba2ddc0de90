"""Poisson linear discriminant analysis (Witten 2011)."""

import numpy as np

from sinc._stats.folds import select_fitting_rows
from sinc._stats.transforms import TRANSFORMS
from sinc._utils import Sparse, check_integer, check_range
from sinc.classifiers._base import declare_options, define_option
from sinc.classifiers._discriminant import CountDiscriminant


@declare_options
class PLDAClassifier(CountDiscriminant):
    """Sparse Poisson linear discriminant analysis, with equal priors.

    Parameters
    ----------
    shrinkage
        The soft threshold (rho) that shrinks class effects toward 1, which drops genes. None tunes it.
    power
        The power of the counts, which reduces overdispersion. None fits it, and 1 leaves the counts unchanged.
    {normalization}
    {genes}
    {random_state}

    Examples
    --------
    >>> samples = sinc.datasets.simulate()
    >>> PLDAClassifier().fit(samples.X, samples.obs["label"]).predict(samples.X).shape
    (60,)
    """

    name = "plda"

    power: float | None = define_option(None, check_range, 0.01, 1)
    n_genes: int | None = define_option(None, check_integer)

    def _choose_power(self, counts: Sparse) -> float:
        if self.power is not None:
            return self.power
        dense = counts[select_fitting_rows(*counts.shape)].toarray().astype(float)
        return TRANSFORMS["power"].fit(dense, np.ones(len(dense)))["power"]
