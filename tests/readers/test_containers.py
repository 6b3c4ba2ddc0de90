"""Directories, archives and the containers of other tools."""

import gzip
import io
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
import zarr
from commands import run_command
from support import assert_same_predictions, predict_labels, replace_matrix, to_dense

import sinc

# The matrix is square, so that only a layout can tell its orientation.
COUNTS = pd.DataFrame([[1, 2, 0], [4, 5, 6], [0, 8, 9]], ["c1", "c2", "c3"], ["INS", "GCG", "SST"])
CELLS, GENES = "c1\nc2\nc3\n", "INS\nGCG\nSST\n"


def write_files(contents):
    """Write each text, or each array as MatrixMarket, to its path."""
    for name, content in contents.items():
        stream = io.BytesIO(content.encode() if isinstance(content, str) else b"")
        if not isinstance(content, str):
            scipy.io.mmwrite(stream, sp.coo_matrix(np.asarray(content)))
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(gzip.compress(stream.getvalue()) if name.endswith(".gz") else stream.getvalue())


def write_10x(directory, counts=COUNTS):
    files = {"matrix.mtx.gz": counts.T, "barcodes.tsv.gz": "\n".join(counts.index), "features.tsv.gz": GENES}
    write_files({f"{directory}/{name}": content for name, content in files.items()})


def write_10x_h5(path, counts=COUNTS):
    with h5py.File(path, "w") as file:
        for name in ("data", "indices", "indptr", "shape"):
            file[f"matrix/{name}"] = getattr(sp.csc_matrix(counts.T), name)
        file["matrix/barcodes"] = np.array(counts.index, "S")
        file["matrix/features/name"] = np.array(counts.columns, "S")


def make_anndata(counts=COUNTS):
    return ad.AnnData(sp.csr_matrix(counts), counts[[]], counts.T[[]])


def assert_counts(adata, expected=COUNTS):
    assert (list(adata.obs_names), list(adata.var_names)) == (list(expected.index), list(expected.columns))
    np.testing.assert_array_equal(to_dense(adata.X[:]), expected)


@pytest.fixture(scope="module")
def failing_formats(shared_directory):
    return shared_directory / "failing_formats"


@pytest.fixture(scope="module")
def expected_bulk(failing_formats, tmp_path_factory):
    """The counts that every file in `failing_formats` holds, and the path of a model of them."""
    directory = failing_formats / "cell_ranger_outs/filtered_feature_bc_matrix"
    var = pd.read_csv(directory / "features.tsv", sep="\t", names=["id", "symbol", "type"], index_col="symbol")
    adata = ad.AnnData(scipy.io.mmread(directory / "matrix.mtx", spmatrix=False).toarray().T, var=var[["id"]])
    adata.obs["label"] = ["a"] * 6 + ["b"] * 6
    adata.X[:6, :8] *= 3
    path = tmp_path_factory.mktemp("model") / "model.sinc"
    model = sinc.tl.train(adata, "label", method="plda", n_replicates=0)
    model.save(path)
    adata.X[:6, :8] //= 3
    return predict_labels(adata, model), path


@pytest.mark.filterwarnings("ignore::UserWarning")  # The study is very small.
@pytest.mark.parametrize(
    "name",
    [
        *("cell_ranger_outs", "kb_counts_unfiltered", "alevin_fry", "parse_DGE_filtered"),
        *("S1_RSEC_MolsPerCell_MEX.zip", "counts.zarr.zip"),
        *("gzipped.h5ad.gz", "internally_compressed.h5ad.gz", "rna_only.h5mu"),
    ],
)
def test_reported_containers_are_read(failing_formats, expected_bulk, name):
    expected, model_path = expected_bulk
    np.testing.assert_array_equal(to_dense(sinc.read_counts(failing_formats / name).X), expected.X)
    assert run_command(f"predict {failing_formats / name} --model {model_path} -o predictions.csv") == 0
    assert pd.read_csv("predictions.csv")["sinc_label"].tolist() == expected.obs["sinc_label"].tolist()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("seqc", "run_sparse_molecule_counts.mtx cannot be read. The names of its cells and genes"),
        ("counts.loom", "is a loom file, which sinc does not read. Convert it in Python: scanpy.read_loom"),
        ("cell_ranger_outs/analysis", "Found no counts"),
    ],
)
def test_reported_unreadable_inputs_raise(failing_formats, name, message):
    with pytest.raises(ValueError, match=message):
        sinc.read_counts(failing_formats / name)
    assert message in run_command(f"train {failing_formats / name} --label label -o model.sinc")


