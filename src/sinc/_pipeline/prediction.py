"""Label every sample of a prepared query, and record the options and the adaptation that were used."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sinc._adaptation.profiles import MarkerProfiles, rank_specific_markers
from sinc._adaptation.units import ARRAY_UNITS
from sinc._mixtures.detection import describe_mixtures
from sinc._model.model import compute_fingerprints
from sinc._pipeline.batches import EMPTY_DROPLET, NOT_ADAPTED, split_groups
from sinc._pipeline.predictor import Predictor
from sinc._pipeline.query import Query
from sinc._uncertainty.scoring import Adaptation
from sinc._uncertainty.status import MIXTURE_REASON, REASONS, STATUSES
from sinc._utils import Array, Sparse, log, warn

_MIN_SAMPLES_FOR_NOVELTY_WARNING = 20
_RECORDED_MARKERS_PER_CLASS = 5


def predict_query(query: Query) -> tuple[dict[str, Array], dict[str, Any]]:
    """Label every sample of `query`. Return the results, each with one row per sample, and the record for `uns`."""
    model, adata, panels = query.model, query.reader.source.adata, query.panels
    if query.options.adaptation_steps and query.outcomes:
        log.info(query.summary)
    scoring_model = replace(query.scoring_model, classifier=model.classifier.select_device(adata.n_obs))
    predictors = [Predictor(scoring_model, panel.measured, query.options, query.is_bulk) for panel in panels]
    adaptations = {key: outcome.adaptation for key, outcome in query.outcomes.items()}
    # The batches that have no model are labelled together.
    separate_batches = [batch for (_, batch), x in adaptations.items() if x.batch_model or x.strength]
    batches = np.where(np.isin(query.batches.indices, separate_batches), query.batches.indices, NOT_ADAPTED)
    is_empty = query.batches.indices == EMPTY_DROPLET

    # Dask sends this function to its workers, so it must not refer to `query`, which holds the AnnData.
    def predict_block(counts: Sparse, block_rows: slice) -> dict[str, Array]:
        parts = (
            (
                rows,
                predictors[key[0]].predict_block(group, adaptations.get(key, Adaptation()), is_empty[block_rows][rows]),
            )
            for key, rows, group in split_groups(counts, panels, batches[block_rows])
        )
        return merge_results(parts, counts.shape[0])

    results = merge_results(query.reader.map_blocks(predict_block, "labelling"), adata.n_obs)
    fingerprints = compute_fingerprints(adata.obs_names.to_numpy(object), results["depth"])
    results["in_training"] = pd.Index(fingerprints).isin(model.reference.fingerprints)
    if not (model.uncertainty.droplets or any(adaptation.droplets for adaptation in adaptations.values())):
        del results["doublet"]
    if query.rescaler or query.reader.source.values in ARRAY_UNITS:
        results["depth"][:] = np.nan

    is_mixture = results["status_reason"] == list(REASONS).index(MIXTURE_REASON)
    record = _build_record(query)
    record["are_mixtures"] = bool(2 * is_mixture.sum() > np.sum(results["label"] >= 0))
    _log_statuses(results["status"][~results["in_training"]], results["in_training"].sum(), record["noun"])
    if record["are_mixtures"]:
        warn(describe_mixtures())
    if not model.uncertainty.validation.beats_chance:
        warn(model.uncertainty.validation.chance_warning)
    return results, record


def merge_results(parts: Iterable[tuple[Any, dict[str, Array]]], row_count: int) -> dict[str, Array]:
    """Merge `parts`, each some rows and their results, into arrays of `row_count` rows."""
    results: dict[str, Array] = {}
    for rows, part in parts:
        for name, values in part.items():
            if name not in results:
                results[name] = np.empty((row_count, *values.shape[1:]), values.dtype)
            results[name][rows] = values
    return results


def _log_statuses(statuses: Array, training_count: int, noun: str) -> None:
    """Log the `statuses` of the samples that the model was not trained on, and warn if most are novel."""
    sizes = dict(zip(STATUSES, np.bincount(statuses, minlength=len(STATUSES)), strict=True))
    if len(statuses) or not training_count:
        besides = f" besides the {training_count:,} that it trained on" if training_count else ""
        listed = ", ".join(f"{size:,} {status}" for status, size in sizes.items() if size or status == "ok")
        log.info(f"labelled {len(statuses):,} {noun[:-1] if len(statuses) == 1 else noun}{besides}: {listed}")
    if len(statuses) >= _MIN_SAMPLES_FOR_NOVELTY_WARNING and sizes["novel"] > len(statuses) / 2:
        fraction = sizes["novel"] / len(statuses)
        warn(f"The query is far from the reference: {fraction:.0%} of it is novel. Check the tissue and the species.")


def _build_record(query: Query) -> dict[str, Any]:
    """Return the model's identity, the options and the findings, for reports and for functions that read results."""
    model, options = query.model, query.options
    validation, threshold = model.uncertainty.validation, model.uncertainty.threshold
    held_out = {"scheme": validation.description, "is_grouped": validation.is_grouped, "accuracy": validation.accuracy}
    record = {
        "model": model.checksum,
        "method": model.method,
        "label_key": model.tree.key,
        "levels": model.tree.level_keys,
        "order": model.tree.order_classes(),
        "source": query.reader.source.slot.expression,
        "reading": query.reader.source.options,
        "citation": model.provenance.citation,
        "noun": "samples" if query.is_bulk else "cells",
        "certainty": float(options.certainty),
        "coverage": float(options.coverage),
        "n_replicates": int(options.n_replicates),
        "perturbation": options.perturbation,
        "allowed": options.get_allowed_classes(model.tree),
        "adapt": np.array(options.adaptation_steps, object),
        "batch_key": options.batch_key or "",
        "adaptation": _record_adaptation(query),
        "genes": query.gene_report,
        "caveats": np.array(model.caveats, object),
        "rescaled": bool(query.rescaler),
        "rule": model.uncertainty.threshold_description,
        "positive": model.tree.class_names[threshold.positive] if threshold else "",
        "held_out": held_out | {f"class_{name}": column.to_numpy(copy=True) for name, column in model.accuracy.items()},
    }
    profiles = model.reference.profiles
    return record | {"profiles": _record_profiles(query, profiles)} if profiles else record


