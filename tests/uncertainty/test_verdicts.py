import numpy as np
import pytest

from sinc._uncertainty.verdicts import VERDICTS, assign_verdicts, find_differential_genes

PROFILES = 1 + 20 * np.pad(np.repeat(np.eye(4), 30, axis=1), [(0, 0), (0, 380)])
"""The mean counts of 4 classes, with 30 markers each."""


def test_planted_changes_are_listed_largest_first():
    totals = 100 * PROFILES
    totals[0, [200, 201, 202]] *= [10, 30, 2]
    totals[1, [30, 31, 300]] *= [0.1, 0, 0]  # Gene 300 is not a marker.
    upregulated, absent, strong_counts = find_differential_genes(totals, PROFILES, np.arange(4))
    assert strong_counts.tolist() == [1, 1, 0, 0]
    assert [genes.tolist() for genes in upregulated] == [[201, 200], [], [], []]
    assert [genes.tolist() for genes in absent] == [[], [31, 30], [], []]


def test_large_gains_in_every_cluster_are_a_batch_effect():
    gains = np.where(np.arange(500) >= 400, 20, 1)
    upregulated, *_ = find_differential_genes(100 * PROFILES * gains, PROFILES, np.arange(4))
    assert not any(len(genes) for genes in upregulated)


def test_few_gains_in_every_cluster_are_a_change_of_state():
    gains = np.where(np.arange(500) >= 495, 20, 1)
    upregulated, *_ = find_differential_genes(100 * PROFILES * gains, PROFILES, np.arange(4))
    assert [genes.tolist() for genes in upregulated] == 4 * [[495, 496, 497, 498, 499]]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "known"),
        ({"n_strong": 4}, "known"),
        ({"n_strong": 5}, "changed"),
        ({"majority": 0.6, "n_strong": 30}, "mixed"),
        ({"majority": np.nan}, "mixed"),
        ({"novel": 0.6, "majority": 0.3}, "new"),
        ({"novelty": 0.3}, "known"),
        ({"novelty": 0.3, "n_absent": 3}, "new"),
        ({"novelty": 0.3, "n_absent": 3, "artifact": 0.6}, "mixed"),
    ],
)
def test_verdict_rules(changes, expected):
    evidence = {"majority": 1, "artifact": 0, "novel": 0, "novelty": 0, "n_strong": 0, "n_absent": 0} | changes
    (index,) = assign_verdicts(**{name: np.array([value]) for name, value in evidence.items()})
    assert VERDICTS[index] == expected
