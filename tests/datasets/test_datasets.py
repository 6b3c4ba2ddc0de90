from importlib.resources import files

import numpy as np
import pytest

import sinc


def test_the_pancreas_is_a_small_subset_of_the_study(load_dataset):
    subset = sinc.datasets.pancreas()
    assert (subset.X != load_dataset("baron_human")[subset.obs_names, subset.var_names].X).nnz == 0
    assert len((files("sinc.datasets") / "pancreas.h5ad").read_bytes()) <= 2_000_000


def test_cervical_has_its_labels_and_pairs(download_cache, load_dataset):
    samples = sinc.datasets.cervical()
    np.testing.assert_array_equal(samples.X, load_dataset("cervical").X)
    assert samples.obs["label"].tolist() == ["normal"] * 29 + ["tumour"] * 29
    assert (samples.obs.groupby("patient", observed=True)["label"].nunique() == 2).all()


@pytest.mark.parametrize("dispersion", [0.01, 0.1, 1])
def test_the_simulation_has_the_requested_dispersion_and_differential_fraction(dispersion):
    samples = sinc.datasets.simulate(400, 1000, dispersion=dispersion)
    assert samples.var["differential"].mean() == pytest.approx(0.4, abs=0.05)
    counts, sizes = samples.X[:, ~samples.var["differential"]], samples.obs["size"].to_numpy()
    means = np.outer(sizes, counts.sum(axis=0) / sizes.sum())
    assert ((counts - means) ** 2 - means).sum() / (means**2).sum() == pytest.approx(dispersion, rel=0.1)
