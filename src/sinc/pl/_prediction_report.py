"""Gather the tables and images of the report on a prediction."""

from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sinc._io.annotations import get_obs_column
from sinc._io.counts import CountSource
from sinc._io.keys import CLASSES, CLUSTERS, PREDICTION, ResultKeys
from sinc._io.results import (
    get_class_indices,
    get_prediction_record,
    get_uns_entry,
)
from sinc._uncertainty.status import STATUSES
from sinc._utils import log
from sinc.pl._html import render_image
from sinc.pl._maps import draw_map, has_coordinates, projection
from sinc.pl._marker_plot import draw_marker_dots
from sinc.pl._predictions import confusion, read_predictions, scores, status

_MAX_LISTED_PREDICTIONS = 15
"""The number of rows in the table of uncertain samples, or of candidate sets."""
_MAX_LISTED_BATCHES = 200
_MAX_PLOTTED_CLASSES = 100
"""The largest number of predicted classes for which a report has plots."""


def build_prediction_context(
    adata: AnnData, keys: ResultKeys, label_key: str | None, batch_key: str | None
) -> dict[str, Any]:
    """Return the variables of `prediction.html`, which describe the samples that the model was not trained on."""
    record, entry = get_prediction_record(adata, keys), get_uns_entry(adata, keys)
    predictions = read_predictions(adata, keys, unseen_only=True)
    classes = _summarize_classes(predictions, entry)
    batch_key = batch_key or (record["batch_key"] if record.get("batch_key") in adata.obs.columns else None)
    candidate_sets = predictions.loc[predictions["status"] == "ambiguous", "candidates"].astype(str)
    classes = classes.sort_values("size", ascending=False, kind="stable")
    clusters = entry.get(CLUSTERS)

    maps, images = {}, {}
    if 0 < len(classes) <= _MAX_PLOTTED_CLASSES:
        maps = _render_maps(adata, keys, record) | _render_marker_dots(adata, record, predictions, classes)
        images["Status of the predictions in each class"] = render_image(status, adata, key_added=keys.prefix)
        images["Confidence of the predictions in each class"] = render_image(scores, adata, key_added=keys.prefix)
        if label_key is not None:
            caption = f"Predictions against {label_key}"
            images[caption] = render_image(confusion, adata, label_key, key_added=keys.prefix)
    columns = (record["held_out"][f"class_{name}"] for name in ("n_samples", "n_held_out", "accuracy"))
    return {
        "record": record,
        "is_single_cell": record.get("noun") == "cells" and not record.get("are_mixtures"),
        "adaptation": record.get("adaptation", {}).get("summary", ""),
        "clusters": clusters,
        "flagged_clusters": clusters["table"].query("verdict == 'new'").index if clusters else [],
        "batch_key": batch_key,
        "batches": _summarize_batches(predictions, get_obs_column(adata, batch_key)) if batch_key else [],
        "n_in_training": adata.n_obs - len(predictions),
        "n_samples": len(predictions),
        "status_counts": {name: int((predictions["status"] == name).sum()) for name in STATUSES},
        "classes": classes,
        "uncertain_classes": classes.index[classes["ok"] < 0.5],
        "uncertain_samples": predictions.query("status != 'ok'").nsmallest(_MAX_LISTED_PREDICTIONS, "confidence"),
        "candidate_counts": candidate_sets.value_counts().head(_MAX_LISTED_PREDICTIONS),
        "class_accuracies": list(zip(entry[CLASSES], *columns, strict=True)),
        "maps": maps,
        "images": images,
    }


def _render_maps(adata: AnnData, keys: ResultKeys, record: dict[str, Any]) -> dict[str, Any]:
    """Return the images of the embedding and of the tissue, by label and by status, under their captions.

    The embedding is the reference's if the model projected the query, and otherwise the query's own UMAP.
    """
    plots: dict[str, Any] = {}
    if "projection" in record and has_coordinates(adata, record["projection"]["key"]):
        plots["The query in the reference's embedding"] = partial(projection, adata, key_added=keys.prefix)
    elif has_coordinates(adata, "X_umap"):
        plots["UMAP"] = partial(draw_map, adata, "X_umap")
    if has_coordinates(adata, "spatial"):
        plots["Tissue map"] = partial(draw_map, adata, "spatial", is_image=True)
    results = ("label", "status")
    return {f"{name}, by {x}": render_image(plot, keys[x]) for name, plot in plots.items() for x in results}


def _render_marker_dots(
    adata: AnnData, record: dict[str, Any], predictions: pd.DataFrame, classes: pd.DataFrame
) -> dict[str, Any]:
    """Return the dot plot of the markers of `classes` under its caption, or nothing if the counts cannot be read."""
    markers = classes["markers"][classes["markers"] != ""]
    labels = predictions.loc[predictions["status"].isin(["ok", "ambiguous"]), "label"]
    markers = markers[markers.index.isin(labels)]
    if markers.empty:
        return {}
    try:
        source = CountSource(adata, **record.get("reading", {}))
        image = render_image(draw_marker_dots, source, markers, labels[labels.isin(markers.index)], record["profiles"])
    except ValueError as error:  # `X` is often scaled by now.
        log.info(f"the report has no plot of markers. {error}")
        return {}
    return {"Expression of the reference's markers in each predicted class": image}


def _summarize_classes(predictions: pd.DataFrame, entry: dict[str, Any]) -> pd.DataFrame:
    """Return each predicted class's `size`, mean `confidence`, fractions `ok` and `novel`, and `markers`.

    `entry` is sinc's entry in `uns`, which holds the markers.
    """
    table = predictions.assign(ok=predictions["status"] == "ok", novel=predictions["status"] == "novel")
    groups = table.groupby("label", observed=True)
    summary = groups[["confidence", "ok", "novel"]].mean().assign(size=groups.size())
    markers = entry[PREDICTION].get("profiles", {}).get("markers", [""] * len(entry[CLASSES]))
    # A label that is not a class of the model has the index -1, which selects the empty string.
    return summary.assign(markers=np.append(markers, "")[get_class_indices(summary.index, entry)])


def _summarize_batches(predictions: pd.DataFrame, batches: pd.Series) -> list[tuple[Any, ...]]:
    """Return each batch's name, size, fraction of each status, and fractions of its three most frequent labels."""
    summaries = []
    for name, rows in islice(predictions.groupby(batches.reset_index(drop=True), observed=True), _MAX_LISTED_BATCHES):
        status_fractions = [(rows["status"] == status_name).mean() for status_name in STATUSES]
        label_fractions = rows["label"].value_counts(normalize=True).head(3)
        summaries.append((name, len(rows), status_fractions, label_fractions[label_fractions > 0]))
    return summaries
