import numpy as np
import pytest
from support import predict_labels

import sinc

pytestmark = pytest.mark.filterwarnings("ignore:The query is far")


@pytest.fixture(scope="module")
def lung_tumors(load_dataset):
    return load_dataset("tcga_luad")[:60].copy()


@pytest.mark.parametrize("options", [{}, {"adapt": False}], ids=str)
def test_lung_tumors_are_novel_under_a_breast_model(breast_model, lung_tumors, options):
    statuses = predict_labels(lung_tumors.copy(), breast_model, **options).obs["sinc_status"]
    assert (statuses == "novel").mean() > 0.85
    assert "ok" not in set(statuses)


def test_one_lung_tumor_is_as_novel_as_in_its_cohort(breast_model, lung_tumors):
    alone = predict_labels(lung_tumors[:1].copy(), breast_model).obs
    cohort = predict_labels(lung_tumors[:10].copy(), breast_model, adapt=False).obs
    assert alone["sinc_status"].item() == "novel"
    assert alone["sinc_novelty"].item() == pytest.approx(cohort["sinc_novelty"].iloc[0], abs=0.01)


def test_a_saved_model_separates_held_out_tumors_from_kidney_tumors(load_dataset):
    breast_tumors, is_held_out = load_dataset("brca_tcga"), np.arange(100) % 3 == 0
    sinc.tl.train(breast_tumors[~is_held_out].copy(), "label", method="plda").save("breast.sinc")
    held_out = predict_labels(breast_tumors[is_held_out].copy(), "breast.sinc")
    kidney_tumors = predict_labels(load_dataset("tcga_kirc_kirp"), "breast.sinc", adapt=False)
    assert (held_out.obs["sinc_status"] == "novel").mean() < 0.07
    assert (kidney_tumors.obs["sinc_status"] == "novel").mean() > 0.7  # With all 100 breast tumors, it is 0.9.
