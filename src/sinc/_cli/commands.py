"""The commands. Each reads its files, calls one library function, and writes the result.

cyclopts derives the flags from each signature, and the help from each docstring. The library is imported on first use,
so that `--help` is fast.
"""

# The default values are frozen dataclasses, which calls can safely share.
# ruff: noqa: B008

import time
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

import sinc
from sinc._cli import flags
from sinc._cli.outputs import PREDICTION_SUFFIXES, REPORT_SUFFIXES, TABLE_SUFFIXES, check_outputs, write_outputs

_MAX_PRINTED_SAMPLES = 20
"""The number of suspected swaps, and of outliers, that `evaluate` lists."""

_HELP = """Classify single cells and bulk RNA-seq samples from raw counts.

Counts can be h5ad, zarr, 10x output, a CSV, TSV or xlsx table, or a directory with a file for each sample.

```
sinc train reference.h5ad --label cell_type -o model.sinc
sinc predict query.h5ad --model model.sinc -o predictions.csv
```"""

app = App(
    "sinc",
    help=_HELP,
    help_format="markdown",
    version=lambda: sinc.__version__,
    default_parameter=Parameter(negative=()),
)


def _build_method_options(method: str, n_genes: int | None) -> dict[str, Any]:
    """Return the options for `method`. `n_genes` is omitted if it is None, so that the method's default applies."""
    return {"method": method} | ({} if n_genes is None else {"n_genes": n_genes})


@app.command(sort_key=1)
def demo() -> None:
    """Train on one donor of the bundled pancreas data, and label the other three.

    ```
    sinc demo
    ```
    """
    cells = sinc.datasets.pancreas()
    is_reference = (cells.obs["donor"] == "human1").to_numpy()
    reference, query = cells[is_reference].copy(), cells[~is_reference].copy()
    start_time = time.perf_counter()
    model = sinc.tl.train(reference, "cell_type")
    print(f"Trained on {reference.n_obs:,} cells of one donor in {time.perf_counter() - start_time:.1f} s.")
    start_time = time.perf_counter()
    sinc.tl.predict(query, model)
    print(f"Labelled {query.n_obs:,} cells of three other donors in {time.perf_counter() - start_time:.1f} s.")
    is_correct = query.obs["sinc_label"].astype(str) == query.obs["cell_type"].astype(str)
    print(f"Accuracy:         {is_correct.mean():.1%}")
    print(f"Mean concordance: {query.obs['sinc_concordance'].mean():.3f}")


@app.command(sort_key=2)
def annotate(
    counts: Path,
    /,
    *,
    results: flags.Results,
    tissue: str | None = None,
    species: Literal["human", "mouse"] | None = None,
    markers: Path | None = None,
    batch_key: str | None = None,
    certainty: float = 0.9,
    files: flags.Files = flags.Files(),
    matrix: flags.Matrix = flags.Matrix(),
) -> None:
    """Label cells from the built-in atlas, or with marker genes.

    ```
    sinc annotate filtered_feature_bc_matrix.h5 --tissue blood -o predictions.csv
    ```

    Parameters
    ----------
    counts
        The cells to label.
    tissue
        A tissue of the atlas, such as blood or liver. By default it is inferred from the cells.
    species
        The species of the cells. By default it is inferred from the gene names.
    markers
        A table of cell types and their marker genes, to use instead of a reference.
    batch_key
        The column with batches, which are aligned separately.
    certainty
        The probability that the resolved label must reach.
    """
    check_outputs(results.list_outputs(), counts, markers, files.samples)
    adata = files.read_counts(counts)
    options: dict[str, Any] = {"species": species, "batch_key": batch_key, "certainty": certainty}
    model = sinc.tl.annotate(adata, tissue, markers=flags.read_table(markers), **options, **asdict(matrix))
    results.write(adata, model, matrix)


