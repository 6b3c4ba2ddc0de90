import numpy as np
import pytest

from sinc._counts.products import multiply_replicates, multiply_sparse
from sinc._counts.sparse import replace_values, to_sparse


@pytest.fixture
def counts():
    """Rows with 0 to 11 entries, which covers every remainder of the loop over four entries at a time."""
    rng = np.random.default_rng(0)
    return to_sparse(rng.permuted(np.tril(rng.integers(1, 20, (12, 15)), -1), axis=1))


@pytest.mark.parametrize("column_count", [1, 7, 64])
def test_the_sparse_product_equals_the_dense_one(counts, column_count):
    weights = np.random.default_rng(1).normal(size=(column_count, 15)).T
    np.testing.assert_allclose(multiply_sparse(counts, weights), counts.toarray() @ weights, atol=1e-4)


@pytest.mark.parametrize("replicate_count", [1, 3])
def test_each_replicates_product_equals_the_dense_one(counts, replicate_count):
    rng = np.random.default_rng(1)
    values, weights = rng.random((counts.nnz, replicate_count)), rng.normal(size=(15, 7))
    expected = np.stack([replace_values(counts, column).toarray() @ weights for column in values.T], axis=1)
    np.testing.assert_allclose(multiply_replicates(counts, values, weights), expected, atol=1e-5)


def test_a_matrix_without_rows_has_an_empty_product(counts):
    assert multiply_sparse(counts[:0], np.ones((15, 7))).shape == (0, 7)
    assert multiply_replicates(counts[:0], np.ones((0, 3)), np.ones((15, 7))).shape == (0, 3, 7)


def test_weights_with_the_wrong_number_of_genes_are_rejected(counts):
    with pytest.raises(ValueError, match="weights has 14 rows, but counts has 15 genes"):
        multiply_sparse(counts, np.ones((14, 7)))
