"""Read results and models back from an AnnData."""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

import anndata as ad
import numpy as np
import pandas as pd

from sinc._io.annotations import get_obs_column, load_table, load_value
from sinc._io.keys import CLASSES, CROSS_VALIDATION, MODEL, PREDICTION, PREDICTION_COLUMNS, VOTE_COLUMNS, ResultKeys
from sinc._io.slots import check_anndata
from sinc._model import Model, load
from sinc._model.migration import migrate_prediction_record
from sinc._model.storage import is_model
from sinc._utils import Array, check_choice, format_names

ModelSource: TypeAlias = Model | ad.AnnData | str | os.PathLike[str]


def get_uns_entry(adata: ad.AnnData, keys: ResultKeys) -> dict[str, Any]:
    """Return a copy of `adata.uns[keys.prefix]` in memory, with its prediction record in the current format."""
    entry = {key: value if key == MODEL else load_value(value) for key, value in adata.uns.get(keys.prefix, {}).items()}
    return entry | {PREDICTION: migrate_prediction_record(entry[PREDICTION])} if PREDICTION in entry else entry


def resolve_model(source: ModelSource, keys: ResultKeys) -> Model:
    """Return the model that `source` is, holds or names. Among several in an AnnData, `keys.prefix` chooses."""
    if isinstance(source, Model):
        return source
    if isinstance(source, str | os.PathLike):
        return load(source)
    if not isinstance(source, ad.AnnData):
        raise TypeError(f"model must be a sinc.Model, a trained AnnData or a path; got a {type(source).__name__}.")
    prefixes = [key for key, entry in source.uns.items() if isinstance(entry, Mapping) and is_model(entry.get(MODEL))]
    if not prefixes:
        raise ValueError(
            "The AnnData given as the model has none in uns. Run sinc.tl.train on it; anndata.concat drops models."
        )
    if keys.prefix not in prefixes and len(prefixes) > 1:
        raise ValueError(f"The AnnData given as the model has several, under {prefixes}. Name one with key_added.")
    prefix = keys.prefix if keys.prefix in prefixes else prefixes[0]
    return Model.from_dict(load_value(source.uns[prefix][MODEL]), f"The model in uns[{prefix!r}]")


def get_result_column(adata: ad.AnnData, keys: ResultKeys, result: str) -> pd.Series:
    """Return the column of `obs` that prediction wrote for `result`, such as "label"."""
    check_anndata(adata)
    if keys[result] not in adata.obs.columns:
        raise ValueError(f"adata.obs has no {keys[result]!r}. Run sinc.tl.predict first, with the same key_added.")
    return get_obs_column(adata, keys[result])


def get_result_matrix(adata: ad.AnnData, keys: ResultKeys, result: str) -> Array:
    """Return the array of `obsm` that prediction wrote for `result`, such as "probabilities"."""
    get_prediction_record(adata, keys)
    if keys[result] not in adata.obsm:
        raise ValueError(f"adata.obsm has no {keys[result]!r}. Run sinc.tl.predict again.")
    return np.asarray(adata.obsm[keys[result]])


def get_fraction_table(adata: ad.AnnData, keys: ResultKeys, result: str = "fractions") -> pd.DataFrame:
    """Return the table of `obsm` that deconvolution wrote for `result`, in memory."""
    check_anndata(adata)
    if keys[result] not in adata.obsm:
        raise ValueError(f"adata.obsm has no {keys[result]!r}. Run sinc.tl.deconvolve first, with the same key_added.")
    return load_table(adata.obsm[keys[result]])


def get_class_indices(labels: Any, entry: Mapping[str, Any]) -> Array:
    """Return the index of each of `labels` among the classes of sinc's `entry` of `uns`, or -1.

    Both are compared as strings, since `astype(str)` and some file formats convert integer and boolean labels.
    """
    labels, classes = pd.Categorical(labels), pd.Index([str(name) for name in entry.get(CLASSES, ())])
    return np.append(classes.get_indexer(labels.categories.astype(str)), -1)[labels.codes]


