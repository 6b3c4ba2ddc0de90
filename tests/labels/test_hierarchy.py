import pandas as pd
import pytest

from sinc._labels.hierarchy import Hierarchy


def test_missing_empty_and_self_parents_are_ignored():
    hierarchy = Hierarchy.from_mapping({"CD4": "T", "T": "immune", "B": None, "NK": "", "immune": "immune"})
    assert hierarchy.parents == {"CD4": "T", "T": "immune"}
    assert hierarchy.get_ancestors("CD4") == ["T", "immune"]


def test_columns_are_sorted_from_fine_to_coarse_and_repeated_names_are_one_node():
    table = pd.DataFrame({"label": ["CD4", "CD8", "B", ""], "coarse": ["immune"] * 4, "fine": ["T", "T", "B", "T"]})
    hierarchy = Hierarchy.from_columns(table)
    assert hierarchy.parents == {"CD4": "T", "CD8": "T", "T": "immune", "B": "immune"}
    assert list(hierarchy.levels) == ["fine", "coarse"]
    assert hierarchy.levels["fine"] == {"CD4": "T", "CD8": "T", "T": "T", "B": "B"}


def test_a_label_with_two_parents_is_rejected():
    with pytest.raises(ValueError, match="'NKT' is under both 'T' and 'NK' in the column 'lineage'"):
        Hierarchy.from_columns(pd.DataFrame({"label": ["NKT", "NKT"], "lineage": ["T", "NK"]}))
