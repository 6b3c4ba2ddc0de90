"""Size factors and transforms, for use outside sinc. sinc's methods fit them internally where they need them."""

from typing import get_args

import pandas as pd
from anndata import AnnData

from sinc._io.annotations import read_class_indices
from sinc._io.counts import CountSource
from sinc._io.updates import AnnDataUpdate, make_writable_keys
from sinc._io.values import Values
from sinc._pipeline.normalization import Normalizer
from sinc._stats.size_factors import Normalization, check_normalization
from sinc._stats.transforms import TRANSFORMS, LengthTransformation, Transformation
from sinc._utils import Array, check_choice, check_column, fill_docstring

_MAX_DENSE_VALUES = 5 * 10**8
"""The maximum size of a dense layer, which takes 2 GB in float32."""


@fill_docstring
def size_factors(
    adata: AnnData,
    *,
    method: Normalization = "deseq",
    reference: AnnData | None = None,
    key_added: str = "sinc",
    layer: str | None = None,
    use_raw: bool = False,
    gene_key: str | None = None,
    values: Values = "auto",
) -> None:
    """Estimate each sample's relative depth, and write it to `obs["sinc_size_factor"]`.

    Divide a sample's counts by its size factor to normalize them.

    Parameters
    ----------
    adata
        Samples with raw counts.
    method
        "total", "upper-quartile", "deseq" (median of ratios), "poscounts" (the same, for data with many zeros), "tmm"
        or "scran" (pooling). A sample for which the method is undefined gets a factor from its total count.
    reference
        The training samples to fit on, instead of `adata`. Each sample's factor is then independent of the other
        samples of `adata`.
    {key_added}
    {reading}

    Examples
    --------
    >>> samples = sinc.datasets.simulate()
    >>> training, new = samples[:50].copy(), samples[50:].copy()
    >>> sinc.pp.size_factors(new, method="tmm", reference=training)
    >>> new.obs["sinc_size_factor"].shape
    (10,)
    """
    check_normalization(method)
    options = layer, use_raw, gene_key, values
    source, keys = CountSource(adata, *options), make_writable_keys(adata, key_added)
    normalizer = Normalizer(source, None if reference is None else CountSource(reference, *options), method)
    AnnDataUpdate(obs={keys["size_factor"]: normalizer.compute_factors()}).apply(adata)


@fill_docstring
def transform(
    adata: AnnData,
    *,
    method: Transformation | LengthTransformation = "vst",
    normalization: Normalization | None = None,
    reference: AnnData | None = None,
    length_key: str = "length",
    label_key: str | None = None,
    key_added: str = "sinc",
    layer: str | None = None,
    use_raw: bool = False,
    gene_key: str | None = None,
    values: Values = "auto",
) -> None:
    """Transform the counts, and write the result to the layer `sinc_<method>`.

    Parameters
    ----------
    adata
        Samples with raw counts.
    method
        "log" (of 1 + normalized count), "vst", "rlog", "voom" (log2 counts per million), "quantile", "rpkm", "tpm" or
        "power" (PLDA's). The layer is sparse if the transform maps 0 to 0.
    normalization
        The size factor method, as in :func:`size_factors`. The default is "deseq" for vst and rlog, and "total" for log
        and voom.
    reference
        The training samples to fit on, instead of `adata`. Each sample's values are then independent of the other
        samples of `adata`.
    length_key
        The column of `var` with gene lengths in bases, for "rpkm" and "tpm".
    label_key
        For "voom", a column of `obs` with classes. The precision weights are then written to the layer
        `sinc_voom_weights`.
    {key_added}
    {reading}

    Examples
    --------
    >>> samples = sinc.datasets.simulate()
    >>> sinc.pp.transform(samples, method="vst")
    >>> samples.layers["sinc_vst"].shape
    (60, 200)
    """
    check_choice("method", method, TRANSFORMS)
    transformation = TRANSFORMS[method]
    factor_method = normalization or transformation.normalization
    check_normalization(factor_method)
    options = layer, use_raw, gene_key, values
    source, keys = CountSource(adata, *options), make_writable_keys(adata, key_added)
    source.check_can_add_layer(keys[method])
    if not transformation.keeps_zeros and adata.n_obs * adata.n_vars > _MAX_DENSE_VALUES:
        raise ValueError(
            f'method="{method}" gives a dense layer, and {adata.n_obs:,} samples by {adata.n_vars:,} genes exceed the '
            f'limit of {_MAX_DENSE_VALUES:,} values. Keep fewer genes, or pass method="log".'
        )
    if label_key is not None and (method != "voom" or reference is not None or use_raw):
        raise ValueError(f'label_key={label_key!r} requires method="voom", without reference or use_raw. Leave it out.')
    classes = read_class_indices(adata, label_key, None)
    if (classes < 0).any():
        raise ValueError(f"voom's weights need a class for every sample, but adata.obs[{label_key!r}] lacks some.")
    lengths = _read_gene_lengths(source, length_key) if method in get_args(LengthTransformation) else None

    normalizer = Normalizer(source, None if reference is None else CountSource(reference, *options), factor_method)
    layers = {keys[method]: normalizer.transform_counts(transformation, lengths)}
    if method == "voom":
        weights = None if label_key is None else normalizer.compute_voom_weights(classes)
        layers[keys["voom_weights"]] = weights  # None removes the weights of an earlier run.
    AnnDataUpdate(layers=layers).apply(adata)


def _read_gene_lengths(source: CountSource, key: str) -> Array:
    """Return the column `key` of the source's `var` as floats. Raise a ValueError unless every gene's is positive."""
    check_column("adata.var, which must hold the gene lengths (length_key),", key, source.var.columns)
    lengths = pd.to_numeric(source.var[key], errors="coerce").to_numpy(float, na_value=float("nan"))
    if not (lengths[source.columns.is_usable] > 0).all():
        raise ValueError(f"adata.var[{key!r}] must hold a positive length for every gene. Remove those that lack one.")
    return lengths
