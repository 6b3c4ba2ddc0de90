"""Write and read the annotations of a combined object: each sample's study, and the genes that each study measured."""

import re

import anndata as ad
import numpy as np
import pandas as pd

from sinc._io.annotations import describe_obs_column, get_obs_column, load_value
from sinc._io.counts import CountReader
from sinc._utils import Array, format_names, format_option

_PANELS_KEY = "sinc_measured"
"""The key of a boolean array (genes, studies) in `varm`, and of the studies' names and their `obs` column in `uns`."""


def concatenate_obs(tables: dict[str, pd.DataFrame], batch_key: str) -> pd.DataFrame:
    """Concatenate the `obs` `tables` of the named studies, and add the column `batch_key` with those names.

    The result has the union of the columns. A column that holds strings in any study becomes categorical. If sample
    names repeat, the study is appended to every name.
    """
    if conflicts := [name for name, table in tables.items() if batch_key in table and table[batch_key].nunique() > 1]:
        option = format_option("batch_key")
        raise ValueError(f"The column {batch_key!r} exists in {format_names(conflicts)}. Pass another {option}.")
    obs = pd.concat([table.astype(object) for table in tables.values()]).infer_objects()
    for key in obs.columns[obs.dtypes == np.dtype(object)]:
        obs[key] = _convert_to_categories(obs[key])
    studies = np.repeat(list(tables), [len(table) for table in tables.values()])
    obs[batch_key] = pd.Categorical(studies, list(tables))
    names = obs.index.astype(str).rename(None)
    return obs.set_axis(names + "-" + studies if names.has_duplicates else names)


def _convert_to_categories(column: pd.Series) -> pd.Categorical:
    """Return a `column` of several types as strings, with one spelling for equal numbers: 1, 1.0, True and "1.0"."""
    codes, values = pd.factorize(column)  # It takes equal numbers of different types as one value.
    names = [str(value) for value in values]
    # Beside the text "1.1", "1.0" is the name of a subcluster.
    if not any(isinstance(value, str) and re.fullmatch(r"\d+\.[1-9]\d*", value) for value in values):
        names = [re.sub(r"^(-?\d+)\.0$", r"\1", name) for name in names]
    return pd.Categorical(np.array([*names, None], object)[codes])


def write_panels(adata: ad.AnnData, batch_key: str, panels: dict[str, Array]) -> None:
    """Store `panels`, which maps each study in `adata.obs[batch_key]` to a mask of the genes that it measured."""
    adata.varm[_PANELS_KEY] = np.column_stack(list(panels.values()))
    adata.uns[_PANELS_KEY] = {"batch_key": batch_key, "studies": np.array(list(panels), object)}


def read_panels(reader: CountReader, rows: Array) -> tuple[Array, Array]:
    """Return the study index of each of `rows`, and a mask (studies, genes of `reader`) of what each study measured.

    An object that does not come from `sinc.pp.combine` is one study that measured every gene.
    """
    adata, gene_count = reader.source.adata, len(reader.match.measured)
    if _PANELS_KEY not in adata.varm or _PANELS_KEY not in adata.uns:
        return np.zeros(len(rows), int), np.ones((1, gene_count), bool)
    key, names = adata.uns[_PANELS_KEY]["batch_key"], pd.Index(load_value(adata.uns[_PANELS_KEY]["studies"]))
    if key in adata.obs.columns:
        studies = names.get_indexer(get_obs_column(adata, key).iloc[rows].astype(str))
    if key not in adata.obs.columns or (studies < 0).any():
        raise ValueError(
            f"{describe_obs_column(key)} no longer holds the names of the combined studies, so the genes that were "
            "measured in each sample are unknown. Restore that column, and store other names in a new one."
        )
    genes = np.append(reader.match.targets, -1)[reader.source.get_var_indices()]
    panels = np.ones((len(names), gene_count + 1), bool)  # The last column receives the unmatched genes.
    panels[:, genes] = np.asarray(adata.varm[_PANELS_KEY]).T
    return studies, panels[:, :-1]
