"""Summarize any kind of reference as class profiles, and estimate the class fractions of every sample of a query."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from sinc._adaptation.profiles import Profiles
from sinc._atlas.catalog import list_cell_types, resolve_species_name, resolve_tissue_name
from sinc._atlas.pooling import Atlas
from sinc._counts.sparse import count_detected_genes, sum_by_sample
from sinc._genes import GeneSet
from sinc._genes.vocabulary import Species
from sinc._io.counts import CountSource
from sinc._io.hierarchy import read_labels
from sinc._labels.tree import LabelTree
from sinc._mixtures.deconvolver import Deconvolver, estimate_rna_contents
from sinc._model import Model
from sinc._pipeline.annotation import get_query_species
from sinc._pipeline.gene_overlap import find_shared_genes
from sinc._pipeline.prediction import merge_results
from sinc._pipeline.training_set import ReferenceOptions, are_mean_profiles, select_labeled_rows
from sinc._stats.folds import select_row_runs
from sinc._utils import Array, format_names, log

FractionUnit = Literal["cells", "rna"]

_MAX_FITTING_SAMPLES = 2000
_PROFILE_READS = 1e6
"""The number of reads that a mean profile is taken to represent."""
_MAX_CELL_TOTAL = 1e5
"""Profiles with larger totals are bulk libraries or TPM, whose totals do not show the RNA content of a cell."""


@dataclass(frozen=True)
class MixtureReference:
    """The class profiles that a query is deconvolved with."""

    genes: GeneSet
    profiles: Profiles
    tree: LabelTree
    has_contents: bool
    """Whether the profiles' reads per sample differ as the classes' RNA contents do."""

    @classmethod
    def from_model(cls, model: Model) -> Self:
        """Take the profiles that `model` stores."""
        if model.reference.profiles is None:
            raise ValueError("A model from sinc 0.1 has no class profiles. Train it again, or pass its reference.")
        has_contents = not (model.reference.is_bulk or model.uncertainty.validation.is_simulated)
        return cls(model.genes, model.reference.profiles, model.tree, has_contents)

    @classmethod
    def from_tissue(cls, tissue: str, species: Species | None, query: CountSource) -> Self:
        """Take the atlas's profiles of `tissue`, in `species` or else in that of `query`."""
        species = resolve_species_name(species) if species else get_query_species(query)
        cell_types = list_cell_types([resolve_tissue_name(tissue, species)])
        adata = Atlas.load(cell_types, species).to_anndata({name: name for name in cell_types})
        return cls.from_source(CountSource(adata, values="linear"), ReferenceOptions("cell_type", hierarchy="ontology"))

    @classmethod
    def from_source(cls, source: CountSource, options: ReferenceOptions) -> Self:
        """Average the labelled cells, or the mean profiles, of `source`."""
        genes = GeneSet.from_columns(source.columns)
        reader = source.read_as_genes(genes)
        column, hierarchy = read_labels(source.adata, options.label_key, options.unlabelled, options.hierarchy)
        column = replace(column, are_profiles=are_mean_profiles(reader, column, query_is_bulk=False))
        rows = select_labeled_rows(column, options.max_samples, np.random.default_rng(0))
        counts = replace(reader, keep_scale=column.are_profiles).scan_rows(rows)
        nonempty = np.flatnonzero(count_detected_genes(counts))
        classes, tree = column.build_targets(rows[nonempty])
        counts, tree = counts[nonempty], tree.attach_hierarchy(hierarchy)[0]
        profiles = Profiles.from_counts(counts, classes, tree.n_classes)
        if not column.are_profiles:
            return cls(genes, profiles, tree, has_contents=True)
        totals = np.bincount(classes, sum_by_sample(counts)) / profiles.sizes
        has_contents = totals.max() < _MAX_CELL_TOTAL and not np.allclose(totals, totals[0], rtol=0.01)
        reads = _PROFILE_READS * profiles.sizes * (totals / totals.mean() if has_contents else 1)
        return cls(genes, replace(profiles, reads=reads), tree, has_contents)


def deconvolve_query(
    query: CountSource, reference: MixtureReference, unit: FractionUnit
) -> tuple[dict[str, Array], dict[str, Any]]:
    """Return the results of a `Deconvolver` for every sample of `query`, in fractions of `unit`, and their record."""
    is_shared = find_shared_genes(reference.genes, query, "deconvolve")
    reader = query.read_as_genes(reference.genes.select_genes(is_shared))
    profiles, tree, sample_count = (
        reference.profiles.select_genes(np.flatnonzero(is_shared)),
        reference.tree,
        query.adata.n_obs,
    )
    if len(absent := tree.class_names[profiles.reads == 0]):
        raise ValueError(f"The reference has no counts of the query's genes in {format_names(absent)}. Remove those.")
    sample = reader.read_rows(select_row_runs(sample_count, _MAX_FITTING_SAMPLES))
    sample = sample[np.flatnonzero(count_detected_genes(sample))]
    if not np.any(profiles.overall_mean[sample.indices]):
        raise ValueError(f"{query.slot.describe()} has no counts in the reference's genes. Remove the empty samples.")
    if unit == "cells" and not reference.has_contents:
        log.info("the reference does not show how much RNA a cell of each type has, so these are fractions of RNA")
        unit = "rna"
    contents = estimate_rna_contents(profiles) if unit == "cells" else np.ones(tree.n_classes, np.float32)
    deconvolver = Deconvolver.fit(profiles, sample, contents, tree.membership[:-1])
    results = merge_results(reader.map_blocks(lambda counts, _: deconvolver(counts), "deconvolving"), sample_count)
    signature = deconvolver.signature
    log.info(
        f"estimated the fractions of {tree.n_classes} types in {sample_count:,} samples, from "
        f"{len(signature.genes):,} markers with a platform shift of {signature.shift:.2f}"
    )
    markers = reference.genes.var_names[is_shared][signature.genes]
    return results, {"unit": unit, "shift": signature.shift, "markers": markers}