LAYOUTS = {
    "kb": {"cells_x_genes.mtx": COUNTS, "cells_x_genes.barcodes.txt": CELLS, "cells_x_genes.genes.txt": GENES},
    "kb total": {"x.total.mtx.gz": COUNTS, "x.barcodes.txt.gz": CELLS, "x.genes.txt.gz": GENES},
    "alevin": {"quants_mat.mtx.gz": COUNTS, "quants_mat_rows.txt": CELLS, "quants_mat_cols.txt": GENES},
    "alevin-fry USA": {
        "quants_mat.mtx": np.hstack([COUNTS - 2 * (COUNTS // 3), COUNTS // 3, COUNTS // 3]),
        "quants_mat_rows.txt": CELLS,
        "quants_mat_cols.txt": "".join(GENES.replace("\n", f"{suffix}\n") for suffix in ("", "-U", "-A")),
    },
    "Parse": {
        "GSM1_DGE.mtx": COUNTS,
        "GSM1_cell_metadata.csv.gz": "bc_wells,sample\nc1,a\nc2,a\nc3,b\n",
        "GSM1_all_genes.csv": "gene_id,gene_name,genome\n1,INS,hg38\n2,GCG,hg38\n3,SST,hg38\n",
    },
    "Expression Atlas": {"E-1.counts.mtx": COUNTS.T, "E-1.counts.mtx_cols": CELLS, "E-1.counts.mtx_rows": GENES},
}


@pytest.mark.parametrize("files", LAYOUTS.values(), ids=LAYOUTS)
def test_matrix_market_layouts_are_read_at_any_depth(files):
    write_files({f"run/counts/{name}": content for name, content in files.items()})
    for path in ("run", "run/counts", f"run/counts/{next(iter(files))}"):
        assert_counts(sinc.read_counts(path))
    sinc.read_counts("run").write_h5ad("cells.h5ad")


def test_transposed_matrix_market_file_is_oriented_by_its_shape():
    write_files({"x/matrix.mtx": COUNTS[:2], "x/barcodes.tsv": "c1\nc2\n", "x/features.tsv": GENES})
    assert_counts(sinc.read_counts("x"), COUNTS[:2])


@pytest.mark.parametrize(
    ("filtered", "raw"),
    [
        ("outs/filtered_feature_bc_matrix", "outs/raw_feature_bc_matrix"),
        ("outs/per_sample_outs/S1/count/sample_filtered_feature_bc_matrix", "outs/multi/count/raw_feature_bc_matrix"),
        ("Solo.out/Gene/filtered", "Solo.out/Gene/raw"),
        ("counts_filtered", "counts_unfiltered"),
    ],
)
def test_filtered_matrix_is_selected(filtered, raw):
    for directory, counts in ((filtered, COUNTS), (raw, COUNTS + 1)):
        write_10x(f"raw_data/{directory}", counts)
        write_10x_h5(f"raw_data/{directory}.h5", counts)
    write_files({"raw_data/Velocyto/filtered/spliced.mtx": COUNTS})
    assert_counts(sinc.read_counts("raw_data"))
    shutil.rmtree(f"raw_data/{raw}")
    assert_counts(sinc.read_counts("raw_data"))


def test_several_single_cell_runs_raise():
    write_10x("runs/S1/filtered_feature_bc_matrix")
    write_10x("runs/S2/outs/filtered_feature_bc_matrix")
    with pytest.raises(ValueError, match=r"several matrices, 'S1/filtered.*'S2/outs/filtered"):
        sinc.read_counts("runs")
    with pytest.raises(ValueError, match=r"matrix\.mtx\.gz is a matrix of cells.* Pass it alone"):
        sinc.read_counts(["runs/S1", "runs/S2"])


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"{n},{120000000000000 + n}\n" for n in range(80)),
        "".join(f"AAACCCAAGT{n}-1\t{n}\n" for n in range(80)),
        "Cell,Cluster\n" + "".join(f"c{n},{n % 3}\n" for n in range(80)),
        "".join(f"chr{n}\t{1000 + n}\n" for n in range(80)),
        "reads\t100\nmapped\t90\nduplicates\t5\n",
    ],
    ids=["row numbers", "barcodes", "clusters", "chromosomes", "log"],
)
def test_file_without_gene_names_is_not_a_sample(text):
    write_files({f"out/{name}/table.txt": text for name in "abc"})
    with pytest.raises(ValueError, match="Found no counts"):
        sinc.read_counts("out")
    write_files({"out/S1.txt": "INS\t5\nGCG\t0\nSST\t7\n"})
    assert sinc.read_counts("out").to_df().to_dict("index") == {"S1": {"INS": 5, "GCG": 0, "SST": 7}}