def get_predicted_classes(adata: ad.AnnData, keys: ResultKeys) -> Array:
    """Return the class index of each sample's predicted label, or -1 if it has none.

    Raise a ValueError for a label that is not a class, because no probability or profile belongs to it.
    """
    get_prediction_record(adata, keys)
    labels, entry = get_result_column(adata, keys, "label"), get_uns_entry(adata, keys)
    indices = get_class_indices(labels, entry)
    if renamed := [name for name in labels[indices < 0].dropna().unique() if str(name) not in ("nan", "<NA>")]:
        raise ValueError(
            f"adata.obs[{keys['label']!r}] has {format_names(renamed)}, but the model's classes are "
            f"{format_names(entry[CLASSES])}. Keep new names in another column, and run sinc.tl.predict again."
        )
    return indices


def get_prediction_record(adata: ad.AnnData, keys: ResultKeys) -> dict[str, Any]:
    """Return the record of the latest prediction from `uns`."""
    get_result_column(adata, keys, "label")
    if PREDICTION not in (entry := get_uns_entry(adata, keys)):
        raise ValueError(f"adata.uns[{keys.prefix!r}] has no record of the prediction. Run sinc.tl.predict again.")
    return entry[PREDICTION]


def find_record_of_model(adata: ad.AnnData, keys: ResultKeys, model: Model) -> dict[str, Any] | None:
    """Return the record of the latest prediction if `model` made it and its labels are still in `obs`."""
    record = get_uns_entry(adata, keys).get(PREDICTION, {})
    return record if record.get("model") == model.checksum and keys["label"] in adata.obs.columns else None


def get_validation_record(adata: ad.AnnData, keys: ResultKeys) -> dict[str, Any]:
    """Return the record of the latest cross-validation from `uns`."""
    if "lead" not in (record := get_uns_entry(adata, keys).get(CROSS_VALIDATION, {})):
        raise ValueError("The object has no cross-validation by this release. Run sinc.tl.cross_validate on it.")
    return record


def build_probability_table(adata: ad.AnnData, keys: ResultKeys, setting: str | None) -> pd.DataFrame:
    """Return the probabilities (samples, classes) of one cross-validated `setting` or, for None, of the prediction."""
    if setting is None:
        probabilities = get_result_matrix(adata, keys, "probabilities")
        return pd.DataFrame(probabilities, adata.obs_names, get_uns_entry(adata, keys)[CLASSES])
    record = get_validation_record(adata, keys)
    check_choice("method", setting, record["settings"])
    return pd.DataFrame(np.asarray(adata.obsm[keys.get_out_of_fold_keys(setting)[1]]), adata.obs_names, record[CLASSES])


def build_prediction_table(adata: ad.AnnData, keys: ResultKeys, unseen_only: bool = False) -> pd.DataFrame:
    """Return the samples' names and result columns, indexed by row. `unseen_only` drops the training samples."""
    get_result_column(adata, keys, "label")
    levels = get_uns_entry(adata, keys).get(PREDICTION, {}).get("levels", ())
    columns = [keys[name] for name in (*PREDICTION_COLUMNS, *levels, *VOTE_COLUMNS) if keys[name] in adata.obs.columns]
    table = pd.DataFrame({"sample": adata.obs_names} | {key: get_obs_column(adata, key).array for key in columns})
    return table[~get_training_mask(adata, keys)] if unseen_only else table


def get_training_mask(adata: ad.AnnData, keys: ResultKeys) -> Array:
    """Return for each sample whether the model that labelled it was trained on it."""
    if keys["in_training"] not in adata.obs.columns:
        return np.zeros(adata.n_obs, bool)
    return get_obs_column(adata, keys["in_training"]).eq(True).to_numpy(bool, na_value=False)
