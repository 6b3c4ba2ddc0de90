import numpy as np
import pytest

from sinc._uncertainty.status import REASONS, STATUSES, StatusEvidence, assign_statuses

OK_SAMPLE = {
    "confidence": 0.95,
    "novelty": 0.05,
    "candidate_count": 1,
    "doublet_probability": 0.01,
    "is_empty": False,
    "is_shallow": False,
    "is_mixture": False,
    "is_placeholder_class": False,
    "is_validated": True,
}


@pytest.mark.parametrize(
    ("changes", "expected_status", "expected_reason"),
    [
        ({}, "ok", None),
        ({"doublet_probability": np.nan}, "ok", None),
        ({"confidence": 0.7}, "ok", None),
        ({"confidence": 0.69}, "ambiguous", "low confidence"),
        ({"candidate_count": 2, "confidence": 0.6}, "ambiguous", "several candidates"),
        ({"is_validated": False}, "ambiguous", "model not validated"),
        ({"novelty": 0.21}, "ambiguous", "possibly novel"),
        ({"novelty": 0.51}, "novel", "unlike its class"),
        ({"is_placeholder_class": True}, "novel", "no known type"),
        ({"is_mixture": True, "doublet_probability": 0.9, "novelty": 0.9}, "ambiguous", "no dominant type"),
        ({"doublet_probability": 0.25}, "ok", None),
        ({"doublet_probability": 0.26}, "ambiguous", "possibly a doublet"),
        ({"doublet_probability": 0.51}, "doublet", "markers of two types"),
        (
            {"doublet_probability": 0.51, "novelty": 0.9, "is_placeholder_class": True},
            "doublet",
            "markers of two types",
        ),
        ({"is_empty": True, "doublet_probability": 0.7}, "low_counts", "empty droplet"),
        ({"is_shallow": True, "doublet_probability": 0.9, "novelty": 0.9}, "low_counts", "few genes"),
    ],
    ids=str,
)
def test_the_first_rule_that_applies_decides_the_status(changes, expected_status, expected_reason):
    arrays = {name: np.array([value]) for name, value in (OK_SAMPLE | changes).items()}
    evidence = StatusEvidence(
        min_ok_confidence=0.7, max_ok_novelty=0.2, **arrays | {"is_validated": arrays["is_validated"][0]}
    )
    (status,), (reason,) = assign_statuses(evidence)
    assert (STATUSES[status], [*REASONS, None][reason]) == (expected_status, expected_reason)
