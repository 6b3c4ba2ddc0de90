"""Infer the unit of expression values, and detect a query whose unit or scale differs from the reference's."""

from typing import Literal

import numpy as np

from sinc._counts import sparse
from sinc._counts.resampling import MIN_DEEP_READS_PER_GENE
from sinc._stats.folds import select_even_rows
from sinc._stats.selection import select_top_genes
from sinc._utils import Array, Sparse, format_option

Unit = Literal["UMI counts", "read counts", "TPM or FPKM", "log2 values", "log ratios", "unknown"]
"""Read counts grow with gene length. UMI counts and TPM do not, so those two are compatible."""
ARRAY_UNITS: dict[str, Unit] = {"log2": "log2 values", "log-ratio": "log ratios"}
"""The unit of each choice of the option `values` that denotes a microarray."""

_MIN_MEAN_TPM = 8
"""The minimum mean of the nonzero values of TPM. Fractional UMI counts, as after ambient RNA removal, are lower."""
_MIN_INTEGER_FRACTION = 0.2
"""The minimum fraction of integers in counts. salmon and RSEM give one for each gene whose reads map uniquely."""
_MAX_CELL_DETECTION = 0.9
"""The maximum fraction of the highly expressed genes that a single cell detects."""
_MAX_COMPARED_GENES = 5000
_MAX_COMPARED_SAMPLES = 100
"""The maximum numbers of genes and of samples from which the statistics of this module are computed."""
_TYPICAL_QUANTILE = 0.8
"""The quantile of the reference's deviations that is typical. A bias by gene length moves most samples beyond it."""
_MAX_DEVIATION_RATIO = 1.3
"""The maximum ratio of the query's deviation to the typical one, for a query that is on the reference's scale."""
_MAX_SAME_UNIT_DEVIATION_RATIO = 1.7
"""The same maximum if both have one unit, since 5% of the tumors on the reference's platform reach the lower one."""
_MIN_LEVEL_CORRELATION = 0.4
"""The minimum correlation of mean log expression with the reference. Centered values can have a small deviation."""


def infer_unit(counts: Sparse) -> Unit:
    """Infer the unit of the median sample of `counts`, from its fraction of integers and its mean nonzero value."""
    counts = _subsample_rows(counts)
    if not counts.nnz:
        return "unknown"
    n_detected = np.maximum(sparse.count_detected_genes(counts), 1)
    n_integers = sparse.sum_by_sample(sparse.replace_values(counts, counts.data % 1 == 0))
    mean = np.median(sparse.sum_by_sample(counts) / n_detected)
    if np.median(n_integers / n_detected) >= _MIN_INTEGER_FRACTION:
        return "read counts" if mean >= MIN_DEEP_READS_PER_GENE else "UMI counts"
    return "TPM or FPKM" if mean >= _MIN_MEAN_TPM else "unknown"


def are_cells(counts: Sparse, mean_fractions: Array) -> bool:
    """Return whether the samples of `counts` are single cells, given each gene's mean fraction of a sample's counts.

    A cell of any depth lacks many of the most expressed fifth of the genes, and a bulk sample lacks almost none.
    """
    genes = select_top_genes(mean_fractions, int(np.count_nonzero(mean_fractions)) // 5 + 1)
    n_detected = sparse.count_detected_genes(sparse.take_genes(_subsample_rows(counts), genes))
    return bool(n_detected.any() and np.median(n_detected[n_detected > 0]) < _MAX_CELL_DETECTION * len(genes))


def compute_typical_deviation(counts: Sparse, mean_fractions: Array) -> float:
    """Return the deviation from `mean_fractions` that most samples of the reference's `counts` do not exceed."""
    return float(np.quantile(_compute_deviations(counts, mean_fractions), _TYPICAL_QUANTILE))


def is_off_scale(counts: Sparse, unit: Unit, reference_unit: Unit, mean_fractions: Array, deviation: float) -> bool:
    """Return whether the query or the reference is from a microarray, and their genes have different baseline levels.

    `counts` and `unit` are the query's. `mean_fractions` (one per gene) and the typical `deviation` from them are the
    reference's. Log ratios have no baseline levels, so they are compatible only with log ratios.
    """
    if {unit, reference_unit}.isdisjoint(ARRAY_UNITS.values()) or not counts.nnz:
        return False
    if "log ratios" in (unit, reference_unit):
        return unit != reference_unit
    query_fractions = sparse.sum_by_gene(sparse.normalize_rows(counts)) / counts.shape[0]
    log_levels = np.log(np.array([query_fractions + 1e-9, mean_fractions])[:, mean_fractions != 0])
    if np.corrcoef(log_levels)[0, 1] < _MIN_LEVEL_CORRELATION:
        return True
    max_ratio = _MAX_SAME_UNIT_DEVIATION_RATIO if unit == reference_unit else _MAX_DEVIATION_RATIO
    return bool(np.median(_compute_deviations(counts, mean_fractions)) > max_ratio * deviation)


def check_unit(counts: Sparse, reference_unit: Unit, mean_fractions: Array, deviation: float) -> None:
    """Raise a ValueError if one of the query and the reference has read counts and the other has TPM.

    `counts` is the query's. Normalized counts are inferred to be TPM, so the query is accepted if it is within the
    reference's typical `deviation` of the reference's `mean_fractions`.
    """
    unit = infer_unit(counts)
    is_mismatch = {unit, reference_unit} == {"read counts", "TPM or FPKM"}
    if is_mismatch and np.median(_compute_deviations(counts, mean_fractions)) > deviation:
        raise ValueError(
            f"The reference holds {reference_unit} and the query {unit}. These units differ by each gene's length, "
            "which would change the predictions. Convert both to the same unit or, if both are normalized counts, "
            f"pass {format_option('values', 'counts')}."
        )


def _subsample_rows(counts: Sparse) -> Sparse:
    """Return at most `_MAX_COMPARED_SAMPLES` evenly spaced rows of `counts`."""
    return counts[select_even_rows(counts.shape[0], _MAX_COMPARED_SAMPLES)]


def _compute_deviations(counts: Sparse, mean_fractions: Array) -> Array:
    """Return, for a subsample of `counts`, the median absolute deviation of the log ratios to `mean_fractions`.

    Only the more highly expressed half of the genes is compared.
    """
    n_genes = min(_MAX_COMPARED_GENES, int(np.count_nonzero(mean_fractions) + 1) // 2)
    genes = select_top_genes(mean_fractions, n_genes)
    ratios = sparse.take_genes(_subsample_rows(counts), genes).toarray() / mean_fractions[genes]
    log_ratios = np.log(ratios + ratios.mean(axis=1, keepdims=True) / 100 + 1e-30)
    return np.median(np.abs(log_ratios - np.median(log_ratios, axis=1, keepdims=True)), axis=1)
