"""Write the augmented counts that the default network is trained on."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp
from anndata import AnnData

from sinc._counts.recovery import find_integer_rows
from sinc._counts.sparse import drop_zeros, reindex_genes, stack_rows
from sinc._io.counts import CountSource
from sinc._io.updates import AnnDataUpdate, make_writable_keys
from sinc._io.values import Values
from sinc._nn.augmentation import SequencingAugmentation, augment_sparse_counts
from sinc._stats.folds import select_row_runs
from sinc._stats.summary import estimate_variance_in_blocks, summarize_counts
from sinc._utils import Seed, Sparse, check_choice, fill_docstring
from sinc.classifiers._sinc.recipe import AugmentationName, select_recipe

_RECIPE_SAMPLE_SIZE = 1000
"""The number of samples that are read to select the recipe for deep or for shallow data."""


@fill_docstring
def augment(
    adata: AnnData,
    *,
    kinds: Sequence[AugmentationName] = ("depth", "noise", "trend", "panel"),
    key_added: str = "sinc",
    rng: Seed = 0,
    layer: str | None = None,
    use_raw: bool = False,
    gene_key: str | None = None,
    values: Values = "auto",
) -> None:
    """Draw one augmented copy of each sample, as training does, and write it to the sparse layer `sinc_augmented`.

    Parameters
    ----------
    adata
        Samples with raw counts.
    kinds
        The perturbations to apply: any of "depth" (binomial thinning), "noise" (a random gain for each gene), "trend"
        (a gain that depends on the expression level) and "panel" (unmeasured genes, which appear as zeros).
    {key_added}
    {rng}
    {reading}

    Examples
    --------
    >>> cells = sinc.datasets.pancreas()
    >>> sinc.pp.augment(cells, kinds=["depth"])
    >>> bool(cells.layers["sinc_augmented"].sum() < cells.X.sum())
    True
    """
    kinds = np.atleast_1d(kinds).tolist()
    for perturbation in kinds:
        check_choice("kinds", perturbation, ("depth", "noise", "trend", "panel"))
    source, keys = CountSource(adata, layer, use_raw, gene_key, values), make_writable_keys(adata, key_added)
    source.check_can_add_layer(keys["augmented"])
    reader = source.read_as_columns()
    summary = summarize_counts(reader.sum_blocks)
    variance = estimate_variance_in_blocks(reader.sum_blocks, summary, np.zeros(adata.n_obs, int), "auto")
    batch_log_gains = np.zeros((1, len(variance)))
    augmentation = SequencingAugmentation.from_statistics(variance, summary.summed_fractions, batch_log_gains)
    recipe = select_recipe(reader.read_rows(select_row_runs(adata.n_obs, _RECIPE_SAMPLE_SIZE)))
    seed = np.random.default_rng(rng).integers(2**63)

    def augment_block(counts: Sparse, rows: slice) -> Sparse:
        block_rng = np.random.default_rng([seed, rows.start])
        draws = recipe.draw_perturbations(kinds, find_integer_rows(counts), block_rng)
        return augment_sparse_counts(counts, augmentation, draws, block_rng)

    blocks = list(reader.iterate_results(augment_block, "augmenting"))
    augmented = reindex_genes(drop_zeros(stack_rows(blocks)), source.get_var_indices())
    AnnDataUpdate(layers={keys["augmented"]: sp.csr_matrix(augmented)}).apply(adata)
