import pytest

import sinc


def test_each_node_is_drawn_at_the_mean_row_of_its_leaves():
    ax = sinc.pl.hierarchy({"CD4 T": "T cell", "B": "lymphocyte", "CD8 T": "T cell", "T cell": "lymphocyte"})
    x, y = ({text.get_text(): text.get_position()[axis] for text in ax.texts if text.get_text()} for axis in (0, 1))
    assert y == {"CD4 T": 0, "CD8 T": 1, "B": 2, "T cell": 0.5, "lymphocyte": 1}
    assert x["lymphocyte"] < x["T cell"] < x["CD4 T"] == x["CD8 T"] == x["B"]


def test_each_class_of_a_model_shows_its_size_and_accuracy(small_model):
    texts = [text.get_text() for text in sinc.pl.hierarchy(small_model).texts]
    accuracies = small_model.accuracy["accuracy"]
    expected = {label: f"n = 40, {accuracy:.0%} correct" for label, accuracy in accuracies.items()}
    assert dict(zip(texts[::2], texts[1::2], strict=True)) == expected


def test_an_empty_mapping_is_an_error():
    with pytest.raises(ValueError, match="no tree"):
        sinc.pl.hierarchy({})
