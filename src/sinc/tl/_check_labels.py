"""Find errors in a reference's labels."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sinc._evaluation.sample_checks import find_label_swaps
from sinc._evaluation.settings import expand_settings
from sinc._io.counts import CountSource
from sinc._io.values import Values
from sinc._pipeline.cross_validation import CrossValidator
from sinc._pipeline.training_set import MAX_SAMPLES, ReferenceOptions
from sinc._utils import Seed, fill_docstring, log


@fill_docstring
def check_labels(
    adata: AnnData,
    label_key: str,
    *,
    method: Any = "sinc",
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
) -> pd.DataFrame:
    """List the samples whose given label is probably wrong. Writes nothing.

    A sample is listed if a classifier that was not trained on it gives another class a probability above 0.5, and the
    given label one below 0.2. A sample is not tested if its fold had no training sample with that label.

    Parameters
    ----------
    adata
        Labelled samples, with raw counts.
    {labels}
    method
        The name of a method, or an estimator.
    {folds}
    {batches}
    {max_samples}
    {rng}
    {reading}

    Returns
    -------
    The suspect samples, strongest evidence first: their `row`, the `given` and the `suggested` label, and the
    probability of each.

    Examples
    --------
    >>> samples = sinc.datasets.simulate(dispersion=0.01)
    >>> samples.obs.loc["sample1", "label"] = "class 2"
    >>> sinc.tl.check_labels(samples, "label")["suggested"].to_dict()
    {'sample1': 'class 1'}
    """
    source, rng = CountSource(adata, layer, use_raw, gene_key, values), np.random.default_rng(rng)
    validator = CrossValidator(expand_settings([method], None, None, rng), n_folds, 1, max_samples, n_jobs, rng)
    data, rows = validator.read_samples(source, ReferenceOptions(label_key, unlabelled, batch_key, group_key))
    (result,) = validator.run_folds(data, validator.draw_folds(data))
    table = find_label_swaps(data, rows, result)
    log.info(f"{len(table):,} of {np.sum(result.is_tested & result.is_class_trained):,} labels look wrong")
    return table.set_axis(adata.obs_names[table["row"]])
