"""Read one study's published table as counts per 10,000, under the current gene symbols of either species."""

import warnings
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sinc._atlas.catalog import Study
from sinc._atlas.downloads import cache_table, download_file
from sinc._genes.vocabulary import Species, load_vocabulary
from sinc._utils import show_progress

PROFILE_TOTAL = 1e4
"""The sum of each profile."""
_TOP_LOG_VALUE = 6
"""The published tables of logs were rescaled. Scaling their top genes to this gives each a few percent of the reads."""
_EXCLUDED_GENES = "mt-.*|malat1|neat1|xist"
"""Abundant genes that show the protocol or the sex, and that most tables omit."""


def load_tables(studies: Iterable[Study], species: Species) -> dict[str, pd.DataFrame]:
    """Return the table of each of `studies` by its name, as (published columns, genes of `species`)."""
    by_name, tables = {study.name: study for study in studies}, {}
    with show_progress("reading the atlas", len(by_name), "table") as progress:
        for name, study in by_name.items():
            tables[name] = cache_table(f"{name}-{species}-{study.sha256[:12]}", partial(_read_table, study, species))
            progress.update()
    return tables


def normalize_profiles(profiles: Any) -> Any:
    """Scale each row of `profiles` (profiles, genes), an array or a table, to sum to `PROFILE_TOTAL`."""
    return profiles * (PROFILE_TOTAL / np.asarray(profiles).sum(axis=1, keepdims=True))


def translate_genes(table: pd.DataFrame, source: Species, target: Species) -> pd.DataFrame:
    """Return `table`, whose index has symbols of the species `source`, under the current symbols of `target`.

    Between species, the orthologues of one human gene are summed, or each get its row. Other genes are dropped.
    """
    vocabulary, target_vocabulary = load_vocabulary(source), load_vocabulary(target)
    genes = pd.Series(vocabulary.resolve_genes(table.index.tolist(), [""] * len(table)))
    target_genes = pd.Series(target_vocabulary.by_symbol)
    if source != target:
        genes = genes.map(vocabulary.human_orthologues)
        target_genes = target_genes.map(target_vocabulary.human_orthologues)
    sums = table.groupby(genes.to_numpy()).sum().drop("", errors="ignore")
    target_genes = target_genes[target_genes.isin(sums.index)]
    return sums.loc[target_genes].set_axis(target_genes.index)


def _read_table(study: Study, species: Species) -> pd.DataFrame:
    """Return the table of `study` as linear profiles in the genes of `species`."""
    table = _parse_table(download_file(f"{study.source.url}/{study.path}", study.sha256, study.file_name))
    if study.logged:
        table = np.expm1(np.minimum(table * _TOP_LOG_VALUE / table.max().quantile(0.9), _TOP_LOG_VALUE + 1))
    table = translate_genes(table, study.species, species)
    return normalize_profiles(table[~table.index.str.fullmatch(_EXCLUDED_GENES, case=False)].T).astype(np.float32)


def _parse_table(path: Path) -> pd.DataFrame:
    """Return the table in the published file `path` as (gene symbols, profiles)."""
    if path.suffix == ".csv":
        return pd.read_csv(path, index_col="Symbol", keep_default_na=False).select_dtypes("number")

    import rdata

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Unknown encoding|Missing constructor")
        table = rdata.read_rda(path)["profile_matrix"]
    table = table if isinstance(table, pd.DataFrame) else table.to_pandas()
    return pd.DataFrame(table.to_numpy(float), list(map(str, table.index)), list(map(str, table.columns)))
