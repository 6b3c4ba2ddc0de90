"""Read one matrix of an AnnData as counts, in validated blocks of rows."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from typing import Any, TypeVar

import anndata as ad
import numpy as np
import pandas as pd

from sinc._counts.recovery import ValueScale
from sinc._counts.sparse import map_columns, stack_rows
from sinc._genes import MAX_GENES, GeneColumns, GeneMatch, GeneSet, make_width_error
from sinc._genes.gene_map import select_gene_map
from sinc._io.annotations import load_table
from sinc._io.blocks import BlockFunction, map_blocks, prepare_row_access, read_matrix_rows
from sinc._io.cells import convert_to_cells
from sinc._io.slots import ROLES, Role, Slot, check_anndata, get_numeric_matrix, list_slots
from sinc._io.values import CountDecoder, ScaleStatistics, Values, describe_scale_problem
from sinc._utils import Array, Sparse, check_choice, format_names, log, show_progress

_Result = TypeVar("_Result")
_MAX_COLUMNS = 10 * MAX_GENES
"""The maximum number of columns, including peaks. Even the names of more columns would take too long to read."""


class CountSource:
    """One matrix of an AnnData and the names of its columns. The values are read only through a `CountReader`.

    `name` is the object's role in messages: "adata", "reference", "query", or a `Role`. The other arguments are the
    options of the public functions.
    """

    def __init__(
        self,
        adata: ad.AnnData,
        layer: str | None = None,
        use_raw: bool = False,
        gene_key: str | None = None,
        values: Values = "auto",
        gene_map: Mapping[str, str] | pd.DataFrame | None = None,
        unmeasured: Collection[str] | None = None,
        name: str | Role = "adata",
    ) -> None:
        role = name if isinstance(name, Role) else ROLES[name]
        check_anndata(adata, role.expression)
        check_choice("values", values, Values)
        self.adata, self.values = adata, values
        self._gene_key, self._unmeasured = gene_key, unmeasured
        self._gene_table = None if gene_map is None or not len(gene_map) else convert_to_cells(gene_map)
        self._gene_map = None if isinstance(gene_map, pd.DataFrame) else gene_map
        self.slot = Slot(role, layer, use_raw)
        self._stored_matrix = get_numeric_matrix(adata, self.slot)
        column_count = self._stored_matrix.shape[1]
        if column_count > _MAX_COLUMNS:
            raise make_width_error(column_count)
        if not column_count:
            raise ValueError(f"{self.slot.describe()} has no genes. Check the step that selected or filtered them.")
        self.has_reported_logs = False
        self.var = load_table(adata.raw.var if use_raw else adata.var)
        self.columns = GeneColumns.from_var(self.var, gene_key, self._gene_map, unmeasured)
        if self.columns.other_features:
            log.info(f"using genes only, and excluding the feature types {format_names(self.columns.other_features)}")
        if self.columns.dates:
            log.info(f"cannot match symbols that a spreadsheet converted to dates: {format_names(self.columns.dates)}")

    @property
    def options(self) -> dict[str, Any]:
        """The arguments with which the matrix can be read again, without those that are None."""
        options = {
            "layer": self.slot.layer,
            "use_raw": self.slot.use_raw,
            "gene_key": self._gene_key,
            "values": self.values,
        }
        return {name: value for name, value in options.items() if value is not None}

    @cached_property
    def matrix(self) -> Any:
        """The stored values, in a format that is fast to read by row."""
        return prepare_row_access(self._stored_matrix)

    def orient_gene_map(self, genes: GeneSet) -> None:
        """Apply `gene_map` to `columns` in the direction that leads to the reference's `genes`, unless that is done."""
        if self._gene_table is not None:
            self._gene_map = select_gene_map(self._gene_table, GeneColumns.from_var(self.var, self._gene_key), genes)
            self.columns = GeneColumns.from_var(self.var, self._gene_key, self._gene_map, self._unmeasured)
            self._gene_table = None

    def read_as_genes(self, genes: GeneSet, model_genes: GeneSet | None = None) -> "CountReader":
        """Return a reader whose columns are `genes`. `model_genes` is the subset that a model selected, if any."""
        return CountReader(self, genes.match_columns(self.columns), model_genes=model_genes)

    def read_as_columns(self, keep_scale: bool = False) -> "CountReader":
        """Return a reader that keeps the matrix's columns, and empties those that are not usable genes."""
        usable = self.columns.is_usable
        if usable.sum() > MAX_GENES:
            raise make_width_error(usable.sum())
        match = GeneMatch(np.where(usable, np.arange(len(usable)), -1), usable, usable.astype(int))
        return CountReader(self, match, keep_scale)

    def check_can_add_layer(self, layer: str) -> None:
        """Raise a ValueError if writing `layer` would overwrite the matrix that is being read."""
        if layer == self.slot.layer:
            raise ValueError(f"The result would overwrite its input, {self.slot.expression}. Pass another key_added.")

    def get_var_indices(self) -> Array:
        """Return the matrix's column for each row of `adata.var`, or -1. The two differ only for `adata.raw`."""
        column_names, var_names = self.var.index, self.adata.var_names
        if not self.slot.use_raw or column_names.equals(var_names):
            return np.arange(len(column_names))
        unique_columns = np.flatnonzero(~column_names.duplicated())
        return np.append(unique_columns, -1)[column_names[unique_columns].get_indexer(var_names)]

    def recommend_slot(self, model_genes: GeneSet | None) -> str:
        """Return advice to use the other slot that has counts for most genes, or for most of `model_genes`, or ""."""
        gene_counts: Counter[Slot] = Counter()
        for slot in list_slots(self.adata, self.slot.role):
            if slot != self.slot and _has_counts(slot.get_matrix(self.adata)):
                var = load_table(self.adata.raw.var if slot.use_raw else self.adata.var)
                columns = GeneColumns.from_var(var, self._gene_key if self._gene_key in var else None, self._gene_map)
                is_measured = columns.is_usable if model_genes is None else model_genes.match_columns(columns).measured
                gene_counts[slot] = int(is_measured.sum())
        if not gene_counts:
            return ""
        (best, best_count), *others = gene_counts.most_common()
        advice = f" Counts are in {best.describe()}: pass {best.format_options()}."
        if smaller := [f"{slot.describe()} has {count:,}" for slot, count in others if count < best_count]:
            noun = "genes" if model_genes is None else "of the model's genes"
            advice += f" It has {best_count:,} {noun}, and {' and '.join(smaller)}."
        return advice


