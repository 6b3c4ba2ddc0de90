import pytest

from sinc._labels.ontology import load_ontology


@pytest.mark.parametrize("label", ["CL:0000084", "CL_0000084", "T cell", " t  CELL", "T lymphocyte"])
def test_a_term_is_found_by_id_name_or_synonym(label):
    assert load_ontology().find_term(label) == "CL:0000084"


def test_the_hierarchy_groups_labels_under_their_most_specific_common_ancestor():
    names = {"CD4": "CD4-positive, alpha-beta T cell", "T": "T cell", "B": "B cell", "liver": "hepatocyte"}
    ontology = load_ontology()
    hierarchy = ontology.build_hierarchy({label: ontology.find_term(name) for label, name in names.items()})
    assert hierarchy.parents == {"CD4": "T", "T": "lymphocyte", "B": "lymphocyte"}