@app.command(sort_key=3)
def train(
    counts: list[Path],
    /,
    *,
    label: flags.Label,
    output: flags.Output,
    files: flags.Files = flags.Files(),
    method: flags.Method = "sinc",
    n_genes: flags.GeneCount = None,
    diagnosis: flags.Diagnosis = flags.Diagnosis(),
    training: flags.Training = flags.Training(),
    embedding: flags.Embedding = None,
    matrix: flags.Matrix = flags.Matrix(),
) -> None:
    """Train a model on labelled counts, and save it.

    ```
    sinc train counts.tsv --samples samples.csv --label diagnosis -o model.sinc
    ```

    Parameters
    ----------
    counts
        The labelled counts.
    output
        The model file to write.
    """
    check_outputs([(output, ())], *counts, files.samples, files.transcripts, training.hierarchy_path)
    adata = files.read_counts(counts)
    options = _build_method_options(method, n_genes) | asdict(diagnosis) | training.to_options(adata.obs.columns)
    model = sinc.tl.train(adata, label, embedding=embedding, key_added=None, **options, **asdict(matrix))
    write_outputs({output: model.save})


@app.command(sort_key=4)
def predict(
    counts: list[Path],
    /,
    *,
    model: Path,
    results: flags.Results,
    files: flags.Files = flags.Files(),
    batch_key: str | None = None,
    gene_map: flags.GeneMap = None,
    prediction: flags.Prediction = flags.Prediction(),
    matrix: flags.Matrix = flags.Matrix(),
) -> None:
    """Label samples with a saved model.

    ```
    sinc predict query.h5ad --model model.sinc -o predictions.csv --report predictions.html
    ```

    Parameters
    ----------
    counts
        The counts to label.
    model
        A model file, or an h5ad file that holds a trained model.
    batch_key
        The column with batches, such as studies, which are aligned separately.
    """
    check_outputs(results.list_outputs(), *counts, files.samples, files.transcripts, gene_map, model)
    loaded_model = sinc.load(model)
    adata = files.read_counts(counts, reference=loaded_model)
    gene_table = flags.read_table(gene_map)
    options = prediction.to_options(loaded_model.tree.node_names.tolist()) | asdict(matrix)
    sinc.tl.predict(adata, loaded_model, batch_key=batch_key, gene_map=gene_table, **options)
    results.write(adata, loaded_model, matrix, gene_table)


@app.command(sort_key=5)
def transfer(
    reference: Path,
    query: Path,
    /,
    *,
    label: flags.Label,
    results: flags.Results,
    files: flags.Files = flags.Files(),
    query_samples: Path | None = None,
    method: flags.Method = "sinc",
    n_genes: flags.GeneCount = None,
    diagnosis: flags.Diagnosis = flags.Diagnosis(),
    training: flags.Training = flags.Training(),
    embedding: flags.Embedding = None,
    gene_map: flags.GeneMap = None,
    prediction: flags.Prediction = flags.Prediction(),
    matrix: flags.Matrix = flags.Matrix(),
    query_layer: Annotated[str | None, Parameter(group="Input")] = None,
    query_values: Annotated[flags.Values | None, Parameter(group="Input")] = None,
) -> None:
    """Train a model on the genes that one query has, and label that query.

    ```
    sinc transfer atlas.h5ad panel.h5ad --label cell_type -o predictions.csv
    ```

    Parameters
    ----------
    reference
        The labelled counts.
    query
        The counts to label.
    query_samples
        A sample sheet for the query.
    query_layer
        The matrix with the query's counts, if it differs from the reference's: a layer, X or raw.
    query_values
        The scale of the query's values, if it differs from the reference's.
    """
    tables = (files.samples, query_samples, files.transcripts, gene_map, training.hierarchy_path)
    check_outputs(results.list_outputs(), reference, query, *tables)
    reference_adata = files.read_counts(reference)
    query_adata = files.read_counts(query, samples=query_samples, reference=reference_adata)
    query_matrix = replace(matrix, values=query_values or matrix.values)
    if query_layer:
        use_raw = query_layer == "raw" and "raw" not in query_adata.layers
        layer = None if query_layer == "X" or use_raw else query_layer
        query_matrix = replace(query_matrix, layer=layer, use_raw=use_raw)

    labels = [str(name) for name in reference_adata.obs[label].unique()] if label in reference_adata.obs else []
    options = _build_method_options(method, n_genes) | asdict(diagnosis)
    options |= training.to_options(reference_adata.obs.columns) | prediction.to_options(labels)
    # The library takes each matrix option as a pair: the reference's value and the query's.
    options |= {name: (value, getattr(query_matrix, name)) for name, value in asdict(matrix).items()}
    gene_table = flags.read_table(gene_map)
    model = sinc.tl.transfer(
        reference_adata, query_adata, label, gene_map=gene_table, embedding=embedding or "auto", **options
    )
    results.write(query_adata, model, query_matrix, gene_table)


