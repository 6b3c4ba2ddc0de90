"""The flags that several commands share. cyclopts turns each field of a dataclass into a flag."""

from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import sinc
from sinc._cli.outputs import PREDICTION_SUFFIXES, REPORT_SUFFIXES, OutputSpec, write_outputs

Values = Literal["auto", "counts", "linear", "log1p", "log2p", "log2", "log-ratio"]
Output = Annotated[Path, Parameter(alias="-o")]
Label = Annotated[str, Parameter(help="The column of obs, or of the sample sheet, with the labels.")]
Method = Annotated[
    str, Parameter(help="sinc, sinc-paper, knn, svm, bagsvm, cart, rf, plda, nblda, tsp, ktsp, elastic-net or best.")
]
GeneMap = Annotated[Path | None, Parameter(help="A table of the query's genes, and the reference's name for each.")]
Report = Annotated[Path | None, Parameter(help="An .html file for a report.")]
Embedding = Annotated[str | None, Parameter(help="The key in obsm of an embedding, such as X_umap, to place cells in.")]
GeneCount = Annotated[int | None, Parameter(help="The number of genes that the method selects.")]
NameList = Annotated[tuple[str, ...], Parameter(consume_multiple=True)]
"""A list whose items are separated by spaces or commas. `split_names` splits it at the commas."""


def split_names(arguments: Iterable[str], known_names: Collection[str] = ()) -> list[str]:
    """Split each of `arguments` at its commas, unless it is in `known_names`, as the label "CD4+, naive" can be."""
    parts = (part for text in arguments for part in ([text] if text in known_names else text.split(",")))
    return [part.strip() for part in parts if part.strip()]


def read_table(path: Path | None) -> Any:
    """Return the cells of the table at `path`, whose columns the library identifies. Without a `path`, return None."""
    from sinc._readers.raw_table import read_text_cells

    return None if path is None else read_text_cells(path)


@Parameter(name="*", group="Input")
@dataclass(frozen=True)
class Files:
    """The options of `sinc.read_counts`.

    Parameters
    ----------
    samples
        A sample sheet, which is joined to the counts by sample name.
    genes_in
        The axis of a table that holds the genes, if neither the sample sheet nor the model determines it.
    transcripts
        A transcript-to-gene table, for files that count transcripts.
    """

    samples: Path | None = None
    genes_in: Literal["rows", "columns"] | None = None
    transcripts: Path | None = None

    def read_counts(self, paths: Path | list[Path], **overrides: Any) -> Any:
        """Read `paths` as an AnnData whose matrices stay on disk. `overrides` are options of `sinc.read_counts`."""
        return sinc.read_counts(paths, on_disk=True, **asdict(self) | overrides)


@Parameter(name="*", group="Input")
@dataclass(frozen=True)
class Matrix:
    """The options that select and decode the count matrix of an AnnData.

    Parameters
    ----------
    layer
        The layer that holds the counts.
    use_raw
        Read the counts from raw.
    gene_key
        The column of var with the gene names.
    values
        The scale of the values, if it cannot be detected.
    """

    layer: str | None = None
    use_raw: bool = False
    gene_key: str | None = None
    values: Values = "auto"


@Parameter(name="*", group="Training")
@dataclass(frozen=True)
class Training:
    """The options that define the training set.

    Parameters
    ----------
    hierarchy
        The label hierarchy: columns of coarser labels, a table of children and parents, or ontology.
    unlabelled
        A placeholder, such as Unknown, that marks a sample with no label.
    batch_key
        The column with technical batches to train across.
    group_key
        The column with groups, such as patients, whose samples are held out together. An empty name disables groups.
    max_samples
        The maximum number of samples to train on.
    rng
        The random seed.
    """

    hierarchy: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None
    unlabelled: str | None = None
    batch_key: str | None = None
    group_key: str | None = None
    max_samples: int = 30_000
    rng: int = 0

    @property
    def hierarchy_path(self) -> Path | None:
        """The file that `--hierarchy` names, or None if it names columns or the ontology."""
        path = Path(self.hierarchy[0]) if self.hierarchy else Path()
        return path if path.suffix.lower() in (".csv", ".tsv", ".txt", ".xlsx") else None

    def to_options(self, obs_columns: Collection[str]) -> dict[str, Any]:
        """Return the library's keyword arguments. A name in `obs_columns` is not split at its commas."""
        if self.hierarchy_path:
            return asdict(self) | {"hierarchy": read_table(self.hierarchy_path)}
        level_keys = self.hierarchy and split_names(self.hierarchy, obs_columns)
        return asdict(self) | {"hierarchy": "ontology" if self.hierarchy == ["ontology"] else level_keys}


