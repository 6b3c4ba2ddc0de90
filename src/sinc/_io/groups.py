"""Determine which samples must be held out together."""

import re

import anndata as ad
import numpy as np
import pandas as pd

from sinc._io.annotations import factorize_column, get_obs_column
from sinc._stats.chance import count_minority_samples
from sinc._utils import Array, log

_SUBJECT_KEY = re.compile(r"(donor|patient|subject|individual|participant|sample)([ ._-]?(id|name))?|orig\.ident", re.I)
_MAX_ERROR_RATIO = 0.2
"""A column determines the label if it leaves at most this fraction of the errors of a constant prediction. The
tolerance allows for a few swapped samples, or a few patients with two diagnoses."""


def find_groups(
    adata: ad.AnnData, rows: Array, classes: Array, label_key: str, batch_key: str | None, group_key: str | bool | None
) -> tuple[str, Array | None]:
    """Return the column of `obs` that groups the samples and the group index of each of `rows`, or ("", None).

    `classes` has the class index of each of `rows`. If `group_key` is None, the column is one that identifies subjects
    and nearly determines the label, or else `batch_key`. If `group_key` is False, there are no groups.
    """
    if group_key is not None:
        return (str(group_key), factorize_column(adata, str(group_key), rows)) if group_key else ("", None)
    batches = factorize_column(adata, batch_key, rows)
    keys = [key for key in adata.obs.columns if key != label_key and _SUBJECT_KEY.fullmatch(str(key).strip())]
    groups = {key: _factorize_groups(get_obs_column(adata, key).iloc[rows]) for key in keys}
    if candidates := [key for key in keys if _determines_label(groups[key], classes)]:
        key = min(candidates, key=lambda key: groups[key].max())  # The coarsest: a donor has several samples.
        # If every subject is within one batch, then holding out batches already keeps subjects together.
        if not batches.any() or count_minority_samples(batches, groups[key]).any():
            log.info(f"{key!r} nearly determines {label_key!r}, so whole groups of {key!r} are held out")
            return key, groups[key]
    return (batch_key, batches) if batch_key else ("", None)


def _factorize_groups(column: pd.Series) -> Array:
    """Return a group index for each value of `column`. Each missing value is a separate group."""
    codes = pd.factorize(column)[0]
    return np.where(codes < 0, codes.max() + np.cumsum(codes < 0), codes)


def _determines_label(groups: Array, classes: Array) -> bool:
    """Return whether each group's most frequent class predicts `classes` much better than the overall one does."""
    is_grouped = np.bincount(groups)[groups] > 1
    if not is_grouped.any() or not groups.max():
        return False
    baseline_errors = is_grouped.mean() * (len(classes) - np.bincount(classes).max())
    return bool(count_minority_samples(classes, groups).sum() <= _MAX_ERROR_RATIO * baseline_errors)