@app.command(sort_key=5.5)
def deconvolve(
    counts: Path,
    /,
    *,
    output: flags.Output,
    reference: Path | None = None,
    label: str | None = None,
    model: Path | None = None,
    tissue: str | None = None,
    unit: Literal["cells", "rna"] = "cells",
    report: flags.Report = None,
    gene_map: flags.GeneMap = None,
    files: flags.Files = flags.Files(),
    reference_samples: Path | None = None,
    reference_layer: Annotated[str | None, Parameter(group="Input")] = None,
    matrix: flags.Matrix = flags.Matrix(),
) -> None:
    """Estimate the fraction of each cell type in spots or bulk samples.

    ```
    sinc deconvolve spots.h5ad --reference cells.h5ad --label cell_type -o fractions.csv
    ```

    Parameters
    ----------
    counts
        The spots or bulk samples.
    output
        A .csv or .tsv file for the fractions, or an .h5ad file for the object with its fractions.
    reference
        Labelled cells or mean profiles.
    label
        The reference's column of cell types.
    model
        A trained model, instead of a reference.
    tissue
        A tissue of the atlas, instead of a reference.
    unit
        Whether the fractions are of cells or of RNA.
    reference_samples
        A sample sheet for the reference.
    reference_layer
        The layer that holds the reference's counts. The other input options apply to the samples only.
    """
    from sinc._cli.writers import write_fractions

    if [reference, model, tissue].count(None) != 2:
        raise ValueError("Pass exactly one of --reference, --model and --tissue.")
    inputs = (counts, reference, model, gene_map, files.samples, files.transcripts, reference_samples)
    check_outputs([(output, PREDICTION_SUFFIXES), (report, REPORT_SUFFIXES)], *inputs)
    labeled = files.read_counts(reference, samples=reference_samples) if reference else model and sinc.load(model)
    adata = files.read_counts(counts, reference=labeled)
    defaults = asdict(flags.Matrix(reference_layer))
    options: dict[str, Any] = {name: (defaults[name], value) for name, value in asdict(matrix).items()}
    source: Any = tissue or labeled
    sinc.tl.deconvolve(adata, source, label, unit=unit, gene_map=flags.read_table(gene_map), **options)
    write_outputs({report: lambda path: sinc.pl.report(adata, path), output: partial(write_fractions, adata)})


