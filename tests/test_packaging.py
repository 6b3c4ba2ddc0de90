"""The declarations in pyproject.toml."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_every_dependency_has_a_minimum():
    specifiers = {requirement.name: requirement.specifier for requirement in map(Requirement, PROJECT["dependencies"])}
    assert [name for name, specifier in specifiers.items() if ">=" not in str(specifier)] == []
    assert "0.2.6" not in specifiers["optax"]  # Its smooth_labels has no `where`.
    assert "3.6.0" not in specifiers["threadpoolctl"]  # It deadlocks with `preload_training_module`.


def test_each_cuda_version_has_an_extra():
    extras = PROJECT["optional-dependencies"]
    assert [Requirement(extras[name][0]).extras for name in ("cuda", "cuda13")] == [{"cuda12"}, {"cuda13"}]


def test_bundled_data_has_notices():
    notice = (ROOT / "NOTICE").read_text()
    paths = [path for suffix in ("xz", "h5ad", "toml") for path in (ROOT / "src").rglob(f"*.{suffix}")]
    assert [path for path in paths if path.relative_to(ROOT / "src").as_posix() not in notice] == []
    assert set(PROJECT["license"].split(" AND ")) == {"BSD-3-Clause", "CC-BY-4.0", "Artistic-2.0"}
    distributed = {path.name for pattern in PROJECT["license-files"] for path in ROOT.glob(pattern)}
    assert distributed == {"LICENSE", "NOTICE", "Artistic-2.0.txt"}
