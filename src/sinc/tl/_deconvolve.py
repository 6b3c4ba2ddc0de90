"""Estimate the cell type fractions of spots and bulk samples."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from anndata import AnnData

from sinc._genes.vocabulary import Species
from sinc._io.counts import CountSource, split_pairs
from sinc._io.hierarchy import HierarchySource
from sinc._io.results import resolve_model
from sinc._io.updates import build_fractions_update, make_writable_keys
from sinc._io.values import Values
from sinc._model import Model
from sinc._pipeline.deconvolution import FractionUnit, MixtureReference, deconvolve_query
from sinc._pipeline.training_set import ReferenceOptions
from sinc._utils import check_choice, fill_docstring, format_option


@fill_docstring
def deconvolve(
    adata: AnnData,
    reference: AnnData | Model | str | os.PathLike[str],
    label_key: str | None = None,
    *,
    unit: FractionUnit = "cells",
    hierarchy: HierarchySource = None,
    unlabelled: Any = None,
    species: Species | None = None,
    key_added: str = "sinc",
    layer: str | tuple[str | None, str | None] | None = None,
    use_raw: bool | tuple[bool, bool] = False,
    gene_key: str | tuple[str | None, str | None] | None = None,
    values: Values | tuple[Values, Values] = "auto",
    gene_map: Mapping[str, str] | None = None,
) -> None:
    """Estimate the fraction of each cell type in each spot or bulk sample.

    Writes the data frames `sinc_fractions`, `sinc_fractions_low` and `sinc_fractions_high` to `obsm`: the estimates and
    their 90% intervals. With a hierarchy, `sinc_group_fractions` and its interval have the sums for the coarser labels.
    `obs["sinc_fit"]` goes from 0 to 1, and is lowest in the samples that hold a type that the reference lacks.

    `layer`, `use_raw`, `gene_key` and `values` take one value for both objects, or a pair: one for the reference and
    one for `adata`.

    Parameters
    ----------
    adata
        Spots or bulk samples, with raw counts or TPM.
    reference
        Labelled cells or mean profiles, a model or its file, or a tissue of :func:`sinc.datasets.reference`.
    label_key
        The column of the reference's `obs` with the cell types. A model and a tissue need none.
    unit
        "cells" for fractions of cells, or "rna" for fractions of RNA. Profiles with equal totals, as the atlas has,
        give only the latter.
    hierarchy
        The hierarchy of the reference's labels, as in :func:`train`. A model and a tissue have their own.
    unlabelled
        One or more placeholder values, such as "Doublet", that mean a missing label.
    species
        The species of the tissue: "human" or "mouse". By default it is inferred from the gene names.
    {key_added}
    {reading}
    gene_map
        A mapping from the gene names of `adata` to those of the reference.

    Examples
    --------
    {example_spots}
    >>> spots.obsm["sinc_fractions"].idxmax(axis=1)[["beta", "acinar"]].tolist()
    ['beta', 'acinar']
    """
    check_choice("unit", unit, FractionUnit)
    reference_options, query_options = split_pairs(layer=layer, use_raw=use_raw, gene_key=gene_key, values=values)
    query = CountSource(adata, **query_options, gene_map=gene_map)
    keys = make_writable_keys(adata, key_added)
    if isinstance(reference, AnnData):
        if label_key is None:
            raise ValueError(f"Name the reference's column of cell types with {format_option('label_key')}.")
        source = CountSource(reference, **reference_options, name="reference")
        classes = MixtureReference.from_source(source, ReferenceOptions(label_key, unlabelled, hierarchy=hierarchy))
    elif label_key is not None or hierarchy is not None or unlabelled is not None:
        raise ValueError("A model or a tissue has its own labels, so pass no label_key, hierarchy or unlabelled.")
    elif isinstance(reference, str) and not (Path(reference).suffix or Path(reference).is_file()):
        classes = MixtureReference.from_tissue(reference, species, query)
    else:
        classes = MixtureReference.from_model(resolve_model(reference, keys))
    build_fractions_update(adata, keys, classes.tree, *deconvolve_query(query, classes, unit)).apply(adata)
