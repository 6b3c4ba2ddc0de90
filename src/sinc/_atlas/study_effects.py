"""Remove the differences between studies from pooled profiles, so that a classifier learns types and not studies.

`profiles` has counts per 10,000 as (profiles, genes). Its index starts with the cell type and the study.
"""

import numpy as np
import pandas as pd

from sinc._atlas.catalog import find_family
from sinc._counts.sparse import invert_nonzero

PSEUDOCOUNT = 0.2
"""The counts per 10,000 that are added to a profile before its log is taken."""
_MAX_IMPUTED_FRACTION = 0.3
"""A gene is dropped if imputation supplies more of its total, as for the housekeeping genes that most tables omit."""
_PRIOR_PRECISION = 0.3
"""The ridge penalty on a study's log effect, in units of one profile."""


def make_averaging_matrix(index: pd.Index) -> pd.DataFrame:
    """Return the matrix (cell types, profiles) that averages each type's profiles, with equal weight for each study."""
    study_sizes = pd.Series(0, index).groupby(level=[0, 1]).transform("size").to_numpy()
    weights = pd.get_dummies(index.get_level_values(0)).set_axis(index).T / study_sizes
    return weights.div(weights.sum(axis=1), axis=0).astype(np.float32)


def impute_omitted_genes(profiles: pd.DataFrame) -> pd.DataFrame:
    """Replace each NaN with the mean of its type in the other studies or, without one, with the median of all types.

    A table omits the genes that its tissue does not express, but also some that every cell does. The median, with
    omitted genes as 0, is right for both. Genes that would be mostly imputed are dropped.
    """
    weights, is_omitted = make_averaging_matrix(profiles.index), profiles.isna().to_numpy()
    values, measured_weights = np.nan_to_num(profiles.to_numpy()), weights.to_numpy() @ ~is_omitted
    means = weights.to_numpy() @ values * invert_nonzero(measured_weights)
    means = np.where(measured_weights > 0, means, np.median(means, axis=0))
    np.copyto(values, means[weights.index.get_indexer(profiles.index.get_level_values(0))], where=is_omitted)
    is_kept = values.sum(axis=0, where=is_omitted) < _MAX_IMPUTED_FRACTION * values.sum(axis=0)
    return pd.DataFrame(values[:, is_kept], profiles.index, profiles.columns[is_kept])


def remove_study_gains(profiles: pd.DataFrame) -> pd.DataFrame:
    """Divide `profiles` by each study's gene gains: its mean ratios to the pooled profiles of the same types.

    A profile counts for a gene only if both sides express it, so that ambient RNA is not taken for a gain.
    """
    weights = make_averaging_matrix(profiles.index).loc[profiles.index.get_level_values(0)].to_numpy()
    values, studies = profiles.to_numpy(copy=True), profiles.index.get_level_values(1)
    logs = np.log(values + PSEUDOCOUNT)
    for study in studies.unique():
        rows = np.flatnonzero(studies == study)
        expected, other_weights = weights[rows] @ logs, 1 - weights[rows][:, rows].sum(axis=1, keepdims=True)
        precisions = other_weights * (1 - PSEUDOCOUNT * np.exp(-np.minimum(logs[rows], expected)))
        log_gains = (precisions * (logs[rows] - expected)).sum(axis=0) / (precisions.sum(axis=0) + _PRIOR_PRECISION)
        values[rows] *= np.exp(-log_gains)
    return pd.DataFrame(values, profiles.index, profiles.columns)


def balance_families(profiles: pd.DataFrame) -> pd.DataFrame:
    """Scale each type's `profiles`, so that it differs from the other types of its family only as it does in a study.

    Otherwise naive CD4 and CD8 T cells would be told apart by the organs that supplied each. The differences between
    one type's profiles are kept, for the classifier to learn to ignore.
    """
    values, families = profiles.to_numpy(copy=True), profiles.index.get_level_values(0).map(find_family)
    for family in families.unique().difference([""]):
        rows = np.flatnonzero(families == family)
        index = profiles.index[rows]
        studies = pd.get_dummies(index.get_level_values(1)).to_numpy(np.float32)
        study_mixes = make_averaging_matrix(index).loc[index.get_level_values(0)].to_numpy() @ studies
        # A ridge regression of the log expression on the study, within each type.
        design, logs = studies - study_mixes, np.log(values[rows] + PSEUDOCOUNT)
        effects = np.linalg.solve(design.T @ design + _PRIOR_PRECISION * np.eye(design.shape[1]), design.T) @ logs
        values[rows] = np.maximum(np.exp(logs - study_mixes @ effects) - PSEUDOCOUNT, 0)
    return pd.DataFrame(values, profiles.index, profiles.columns)


def shrink_small_differences(profiles: pd.DataFrame, cell_types: list[str]) -> pd.DataFrame:
    """Move the means of `cell_types` together in the genes where they differ by less than about a factor of e.

    Published clusters are impure. Between types with one program, the many small differences that this causes would
    outweigh the few markers, and in a sorted query nothing corrects that.
    """
    rows = np.flatnonzero(profiles.index.isin(cell_types, 0))
    values, weights = profiles.to_numpy(copy=True), make_averaging_matrix(profiles.index[rows])
    logs = np.log(values[rows] + PSEUDOCOUNT)
    means = weights @ logs
    shifts = (means - means.mean()) * np.exp(-0.5 * np.ptp(means.to_numpy(), axis=0) ** 2)
    values[rows] = np.maximum(np.exp(logs - shifts.loc[weights.columns.get_level_values(0)]) - PSEUDOCOUNT, 0)
    return pd.DataFrame(values, profiles.index, profiles.columns)