@app.command(sort_key=6)
def evaluate(
    counts: list[Path],
    /,
    *,
    label: flags.Label,
    methods: flags.NameList = ("sinc",),
    n_genes: flags.NameList = (),
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    calls: Path | None = None,
    report: flags.Report = None,
    n_folds: int = 5,
    n_repeats: int = 1,
    n_permutations: int = 0,
    diagnosis: flags.Diagnosis = flags.Diagnosis(),
    files: flags.Files = flags.Files(),
    training: flags.Training = flags.Training(),
    matrix: flags.Matrix = flags.Matrix(),
) -> None:
    """Compare methods by cross-validation, and print their metrics.

    ```
    sinc evaluate counts.tsv --samples samples.csv --label diagnosis --methods all
    ```

    Parameters
    ----------
    counts
        The labelled counts.
    methods
        Names of methods, such as plda,knn, or all. Add best to estimate the error of selecting among them.
    n_genes
        Numbers of genes to try, such as 10,30,100.
    output
        A .csv or .tsv file for every metric.
    calls
        A .csv or .tsv file for each sample's held-out predictions and probabilities, and its swap and outlier flags.
    n_folds
        The number of folds.
    n_repeats
        The number of times to repeat the cross-validation with new folds.
    n_permutations
        The number of label permutations for a p-value. 99 can give a p-value of 0.01.
    """
    from sinc._cli.writers import write_out_of_fold_predictions, write_table
    from sinc._evaluation.metrics import pivot_metrics

    output_specs = [(output, TABLE_SUFFIXES), (calls, TABLE_SUFFIXES), (report, REPORT_SUFFIXES)]
    check_outputs(output_specs, *counts, files.samples, files.transcripts, training.hierarchy_path)
    adata = files.read_counts(counts)
    options = asdict(diagnosis) | training.to_options(adata.obs.columns) | asdict(matrix)
    options |= {"n_folds": n_folds, "n_repeats": n_repeats, "n_permutations": n_permutations}
    options["n_genes"] = [int(text) if text.isdecimal() else text for text in flags.split_names(n_genes)]
    metrics = sinc.tl.cross_validate(adata, label, methods=flags.split_names(methods), **options)
    writers = {output: partial(write_table, metrics), calls: partial(write_out_of_fold_predictions, adata)}
    write_outputs({report: lambda path: sinc.pl.report(adata, path), **writers})

    print(pivot_metrics(metrics).round(3).to_string(na_rep=""))
    for key, title in {"swaps": "Suspected swaps", "outliers": "Outliers"}.items():
        if len(samples := adata.uns["sinc"]["cross_validation"][key].drop(columns="row")):
            print(f"\n{title}: {len(samples):,}\n{samples.head(_MAX_PRINTED_SAMPLES).round(3).to_string()}")


@app.command(sort_key=7)
def panel(
    counts: list[Path],
    /,
    *,
    label: flags.Label,
    output: flags.Output,
    n_genes: int = 30,
    include: flags.NameList = (),
    exclude: flags.NameList = (),
    genes: Path | None = None,
    accuracy: Path | None = None,
    diagnosis: flags.Diagnosis = flags.Diagnosis(),
    files: flags.Files = flags.Files(),
    training: flags.Training = flags.Training(),
    matrix: flags.Matrix = flags.Matrix(),
) -> None:
    """Select the genes of a targeted assay, print them and their expected accuracy, and save their model.

    ```
    sinc panel counts.tsv --samples samples.csv --label diagnosis --n-genes 20 -o panel.sinc --genes genes.csv
    ```

    Parameters
    ----------
    counts
        The labelled counts of all genes.
    output
        The model file to write.
    n_genes
        The number of genes in the panel.
    include
        Genes that the panel must contain, such as ESR1,ERBB2.
    exclude
        Genes that the panel must not contain.
    genes
        A .csv or .tsv file for the genes.
    accuracy
        A .csv or .tsv file for the accuracy at each number of genes.
    """
    from sinc._cli.writers import write_table

    if training.hierarchy:
        raise ValueError("A panel is selected for one level of labels. Omit --hierarchy, and pass a level as --label.")
    output_specs = [(output, ()), (genes, TABLE_SUFFIXES), (accuracy, TABLE_SUFFIXES)]
    check_outputs(output_specs, *counts, files.samples, files.transcripts)
    options = asdict(diagnosis) | asdict(training) | asdict(matrix)
    del options["hierarchy"]
    options |= {"include": flags.split_names(include), "exclude": flags.split_names(exclude)}
    result = sinc.tl.select_panel(files.read_counts(counts), label, n_genes=n_genes, **options)
    write_genes = partial(write_table, result.genes.reset_index())
    write_accuracy = partial(write_table, result.accuracy.reset_index())
    write_outputs({output: result.model.save, genes: write_genes, accuracy: write_accuracy})
    print(result.genes.round(2).to_string(), result.accuracy.round(3).to_string(), sep="\n\n")