def _record_adaptation(query: Query) -> dict[str, Any]:
    """Return the outcome table, the gene panels and, per adapted group, the log gains of the classifier's genes."""
    record = {name: column.to_numpy(copy=True) for name, column in query.outcome_table.items()}
    genes = query.model.classifier.genes_
    record["summary"] = query.summary
    record["panels"] = {str(index): panel._asdict() for index, panel in enumerate(query.panels)}
    log_gains = [
        np.where(query.panels[panel].measured, outcome.adaptation.log_gains, np.nan)[genes]
        for (panel, _), outcome in query.outcomes.items()
        if outcome.adaptation.log_gains is not None
    ]
    if log_gains:
        record |= {"genes": query.model.genes.var_names[genes], "log_gains": np.array(log_gains, np.float32)}
    return record


def _record_profiles(query: Query, profiles: MarkerProfiles) -> dict[str, Any]:
    """Return the class means and the best markers, in the genes that every batch measured, under the query's names."""
    genes, columns = np.unique(query.reader.match.targets, return_index=True)
    is_measured = np.append(np.all([panel.measured for panel in query.panels], axis=0), False)[genes]
    genes, columns = genes[is_measured], columns[is_measured]
    names = np.array(query.reader.source.columns.names, object)[columns]
    means = profiles.means[:, genes]
    markers = rank_specific_markers(means, profiles.scores[:, genes])[0][:, :_RECORDED_MARKERS_PER_CLASS]
    return {
        "var_names": np.array(query.reader.source.columns.var_names, object)[columns],
        "names": names,
        "means": means,
        "markers": np.array([", ".join(row) for row in names[markers]], object),
    }
