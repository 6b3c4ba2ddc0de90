"""Read CosMx's expression matrix in chunks, because it is a dense text table of up to billions of values."""

from contextlib import suppress
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp

from sinc._readers.parsed_table import ParsedTable
from sinc._readers.raw_table import read_raw_tables
from sinc._readers.sample_names import make_cosmx_names
from sinc._readers.tenx import GENE_FEATURE_TYPE
from sinc._utils import log

_ID_HEADERS = ("fov", "cell_ID")
_CONTROL_PREFIXES = ("NegPrb", "Negative", "SystemControl", "FalseCode")


def find_cosmx_header(path: Path) -> int:
    """Return the line of the header if `path` is a text table with a row for each `fov` and `cell_ID`, or else 0."""
    with suppress(ValueError):  # The reader of plain tables reports an unreadable file.
        head = {} if ".xlsx" in path.name.lower() else read_raw_tables(path, head_only=True)[0].head
        return next((line for line, row in head.items() if set(_ID_HEADERS) <= set(row[:3])), 0)
    return 0


def read_cosmx(path: Path) -> ad.AnnData:
    """Return the cells of `path` as a sparse float32 matrix, with its control probes flagged in `feature_types`."""
    matrices, annotations, is_gene = [], [], None
    for header, cells in read_raw_tables(path, head_only=True)[0].iterate_chunks(find_cosmx_header(path)):
        table = ParsedTable(path, list(header), cells, None)
        if is_gene is None:
            is_gene = np.isin(cells.columns, table.find_numeric_columns()) & ~header.isin(_ID_HEADERS)
        table = table.select_rows(table.get_names(header.get_loc("cell_ID")) != "0")
        matrices.append(sp.csr_matrix(table.parse_counts(cells.columns[is_gene].tolist()), dtype=np.float32))
        annotations.append(table.cells.loc[:, ~is_gene].set_axis(header[~is_gene], axis=1))
    log.info("left out any rows with cell_ID 0, which count the reads outside cells")
    obs, genes = pd.concat(annotations), header[is_gene]
    var = pd.DataFrame({"feature_types": GENE_FEATURE_TYPE}, genes)
    var.loc[genes.str.startswith(_CONTROL_PREFIXES)] = "Control"
    return ad.AnnData(sp.vstack(matrices, "csr"), obs.set_axis(make_cosmx_names(obs["fov"], obs["cell_ID"])), var)
