"""Convert a block of stored values to counts, and describe why values cannot be converted."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from sinc._adaptation.units import ARRAY_UNITS
from sinc._counts.recovery import MAX_LOG_VALUE, ValueScale, recover_counts
from sinc._counts.sparse import mask_genes, replace_values, scale_rows, to_sparse
from sinc._genes import GeneColumns
from sinc._utils import Array, Sparse, format_option, select_wording

Values = Literal["auto", "counts", "linear", "log1p", "log2p", "log2", "log-ratio"]
_UNVERIFIED_SCALES = sorted(set(ValueScale) - {ValueScale.UNDECIDED, ValueScale.COUNTS, ValueScale.LOGGED})


@dataclass(frozen=True)
class ScaleStatistics:
    """The number of samples with each `ValueScale`, and the first row that has it. Adding two merges them."""

    sample_counts: Array
    first_rows: Array
    invalid_column: int
    """The column of a value that is negative, not finite or too large, or -1 if there is none."""

    @classmethod
    def from_scales(cls, scales: Any, start: int = 0, invalid_column: int = -1) -> "ScaleStatistics":
        """Summarize the `scales` of consecutive samples, the first of which is in the row `start`."""
        scales, first_rows = np.asarray(scales, int), np.full(len(ValueScale), np.iinfo(np.int64).max)
        np.minimum.at(first_rows, scales, start + np.arange(len(scales)))
        return cls(np.bincount(scales, minlength=len(ValueScale)), first_rows, invalid_column)

    def __add__(self, other: "ScaleStatistics") -> "ScaleStatistics":
        first_rows = np.minimum(self.first_rows, other.first_rows)
        invalid_column = max(self.invalid_column, other.invalid_column)
        return ScaleStatistics(self.sample_counts + other.sample_counts, first_rows, invalid_column)


@dataclass(frozen=True)
class CountDecoder:
    """Converts blocks of stored values to counts. It holds no AnnData, so it can be sent to another process."""

    is_usable: Array
    """For each column, whether it is a gene. All genes help to verify a sample's scale."""
    is_required: Array
    """For each column, whether its counts are needed. If the scale is not verified, only these columns are decoded."""
    values: Values
    log_base: float
    """The base of the logarithm for "log1p", and the first base that "auto" tries."""
    keep_scale: bool
    """Whether to keep each sample's scale factor, and only invert a logarithm."""

    def __call__(self, block: Sparse, start: int) -> tuple[Sparse | None, ScaleStatistics]:
        """Return the counts of a `block` that begins at the row `start`, or None if invalid, and its statistics."""
        counts, statistics = self._decode_columns(block, self.is_usable, start)
        if statistics.sample_counts[_UNVERIFIED_SCALES].any() and (self.is_usable & ~self.is_required).any():
            return self._decode_columns(block, self.is_required, start)
        return counts, statistics

    def _decode_columns(self, block: Sparse, is_kept: Array, start: int) -> tuple[Sparse | None, ScaleStatistics]:
        """Decode the columns of `block` for which `is_kept` is True, and empty the others."""
        block = block if is_kept.all() else mask_genes(block, is_kept)
        is_array, is_logged = self.values in ARRAY_UNITS, self.values in ("log1p", "log2p")
        checked = replace_values(block, np.abs(block.data)) if is_array else block  # A microarray's logs are signed.
        limit = MAX_LOG_VALUE if is_array or is_logged else np.inf
        if checked.nnz and not 0 <= checked.data.min() <= checked.data.max() < limit:
            return None, _locate_invalid_value(checked, start)
        if is_array:
            # Here 0 is an ordinary value. The base of log ratios has no effect, because each gene is rescaled later.
            return to_sparse(np.exp2(block.toarray()) * is_kept), ScaleStatistics.from_scales([])
        if is_logged:
            log_base = 2 if self.values == "log2p" else self.log_base
            block = replace_values(block, np.expm1(block.data.astype(np.float64) * np.log(log_base)))

        log_bases = list(dict.fromkeys([self.log_base, np.e, 2, 10])) if self.values == "auto" else []
        counts, scales, units = recover_counts(block, log_bases)
        if self.keep_scale:
            counts = scale_rows(counts, units) if (scales == ValueScale.LOGGED).any() else block
        elif self.values == "counts":
            counts = replace_values(counts, np.rint(counts.data))
        return counts, ScaleStatistics.from_scales(scales if self.values == "auto" else [], start)


