import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sinc._counts import sparse


@pytest.fixture
def dense():
    """Counts of 9 samples and 6 genes, in which the first and last samples are empty."""
    counts = np.random.default_rng(0).poisson(1.5, (9, 6)).astype(np.float32)
    counts[[0, -1]] = 0
    return counts


@pytest.fixture
def counts(dense):
    return sparse.to_sparse(dense)


def test_dense_input_is_converted_without_stored_zeros(dense, counts):
    assert_array_equal(counts.toarray(), dense)
    assert_array_equal(sparse.count_detected_genes(counts), np.count_nonzero(dense, axis=1))
    assert_array_equal(sparse.binarize_counts(counts).toarray(), dense > 0)


def test_row_slices_share_memory_and_stack_to_the_original(dense, counts):
    slices = [sparse.slice_rows(counts, rows) for rows in (slice(0, 4), slice(4, 9))]
    assert np.shares_memory(slices[1].data, counts.data)
    assert_array_equal(sparse.stack_rows(slices).toarray(), dense)


def test_columns_with_the_same_target_are_summed(dense, counts):
    targets = np.array([2, -1, 0, 2, 0, 3])
    actual, expected = sparse.map_columns(counts, targets, 5), dense @ (targets[:, None] == np.arange(5))
    assert_array_equal(actual.toarray(), expected)
    assert actual.nnz == np.count_nonzero(expected)


def test_drop_zeros_removes_stored_zeros_and_sums_repeated_entries():
    counts = sparse.build_csr(np.array([1, 0, 2, 5]), np.array([2, 0, 2, 2]), np.array([0, 3, 4]), 3)
    actual = sparse.drop_zeros(counts)
    assert (actual.data.tolist(), actual.indices.tolist(), actual.indptr.tolist()) == ([3, 5], [2, 2], [0, 1, 2])


def test_gene_selection_equals_dense_indexing(dense, counts):
    is_kept = np.arange(6) % 2 == 0
    assert_array_equal(sparse.mask_genes(counts, is_kept).toarray(), dense * is_kept)
    assert_array_equal(sparse.take_genes(counts, np.array([4, 0, 3])).toarray(), dense[:, [4, 0, 3]])
    assert_array_equal(sparse.reindex_genes(counts, np.array([4, -1, 4])).toarray(), dense[:, [4, 4, 4]] * [1, 0, 1])


def test_sums_equal_the_dense_ones(dense, counts):
    groups = np.arange(9) % 3
    assert_array_equal(sparse.sum_by_gene(counts), dense.sum(axis=0))
    assert_array_equal(sparse.sum_by_sample(counts), dense.sum(axis=1))
    assert_array_equal(sparse.sum_by_group(counts, groups, 4), (np.arange(4)[:, None] == groups) @ dense)


def test_sums_have_double_precision():
    assert sparse.sum_by_sample(sparse.to_sparse([[2**24, 1]])) == 2**24 + 1
    assert sparse.sum_by_gene(sparse.to_sparse([[2**24], [1]])) == 2**24 + 1


def test_copying_rows_overwrites_the_entire_buffer(dense, counts):
    buffer = np.full((3, 8), -1, np.float32)
    sparse.copy_rows_to_dense(counts, np.array([5, 0, 5]), buffer)
    assert_array_equal(buffer, np.pad(dense[[5, 0, 5]], [(0, 0), (0, 2)]))


def test_weighted_squares_equal_the_dense_ones(dense, counts):
    weights = np.linspace(-1, 2, 6)
    expected = ((dense * weights) ** 2).sum(axis=1, keepdims=True)
    assert_allclose(sparse.sum_weighted_squares(counts, weights, counts.data), expected, rtol=1e-5)
    replicates = counts.data[:, None] * [1, 2, 3]
    assert_allclose(sparse.sum_weighted_squares(counts, weights, replicates), expected * [1, 4, 9], rtol=1e-5)


def test_normalization_scales_rows_and_keeps_empty_ones():
    dense = np.array([[3.0, 0, 4], [0, 0, 0]])
    counts = sparse.to_sparse(dense)
    assert_allclose(sparse.normalize_rows(counts, 14).toarray(), 2 * dense)
    assert_allclose(sparse.normalize_l2(counts).toarray(), dense / 5, rtol=1e-6)
    assert_allclose(sparse.normalize_l2(dense), dense / 5)


def test_packing_left_aligns_the_entries_and_is_reversible():
    counts = sparse.to_sparse([[0, 5, 7], [0, 0, 0], [0, 0, 2]])
    packed = sparse.pack_rows(counts, counts.data, fill=-1)
    assert_array_equal(packed, [[5, 7], [-1, -1], [2, -1]])
    assert_array_equal(sparse.unpack_rows(counts, packed).toarray(), counts.toarray())


def test_tiles_cover_all_rows_within_the_size_limit(dense, counts, monkeypatch):
    monkeypatch.setattr(sparse, "_MAX_TILE_ENTRIES", 24)
    tiles = list(sparse.iterate_dense_tiles(counts))
    assert [len(tile) for tile in tiles] == [4, 4, 1]
    assert_array_equal(np.vstack(tiles), dense)