@app.command(sort_key=8)
def combine(
    studies: list[Path],
    /,
    *,
    output: flags.Output,
    batch_key: str = "study",
    label: str | None = None,
    max_samples: int = 30_000,
    matrix: flags.Matrix = flags.Matrix(),
) -> None:
    """Combine studies into one reference. Each study is named after its file.

    ```
    sinc combine blood.h5ad marrow.h5ad -o atlas.h5ad
    ```

    Parameters
    ----------
    studies
        The labelled counts of each study.
    output
        The .h5ad file to write.
    batch_key
        The new column with the names of the studies.
    label
        The column with the labels. Rare classes keep all their samples when a study is subsampled.
    max_samples
        The maximum number of samples to take from each study.
    """
    from sinc._cli.writers import write_h5ad

    check_outputs([(output, (".h5ad",))], *studies)
    has_unique_stems = len({path.stem for path in studies}) == len(studies)
    adatas = {path.stem if has_unique_stems else str(path): flags.Files().read_counts(path) for path in studies}
    atlas = sinc.pp.combine(adatas, batch_key=batch_key, label_key=label, max_samples=max_samples, **asdict(matrix))
    write_outputs({output: partial(write_h5ad, atlas)})


@app.command(sort_key=9)
def harmonize(
    counts: Path,
    /,
    *,
    label: flags.Label,
    output: flags.Output,
    parents: Path,
    batch_key: str = "study",
    unlabelled: str | None = None,
    matrix: flags.Matrix = flags.Matrix(),
) -> None:
    """Find which labels of several studies are the same and which are nested, and print the evidence.

    ```
    sinc harmonize atlas.h5ad --label cell_type -o harmonized.h5ad --parents parents.csv
    sinc train harmonized.h5ad --label sinc_harmonized --hierarchy parents.csv -o model.sinc
    ```

    Parameters
    ----------
    counts
        The combined studies.
    output
        The .h5ad file to write, with the column sinc_harmonized.
    parents
        The .csv or .tsv file to write, with each label's parent. It can be edited before training.
    batch_key
        The column with the names of the studies.
    unlabelled
        A placeholder, such as Unknown, that marks a sample with no label.
    """
    import pandas as pd

    from sinc._cli.writers import write_h5ad, write_table
    from sinc._io.parent_table import PARENT_TABLE_HEADER

    check_outputs([(output, (".h5ad",)), (parents, TABLE_SUFFIXES)], counts)
    adata = flags.Files().read_counts(counts)
    hierarchy = sinc.tl.harmonize(adata, label, batch_key=batch_key, unlabelled=unlabelled, **asdict(matrix))
    table = pd.DataFrame(list(hierarchy.items()), columns=PARENT_TABLE_HEADER)
    write_outputs({parents: partial(write_table, table), output: partial(write_h5ad, adata)})
    print(adata.uns["sinc"]["harmonization"].query("relation in ('same', 'within')").round(2).to_string(index=False))


@app.command(sort_key=10)
def fetch() -> None:
    """Download the whole atlas into the cache, so that annotate works without a network.

    The cache is the directory in the environment variable SINC_CACHE, or else the user's cache directory.

    ```
    SINC_CACHE=/shared/sinc sinc fetch
    ```
    """
    from sinc._atlas.pooling import fetch_atlas

    print(f"The atlas is in {fetch_atlas()}.")
