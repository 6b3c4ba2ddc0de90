import pytest
from support import assert_raises_unchanged

import sinc
from sinc._io.slots import ROLES, Slot
from sinc._utils import use_command_line_wording


@pytest.mark.parametrize(
    ("role", "options", "python_text", "shell_text"),
    [
        ("adata", {"layer": "counts"}, 'layer="counts"', "--layer counts"),
        ("adata", {"use_raw": True}, "use_raw=True", "--use-raw"),
        ("adata", {}, "neither layer nor use_raw for it", "neither --layer nor --use-raw for it"),
        ("reference", {"layer": "counts"}, 'layer=("counts", None)', "--layer counts --query-layer X"),
        ("reference", {"use_raw": True}, "use_raw=(True, False)", "--use-raw --query-layer X"),
        ("query", {"layer": "counts"}, 'layer=(None, "counts")', "--query-layer counts"),
        ("query", {"use_raw": True}, "use_raw=(False, True)", "--query-layer raw"),
        ("query", {}, "neither layer nor use_raw for it", "--query-layer X"),
    ],
)
def test_options_are_formatted_for_the_role_and_the_interface(role, options, python_text, shell_text):
    slot = Slot(ROLES[role], **options)
    assert slot.format_options() == python_text
    with use_command_line_wording():
        assert slot.format_options() == shell_text


def test_the_description_depends_on_the_interface_and_the_expression_does_not():
    slot = Slot(ROLES["adata"], "counts")
    assert slot.describe() == 'adata.layers["counts"]'
    with use_command_line_wording():
        assert (slot.describe(), slot.expression) == ('the layer "counts" of the input', 'adata.layers["counts"]')


def test_a_study_named_query_gets_no_advice_for_transfer(small_query):
    small_query.layers["counts"] = small_query.X
    with assert_raises_unchanged(small_query, r"studies\['query'\]\.raw does not exist.*pass layer=\"counts\""):
        sinc.pp.combine({"query": small_query}, use_raw=True)
