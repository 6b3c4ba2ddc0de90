import numpy as np

from sinc._stats.components import compute_principal_components


def test_components_match_the_singular_vectors_in_order():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(200, 4)) * [8, 4, 2, 1] @ rng.normal(size=(4, 80)) + rng.normal(size=(200, 80))
    centered = (values - values.mean(axis=0)).astype(np.float32)
    actual = compute_principal_components(centered, 4, 4)
    expected = np.linalg.svd(centered, full_matrices=False)[2][:4]
    np.testing.assert_allclose(np.abs(expected @ actual), np.eye(4), atol=1e-3)
    np.testing.assert_array_equal(compute_principal_components(centered, 4, 4), actual)


def test_components_are_limited_to_the_number_of_genes():
    values = np.random.default_rng(0).normal(size=(50, 3))
    components = compute_principal_components(values - values.mean(axis=0), 25, 4)
    np.testing.assert_allclose(components.T @ components, np.eye(3), atol=1e-6)
