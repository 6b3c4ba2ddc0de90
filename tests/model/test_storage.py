from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import pytest
from support import FAST_OPTIONS, assert_raises_unchanged, assert_same_predictions, predict_labels, train_fast

import sinc
from sinc._model import schema, storage


def test_save_and_load_preserve_predictions(small_query, any_model, baseline_prediction):
    if any_model.method in ("knn", "svm", "bagsvm"):
        with pytest.warns(UserWarning, match="holds the expression of training samples"):
            any_model.save("model.sinc")
    else:
        any_model.save("model.sinc")
    assert sinc.load("model.sinc").to_dict()["checksum"] == any_model.checksum
    assert_same_predictions(predict_labels(small_query, "model.sinc"), baseline_prediction, ("confidence", "novelty"))


@pytest.mark.parametrize(
    ("any_model", "file_format"),
    [*((method, "h5ad") for method in FAST_OPTIONS), ("sinc", "zarr"), ("rf", "zarr")],
    indirect=["any_model"],
)
def test_a_model_in_uns_round_trips_through_h5ad_and_zarr(
    small_reference, small_query, any_model, baseline_prediction, file_format
):
    small_reference.uns["other"] = {"model": any_model.to_dict()}
    getattr(small_reference, f"write_{file_format}")(f"trained.{file_format}")
    assert_same_predictions(
        predict_labels(small_query, getattr(ad, f"read_{file_format}")(f"trained.{file_format}")), baseline_prediction
    )


def test_a_trained_h5ad_file_loads_as_a_model(small_reference):
    model = train_fast(small_reference)
    small_reference.write_h5ad("trained.h5ad")
    assert sinc.load("trained.h5ad").checksum == model.checksum


def test_repr_lists_the_method_label_key_and_classes(small_model):
    assert "'sinc' for 'cell_type'" in repr(small_model)
    assert "4 classes: 'alpha', 'beta', 'delta', 'ductal'" in repr(small_model)