@pytest.mark.parametrize(
    ("header", "gene_count", "footer"), [("", 80, ""), ("gene\tcount\n", 5, ""), ("", 5, "__no_feature\t9\n")]
)
def test_genes_outside_the_vocabulary_are_read(header, gene_count, footer):
    text = header + "".join(f"Solyc01g{n:06}\t{n}\n" for n in range(gene_count)) + footer
    write_files({"out/S1.txt": text, "out/S2.txt": text})
    assert sinc.read_counts("out").shape == (2, gene_count)


@pytest.mark.parametrize("archive_format", ["zip", "tar", "gztar"])
def test_archive_is_read_as_its_content(archive_format):
    write_10x("cells/hg19")
    make_anndata().write_zarr("store/cells.zarr")
    write_files({f"cohort/{cell}.txt.gz": row.to_csv(sep="\t", header=False) for cell, row in COUNTS.iterrows()})
    write_files({"table/counts.csv": COUNTS.T.to_csv(), "table/__MACOSX/._counts.csv": "\0"})
    for directory in ("cells", "store", "cohort", "table"):
        archive = shutil.make_archive(directory, archive_format, directory)
        assert_counts(sinc.read_counts(archive, genes_in="rows", on_disk=True))


def test_archive_errors_name_the_archive():
    write_files({"run/a.mtx": COUNTS, "run/a.txt": CELLS})
    shutil.make_archive("run", "zip", "run")
    with pytest.raises(ValueError, match=r"^run\.zip/a\.mtx cannot be read"):
        sinc.read_counts("run.zip")
    Path("run.zip").write_bytes(Path("run.zip").read_bytes()[:99])
    with pytest.raises(ValueError, match=r"^run\.zip cannot be read as zip.* damaged"):
        sinc.read_counts("run.zip")


@pytest.mark.parametrize("name", ["cells.h5", "cells.hdf5", "cells.H5AD", "cells"])
@pytest.mark.parametrize("write", [write_10x_h5, make_anndata().write_h5ad], ids=["10x", "h5ad"])
def test_hdf5_file_is_identified_by_its_content(name, write):
    write(name)
    assert_counts(sinc.read_counts(name))
    Path("cells.h5.gz").write_bytes(gzip.compress(Path(name).read_bytes()))
    assert_counts(sinc.read_counts("cells.h5.gz"))


@pytest.mark.parametrize("on_disk", [False, True])
def test_h5mu_gives_its_rna_modality_with_the_shared_labels(on_disk):
    with h5py.File("cells.h5mu", "w") as file:
        ad.io.write_elem(file, "mod", {"prot": make_anndata(COUNTS + 1), "RNA": make_anndata()})
        ad.io.write_elem(file, "obs", pd.DataFrame({"label": list("dcba"), "prot:n": 1}, ["c4", "c3", "c2", "c1"]))
    adata = sinc.read_counts("cells.h5mu", on_disk=on_disk)
    assert_counts(adata)
    assert adata.obs.to_dict("list") == {"label": ["a", "b", "c"]}


@pytest.mark.parametrize(
    ("tables", "is_read"), [(["table", "niches"], True), (["cells"], True), (["a", "b"], False), ([], False)]
)
def test_spatialdata_store_gives_its_table_or_raises(tables, is_read):
    root = zarr.open_group("sample.zarr", mode="w", zarr_format=2, attributes={"spatialdata_attrs": {}})
    root.create_group("images")
    for index, name in enumerate(tables):
        ad.io.write_elem(root.require_group("tables"), name, make_anndata(COUNTS + index))
    if is_read:
        assert_counts(sinc.read_counts("sample.zarr"))
    else:
        with pytest.raises(ValueError, match=r"SpatialData with the tables \[.*write_h5ad"):
            sinc.read_counts("sample.zarr")


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("cells.rds", "readRDS"),
        ("cells.RDS.gz", "readRDS"),
        ("cells.RData", "load"),
        ("cells.h5Seurat", "SeuratDisk::Convert"),
        ("cells.loom.gz", "read_loom"),
        ("cells.parquet", "read_parquet"),
    ],
)
def test_unsupported_format_raises_with_its_conversion(name, code):
    Path(name).write_bytes(b"\0")
    with pytest.raises(ValueError, match=rf'which sinc does not read\. .*{code}\("{name}"'):
        sinc.read_counts(name)


