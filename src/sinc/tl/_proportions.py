"""Estimate the fraction of each class in each donor or condition."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from anndata import AnnData

from sinc._io.annotations import get_obs_column
from sinc._io.keys import CLASSES, ResultKeys
from sinc._io.results import (
    get_predicted_classes,
    get_prediction_record,
    get_result_column,
    get_result_matrix,
    get_uns_entry,
)
from sinc._mixtures.detection import describe_mixtures
from sinc._uncertainty.proportions import estimate_proportions
from sinc._uncertainty.status import ARTIFACT_STATUSES
from sinc._utils import fill_docstring


@fill_docstring
def proportions(adata: AnnData, group_key: str | Sequence[str], *, key_added: str = "sinc") -> pd.DataFrame:
    """Estimate each class's fraction of each group, with an interval that includes prediction errors. Writes nothing.

    Doublets and `low_counts` are left out, and `novel` cells count as a separate class, "(novel)". `ambiguous`
    cells count for their label, since dropping them would shrink the classes that are hard to distinguish.

    The 95% interval allows for the sampling of cells, and for a systematic bias in the labels of uncertain cells. It
    excludes the variation between donors: to compare conditions, group by donor and test the donors' fractions.

    Parameters
    ----------
    {labelled}
    group_key
        The column of `obs` with the groups, such as donors, or several, such as donor and condition.
    {key_added}

    Returns
    -------
    One row for each group and `label`: `n_cells`, `share`, and the interval from `low` to `high`.

    Examples
    --------
    {example_query}
    >>> table = sinc.tl.proportions(query, "donor")
    >>> table.groupby("donor", observed=True)["share"].sum().round(6).tolist()
    [1.0, 1.0, 1.0]
    """
    keys = ResultKeys(key_added)
    group_keys = [group_key] if isinstance(group_key, str) else list(group_key)
    probabilities = get_result_matrix(adata, keys, "probabilities")
    if get_prediction_record(adata, keys).get("are_mixtures"):
        raise ValueError(describe_mixtures())
    status = get_result_column(adata, keys, "status")
    is_novel = (status == "novel").to_numpy()
    predictions = get_predicted_classes(adata, keys)
    cells = pd.DataFrame({key: get_obs_column(adata, key).array for key in group_keys})
    is_counted = ((predictions >= 0) | is_novel) & ~status.isin(ARTIFACT_STATUSES).to_numpy()
    groups = cells[is_counted].groupby(group_keys, observed=True)
    if not groups.ngroups:
        problem = f"No cell has both a usable prediction and a value of {group_key!r}"
        raise ValueError(f"{problem}, so there is nothing to count.")

    tables = []
    for group, members in groups:
        rows = members.index.to_numpy()
        columns: dict[str, Any] = {"label": [*get_uns_entry(adata, keys)[CLASSES].tolist(), "(novel)"]}
        columns |= estimate_proportions(predictions[rows], probabilities[rows], is_novel[rows])
        # A column of groups can itself be called "label".
        names = {f"{key}_group" if key in columns else key: value for key, value in zip(group_keys, group, strict=True)}
        tables.append(pd.DataFrame(names | columns))
    table = pd.concat(tables, ignore_index=True)
    return table[table.groupby("label", sort=False)["n_cells"].transform("any")].reset_index(drop=True)
