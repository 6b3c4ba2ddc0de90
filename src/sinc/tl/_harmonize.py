"""Relate the labels of several studies."""

from typing import Any

import numpy as np
from anndata import AnnData

from sinc._io.annotations import LabelColumn
from sinc._io.counts import CountSource
from sinc._io.keys import HARMONIZATION
from sinc._io.results import get_uns_entry
from sinc._io.updates import AnnDataUpdate, make_writable_keys
from sinc._io.values import Values
from sinc._pipeline.harmonization import harmonize_labels
from sinc._utils import Seed, fill_docstring


@fill_docstring
def harmonize(
    adata: AnnData,
    label_key: str,
    *,
    batch_key: str,
    unlabelled: Any = None,
    key_added: str = "sinc",
    rng: Seed = 0,
    layer: str | None = None,
    use_raw: bool = False,
    gene_key: str | None = None,
    values: Values = "auto",
) -> dict[str, str]:
    """Find from the counts which labels of different studies are equivalent, nested or without a counterpart.

    Each study labels the cells of a few others. Labels that are the same get one name, that of the largest, in
    `obs["sinc_harmonized"]`. `uns["sinc"]["harmonization"]` holds the evidence: for a `label` of a `study` and an
    `other_label` of an `other_study`, their `relation`, the `share` of the first's cells that were predicted as the
    second, and the `share_back`.

    Parameters
    ----------
    adata
        Several studies, as :func:`sinc.pp.combine` joins them.
    {labels}
    batch_key
        The column of `obs` with the studies.
    {key_added}
    {rng}
    {reading}

    Returns
    -------
    The parent of each harmonized label that has one. Read it, edit it, and pass it to :func:`train` as `hierarchy`.

    Examples
    --------
    >>> cells = sinc.datasets.pancreas()
    >>> cells = cells[cells.obs["cell_type"].isin(["alpha", "beta", "acinar", "ductal"])].copy()
    >>> cells.obs["lab"] = cells.obs["donor"] == "human1"
    >>> names = cells.obs["cell_type"].astype(str)
    >>> cells.obs["name"] = names.where(cells.obs["lab"], names.replace({"alpha": "islet", "beta": "islet"}))
    >>> sinc.tl.harmonize(cells, "name", batch_key="lab")
    {'alpha': 'islet', 'beta': 'islet'}
    """
    source = CountSource(adata, layer, use_raw, gene_key, values)
    keys = make_writable_keys(adata, key_added)
    if label_key == keys["harmonized"]:
        raise ValueError(f"The results would overwrite the labels in {label_key!r}. Pass another key_added.")
    column = LabelColumn.from_obs(adata, label_key, unlabelled)
    labels, parents, evidence = harmonize_labels(source, column, batch_key, np.random.default_rng(rng))
    uns = {keys.prefix: get_uns_entry(adata, keys) | {HARMONIZATION: evidence}, keys.get_color_key("harmonized"): None}
    AnnDataUpdate(obs={keys["harmonized"]: labels}, uns=uns).apply(adata)
    return parents
