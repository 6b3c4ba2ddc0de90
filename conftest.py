"""Fixtures that the tests and the examples in docstrings share."""

import os
from contextlib import suppress
from pathlib import Path

import matplotlib
import pytest

import sinc

matplotlib.use("agg")
# Without this, scikit-learn skips one of its estimator checks. SciPy reads it on import.
os.environ["SCIPY_ARRAY_API"] = "1"


@pytest.fixture(scope="session")
def shared_directory():
    """The directory with `data` and `reference`. If SINC_DATA is set, a missing file fails the test."""
    if "SINC_DATA" not in os.environ:
        pytest.skip("set SINC_DATA to the directory that holds data/ and reference/")
    return Path(os.environ["SINC_DATA"]).resolve()


@pytest.fixture(scope="session")
def _download_directory(shared_directory, tmp_path_factory):
    """The cache of one test run. Parallel workers share it, so that each table is parsed once."""
    base = tmp_path_factory.getbasetemp()
    directory = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    directory.mkdir(exist_ok=True)
    for file in [shared_directory / "data/cervical.txt", *shared_directory.glob("profiles/*/**/*.*")]:
        with suppress(FileExistsError):
            (directory / file.name).symlink_to(file)
    return directory


@pytest.fixture
def download_cache(_download_directory, monkeypatch):
    """A download cache that already holds every file that sinc can download."""
    monkeypatch.setenv("SINC_CACHE", str(_download_directory))


@pytest.fixture(scope="session")
def _train_once():
    """A replacement for `train_model` that reuses the model of an earlier call with equal input and options."""
    from sinc._pipeline.training import train_model

    models = {}

    def train_once(source, options):
        key = source.adata.obs.to_csv(), source.adata.n_vars, float(source.matrix.sum()), repr(options)
        if key not in models:
            models[key] = train_model(source, options)
        return models[key]

    return train_once


@pytest.fixture(autouse=True)
def _isolate_test(request, doctest_namespace, tmp_path, monkeypatch):
    """Run each test in an empty working directory, and close its figures afterwards."""
    import matplotlib.pyplot as plt

    if request.node.name.endswith(("_real.cervical", "_real.reference")):
        request.getfixturevalue("download_cache")
    if isinstance(request.node, pytest.DoctestItem):  # Many examples begin by training the same model.
        monkeypatch.setattr("sinc.tl._train.train_model", request.getfixturevalue("_train_once"))
    doctest_namespace["sinc"] = sinc
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


def pytest_configure():
    if "SINC_DATA" in os.environ:  # Resolve it before a test changes the working directory.
        os.environ["SINC_DATA"] = str(Path(os.environ["SINC_DATA"]).resolve())