def _locate_invalid_value(block: Sparse, start: int) -> ScaleStatistics:
    """Return statistics with the first value of `block` that is not finite, or else negative, or else too large."""
    scales = (ValueScale.NOT_FINITE, ValueScale.NEGATIVE, ValueScale.TOO_LARGE_FOR_LOGS)
    reason, entry = np.argwhere([~np.isfinite(block.data), block.data < 0, block.data >= MAX_LOG_VALUE])[0]
    row = int(np.searchsorted(block.indptr, entry, side="right")) - 1
    return ScaleStatistics.from_scales([scales[reason]], start + row, int(block.indices[entry]))


def describe_scale_problem(
    statistics: ScaleStatistics, slot_name: str, sample_names: Any, columns: GeneColumns
) -> str | None:
    """Return the error message for a matrix whose samples so far have these `statistics`, or None if they are usable.

    `slot_name`, `sample_names` and `columns` are the names of the matrix, of all its rows and of its columns.
    """

    def describe_first(*scales: ValueScale) -> str:
        row = statistics.first_rows[list(scales)].min()
        return f"sample {str(sample_names[row])!r} (row {row})"

    counts, format_values = statistics.sample_counts, partial(format_option, "values")
    if counts[ValueScale.NOT_FINITE]:
        return (
            f"{slot_name} has NaN or infinity, first in {describe_first(ValueScale.NOT_FINITE)} at the gene "
            f"{columns.names[statistics.invalid_column]!r}. Remove those samples or genes, or store counts there."
        )
    if counts[ValueScale.NEGATIVE]:
        return (
            f"{slot_name} has negative values, first in {describe_first(ValueScale.NEGATIVE)}, so it looks scaled or "
            f"regressed. Pass raw counts or, for a microarray, {format_values('log-ratio')} or {format_values('log2')}."
        )
    if counts[ValueScale.TOO_LARGE_FOR_LOGS]:
        sample = describe_first(ValueScale.TOO_LARGE_FOR_LOGS)
        option = select_wording("the parameter values", "--values")
        return f"{slot_name} has a value too large to be a logarithm in {sample}. Leave {option} out."
    logged, linear = [ValueScale.LOGGED, ValueScale.LIKELY_LOGGED], [ValueScale.COUNTS, ValueScale.LINEAR]
    # The fractional counts of shallow cells resemble logs, so such samples count as logged only if they are a majority.
    is_mostly_logged = counts[ValueScale.POSSIBLY_LOGGED] > len(sample_names) / 2
    (logged if is_mostly_logged else linear).append(ValueScale.POSSIBLY_LOGGED)
    has_unverified_logs = counts[ValueScale.LIKELY_LOGGED] or is_mostly_logged
    if counts[logged].any() and counts[[ValueScale.COUNTS] if has_unverified_logs else linear].any():
        return (
            f"{slot_name} mixes scales: {counts[logged].sum():,} samples are logged, such as "
            f"{describe_first(*logged)}, and {counts[linear].sum():,} are not, such as {describe_first(*linear)}. "
            f"Store all on one scale. If they are, pass {format_values('log1p')} or {format_values('linear')}."
        )
    if has_unverified_logs:
        scale = ValueScale.LIKELY_LOGGED if counts[ValueScale.LIKELY_LOGGED] else ValueScale.POSSIBLY_LOGGED
        return (
            f"{slot_name} looks logged in {describe_first(scale)}, but the original counts cannot be recovered. Pass "
            f"{format_values('log1p')} for log(1 + x), {format_values('log2p')} for log2(1 + x), "
            f"{format_values('log2')} for a microarray, or {format_values('linear')} if it is not logged. If only some "
            "samples are logged, store them all on one scale."
        )
    return None
