"""Write results into an AnnData. An update is built in full before it is applied, so it cannot fail halfway."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd

from sinc._io.keys import (
    CLASSES,
    CLUSTERS,
    CROSS_VALIDATION,
    DECONVOLUTION,
    FRACTION_TABLES,
    MATRICES,
    PREDICTION,
    RESERVED_COLUMNS,
    ResultKeys,
)
from sinc._io.results import get_training_mask, get_uns_entry
from sinc._io.slots import check_anndata
from sinc._labels.tree import LabelTree
from sinc._model import Model
from sinc._uncertainty.status import REASONS, STATUSES
from sinc._utils import Array

STATUS_COLORS = dict(zip(STATUSES, ("#009e73", "#e69f00", "#cc79a7", "#999999", "#0072b2"), strict=True))


@dataclass
class AnnDataUpdate:
    """The values to write into each slot of an AnnData. A value of None deletes its key."""

    obs: dict[str, Any] = field(default_factory=dict)
    var: dict[str, Any] = field(default_factory=dict)
    obsm: dict[str, Any] = field(default_factory=dict)
    layers: dict[str, Any] = field(default_factory=dict)
    uns: dict[str, Any] = field(default_factory=dict)

    def apply(self, adata: ad.AnnData) -> None:
        """Update `adata`. Entries of `uns` are replaced whole, because a nested write on a view reaches its parent."""
        for slot, entries in vars(self).items():
            for key, value in entries.items():
                if value is not None:
                    getattr(adata, slot)[key] = value
        for slot, entries in vars(self).items():
            for key in [key for key, value in entries.items() if value is None and key in getattr(adata, slot)]:
                table = getattr(adata, slot)
                del getattr(table, "ds", table)[key]  # A lazy table keeps its columns in `ds`.


def make_writable_keys(adata: ad.AnnData, key_added: str, label_key: str | None = None) -> ResultKeys:
    """Return the keys for `key_added`, after checking that `adata` can take results without losing `label_key`."""
    check_anndata(adata)
    keys = ResultKeys(key_added)
    if adata.is_view and adata.isbacked:
        raise ValueError(
            "adata is a view of a backed file, which cannot take results. Pass adata.to_memory(), or the whole object."
        )
    if not isinstance(adata.uns.get(key_added, {}), Mapping):
        raise ValueError(f"adata.uns[{key_added!r}] holds other data, which would be lost. Pass another key_added.")
    if label_key in [keys[name] for name in RESERVED_COLUMNS]:
        raise ValueError(f"The results would overwrite the labels in {label_key!r}. Pass another key_added.")
    return keys


def check_level_keys(level_keys: Iterable[str]) -> None:
    """Raise a ValueError if the predictions at a level of the hierarchy would overwrite another result."""
    if key := next((key for key in level_keys if key in RESERVED_COLUMNS), None):
        raise ValueError(
            f"The predictions at the level {key!r} would overwrite sinc's own {key!r}. Rename that column."
        )


def build_prediction_update(
    adata: ad.AnnData, keys: ResultKeys, model: Model, results: dict[str, Array], record: dict[str, Any]
) -> AnnDataUpdate:
    """Return the update that writes the `results` and the `record` of a prediction, and deletes an earlier one's."""
    tree, predictions = model.tree, results["label"]
    entry = get_uns_entry(adata, keys)
    previous = entry.get(PREDICTION, {})
    in_training = results["in_training"]
    if previous.get("model") == model.checksum:  # These can be other counts of the same samples.
        in_training = in_training | get_training_mask(adata, keys)
    nodes = results["resolved"]
    columns: dict[str, Any] = results | {
        "label": tree.to_categorical(predictions),
        "status": pd.Categorical.from_codes(results["status"], list(STATUSES)),
        "status_reason": pd.Categorical.from_codes(results["status_reason"], list(REASONS)),
        "candidates": _format_candidates(predictions, results["candidates"], tree.class_names),
        "resolved": _look_up_names(tree.node_names, nodes) if len(tree.inner_names) else tree.to_categorical(nodes),
        "ontology_id": _look_up_names(tree.terms, predictions) if len(tree.terms) else None,
        "in_training": in_training if in_training.any() else None,
    }
    for key, names in zip(tree.level_keys, tree.levels, strict=True):
        columns[key] = _look_up_names(names, predictions)
    obs = {keys[name]: columns.get(name) for name in (*RESERVED_COLUMNS, *previous.get("levels", ()), *tree.level_keys)}
    entry.pop(CLUSTERS, None)
    colors: dict[str, Any] = dict.fromkeys(("vote", "candidates", "resolved"))
    colors["label"] = tree.colors.copy() if len(tree.colors) else None
    colors["status"] = np.array(list(STATUS_COLORS.values()), object)
    obsm = {keys[name]: results.get(name) for name in MATRICES}
    if "projection" in previous:
        obsm[previous["projection"]["key"]] = None
    if model.projection:
        key = keys.get_projection_key(model.projection.key)
        obsm[key] = results["projection"]
        record = record | {"projection": {"key": key, "outline": model.projection.positions[:, :2].copy()}}
    uns = {keys.prefix: entry | {PREDICTION: record, CLASSES: model.classes}}
    uns |= {keys.get_color_key(name): values for name, values in colors.items()}
    return AnnDataUpdate(obs=obs, obsm=obsm, uns=uns)


