"""Read the matrices of Cell Ranger and of other single-cell pipelines.

scanpy's readers are not used, because importing scanpy loads scikit-learn and matplotlib, which prediction must not.
"""

import re
from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse as sp

from sinc._counts.validation import UnreadableMatrixError, check_hdf5_filters, check_indptr, check_sparse
from sinc._utils import format_names

GENE_FEATURE_TYPE = "Gene Expression"
_MATRIX_MARKET_LAYOUTS = (
    (r"(.*)matrix(.*)", "{0}barcodes{1}.tsv", "{0}features{1}.tsv", True),  # Cell Ranger, STARsolo, BD Rhapsody
    (r"(.*)matrix(.*)", "{0}barcodes{1}.tsv", "{0}genes{1}.tsv", True),  # Cell Ranger 2
    (r"(.+?)(?:\.[a-z]+)?", "{0}.barcodes.txt", "{0}.genes.txt", False),  # kb-python
    (r"(.+)", "{0}_rows.txt", "{0}_cols.txt", False),  # alevin, alevin-fry
    (r"(.*)(?:count_matrix|DGE)", "{0}cell_metadata.csv", "{0}all_genes.csv", False),  # Parse
    (r"(.+)", "{0}.mtx_cols", "{0}.mtx_rows", True),  # Single Cell Expression Atlas
)
"""A pattern of the matrix's stem, templates of the cell and the gene file, and whether the genes are the rows.

The pattern's groups, such as the sample name that GEO adds, fill the templates. Any of the files can be gzipped.
"""


def is_10x(path: Path) -> bool:
    """Return whether `path` is an HDF5 or a MatrixMarket file."""
    return path.is_file() and (path.name.lower().endswith((".h5", ".mtx", ".mtx.gz")) or h5py.is_hdf5(path))


def read_10x(path: Path) -> ad.AnnData:
    """Read the gene expression features at `path` as float32, under gene symbols that are made unique."""
    counts, barcodes, features = _read_matrix_market(path) if ".mtx" in path.suffixes[-2:] else _read_h5(path)
    if counts.shape != (len(barcodes), len(features)):
        sizes = f"{len(barcodes):,} barcodes and {len(features):,} features"
        raise ValueError(f"the matrix has {counts.shape[0]:,} cells and {counts.shape[1]:,} genes, but {sizes}")
    if "feature_types" in features:
        is_gene = (features["feature_types"] == GENE_FEATURE_TYPE).to_numpy()
        if is_gene.any() and not is_gene.all():
            counts, features = counts[:, is_gene], features[is_gene]
    features = features.set_axis(ad.utils.make_index_unique(features.index))
    return ad.AnnData(counts.astype(np.float32, copy=False), obs=barcodes, var=features)


def find_name_files(path: Path) -> tuple[Path, Path, bool] | None:
    """Return the cell file, the gene file and the orientation of the first layout that the matrix `path` has."""
    for pattern, *templates, has_gene_rows in _MATRIX_MARKET_LAYOUTS:
        if match := re.fullmatch(rf"{pattern}\.mtx(?:\.gz)?", path.name):
            files = [path.with_name(template.format(*match.groups())) for template in templates]
            cell_file, gene_file = (file if file.exists() else Path(f"{file}.gz") for file in files)
            if cell_file.exists() and gene_file.exists():
                return cell_file, gene_file, has_gene_rows
    return None


def _read_matrix_market(path: Path) -> tuple[sp.csr_matrix, pd.DataFrame, pd.DataFrame]:
    """Return the counts (cells by features), the cells and the features of the MatrixMarket file `path`."""
    if not (files := find_name_files(path)):
        remedy = "Rename it matrix.mtx, and list them, one per line, in barcodes.tsv and features.tsv in its directory."
        raise UnreadableMatrixError(f"The names of its cells and genes are missing, or in an unknown layout. {remedy}")
    options = {} if ".csv" in files[0].suffixes[-2:] else {"sep": "\t", "header": None}
    cells, genes = (pd.read_csv(file, dtype=str, keep_default_na=False, **options) for file in files[:2])
    matrix = scipy.io.mmread(path, spmatrix=False)
    # Exports from R and Python have either orientation, so the layout's is used only for a square matrix.
    has_gene_rows = files[2] if len(cells) == len(genes) else matrix.shape[0] == len(genes)
    counts, ids, size = sp.csr_matrix(matrix.T if has_gene_rows else matrix), genes.iloc[:, 0].tolist(), len(genes) // 3
    # alevin-fry's USA mode lists all genes three times. Their sum includes introns, as Cell Ranger's counts do.
    if counts.shape[1] == len(ids) and ids[size:] == [f"{name}-{status}" for status in "UA" for name in ids[:size]]:
        counts, genes = counts[:, :size] + counts[:, size:-size] + counts[:, -size:], genes[:size]
    # The columns are the ID, the symbol and, without a header, the feature type. The last two are optional.
    features = genes.rename(columns={genes.columns[0]: "gene_ids", 2: "feature_types"})
    features = features.filter(["gene_ids", "feature_types", "genome"]).set_axis(genes.iloc[:, :2].iloc[:, -1].tolist())
    return counts, cells.iloc[:, 1:].set_axis(cells.iloc[:, 0].tolist()).rename(columns=str), features


def _read_h5(path: Path) -> tuple[sp.csr_matrix, pd.DataFrame, pd.DataFrame]:
    """Return the counts (cells by features), the barcodes and the features of the Cell Ranger h5 file `path`."""
    with h5py.File(path, "r") as file:
        if "matrix" in file:
            group, symbol_key = file["matrix"], "features/name"
            # In a matrix of probes, `id` identifies the probe and `gene_id` its gene.
            id_key = "features/gene_id" if "features/gene_id" in group else "features/id"
            column_keys = {"gene_ids": id_key, "feature_types": "features/feature_type", "genome": "features/genome"}
        elif len(file) == 1:  # Cell Ranger 2 writes one group for each genome.
            (group,) = file.values()
            symbol_key, column_keys = "gene_names", {"gene_ids": "genes"}
        else:
            raise ValueError(f"it contains {format_names(file)}, where one matrix is expected")

        def read_strings(key: str) -> list[str]:
            return group[key].asstr("utf-8")[:].tolist()

        shape = tuple(group["shape"][:][::-1])  # Features by cells in CSC is cells by features in CSR.
        check_hdf5_filters(group["data"])
        indptr = group["indptr"][:]
        check_indptr(indptr, group["indices"], group["data"], shape)
        counts = check_sparse(sp.csr_matrix((group["data"][:], group["indices"][:], indptr), shape))
        columns = {name: read_strings(key) for name, key in column_keys.items() if key in group}
        return counts, pd.DataFrame(index=read_strings("barcodes")), pd.DataFrame(columns, read_strings(symbol_key))
