"""Sufficient statistics by class and gene, for gene selection and variances. Those of several blocks can be added."""

from typing import NamedTuple

import numpy as np

from sinc._counts.sparse import invert_nonzero, normalize_rows, replace_values, sum_by_group
from sinc._utils import Array, Sparse


class Moments(NamedTuple):
    """The sample counts, of shape (classes, 1), and the sums and sums of squares, of shape (classes, genes)."""

    sizes: Array
    sums: Array
    squares: Array

    @property
    def means(self) -> Array:
        """Each gene's mean in each class. It is 0 in an empty class."""
        return self.sums * invert_nonzero(self.sizes)

    @property
    def scatter(self) -> Array:
        """Each gene's sum of squared deviations from the mean, in each class."""
        return np.maximum(self.squares - self.sums * self.means, 0)

    @property
    def within_variance(self) -> Array:
        """Each gene's pooled variance about its class means."""
        return self.scatter.sum(axis=0) / max(self.sizes.sum() - np.count_nonzero(self.sizes), 1)

    def pool_other_classes(self) -> "Moments":
        """Return, for each class, the moments of all the other classes together."""
        return Moments(*(statistic.sum(axis=0) - statistic for statistic in self))


def compute_log_moments(counts: Sparse, classes: Array, n_classes: int, total: float | None = 1e4) -> Moments:
    """Return the moments of log(1 + `counts`) by class. Each sample is first scaled to `total`, unless that is None."""
    logs = np.log1p((counts if total is None else normalize_rows(counts, total)).data)
    sums, squares = (sum_by_group(replace_values(counts, values), classes, n_classes) for values in (logs, logs * logs))
    return Moments(np.bincount(classes, minlength=n_classes)[:, None].astype(float), sums, squares)


def subtract_row_medians(deviations: Array) -> Array:
    """Center each sample's log `deviations` on their median. A few genes dominate a total, so that is not enough."""
    return deviations - np.median(deviations, axis=1, keepdims=True)