@Parameter(name="*", group="Prediction")
@dataclass(frozen=True)
class Prediction:
    """The options of `sinc.tl.predict`.

    Parameters
    ----------
    adapt
        Align the query with the reference, or keep each prediction independent. By default a shifted query is aligned.
    classes
        The only classes that can occur in the query.
    certainty
        The probability that the resolved label must reach.
    coverage
        The fraction of candidate sets that should contain the true class.
    n_replicates
        The number of perturbed copies of each sample that give its concordance. 0 skips the concordance.
    """

    adapt: Annotated[bool | None, Parameter(negative="--no-adapt")] = None
    classes: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None
    certainty: float = 0.9
    coverage: float = 0.9
    n_replicates: int = 20

    def to_options(self, labels: Collection[str]) -> dict[str, Any]:
        """Return the library's keyword arguments. A class in `labels` is not split at its commas."""
        classes = self.classes and split_names(self.classes, labels)
        return asdict(self) | {"adapt": "auto" if self.adapt is None else self.adapt, "classes": classes}


@Parameter(name="*", group="Diagnostic test")
@dataclass(frozen=True)
class Diagnosis:
    """The positive class of a diagnostic test, and the target for its threshold.

    Parameters
    ----------
    positive
        The class that counts as positive.
    sensitivity
        A target sensitivity, such as 0.95. The threshold for the positive class is chosen to meet it.
    specificity
        A target specificity, instead of a sensitivity.
    """

    positive: str | None = None
    sensitivity: float | None = None
    specificity: float | None = None


@Parameter(name="*", group="Output")
@dataclass(frozen=True, kw_only=True)
class Results:
    """The output files of a command that predicts labels.

    Parameters
    ----------
    output
        A .csv or .tsv file for the predictions, or an .h5ad file for the object with its predictions.
    report
        An .html file for a report.
    report_on
        The name of the one sample that the report describes. By default it describes all samples.
    probabilities
        Add a column for each class's probability to a table of predictions.
    cluster_key
        A column with clusters, each of which gets a label and a verdict.
    """

    output: Output
    report: Path | None = None
    report_on: str | None = None
    probabilities: Annotated[bool, Parameter(negative="--no-probabilities")] = True
    cluster_key: str | None = None

    def list_outputs(self) -> list[OutputSpec]:
        """Return the files to write, with their allowed suffixes, after checking that the flags are consistent."""
        if self.report_on is not None and not self.report:
            raise ValueError(f"--report-on {self.report_on} needs a file for the report. Pass one with --report.")
        return [(self.output, PREDICTION_SUFFIXES), (self.report, REPORT_SUFFIXES)]

    def write(self, adata: Any, model: Any, matrix: Matrix, gene_map: Any = None) -> None:
        """Write the predictions that `model` made for `adata`, after a vote in each cluster if one was requested.

        `matrix` and `gene_map` are the options of that prediction. The vote and a report on one sample need them to
        read the counts again.
        """
        from sinc._cli.writers import write_predictions

        if self.cluster_key:
            sinc.tl.vote(adata, self.cluster_key, **asdict(matrix))
        sample = 0 if self.report_on is None and adata.n_obs == 1 else self.report_on
        options = {} if sample is None else {"sample": sample, "model": model, "gene_map": gene_map, **asdict(matrix)}
        write_output = partial(write_predictions, adata, with_probabilities=self.probabilities)
        # The lambda delays the import of matplotlib until a report is written.
        write_outputs({self.report: lambda path: sinc.pl.report(adata, path, **options), self.output: write_output})
