"""Read the stored probabilities as a table with the names of the samples and classes."""

import pandas as pd
from anndata import AnnData

from sinc._io.keys import ResultKeys
from sinc._io.results import build_probability_table
from sinc._utils import fill_docstring


@fill_docstring
def probabilities(adata: AnnData, *, method: str | None = None, key_added: str = "sinc") -> pd.DataFrame:
    """Return the probabilities in `obsm` as a table, with a row for each sample and a column for each class.

    Parameters
    ----------
    {labelled}
    method
        A method that :func:`cross_validate` has run, to get its out-of-fold probabilities instead.
    {key_added}

    Examples
    --------
    {example_query}
    >>> bool(sinc.tl.probabilities(query)["beta"].max() > 0.9)
    True
    """
    return build_probability_table(adata, ResultKeys(key_added), method).copy()
