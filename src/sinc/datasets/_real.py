"""Published data sets."""

from pathlib import Path
from typing import overload

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp

from sinc._atlas import catalog
from sinc._atlas.downloads import download_file
from sinc._atlas.pooling import Atlas
from sinc._genes.vocabulary import Species

_MLSEQ_URL = "https://raw.githubusercontent.com/dncR/MLSeq/e1f60afbf0086a39e36b3ef1b63218ccd7fec0a7/inst/extdata/"
_CERVICAL_SHA256 = "da23d652c1f92d77fa3c7829a37ad170b71eee3098daaa1216a8b9223597167b"


def pancreas() -> ad.AnnData:
    """Load inDrop UMI counts of human pancreas cells from four donors, with `obs["cell_type"]` and `obs["donor"]`.

    The counts and labels are from Baron et al. (2016), Cell Systems 3:346, GEO GSE84133. This subset has 2,000 genes,
    selected without the labels, and only some of the cells of human2, human3 and human4. It is bundled with sinc.

    Examples
    --------
    >>> sinc.datasets.pancreas().shape
    (3598, 2000)
    """
    cells = ad.read_h5ad(Path(__file__).with_name("pancreas.h5ad"))
    cells.X = sp.csr_matrix(cells.X, dtype=np.float32)
    return cells


def cervical() -> ad.AnnData:
    """Load microRNA counts of 29 cervical tumors and matched normal tissue, with `obs["label"]` and `obs["patient"]`.

    The data are from Witten et al. (2010), BMC Biology 8:58, as distributed with the R package MLSeq (GPL 2 or later).
    They are downloaded once, into the user's cache or the directory named by the environment variable `SINC_CACHE`.

    Examples
    --------
    >>> sinc.datasets.cervical().shape
    (58, 714)
    """
    from sinc._readers import read_counts

    samples = read_counts(download_file(_MLSEQ_URL + "cervical.txt", _CERVICAL_SHA256), genes_in="rows")
    samples.obs["label"] = pd.Categorical(samples.obs_names.str[0].map({"N": "normal", "T": "tumour"}))
    samples.obs["patient"] = pd.Categorical(samples.obs_names.str[1:])
    return samples


@overload
def reference(tissue: None = None, *, species: Species | None = None) -> pd.DataFrame: ...
@overload
def reference(tissue: str, *, species: Species | None = None) -> ad.AnnData: ...
def reference(tissue: str | None = None, *, species: Species | None = None) -> ad.AnnData | pd.DataFrame:
    """Load the atlas's mean profiles of a tissue's cell types, for :func:`sinc.tl.transfer` or :func:`sinc.tl.train`.

    A type has a profile from each study that has it. `obs` has their `cell_type`, its `cell_type_ontology_term_id`, and
    the `table` that each came from. `uns` has the `hierarchy`, the `citation` and the `licence`. The tables are
    downloaded once, into the user's cache or the directory named by the environment variable `SINC_CACHE`.

    Parameters
    ----------
    tissue
        A tissue, such as "blood" or "kidney". Without one, the result is a table of each `species`, `tissue` and its
        `cell_types`.
    species
        "human" or "mouse". By default the profiles are human, and the table lists both.

    Examples
    --------
    >>> "hepatocyte" in sinc.datasets.reference("liver", species="mouse").obs["cell_type"].tolist()
    True
    >>> sinc.datasets.reference().shape
    (61, 3)
    """
    name = catalog.resolve_species_name("human" if species is None else species)
    if tissue is not None:
        cell_types = catalog.list_cell_types([catalog.resolve_tissue_name(tissue, name)])
        return Atlas.load(cell_types, name).to_anndata({cell_type: cell_type for cell_type in cell_types})
    table = catalog.list_references()
    return table if species is None else table[table["species"] == name].reset_index(drop=True)
