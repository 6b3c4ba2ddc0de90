"""Decide `sinc_status`. No other code assigns or changes a status."""

from dataclasses import dataclass

import numpy as np

from sinc._utils import Array

STATUSES = ("ok", "ambiguous", "novel", "low_counts", "doublet")
ARTIFACT_STATUSES = ("low_counts", "doublet")
REASONS = {
    "empty droplet": "low_counts",
    "few genes": "low_counts",
    "no dominant type": "ambiguous",
    "markers of two types": "doublet",
    "no known type": "novel",
    "unlike its class": "novel",
    "model not validated": "ambiguous",
    "several candidates": "ambiguous",
    "possibly novel": "ambiguous",
    "possibly a doublet": "ambiguous",
    "low confidence": "ambiguous",
}
"""The status that each reason gives. The first reason that applies to a sample decides, and with none it is `ok`."""
MIXTURE_REASON = "no dominant type"
_MAX_OK_DOUBLET_PROBABILITY = 0.25


@dataclass(frozen=True, kw_only=True)
class StatusEvidence:
    """Everything that a status depends on. Each array has one value per sample, and a NaN is no evidence."""

    confidence: Array
    min_ok_confidence: float
    novelty: Array
    max_ok_novelty: float
    candidate_count: Array
    doublet_probability: Array
    is_empty: Array
    is_shallow: Array
    is_mixture: Array
    is_placeholder_class: Array
    """Whether the predicted class represents no known type, as "unassigned" does."""
    is_validated: bool
    """Whether the model has beaten chance."""


def assign_statuses(evidence: StatusEvidence) -> tuple[Array, Array]:
    """Return each sample's index in `STATUSES`, and that of its reason in `REASONS` or -1, from its `evidence`."""
    doublet = evidence.doublet_probability
    rules: dict[str, Array] = {
        "empty droplet": evidence.is_empty,
        "few genes": evidence.is_shallow,
        "no dominant type": evidence.is_mixture,
        "markers of two types": doublet > 0.5,
        "no known type": evidence.is_placeholder_class,
        "unlike its class": evidence.novelty > 0.5,
        "model not validated": np.array(not evidence.is_validated),
        "several candidates": evidence.candidate_count > 1,
        "possibly novel": evidence.novelty > evidence.max_ok_novelty,
        "possibly a doublet": doublet > _MAX_OK_DOUBLET_PROBABILITY,
        "low confidence": evidence.confidence < evidence.min_ok_confidence,
    }
    reasons = np.select([rules[reason] for reason in REASONS], list(np.arange(len(REASONS))), -1).astype(np.int8)
    return np.array([STATUSES.index(status) for status in (*REASONS.values(), "ok")], np.int8)[reasons], reasons