def build_fractions_update(
    adata: ad.AnnData, keys: ResultKeys, tree: LabelTree, results: dict[str, Array], record: dict[str, Any]
) -> AnnDataUpdate:
    """Return the update that writes the `results` of a deconvolution, which have a column for each node of `tree`."""
    entry = get_uns_entry(adata, keys) | {DECONVOLUTION: record}
    update = AnnDataUpdate(obs={keys["fit"]: results["fit"]}, uns={keys.prefix: entry})
    for name, nodes in zip(FRACTION_TABLES, (slice(tree.n_classes), slice(tree.n_classes, None)), strict=True):
        for suffix, result in {"": "fractions", "_low": "low", "_high": "high"}.items():
            table = pd.DataFrame(results[result][:, nodes], adata.obs_names, tree.node_names[nodes], copy=True)
            update.obsm[keys[name + suffix]] = table if len(table.columns) else None
    return update


def _look_up_names(names: Array, indices: Array) -> pd.Categorical:
    """Return `names[indices]` as categories. An index of -1 and an empty name are missing values."""
    codes, categories = pd.factorize(pd.Series(names).where(names != ""))
    return pd.Categorical.from_codes(np.append(codes, -1)[indices], categories)


def _format_candidates(predictions: Array, packed_sets: Array, class_names: Array) -> pd.Categorical:
    """Format each sample's candidates, given as packed bits, as "predicted class | other class | ..."."""
    codes = pd.factorize(predictions)[0]
    for byte_column in packed_sets.T:
        codes = pd.factorize(codes * 256 + byte_column)[0]
    # Only the first sample with each distinct set is formatted. The codes increase in order of appearance.
    first_rows = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
    texts = []
    for prediction, packed_set in zip(predictions[first_rows], packed_sets[first_rows], strict=True):
        others = np.setdiff1d(np.flatnonzero(np.unpackbits(packed_set)), prediction)
        texts.append(" | ".join([class_names[prediction], *class_names[others]]) if prediction >= 0 else None)
    return pd.Categorical(texts)[codes]


def build_out_of_fold_update(
    adata: ad.AnnData, keys: ResultKeys, tree: LabelTree, rows: Array, results: dict[str, Any], record: dict[str, Any]
) -> AnnDataUpdate:
    """Return the update that replaces an earlier cross-validation with `record` and the first repeat of `results`.

    `results` maps the name of each setting to its `OutOfFoldResult`, whose samples are the `rows` of `adata`.
    """
    entry = get_uns_entry(adata, keys)
    update = AnnDataUpdate(uns={keys.prefix: entry | {CROSS_VALIDATION: record}})
    for setting in entry.get(CROSS_VALIDATION, {}).get("settings", ()):
        column, matrix = keys.get_out_of_fold_keys(setting)
        update.obs[column] = update.obsm[matrix] = update.uns[f"{column}_colors"] = None
    for setting, result in results.items():
        predictions = np.full(adata.n_obs, -1)
        predictions[rows] = np.nan_to_num(result.predictions[0], nan=-1)
        column, matrix = keys.get_out_of_fold_keys(setting)
        update.obs[column] = tree.to_categorical(predictions)
        update.obsm[matrix] = np.full((adata.n_obs, tree.n_classes), np.nan)
        update.obsm[matrix][rows] = result.probabilities[0]
    return update
