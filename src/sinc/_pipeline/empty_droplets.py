"""Find the empty droplets of an unfiltered query, so that everything else is estimated from its cells."""

import numpy as np

from sinc._counts.sparse import sum_by_sample
from sinc._io.counts import CountReader
from sinc._pipeline.batches import MIN_SAMPLES, NOT_ADAPTED, Batches
from sinc._stats.folds import sample_by_class, select_even_rows, select_row_runs
from sinc._uncertainty.ambient import MIN_TESTABLE_READS, AmbientProfile, Divergences, count_reads, is_ambient_rna
from sinc._utils import Array, Sparse

_SAMPLE_SIZE = 2000
"""The maximum number of a batch's empty droplets, and of its cells, that are compared."""
_SCREEN_SIZE = 500
"""The number of rows that are searched for ambient RNA: in a batch's shallower half, then per doubling of the depth."""


def read_cell_sample(reader: CountReader, max_count: int, batch_key: str | None) -> Sparse:
    """Read at most `max_count` rows from throughout `reader`, none of them an empty droplet."""
    batches = Batches.from_obs(reader.source.adata, batch_key)
    rows = batches.select_sample_rows(0)
    is_empty = find_empty_droplets(reader, batches.indices, rows, reader.read_rows(rows))
    return reader.read_rows(batches.exclude_empty_droplets(is_empty).select_sample_rows(max_count, by_batch=False))


def find_empty_droplets(reader: CountReader, batches: Array, rows: Array, sample: Sparse) -> Array:
    """Return a mask of the empty droplets of `reader`. `batches` has each row's batch, with its own ambient RNA.

    `sample` holds the counts of `rows`. The matrix is read only if the sample of a batch looks unfiltered.
    """
    is_empty = np.zeros(len(batches), bool)
    samples = {batch: np.flatnonzero(batches[rows] == batch) for batch in np.unique(batches[rows]).tolist()}
    samples.pop(NOT_ADAPTED, None)
    totals = sum_by_sample(sample)
    unfiltered = [batch for batch, indices in samples.items() if _may_be_unfiltered(sample, indices, totals[indices])]
    if not unfiltered:
        return is_empty

    reads = np.concatenate(list(reader.iterate_results(lambda counts, _: count_reads(counts), "counting reads")))
    members = {batch: np.flatnonzero(batches == batch) for batch in unfiltered}
    profiles = {batch: _fit_profile(reader, rows, reads[rows]) for batch, rows in members.items()}
    divergences = _scan_divergences(reader, batches, {batch: fit for batch, fit in profiles.items() if fit})
    for batch, rows in members.items():
        is_testable = ~(reads[rows] < MIN_TESTABLE_READS)
        is_candidate = divergences[batch].find_empty_droplets() if batch in divergences else ~is_testable
        droplet_rows, cell_rows = rows[is_candidate & is_testable], rows[~is_candidate & is_testable]
        if _lists_all_barcodes(reads[rows]):
            is_empty[rows] = len(cell_rows) > 0
        elif min(len(droplet_rows), len(cell_rows)) >= MIN_SAMPLES:
            is_empty[rows] = is_ambient_rna(_read_sample(reader, droplet_rows), _read_sample(reader, cell_rows))
        is_empty[cell_rows] = False
    return is_empty


def _may_be_unfiltered(sample: Sparse, rows: Array, totals: Array) -> bool:
    """Return whether the `rows` of `sample`, which are one batch and have `totals`, may include many empty droplets."""
    shallow = rows[np.argsort(totals, kind="stable")[: max(len(rows) // 2, _SCREEN_SIZE)]]
    counts = sample[shallow[select_even_rows(len(shallow), _SCREEN_SIZE)]]
    return _lists_all_barcodes(totals) or AmbientProfile.fit(counts) is not None


def _lists_all_barcodes(reads: Array) -> bool:
    """Return whether most droplets have almost no `reads`, which proves that they were not filtered."""
    return bool(np.mean(reads <= MIN_TESTABLE_READS) > 0.5)


def _fit_profile(reader: CountReader, rows: Array, reads: Array) -> AmbientProfile | None:
    """Fit the ambient profile on a sample of `rows` that covers every depth in their `reads`."""
    depth_bins = np.log2(1 + np.nan_to_num(reads)).astype(int)
    sample_rows = rows[sample_by_class(depth_bins, _SCREEN_SIZE, np.random.default_rng(0))]
    return AmbientProfile.fit(reader.read_rows(sample_rows))


def _scan_divergences(
    reader: CountReader, batches: Array, profiles: dict[int, AmbientProfile]
) -> dict[int, Divergences]:
    """Test every row of `reader` whose index in `batches` has one of `profiles`, in one pass."""

    def test_block(counts: Sparse, rows: slice) -> dict[int, Divergences]:
        present = profiles.keys() & set(np.unique(batches[rows]).tolist())
        return {key: profiles[key].compute_divergences(counts[np.flatnonzero(batches[rows] == key)]) for key in present}

    blocks = list(reader.iterate_results(test_block, "testing droplets")) if profiles else []
    return {key: Divergences(*np.hstack([block[key] for block in blocks if key in block])) for key in profiles}


def _read_sample(reader: CountReader, rows: Array) -> Sparse:
    """Read a bounded sample of the ascending `rows`."""
    return reader.read_rows(rows[select_row_runs(len(rows), _SAMPLE_SIZE)])
