"""Open an AnnData in an HDF5 file or a zarr store, alone or as a part of a MuData or a SpatialData."""

import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import zarr

from sinc._counts.validation import UnreadableMatrixError, check_sparse, check_stored_matrix

_Group = h5py.Group | zarr.Group
_ANNOTATION_SLOTS = ("obs", "var", "uns", "obsm", "varm", "obsp", "varp")
_RNA_NAMES = ("rna", "gex", "gene_expression", "gene expression", "table")
"""The conventional keys of the gene counts among a MuData's modalities or a SpatialData's tables."""


def is_store(path: Path) -> bool:
    """Return whether `path` is a zarr store, or a file with the content of h5ad or h5mu, or the extension .h5ad."""
    with suppress(OSError), h5py.File(path, "r") as file:
        return "obs" in file or "mod" in file
    return path.suffix.lower() == ".h5ad" or any((path / name).exists() for name in ("obs", ".zgroup", "zarr.json"))


def read_store(path: Path, on_disk: bool) -> ad.AnnData:
    """Read and validate the AnnData at `path`. With `on_disk`, X, the layers and `raw.X` are not loaded."""
    root = zarr.open_group(path, mode="r") if path.is_dir() else h5py.File(path, "r")
    group = _select_rna_group(root)
    # This must precede loading, which turns a missing chunk into zeros and drops the entries after the last indptr.
    matrices = _open_matrices(group)
    for matrix in matrices.values():
        check_stored_matrix(matrix)
    with warnings.catch_warnings(action="ignore", category=ad.OldFormatWarning):
        # Before 0.7, anndata wrote obs as one array, with its categories in uns. Only its full readers convert that.
        if group is root and not (on_disk and isinstance(root["obs"], _Group)):
            adata = ad.read_zarr(path) if path.is_dir() else ad.read_h5ad(path)
        else:
            matrices = matrices if on_disk else {key: ad.io.read_elem(group[key]) for key in matrices}
            adata = _build_anndata(group, matrices)
    for matrix in (adata.X, *adata.layers.values(), None if adata.raw is None else adata.raw.X):
        check_sparse(matrix)
    if group is not root and "obs" in root and adata.obs_names.is_unique:
        # A MuData can have labels of its own, besides a copy of each modality's column as "<modality>:<column>".
        shared = ad.io.read_elem(root["obs"]).filter(regex="^[^:]*$")
        adata.obs = adata.obs.join(shared.rename(columns={name: f"{name}_mudata" for name in adata.obs}))
    return adata


def _select_rna_group(root: Any) -> Any:
    """Return `root` if it is an AnnData, or else its only modality or table, or the one with one of `_RNA_NAMES`."""
    parts: Any = next((root[key] for key in ("mod", "tables", "table") if key in root), None)
    if parts is None and "spatialdata_attrs" not in root.attrs:
        return root
    names = [name for name in parts or () if name.lower() in _RNA_NAMES] or list(parts or ())
    if len(names) != 1:
        problem = f"It is a MuData or SpatialData with the tables {list(parts or ())}, where one of genes is expected."
        raise UnreadableMatrixError(f'{problem} Extract that one in Python: data["name"].write_h5ad("counts.h5ad")')
    return parts[names[0]]


def _open_matrices(root: Any) -> dict[str, Any]:
    """Open X, `raw.X` and the layers of the HDF5 or zarr group `root` without reading them. Return them by key."""
    keys = ["X", "raw/X", "raw.X", *(f"layers/{name}" for name in root.get("layers", ()))]
    keys = [key for key in keys if key in root and root[key].attrs.get("encoding-type") != "null"]
    return {key: ad.io.sparse_dataset(root[key]) if isinstance(root[key], _Group) else root[key] for key in keys}


def _build_anndata(root: Any, matrices: dict[str, Any]) -> ad.AnnData:
    """Combine the `matrices`, which can be on disk, with the annotations of the group `root`.

    anndata's backed mode would load every layer, and its lazy mode needs Dask.
    """
    slots = {slot: ad.io.read_elem(root[slot]) for slot in _ANNOTATION_SLOTS if slot in root}
    slots["layers"] = {name: matrices[f"layers/{name}"] for name in root.get("layers", ())}
    if "raw/X" in matrices:
        raw = {slot: ad.io.read_elem(root["raw"][slot]) for slot in ("var", "varm") if slot in root["raw"]}
        slots["raw"] = raw | {"X": matrices["raw/X"]}
    return ad.AnnData(matrices.get("X"), **slots)
