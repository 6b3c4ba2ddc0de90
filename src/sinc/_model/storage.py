"""The stored form of a model: one dictionary of arrays, strings and numbers, in `uns` and on disk alike."""

import hashlib
import io
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import numpy as np

from sinc._model.migration import migrate_format_1, migrate_format_2
from sinc._utils import format_function, select_wording, write_atomically

FORMAT_NAME = "sinc-model"
FORMAT_VERSION = 3
_HDF5_GROUP = "sinc_model"


def add_checksum(content: Mapping[str, Any], version: int = FORMAT_VERSION) -> dict[str, Any]:
    """Return the stored form of `content`, with the format's name, its `version` and a checksum."""
    content = normalize_values(content)
    checksum = _compute_checksum(content, version)
    return {"format": FORMAT_NAME, "format_version": version, "checksum": checksum, "content": content}


def is_model(stored: Any) -> bool:
    """Return whether `stored` is marked as a sinc model. Other tools also use the key "model" in `uns`."""
    return isinstance(stored, Mapping) and isinstance(stored.get("format"), str) and stored["format"] == FORMAT_NAME


def verify_model(stored: Any, origin: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Check the format and the checksum of `stored`. Return its stored form, and its content in the current format.

    The stored form keeps the checksum under which earlier releases recorded the model in their results. `origin`
    names the source in error messages.
    """
    if not is_model(stored):
        raise ValueError(f"{origin} is not a sinc model. Create one with {format_function('train')}.")
    version = stored.get("format_version")
    if isinstance(version, int | np.integer) and version > FORMAT_VERSION:
        raise ValueError(
            f"{origin} has the newer model format {version}, and this sinc reads up to {FORMAT_VERSION}. Upgrade sinc."
        )
    content = normalize_values(stored.get("content", {}))
    if not isinstance(content, dict) or _compute_checksum(content, version) != stored.get("checksum"):
        raise ValueError(
            f"{origin} is damaged or incomplete: its checksum does not match. anndata.concat can do that to a model "
            "in uns. Use the original object or a saved copy, or train again."
        )
    stored = add_checksum(migrate_format_1(content), 2) if version == 1 else {**stored, "content": content}
    return stored, migrate_format_2(stored["content"]) if stored["format_version"] == 2 else content


def normalize_values(value: Any) -> Any:
    """Convert nested dictionaries to one representation, whether `value` came from HDF5, Zarr or memory."""
    if isinstance(value, Mapping):
        return {str(key): normalize_values(item) for key, item in value.items()}
    array = np.asarray(value)
    if not array.ndim:
        return array.item()
    if array.dtype.kind in "OUT":
        return array.astype(object, copy=False)
    return np.ascontiguousarray(array, array.dtype.newbyteorder("="))


def _compute_checksum(content: Mapping[str, Any], version: Any) -> str:
    digest = hashlib.sha256()
    for chunk in _serialize_value(content, include_dtypes=version != 1):
        digest.update(chunk)
    return digest.hexdigest()


def _serialize_value(value: Any, include_dtypes: bool) -> Iterator[bytes]:
    """Yield the bytes that the checksum covers: the keys in sorted order, and each array's shape, dtype and values."""
    if isinstance(value, Mapping):
        for key in sorted(value):
            yield f"<{key}>".encode()
            yield from _serialize_value(value[key], include_dtypes)
    elif isinstance(value, np.ndarray):
        yield f"{value.shape}{value.dtype.name if include_dtypes else ''}".encode()
        yield "\0".join(map(str, value.ravel())).encode() if value.dtype == object else value.tobytes()
    else:
        yield str(value).encode()


def write_model(stored: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """Write the `stored` form of a model to an HDF5 file at `path`, atomically."""
    # HDF5 can crash after a failed write, so it writes to memory, and Python reports a full disk.
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        ad.io.write_elem(file, _HDF5_GROUP, dict(stored))
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(buffer.getbuffer())


def read_model(path: str | os.PathLike[str]) -> Any:
    """Read the stored form of the model in a file from `write_model` or in an h5ad file, or None if it has none."""
    path = Path(path).expanduser()
    writer = select_wording("Model.save", "`sinc train`")
    if not path.is_file():
        raise FileNotFoundError(f"There is no model file at {path}. Check the path, or write one with {writer}.")
    if not h5py.is_hdf5(path):
        raise ValueError(f"{path} is not a sinc model but another kind of file. Write one with {writer}.")
    try:
        with h5py.File(path, "r") as file:
            groups = [_HDF5_GROUP, *(f"uns/{key}/model" for key in file.get("uns", ()))]
            candidates = [ad.io.read_elem(file[name]) for name in groups if f"{name}/format" in file]
    except Exception as error:  # The type of the exception depends on which bytes are corrupt.
        raise ValueError(f"{path} is damaged or truncated ({error}). Copy or save the model again.") from error
    models = list(filter(is_model, candidates))
    if len(models) > 1:
        remedy = select_wording("Read it with anndata, and name one with key_added", "Save the right one from Python")
        raise ValueError(f"{path} holds {len(models)} models. {remedy}.")
    return models[0] if models else None