def test_each_invalid_model_file_has_a_specific_error(small_model, small_query):
    small_model.save("model.sinc")
    content = Path("model.sinc").read_bytes()
    for name in ("newer", "changed"):
        Path(name).write_bytes(content)
    Path("truncated").write_bytes(content[: len(content) // 2])
    Path("text").write_text("gene,count\n")
    small_query.write_h5ad("untrained")
    with h5py.File("newer", "r+") as file:
        file["sinc_model/format_version"][()] = 99
    with h5py.File("changed", "r+") as file:
        file["sinc_model/content/classifier/genes"][0] = 10**6
    messages = {
        "truncated": "damaged or truncated",
        "text": "another kind of file",
        "untrained": "not a sinc model",
        "newer": "newer model format 99",
        "changed": "checksum",
    }
    for name, message in messages.items():
        with assert_raises_unchanged(small_query, message):
            predict_labels(small_query, name)
    with assert_raises_unchanged(small_query, "no model file", FileNotFoundError):
        predict_labels(small_query, "absent")


@pytest.mark.parametrize("dtype", [">f4", "<i4"])
def test_a_changed_dtype_fails_the_checksum(small_model, dtype):
    small_model.save("model.sinc")
    with h5py.File("model.sinc", "r+") as file:
        layer = file["sinc_model/content/classifier/weights/layer_0"]
        ad.io.write_elem(layer, "kernel", layer["kernel"][()].view(dtype))
    with pytest.raises(ValueError, match="damaged"):
        sinc.load("model.sinc")


def test_models_of_other_tools_in_uns_are_ignored(small_reference, small_query):
    small_reference.uns |= {"pca": {"model": "arpack"}, "other": {"model": {"format": np.arange(3), "size": 2}}}
    model = train_fast(small_reference, key_added="mine")
    small_reference.write_h5ad("trained.h5ad")
    assert sinc.load("trained.h5ad").checksum == model.checksum
    assert_same_predictions(predict_labels(small_query.copy(), small_reference), predict_labels(small_query, model))


@pytest.mark.parametrize(("merge", "message"), [(None, "has none in uns"), ("same", "damaged or incomplete")])
def test_a_model_that_concat_dropped_or_merged_is_rejected(small_reference, small_query, merge, message):
    train_fast(small_reference)
    train_fast(small_query)
    with pytest.raises(ValueError, match=message):
        predict_labels(small_query, ad.concat([small_reference, small_query], uns_merge=merge))


@pytest.mark.parametrize("failure", [OSError("No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_existing_file_unchanged(small_model, monkeypatch, failure):
    def write_partially(file, *_):
        file["half"] = np.zeros(10)
        raise failure

    Path("model.sinc").write_text("old")
    monkeypatch.setattr(ad.io, "write_elem", write_partially)
    with pytest.raises(type(failure)):
        small_model.save("model.sinc")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("model.sinc", "old")]


def iterate_leaves(tree, prefix=""):
    for name, value in tree.items():
        yield from iterate_leaves(value, f"{prefix}{name}/") if isinstance(value, dict) else [(prefix + name, value)]


def assert_matches_schema(model):
    stored = dict(iterate_leaves(model.to_dict()["content"]))
    declared = {"/".join(entry.stored_path): entry for entry in schema.load_schema(model.method)}
    assert {name for name, entry in declared.items() if not entry.is_optional} <= set(stored) <= set(declared)
    # Every fitted attribute must be stored and restored.
    fitted, loaded = (
        dict(iterate_leaves({name: value for name, value in vars(instance.classifier).items() if name.endswith("_")}))
        for instance in (model, sinc.Model.from_dict(model.to_dict()))
    )
    np.testing.assert_equal(loaded, fitted)


def test_stored_content_matches_the_schema(any_model):
    assert_matches_schema(any_model)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("cart", {"normalization": "tmm", "transformation": "rlog"}),
        ("cart", {"normalization": "scran", "transformation": "voom"}),
        ("cart", {"normalization": "upper-quartile", "transformation": "quantile"}),
        ("cart", {"normalization": "poscounts", "transformation": "power"}),
        ("plda", {"normalization": "upper-quartile"}),
        ("sinc", {"hidden": (5, 4, 3)}),
    ],
)
def test_the_schema_covers_every_option(method, options):
    assert_matches_schema(train_fast(sinc.datasets.simulate(effect_sd=1), "label", method, **options))


@pytest.mark.parametrize("value", [None, np.zeros((3, 3)), np.array(["a", "b", "c", "d"], object)])
def test_a_schema_violation_is_rejected_despite_a_valid_checksum(small_model, value):
    content = small_model.to_dict()["content"]
    content["reference"]["class_sizes"] = value
    with pytest.raises(ValueError, match="reference/class_sizes is missing, or has the wrong type or shape"):
        sinc.Model.from_dict(storage.add_checksum(content))


def test_a_saved_model_keeps_its_provenance(small_reference):
    small_reference.var["gene_ids"] = [f"ENSG{index:011d}" for index in range(small_reference.n_vars)]
    small_reference.uns |= {"citation": "Baron et al. (2016)", "license": "CC BY 4.0"}
    train_fast(small_reference).save("model.sinc")
    provenance = sinc.load("model.sinc").provenance
    assert (provenance.version, provenance.n_samples, provenance.unit, provenance.species) == (
        sinc.__version__,
        160,
        "UMI counts",
        "human",
    )
    assert (provenance.citation, provenance.licence) == ("Baron et al. (2016)", "CC BY 4.0")


STORED_MODEL_PATHS = sorted(Path(__file__).parents[1].glob("models/format_*/*.sinc"))


def test_every_method_has_a_stored_model():
    assert {path.stem for path in STORED_MODEL_PATHS} == {*sinc.classifiers.METHODS, "panel"}


@pytest.mark.parametrize("path", STORED_MODEL_PATHS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_models_of_released_formats_reproduce_their_stored_predictions(path):
    answers = ad.read_h5ad(path.parent / "answers.h5ad")
    sinc.tl.predict(answers, path, key_added="actual")
    np.testing.assert_allclose(
        answers.obsm["actual_probabilities"], answers.obsm[f"{path.stem}_probabilities"], atol=1e-4
    )
    np.testing.assert_allclose(answers.obs["actual_novelty"], answers.obs[f"{path.stem}_novelty"], atol=1e-4)
    for column in ("label", "status", "candidates"):
        assert answers.obs[f"actual_{column}"].tolist() == answers.obs[f"{path.stem}_{column}"].tolist()
