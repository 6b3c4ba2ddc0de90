"""Pool the profiles of some cell types from every study that has them, on one set of genes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, Self, get_args

import numpy as np
import pandas as pd
from anndata import AnnData

from sinc._atlas.catalog import (
    compute_catalog_hash,
    find_term,
    list_cell_types,
    list_tissues,
    load_catalog,
    load_studies,
    select_studies,
)
from sinc._atlas.downloads import cache_table, get_cache_directory
from sinc._atlas.study_effects import (
    PSEUDOCOUNT,
    balance_families,
    impute_omitted_genes,
    make_averaging_matrix,
    remove_study_gains,
    shrink_small_differences,
)
from sinc._atlas.study_tables import load_tables, normalize_profiles, translate_genes
from sinc._genes.vocabulary import Species
from sinc._labels.ontology import load_ontology
from sinc._utils import Array

_MIN_PEAK = 1
"""A gene is kept if some profile has this many counts per 10,000."""
_INDEX_NAMES = ("cell_type", "table", "column")


@dataclass(frozen=True)
class Atlas:
    """The mean profiles of some cell types."""

    profiles: pd.DataFrame
    """Counts per 10,000, as (profiles, genes). The index has the cell type, the study and its published column."""

    @classmethod
    def load(cls, cell_types: Collection[str], species: Species) -> Self:
        """Load the profiles of `cell_types` in the genes of `species`, downloading only the tables that they need."""
        name = f"atlas-{species}-{compute_catalog_hash(cell_types)}"
        return cls(cache_table(name, lambda: _pool_profiles(sorted(cell_types), species)).rename_axis(_INDEX_NAMES))

    @classmethod
    def load_all(cls, species: Species) -> Self:
        """Load the profiles of all tissues of `species`."""
        return cls.load(list_cell_types(list_tissues(species)), species)

    def compute_type_means(self) -> pd.DataFrame:
        """Return the mean profile of each cell type, as (cell types, genes)."""
        return make_averaging_matrix(self.profiles.index) @ self.profiles

    def to_anndata(self, labels: Mapping[str, str]) -> AnnData:
        """Return a reference of the cell types that are the keys of `labels`, each under the label that it maps to."""
        profiles = self.profiles[self.profiles.index.isin(labels, "cell_type")]
        profiles = profiles.loc[:, profiles.to_numpy().max(axis=0) >= _MIN_PEAK]
        obs = profiles.index.to_frame().set_axis([f"{table}: {column}" for _, table, column in profiles.index])
        terms = {label: find_term(label) for label in labels.values()}
        obs["cell_type"] = obs["cell_type"].map(labels)
        obs["cell_type_ontology_term_id"] = obs["cell_type"].map(terms)
        studies = [study for study in load_studies() if study.name in set(obs["table"])]
        sources = dict.fromkeys(study.source for study in studies)
        citations = [*(study.citation for study in studies), *(f"through {source.citation}" for source in sources)]
        uns = {
            "citation": "; ".join(dict.fromkeys(citations)),
            "licence": " and ".join(sorted(source.licence for source in sources)),
            "hierarchy": load_ontology().build_hierarchy(terms).parents,
            "mean_profiles": True,
        }
        obs, var = obs.drop(columns="column").astype("category"), pd.DataFrame(index=profiles.columns)
        return AnnData(normalize_profiles(profiles.to_numpy()), obs, var, uns)


def fetch_atlas() -> Path:
    """Download and parse the tables of all tissues of both species. Return the directory that holds them."""
    for species in get_args(Species):
        Atlas.load_all(species)
    return get_cache_directory()


def _pool_profiles(cell_types: Collection[str], species: Species) -> pd.DataFrame:
    """Return the `profiles` of an `Atlas` of `cell_types`, without the differences between their studies."""
    definitions = {name: entry for name, entry in load_catalog()["markers"].items() if name in cell_types}
    similar_types = [name for entry in definitions.values() for name in entry["like"]]
    profiles = impute_omitted_genes(_stack_tables(dict.fromkeys([*cell_types, *similar_types]), species))
    profiles = balance_families(remove_study_gains(normalize_profiles(profiles)))
    profiles = shrink_small_differences(profiles, load_catalog()["same_program"])
    log_means = make_averaging_matrix(profiles.index) @ np.log(profiles + PSEUDOCOUNT)
    rows = {(name, "markers", name): _define_profile(log_means, entry, species) for name, entry in definitions.items()}
    index = pd.MultiIndex.from_tuples([*profiles.index, *rows])
    profiles = pd.DataFrame(np.vstack([profiles, *rows.values()]), index, profiles.columns)
    return normalize_profiles(profiles[profiles.index.isin(cell_types, 0)]).astype(np.float32)


def _stack_tables(cell_types: Collection[str], species: Species) -> pd.DataFrame:
    """Return the published profiles of `cell_types`, indexed as in an `Atlas`. A gene that a table omits is NaN."""
    sources = [(name, study) for name in cell_types for study in select_studies(name, species)]
    rows = sorted((study.name, column, name) for name, study in sources for column in study.types[name])
    tables = load_tables([study for _, study in sources], species)
    parts = [
        tables[study].loc[[column for _, column, _ in group]] for study, group in groupby(rows, lambda row: row[0])
    ]
    genes = pd.Index(
        sorted({gene for part in parts for gene in part.columns[part.to_numpy().max(axis=0) >= _MIN_PEAK]})
    )
    index = pd.MultiIndex.from_tuples([(name, study, column) for study, column, name in rows])
    return pd.DataFrame(np.vstack([part.reindex(columns=genes).to_numpy(np.float32) for part in parts]), index, genes)


def _define_profile(log_means: pd.DataFrame, definition: dict[str, Any], species: Species) -> Array:
    """Return the profile of a `definition` under `markers` in tissues.toml, given the other types' `log_means`."""
    background = np.maximum(np.exp(log_means.loc[definition["like"]].to_numpy().mean(axis=0)) - PSEUDOCOUNT, 0)
    levels = translate_genes(pd.DataFrame({"level": definition["levels"]}), "human", species)["level"]
    return np.maximum(
        normalize_profiles(background[None])[0], levels.reindex(log_means.columns, fill_value=0).to_numpy()
    )
