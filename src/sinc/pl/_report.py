"""The report on a prediction, a deconvolution or a cross-validation."""

import os
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sinc._evaluation.metrics import format_setting_names
from sinc._io.annotations import LabelColumn
from sinc._io.keys import CLASSES, CROSS_VALIDATION, DECONVOLUTION, PREDICTION, ResultKeys
from sinc._io.results import (
    ModelSource,
    get_fraction_table,
    get_result_column,
    get_uns_entry,
    resolve_model,
)
from sinc._utils import fill_docstring
from sinc.pl._comparison import comparison
from sinc.pl._curves import get_positive_class, roc
from sinc.pl._fractions import MAX_BARS, fraction_map, fractions
from sinc.pl._html import render_image, write_html
from sinc.pl._maps import has_coordinates
from sinc.pl._prediction_report import build_prediction_context
from sinc.pl._sample_report import build_sample_context

_MAX_VALIDATION_CLASSES = 30
"""The largest number of classes for which a cross-validation's confusion matrix and ROC curves are legible."""


@fill_docstring
def report(
    adata: AnnData,
    path: str | os.PathLike[str],
    *,
    label_key: str | None = None,
    batch_key: str | None = None,
    sample: str | int | None = None,
    model: ModelSource | None = None,
    key_added: str = "sinc",
    **reading: Any,
) -> None:
    """Write one HTML file about the latest prediction, deconvolution and cross-validation, or about one sample.

    The report on a prediction opens with the reference, the batch correction and what to check. It has the clusters'
    verdicts if :func:`sinc.tl.vote` has run, maps of the embedding and the tissue by label and by status, and a dot
    plot of each type's markers. The report on a deconvolution has the fractions and their maps. The report on a
    cross-validation has a table of metrics for a paper, the ROC curve, the confusion matrix, suspected swaps and
    outliers, and what was held out. No report needs a network or runs a script.

    Parameters
    ----------
    adata
        An object that has been labelled, deconvolved or cross-validated.
    path
        The file to write, ending in .html.
    label_key
        A column of `obs` with the true labels, to compare the predictions with.
    batch_key
        A column of `obs` to group the predictions by. By default it is the `batch_key` of the prediction.
    sample
        The name or the row index of one sample, for a report about it alone. That report names no other sample.
    model
        The model that labelled `sample`.
    {key_added}
    **reading
        The options, such as `layer`, that :func:`sinc.tl.predict` was given. They are needed to read `sample`.

    Examples
    --------
    {example_query}
    >>> sinc.pl.report(query, "report.html", label_key="cell_type")
    """
    if not str(path).lower().endswith((".html", ".htm")):
        raise ValueError(f"The report is an HTML file, so path must end in .html; got {str(path)!r}.")
    keys = ResultKeys(key_added)
    if sample is not None:
        if model is None:
            raise ValueError(f"The report on sample={sample!r} needs the model that labelled it. Pass that as model.")
        write_html("sample.html", build_sample_context(adata, sample, resolve_model(model, keys), keys, reading), path)
        return
    if reading:
        raise TypeError(f"report accepts {', '.join(reading)} only for a report on one sample. Pass sample too.")
    entry = get_uns_entry(adata, keys)
    has_validation = "lead" in entry.get(CROSS_VALIDATION, {})
    # An object with no result gets the error that asks for a prediction.
    shows_prediction = PREDICTION in entry or not (has_validation or DECONVOLUTION in entry)
    caveats = [caveat for key in (PREDICTION, CROSS_VALIDATION) for caveat in entry.get(key, {}).get("caveats", ())]
    context = {
        "shape": adata.shape,
        "validation": _build_cross_validation_context(adata, keys) if has_validation else None,
        "prediction": build_prediction_context(adata, keys, label_key, batch_key) if shows_prediction else None,
        "deconvolution": _build_deconvolution_context(adata, keys) if DECONVOLUTION in entry else None,
        "caveats": list(dict.fromkeys(caveats)),
    }
    write_html("report.html", context, path)


def _build_deconvolution_context(adata: AnnData, keys: ResultKeys) -> dict[str, Any]:
    """Return the variables of `deconvolution.html`."""
    record, table = get_uns_entry(adata, keys)[DECONVOLUTION], get_fraction_table(adata, keys).dropna()
    is_present = get_fraction_table(adata, keys, "fractions_low").dropna() > 0
    summary = pd.DataFrame({"mean": table.mean(), "highest": table.max(), "present": is_present.mean()})
    images = {}
    if adata.n_obs <= MAX_BARS:
        images["Fractions in each sample"] = render_image(fractions, adata, key_added=keys.prefix)
    if has_coordinates(adata, "spatial"):
        images["Tissue maps of the most abundant types"] = render_image(fraction_map, adata, key_added=keys.prefix)
    return {
        "unit": "RNA" if record["unit"] == "rna" else "cells",
        "marker_count": len(record["markers"]),
        "table": summary.sort_values("mean", ascending=False, kind="stable"),
        "fit": get_result_column(adata, keys, "fit").quantile([0.5, 0.05]).tolist(),
        "images": images,
    }


def _build_cross_validation_context(adata: AnnData, keys: ResultKeys) -> dict[str, Any]:
    """Return the variables of `cross_validation.html`: the stored record, and tables and images derived from it.

    `methods` maps each setting's display name to its overall metrics, each with a `value`, `low` and `high`. The
    primary setting, which the record stores as "lead", is the one that the others are compared with.
    """
    record = get_uns_entry(adata, keys)[CROSS_VALIDATION]
    table = record["table"]
    methods = {
        name: {row["metric"]: row for row in rows[rows["class"].isna()].to_dict("records")}
        for name, rows in table.groupby(format_setting_names(table), sort=False)
    }
    primary_name = list(methods)[list(record["settings"]).index(record["lead"])]
    predictions = LabelColumn.from_obs(adata, keys.get_out_of_fold_keys(record["lead"])[0])
    is_tested = predictions.codes >= 0
    true_labels = LabelColumn.from_obs(adata, record["label_key"]).label_strings[is_tested]
    classes = [str(name) for name in record[CLASSES]]
    counts = pd.crosstab(true_labels, predictions.label_strings[is_tested]).reindex(columns=classes, fill_value=0)
    # The rows follow the order of the columns, and a label that is not a class comes last.
    counts = counts.loc[sorted(counts.index, key=[*classes, *counts.index].index)]
    is_legible = len(classes) <= _MAX_VALIDATION_CLASSES
    has_roc = is_legible and "auroc" in methods[primary_name] and len(np.intersect1d(true_labels, classes)) > 1
    return dict(record) | {
        "methods": methods,
        "primary_name": primary_name,
        "selection_counts": Counter(record["chosen"]).most_common(),
        "n_tested": len(true_labels),
        "confusion": counts if is_legible else None,
        "roc_class": get_positive_class(record, classes),
        "roc_image": render_image(roc, adata, methods=record["lead"], key_added=keys.prefix) if has_roc else None,
        "comparison_image": render_image(comparison, table) if len(methods) > 1 else None,
    }
