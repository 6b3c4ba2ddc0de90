"""Rank methods across data sets."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from sinc._evaluation.ranking import Ranking, aggregate_ranks
from sinc._utils import check_choice, format_names


def rank_methods(tables: Mapping[str, pd.DataFrame] | Iterable[pd.DataFrame], *, metric: str = "error") -> Ranking:
    """Find the one order of methods that best agrees with their orders on several data sets, and cluster the methods.

    The order minimizes the summed Spearman footrule distance. The bagSVM paper searches for it by cross-entropy Monte
    Carlo; here it is found exactly.

    Parameters
    ----------
    tables
        A result of :func:`cross_validate` for each data set, with the same methods. A method's swept settings are
        averaged.
    metric
        The metric to rank by.

    Returns
    -------
    A named tuple. `table` has the methods, best first; `scores` has the metric for each data set and method; and
    `linkage` is SciPy's tree of the methods.

    Examples
    --------
    >>> studies = [sinc.datasets.simulate(dispersion=dispersion) for dispersion in (0.1, 0.5)]
    >>> tables = [sinc.tl.cross_validate(study, "label", methods=["cart", "plda"]) for study in studies]
    >>> sinc.tl.rank_methods(tables).table.index.tolist()
    ['plda', 'cart']
    """
    tables = [tables] if isinstance(tables, pd.DataFrame) else tables
    named_tables: Mapping[Any, pd.DataFrame] = tables if isinstance(tables, Mapping) else dict(enumerate(tables))
    rows = {}
    for name, table in named_tables.items():
        overall = table[table["class"].isna()]
        check_choice("metric", metric, overall["metric"].unique())
        selected = overall[overall["metric"] == metric]
        rows[name] = selected.groupby(selected["method"].astype(str), sort=False)["value"].mean()
    scores = pd.DataFrame(rows).T
    if scores.shape[1] < 2:
        raise ValueError("A ranking needs two methods or more. Pass several to sinc.tl.cross_validate.")
    if len(missing := scores.columns[scores.isna().any()]):
        raise ValueError(f"The methods {format_names(missing)} are missing from some tables. Run them on each.")
    return aggregate_ranks(scores, metric)
