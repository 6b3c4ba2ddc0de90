"""Select the genes of a targeted assay."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from anndata import AnnData

from sinc._evaluation.settings import Setting
from sinc._io.counts import CountSource
from sinc._io.values import Values
from sinc._pipeline.cross_validation import CrossValidator
from sinc._pipeline.panel import Panel, fit_panel
from sinc._pipeline.training_set import MAX_SAMPLES, ReferenceOptions
from sinc._uncertainty.threshold import DiagnosticTarget
from sinc._utils import Seed, check_integer, fill_docstring
from sinc.classifiers._panel import MAX_PANEL_GENES, PanelClassifier


@fill_docstring
def select_panel(
    adata: AnnData,
    label_key: str,
    *,
    n_genes: int = 30,
    include: Iterable[str] = (),
    exclude: Iterable[str] = (),
    positive: Any = None,
    sensitivity: float | None = None,
    specificity: float | None = None,
    n_folds: int = 5,
    unlabelled: Any = None,
    batch_key: str | None = None,
    group_key: str | bool | None = None,
    max_samples: int = MAX_SAMPLES,
    n_jobs: int | None = None,
    rng: Seed = 0,
    layer: str | None = None,
    use_raw: bool = False,
    gene_key: str | None = None,
    values: Values = "auto",
) -> Panel:
    """Select the genes for qPCR, NanoString or a spatial panel, and estimate their accuracy. Writes nothing.

    Genes are selected greedily, each for the largest gain over the previous ones. The model compares the panel's genes
    with each other, so it needs no total count and no housekeeping genes. The selection is repeated in every fold, so
    the accuracy is that of new samples.

    Parameters
    ----------
    adata
        Labelled samples or cells, with raw counts of all genes.
    {labels}
    n_genes
        The size of the panel.
    include
        Genes that the panel must contain. They count toward `n_genes`.
    exclude
        Genes that the panel must not contain.
    {diagnosis}
    {folds}
    {batches}
    {max_samples}
    {rng}
    {reading}

    Returns
    -------
    The `genes`, the `accuracy` against the number of genes, and the `model`.

    Examples
    --------
    >>> panel = sinc.tl.select_panel(sinc.datasets.simulate(), "label", n_genes=10, include=["gene7"])
    >>> len(panel.model.selected_genes), panel.genes.index[0]
    (10, 'gene7')
    """
    check_integer("n_genes", n_genes, 2, MAX_PANEL_GENES)
    target = DiagnosticTarget.from_options(positive, sensitivity, specificity)
    source, rng = CountSource(adata, layer, use_raw, gene_key, values), np.random.default_rng(rng)
    classifier = PanelClassifier().clone_with(n_genes=n_genes, random_state=int(rng.integers(2**30)))
    settings = [Setting(classifier.name, classifier.name, classifier)]
    validator = CrossValidator(settings, n_folds, 1, max_samples, n_jobs, rng, positive, target)
    data, _ = validator.read_samples(source, ReferenceOptions(label_key, unlabelled, batch_key, group_key))
    return fit_panel(validator, data, source, include, exclude)
