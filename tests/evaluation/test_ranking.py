import pandas as pd
import pytest

from sinc._evaluation.ranking import aggregate_ranks

SCORES = pd.DataFrame({"a": [0.3, 0.4], "b": [0.1, 0.1], "c": [0.2, 0.2]})


@pytest.mark.parametrize(("metric", "expected"), [("error", "bca"), ("seconds", "bca"), ("auroc", "acb")])
def test_order_follows_the_direction_of_the_metric(metric, expected):
    ranking = aggregate_ranks(SCORES, metric)
    assert list(ranking.table.index) == list(ranking.scores.columns) == list(expected)
    assert ranking.table["rank"].tolist() == ranking.table["mean_rank"].tolist() == [1, 2, 3]
    assert ranking.table["mean"].to_dict() == pytest.approx({"a": 0.35, "b": 0.1, "c": 0.2})


def test_majority_of_data_sets_outweighs_the_mean():
    scores = pd.DataFrame({"a": [0.2, 0.2, 0.2], "b": [0.1, 0.1, 0.9]})
    assert list(aggregate_ranks(scores, "error").table.index) == ["b", "a"]


def test_rounding_errors_count_as_ties():
    scores = pd.DataFrame({"a": [0.1 + 0.2], "b": [0.3]})
    assert aggregate_ranks(scores, "error").table["mean_rank"].tolist() == [1.5, 1.5]


def test_linkage_first_joins_the_most_similar_methods():
    assert aggregate_ranks(SCORES, "error").linkage[0, :3] == pytest.approx([0, 1, 0.1 * 2**0.5])
