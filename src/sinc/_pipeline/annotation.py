"""Label cells from the atlas or from lists of markers, when the user has no reference."""

from functools import partial

import pandas as pd

from sinc._atlas.catalog import resolve_species_name, resolve_tissue_name
from sinc._atlas.marker_reference import UNASSIGNED, Markers, build_marker_reference, read_nonempty_cells
from sinc._atlas.pooling import Atlas
from sinc._atlas.similarity import compute_similarities
from sinc._atlas.tissue_selection import TissueSelection, select_tissues
from sinc._counts.sparse import invert_nonzero
from sinc._genes import GeneColumns, GeneSet
from sinc._genes.vocabulary import Species
from sinc._io.counts import CountSource
from sinc._pipeline.clusters import sum_clusters
from sinc._pipeline.empty_droplets import read_cell_sample
from sinc._pipeline.options import PredictionOptions
from sinc._pipeline.query import Query
from sinc._pipeline.training import TrainingOptions, train_for_query
from sinc._pipeline.training_set import ReferenceOptions
from sinc._utils import Array, Seed, format_names, format_option, log, warn

_MAX_SELECTION_CELLS = 2000
"""The number of cells from which the tissue is selected."""


def train_on_markers(query: CountSource, markers: Markers, options: PredictionOptions, rng: Seed) -> Query:
    """Train on the cells of `query` that clearly match a list of `markers`, or none, and prepare the query."""
    read_sample = partial(read_cell_sample, batch_key=options.batch_key)
    reference = CountSource(build_marker_reference(query, markers, read_sample), values="linear")
    labels = ReferenceOptions("cell_type", group_key=False, is_self_labeled=True)
    caveat = "The model was trained on the cells that the markers make clear, so its held-out accuracy is no measure."
    training = TrainingOptions(labels, rng, caveats=(caveat,), placeholder_labels=(UNASSIGNED,))
    return train_for_query(reference, query, training, options)


def train_on_atlas(
    query: CountSource, tissue: str | None, species: Species | None, options: PredictionOptions, rng: Seed
) -> tuple[Query, TissueSelection]:
    """Train on the atlas's types of `tissue` and `species`, and prepare `query`. Each is inferred if None."""
    species = resolve_species_name(species) if species else get_query_species(query)
    if tissue is None:
        atlas, type_means, genes = _load_whole_atlas(query, species)
        read_sample = partial(read_cell_sample, batch_key=options.batch_key)
        cells = read_nonempty_cells(query, genes, _MAX_SELECTION_CELLS, read_sample)
        if cells.shape[0] < 2:
            raise ValueError("There are too few cells with counts to tell the tissue from. Name it.")
        selection = select_tissues(cells, type_means, species)
    else:
        selection = TissueSelection.from_name(resolve_tissue_name(tissue, species))
        atlas = Atlas.load(selection.labels, species)
    log.info(f"using the {species} atlas for {selection.summary}")
    for caveat in selection.caveats:
        warn(caveat)
    labels = ReferenceOptions("cell_type", group_key="table", hierarchy="ontology")
    lineages = tuple(selection.lineages.values())
    training = TrainingOptions(labels, rng, caveats=selection.caveats, placeholder_labels=lineages)
    reference = CountSource(atlas.to_anndata(selection.labels), values="linear")
    return train_for_query(reference, query, training, options), selection


def suggest_cell_types(query: CountSource, clusters: Array, selected: pd.Index) -> pd.DataFrame:
    """Return the atlas's nearest type to each of the `selected` clusters. `clusters` has each cell's, or -1."""
    if not len(selected):
        return pd.DataFrame({"suggestion": pd.Categorical([], pd.Index([], object)), "similarity": []}, selected)
    _, type_means, genes = _load_whole_atlas(query, get_query_species(query))
    totals = sum_clusters(query.read_as_genes(genes), selected.get_indexer(clusters), len(selected))
    similarities = compute_similarities(totals * invert_nonzero(totals.sum(axis=1, keepdims=True)), type_means)
    nearest = pd.Categorical(similarities.idxmax(axis=1))
    return pd.DataFrame({"suggestion": nearest, "similarity": similarities.max(axis=1).to_numpy()}, selected)


def get_query_species(query: CountSource) -> Species:
    """Return the species of the genes of `query`, or raise a ValueError."""
    if query.columns.species is None:
        raise ValueError(
            f"Genes such as {format_names(query.columns.names[:3])} are neither human nor mouse symbols or IDs. Name a "
            f"column of var that has those with {format_option('gene_key')}, "
            f"or pass your own {format_option('markers')}."
        )
    return query.columns.species


def _load_whole_atlas(query: CountSource, species: Species) -> tuple[Atlas, pd.DataFrame, GeneSet]:
    """Return the atlas of all tissues of `species`, its types' means in the genes that `query` has, and those genes."""
    atlas = Atlas.load_all(species)
    genes = GeneSet.from_columns(GeneColumns.from_names(atlas.profiles.columns))
    genes = genes.select_genes(genes.match_columns(query.columns).measured)
    return atlas, atlas.compute_type_means()[genes.var_names], genes
