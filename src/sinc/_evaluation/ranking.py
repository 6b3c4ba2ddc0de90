"""Combine the rankings of methods from several data sets."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import linkage
from scipy.optimize import linear_sum_assignment

from sinc._utils import Array

_LOSS_METRICS = ("error", "rescaled_error", "seconds")
"""The metrics for which a lower value is better."""


class Ranking(NamedTuple):
    """The result of :func:`sinc.tl.rank_methods`."""

    table: pd.DataFrame
    """The methods, best first, with their `rank`, `mean_rank` and the `mean` of the metric."""
    scores: pd.DataFrame
    """The metric, of shape (data sets, methods), with the methods in the order of `table`."""
    linkage: Array
    """SciPy's average-linkage tree of the columns of `scores`."""
    metric: str
    """The name of the metric."""


def aggregate_ranks(scores: pd.DataFrame, metric: str) -> Ranking:
    """Rank the methods in `scores`, a table of `metric` with the shape (data sets, methods).

    The order minimizes the total Spearman footrule distance to the data sets' rankings. That distance is a sum over the
    methods, so this is a linear assignment problem, which is solved exactly.
    """
    ranks = scores.round(12).rank(axis=1, ascending=metric in _LOSS_METRICS)
    positions = np.arange(1, scores.shape[1] + 1)
    distances = np.abs(ranks.to_numpy()[:, :, None] - positions).sum(axis=0)
    # Distances are multiples of 1/2, so this smaller term only breaks ties, in favor of the order of the mean ranks.
    tie_break = np.outer(ranks.mean(), positions) / (4 * len(positions) ** 3)
    order = np.argsort(linear_sum_assignment(distances - tie_break)[1])
    scores = scores.iloc[:, order]
    table = pd.DataFrame({"rank": positions, "mean_rank": ranks.mean().iloc[order], "mean": scores.mean()})
    return Ranking(table.rename_axis("method"), scores, linkage(scores.to_numpy().T, "average"), metric)