@pytest.mark.parametrize(
    "read", [sinc.read_counts, lambda path: ad.read_h5ad(path, backed="r")], ids=["read_counts", "backed"]
)
def test_zstd_without_hdf5plugin_raises(small_query, small_model, monkeypatch, read):
    monkeypatch.setitem(sys.modules, "hdf5plugin", None)
    small_query.write_h5ad("cells.h5ad")
    with h5py.File("cells.h5ad", "r+") as file:
        data = file["X"].pop("data")
        options = {"chunks": data.shape, "compression": 32015, "allow_unknown_filter": True}  # This is zstd's ID.
        file["X"].create_dataset("data", data.shape, data.dtype, **options).id.write_direct_chunk((0,), b"zstd")
    with pytest.raises(ValueError, match=r"pip install hdf5plugin$"):
        predict_labels(read("cells.h5ad"), small_model)


@pytest.mark.parametrize(("attribute", "expected"), [("mod", r'mdata\["rna"\]'), ("tables", r'sdata\["table"\]')])
def test_multimodal_object_raises_with_the_expression_to_pass(small_query, small_model, attribute, expected):
    container = SimpleNamespace(**{attribute: {"cells": small_query}})
    for call in (
        lambda: sinc.tl.predict(container, small_model),
        lambda: sinc.tl.train(container, "cell_type"),
        lambda: sinc.tl.transfer(small_query, container, "cell_type"),
        lambda: sinc.tl.transfer(container, small_query, "cell_type"),
        lambda: sinc.tl.annotate(container),
        lambda: sinc.tl.cross_validate(container, "cell_type"),
        lambda: sinc.tl.learning_curve(container, "cell_type"),
        lambda: sinc.tl.check_labels(container, "cell_type"),
        lambda: sinc.tl.select_panel(container, "cell_type"),
        lambda: sinc.tl.concordance(container, small_model),
        lambda: sinc.tl.explain(container, small_model),
        lambda: sinc.tl.harmonize(container, "cell_type", batch_key="donor"),
        lambda: sinc.pp.combine({"a": container, "b": small_query}),
        lambda: sinc.tl.vote(container, "cell_type"),
        lambda: sinc.tl.proportions(container, "donor"),
        lambda: sinc.pp.size_factors(container),
        lambda: sinc.pp.filter_genes(container),
    ):
        with pytest.raises(TypeError, match=f"{expected}. It has 'cells'"):
            call()


def test_seuratdisk_file_is_written_with_its_predictions(small_query, small_model):
    small_query.raw = small_query
    small_query.write_h5ad("seurat.h5ad")
    with h5py.File("seurat.h5ad", "r+") as file:
        del file["raw/var"]
        file["raw/var/_index"] = np.array(small_query.var_names, "S")
        attributes = {"_index": "_index", "column-order": ["_index"]}
        file["raw/var"].attrs.update(attributes | {"encoding-type": "dataframe", "encoding-version": "0.1.0"})
    small_model.save("model.sinc")
    assert run_command("predict seurat.h5ad --model model.sinc -o result.h5ad") == 0
    result = ad.read_h5ad("result.h5ad")
    assert result.raw.var["features"].tolist() == small_query.var_names.tolist()
    assert_same_predictions(result, predict_labels(small_query, small_model))


def test_sheet_columns_that_conflict_with_the_index_are_written(small_query, small_model):
    small_query.obs.index = small_query.obs.index.rename("name")
    small_query.write_h5ad("cells.h5ad")
    pd.DataFrame({"cell": small_query.obs_names, "name": "x", "_index": "y"}).to_csv("sheet.csv", index=False)
    small_model.save("model.sinc")
    assert run_command("predict cells.h5ad --samples sheet.csv --model model.sinc -o result.h5ad") == 0
    assert ad.read_h5ad("result.h5ad").obs[["name", "features"]].iloc[0].tolist() == ["x", "y"]


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_lazy_csc_store_has_the_size_limit(small_query, small_model, monkeypatch, suffix):
    getattr(replace_matrix(small_query, small_query.X.tocsc()), f"write_{suffix}")(f"cells.{suffix}")
    lazy = ad.experimental.read_lazy(f"cells.{suffix}")
    monkeypatch.setattr("sinc._io.blocks._MAX_CSC_ENTRIES", small_query.X.nnz - 1)
    with pytest.raises(ValueError, match=r"by column \(CSC\).* Write it again by row \(CSR\)\.$"):
        sinc.tl.predict(lazy, small_model)
    monkeypatch.setattr("sinc._io.blocks._MAX_CSC_ENTRIES", small_query.X.nnz)
    sinc.tl.predict(lazy, small_model)
    expected = predict_labels(small_query, small_model).obs["sinc_label"]
    assert np.asarray(lazy.obs["sinc_label"]).tolist() == expected.tolist()
