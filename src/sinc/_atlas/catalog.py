"""Look up the atlas's tissues, cell types and studies in `tissues.toml` and `studies.toml`. Nothing is downloaded."""

import hashlib
import tomllib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, cast, get_args

import pandas as pd

from sinc._genes.vocabulary import Species
from sinc._labels.ontology import load_ontology
from sinc._utils import check_choice, format_option

BLOOD = "blood"


class Source(NamedTuple):
    """A collection of published tables."""

    url: str
    citation: str
    licence: str


@dataclass(frozen=True, kw_only=True)
class Study:
    """One published table of mean profiles. `studies.toml` describes the fields."""

    name: str
    species: Species
    source: Source
    path: str
    sha256: str
    citation: str
    types: dict[str, list[str]]
    logged: bool = False
    file_name: str | None = None


@cache
def load_studies() -> list[Study]:
    """Return all studies of both species."""
    table = _read_toml("studies.toml")
    return [
        Study(name=name, **entry | {"source": Source(**table["sources"][entry.get("source", "library")])})
        for name, entry in table["studies"].items()
    ]


@cache
def load_catalog() -> dict[str, Any]:
    """Return the contents of `tissues.toml`."""
    return _read_toml("tissues.toml")


def resolve_species_name(species: str) -> Species:
    """Return the catalog's spelling of `species`, which is a common or a Latin name in any letter case."""
    name = str(species).strip().lower().replace("_", " ")
    name = {"homo sapiens": "human", "mus musculus": "mouse"}.get(name, name)
    check_choice("species", name, Species)
    return cast(Species, name)


def resolve_tissue_name(tissue: str, species: Species) -> str:
    """Return the catalog's spelling of `tissue`. Raise a ValueError if `species` has no such tissue."""
    name = str(tissue).strip().lower().replace("_", " ")
    name = load_catalog()["aliases"].get(name, name)
    if name in list_tissues("human") and name not in list_tissues(species):
        raise ValueError(
            f"There is no {species} reference of {name!r}. Pass {format_option('species', 'human')} to use the human "
            f"one through orthologues, or your own {format_option('markers')} to annotate."
        )
    check_choice("tissue", name, list_tissues(species))
    return name


def list_tissues(species: Species) -> list[str]:
    """Return the names of the tissues of `species`."""
    catalog = load_catalog()
    return [name for name in catalog["tissues"] if species == "human" or name not in catalog["human_only"]]


def list_cell_types(tissues: Collection[str]) -> list[str]:
    """Return the cell types of a sample that holds all of `tissues`, starting with those that every tissue has."""
    catalog = load_catalog()
    resident = catalog["resident"] if set(tissues) != {BLOOD} else []
    specific = [name for tissue in tissues for name in catalog["tissues"][tissue]]
    return list(dict.fromkeys([*catalog["circulating"], *resident, *specific]))


def list_references() -> pd.DataFrame:
    """Return a row for each `species` and `tissue`, with its `cell_types`."""
    pairs = [(species, tissue) for species in get_args(Species) for tissue in list_tissues(species)]
    rows = [(species, tissue, sorted(list_cell_types([tissue]))) for species, tissue in pairs]
    return pd.DataFrame(rows, columns=["species", "tissue", "cell_types"])


def select_studies(cell_type: str, species: Species) -> list[Study]:
    """Return the studies of `species` that have `cell_type` or, if there is none, those of the other species."""
    studies = [study for study in load_studies() if cell_type in study.types]
    return [study for study in studies if study.species == species] or studies


def compute_catalog_hash(cell_types: Iterable[str]) -> str:
    """Return a short text that changes with `cell_types` and with the catalog, for the name of a cached file."""
    return hashlib.sha256(repr([sorted(cell_types), load_catalog(), load_studies()]).encode()).hexdigest()[:12]


def find_term(cell_type: str) -> str:
    """Return the Cell Ontology ID of `cell_type`."""
    return load_ontology().find_term(load_catalog()["terms"].get(cell_type, cell_type))


def find_lineage(cell_type: str) -> str:
    """Return the label for cells of an unknown organ that resemble `cell_type`, or "" if shared types describe them."""
    catalog = load_catalog()
    is_shared = _find_ancestor(cell_type, ["leukocyte", *catalog["resident"]])
    return "" if is_shared else catalog["lineages"].get(_find_ancestor(cell_type, catalog["lineages"]), "")


@cache
def find_family(cell_type: str) -> str:
    """Return the family of similar types that `cell_type` belongs to, or "" if it is in none."""
    return _find_ancestor(cell_type, load_catalog()["families"])


def _find_ancestor(cell_type: str, names: Iterable[str]) -> str:
    """Return the first of the Cell Ontology `names` that is `cell_type` or one of its ancestors, or ""."""
    ancestors = load_ontology().get_ancestors(find_term(cell_type))
    return next((name for name in names if find_term(name) in ancestors), "")


def _read_toml(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(name).read_text("utf-8"))