@dataclass(frozen=True)
class CountReader:
    """Reads the values of `source` as counts, with its columns assigned to genes by `match`."""

    source: CountSource
    match: GeneMatch
    keep_scale: bool = False
    """Whether to keep each sample's scale factor, as the functions that estimate size factors require."""
    model_genes: GeneSet | None = None
    """The genes that a model selected. After an error, they determine which other slot is recommended."""
    rescale: Callable[[Sparse, Any], Sparse] = lambda counts, rows: counts
    """Converts counts to a model's scale, given the slice or the indices of their rows."""

    def map_blocks(self, function: BlockFunction[_Result], description: str) -> Iterator[tuple[slice, _Result]]:
        """Yield each block's `rows` and `function(counts, rows)`, in order, with `description` on a progress bar.

        Any block can raise a ValueError for invalid values, so write nothing until the iterator is exhausted.
        """
        source, statistics = self.source, ScaleStatistics.from_scales([])
        with show_progress(description, source.adata.n_obs, "sample") as progress:
            for rows, block_statistics, result in self._map_decoded_blocks(function):
                statistics += block_statistics
                if self._describe_problem(statistics, source.adata.obs_names):
                    # The message about mixed scales counts the samples on each scale, which requires a full scan.
                    self._check_scales(statistics if statistics.invalid_column >= 0 else self._scan_scales())
                progress.update(rows.stop - rows.start)
                yield rows, result
        if statistics.sample_counts[ValueScale.LOGGED] and not source.has_reported_logs:
            log.info(f"{source.slot.describe()} is log-transformed: recovered the original counts")
            source.has_reported_logs = True

    def iterate_results(self, function: BlockFunction[_Result], description: str) -> Iterator[_Result]:
        """Yield the results of `map_blocks`, without the rows."""
        return (result for _, result in self.map_blocks(function, description))

    def sum_blocks(self, function: BlockFunction[Any], description: str) -> Any:
        """Add up, field by field, the named tuples that `function(counts, rows)` returns for the blocks."""
        results = self.iterate_results(function, description)
        return reduce(lambda left, right: left._make(map(add, left, right)), results)

    def scan_rows(self, rows: Array) -> Sparse:
        """Return the counts of the ascending indices `rows`, after validating every row of the matrix."""

        def select_rows(counts: Sparse, block: slice) -> Sparse:
            start, stop = np.searchsorted(rows, [block.start, block.stop])
            return counts if stop - start == counts.shape[0] else counts[rows[start:stop] - block.start]

        return stack_rows(list(self.iterate_results(select_rows, "reading")))

    def read_rows(self, rows: Array) -> Sparse:
        """Return the counts of the ascending indices `rows`. Other rows are read only if these look invalid."""
        counts, statistics = self._decoder(read_matrix_rows(self.source.matrix, rows), 0)
        if self._describe_problem(statistics, rows):
            # Whether these rows are a problem, and the message for it, depend on all of the samples.
            self._check_scales(self._scan_scales())
        return self.rescale(map_columns(counts, self.match.targets, len(self.match.measured)), rows)

    def map_to_var(self, values: Array, missing: Any) -> Array:
        """Reorder `values`, one per gene of this reader, to the rows of `adata.var`. Other rows get `missing`."""
        column_values = np.append(values, missing)[self.match.targets]
        return np.append(column_values, missing)[self.source.get_var_indices()]

    @cached_property
    def _decoder(self) -> CountDecoder:
        source, record = self.source, self.source.adata.uns.get("log1p")  # scanpy records the base of its log here.
        log_base = float((record.get("base") if isinstance(record, Mapping) else None) or np.e)
        return CountDecoder(source.columns.is_usable, self.match.targets >= 0, source.values, log_base, self.keep_scale)

    def _map_decoded_blocks(self, function: BlockFunction[Any]) -> Iterator[tuple[slice, ScaleStatistics, Any]]:
        """Yield each block's rows, statistics and `function(counts, rows)`, or None if it has an invalid value."""
        # Dask sends `process_block` to its workers, so it must not refer to `self`, which holds the AnnData.
        decode, match, rescale = self._decoder, self.match, self.rescale

        def process_block(block: Sparse, rows: slice) -> tuple[slice, ScaleStatistics, Any]:
            counts, statistics = decode(block, rows.start)
            if counts is None:
                return rows, statistics, None
            counts = rescale(map_columns(counts, match.targets, len(match.measured)), rows)
            return rows, statistics, function(counts, rows)

        return map_blocks(self.source.matrix, process_block)

    def _scan_scales(self) -> ScaleStatistics:
        """Read the entire matrix, and return the statistics of all samples."""
        return reduce(add, (statistics for _, statistics, _ in self._map_decoded_blocks(lambda *_: None)))

    def _describe_problem(self, statistics: ScaleStatistics, sample_names: Any) -> str | None:
        return describe_scale_problem(statistics, self.source.slot.describe(), sample_names, self.source.columns)

    def _check_scales(self, statistics: ScaleStatistics) -> None:
        """Raise a ValueError, which recommends a slot with counts, if `statistics` show unusable values."""
        if problem := self._describe_problem(statistics, self.source.adata.obs_names):
            raise ValueError(problem + self.source.recommend_slot(self.model_genes))


def _has_counts(matrix: Any) -> bool:
    """Return whether over 80% of the first 50 rows of `matrix` are verified as counts or as their logs."""
    if matrix.dtype.kind not in "biuf" or isinstance(matrix, ad.abc.CSCDataset):
        return False
    block = read_matrix_rows(prepare_row_access(matrix), np.arange(min(50, matrix.shape[0])))
    all_columns = np.ones(block.shape[1], bool)
    _, statistics = CountDecoder(all_columns, all_columns, "auto", np.e, False)(block, 0)
    return bool(statistics.sample_counts[[ValueScale.COUNTS, ValueScale.LOGGED]].sum() > 0.8 * block.shape[0])


def split_pairs(**options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the `options` of the reference's matrix and of the query's. Each is one value for both, or a pair."""
    pairs = {name: value if isinstance(value, tuple | list) else (value, value) for name, value in options.items()}
    for name, pair in pairs.items():
        if len(pair) != 2:
            raise ValueError(f"{name} must be one value, or a pair for the reference and the query; got {pair!r}.")
    return {name: pair[0] for name, pair in pairs.items()}, {name: pair[1] for name, pair in pairs.items()}
