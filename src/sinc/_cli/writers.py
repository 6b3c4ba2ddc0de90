"""Write results as h5ad, or as CSV or TSV that is safe to open in a spreadsheet.

The commands import this module on first use, so that `--help` is fast.
"""

import re
from itertools import chain, count
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import numpy as np
import pandas as pd

from sinc._io.keys import FRACTION_TABLES, ResultKeys
from sinc._io.results import build_prediction_table, build_probability_table, get_validation_record
from sinc._utils import make_slices

_ROWS_PER_CHUNK = 20_000
"""Limits the memory of the formatted text, which is twenty times that of the numbers."""
_FORMULA_PATTERN = re.compile(r"\s*(?:[=@]|[-+](?![\d.]*$))|[\t\r]")
"""Matches text that a spreadsheet would evaluate as a formula. A signed number or a lone sign does not match."""


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write the columns of `table`, without its index, as TSV if `path` ends in .tsv and otherwise as CSV."""
    delimiter = "\t" if path.suffix.lower() == ".tsv" else ","
    with path.open("w", encoding="utf-8", newline="") as file:
        for rows in make_slices(len(table), _ROWS_PER_CHUNK):
            chunk = pd.DataFrame({name: _format_column(column) for name, column in table.iloc[rows].items()})
            chunk.to_csv(file, sep=delimiter, index=False, header=not rows.start)


def _format_column(column: pd.Series) -> Any:
    """Format a `column` of floats to five significant digits, and escape the formulas in a `column` of text."""
    if pd.api.types.is_float_dtype(column):  # This is three times as fast as pandas' float_format.
        numbers = column.to_numpy(float, na_value=np.nan)
        return np.where(np.isnan(numbers), "", np.array(list(map("{:.5g}".format, numbers.tolist())), object))
    return column if pd.api.types.is_numeric_dtype(column) else column.map(_escape_formula, na_action="ignore")


def _escape_formula(value: Any) -> Any:
    """Prefix an apostrophe to `value` if a spreadsheet would evaluate it."""
    return f"'{value}" if isinstance(value, str) and _FORMULA_PATTERN.match(value) else value


def write_h5ad(adata: ad.AnnData, path: Path) -> None:
    """Write `adata` as an h5ad file, with no copy of its matrices in memory. A full disk raises an OSError.

    HDF5 crashes if a write fails while it evicts data from a cache, so the chunk cache is disabled, and the metadata
    cache, which holds the strings, is written only when the file is closed. With a Python file object, HDF5 uses no
    sieve buffer either, and reports a failure as the original OSError.
    """
    for table in (adata.obs, adata.var, *([] if adata.raw is None else [adata.raw.var])):
        _rename_reserved_keys(table)
    adata.strings_to_categoricals()
    try:
        _write_uncached(adata, path)
    except SystemError as error:  # From Python 3.13, the calls that h5py makes after a failed write wrap its error.
        cause: BaseException | None = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        raise cause or error from None


def _write_uncached(adata: ad.AnnData, path: Path) -> None:
    with path.open("w+b") as stream, h5py.File(stream, "w", rdcc_nbytes=0) as file:
        cache = file.id.get_mdc_config()
        # HDF5 disables evictions only if the three modes that resize the cache are also off.
        cache.evictions_enabled = cache.incr_mode = cache.flash_incr_mode = cache.decr_mode = 0
        file.id.set_mdc_config(cache)
        with ad.settings.override(allow_write_nullable_strings=True):
            ad.io.write_elem(file, "/", adata)


def _rename_reserved_keys(table: pd.DataFrame) -> None:
    """Resolve, in place, the conflicts between the columns of `table` and the HDF5 key of its index.

    SeuratDisk writes the names of `raw.var` to a column `_index`, and a sample sheet can have any header.
    """
    if "_index" in table.columns:
        # sinc reads gene symbols from the first two names, as it does from `_index`.
        names = chain(["features", "index"], (f"index_{number}" for number in count(1)))
        free_name = next(name for name in names if name not in table.columns)
        table.columns = pd.Index([free_name if name == "_index" else name for name in table.columns])
    if table.index.name in table.columns and (table[table.index.name].to_numpy() != table.index.to_numpy()).any():
        table.index = table.index.rename(None)


def write_predictions(adata: ad.AnnData, path: Path, with_probabilities: bool) -> None:
    """Write the predictions in `adata` as a table or, if `path` ends in .h5ad, write all of `adata`."""
    if path.suffix.lower() == ".h5ad":
        return write_h5ad(adata, path)
    table = build_prediction_table(adata, ResultKeys("sinc"))
    if with_probabilities:
        probabilities = build_probability_table(adata, ResultKeys("sinc"), None).reset_index(drop=True)
        table = table.join(probabilities.add_prefix("sinc_probability_"))
    return write_table(table, path)


def write_out_of_fold_predictions(adata: ad.AnnData, path: Path) -> None:
    """Write each sample's label, swap and outlier flags, and each method's held-out prediction and probabilities."""
    keys = ResultKeys("sinc")
    record = get_validation_record(adata, keys)
    table = pd.DataFrame({"sample": adata.obs_names, "label": adata.obs[record["label_key"]].array})
    table["suspected_swap"] = table.index.isin(record["swaps"]["row"])
    table["outlier"] = table.index.isin(record["outliers"]["row"])
    parts = [table]
    for setting in record["settings"]:
        column = keys.get_out_of_fold_keys(setting)[0]
        parts += [adata.obs[column], build_probability_table(adata, keys, setting).add_prefix(f"{column}_probability_")]
    write_table(pd.concat([part.reset_index(drop=True) for part in parts], axis=1), path)


def write_fractions(adata: ad.AnnData, path: Path) -> None:
    """Write each sample's fit, fractions and intervals as a table or, if `path` ends in .h5ad, write all of `adata`."""
    keys = ResultKeys("sinc")
    table_keys = [keys[name + suffix] for name in FRACTION_TABLES for suffix in ("", "_low", "_high")]
    tables = {key: adata.obsm[key] for key in table_keys if key in adata.obsm}
    if path.suffix.lower() == ".h5ad":  # A slash in a column's name would separate HDF5 groups.
        adata.obsm.update({key: table.rename(columns=lambda x: x.replace("/", "|")) for key, table in tables.items()})
        return write_h5ad(adata, path)
    parts = [pd.DataFrame({"sample": adata.obs_names, keys["fit"]: adata.obs[keys["fit"]]})]
    parts += [table.add_prefix(f"{key}_") for key, table in tables.items()]
    return write_table(pd.concat([part.reset_index(drop=True) for part in parts], axis=1), path)
