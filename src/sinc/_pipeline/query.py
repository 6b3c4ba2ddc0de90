"""Prepare a query for one model, from a bounded sample of it: match its genes, and adapt to its batches."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from sinc._adaptation.gene_panels import GenePanel, find_panels
from sinc._adaptation.units import ARRAY_UNITS, are_cells, check_unit, infer_unit
from sinc._io.counts import CountReader, CountSource
from sinc._model import Model
from sinc._pipeline.adaptation import AdaptationOutcome, fit_adaptation_if_shifted
from sinc._pipeline.batches import NOT_ADAPTED, Batches, GroupKey, split_groups
from sinc._pipeline.empty_droplets import find_empty_droplets
from sinc._pipeline.gene_overlap import check_overlap, report_genes
from sinc._pipeline.options import PredictionOptions
from sinc._pipeline.rescaling import CohortRescaler
from sinc._stats.folds import select_even_rows
from sinc._utils import Array, format_names, log, map_in_threads, warn

_PANEL_SAMPLE_SIZE = 2000
"""The number of samples searched for unmeasured genes. It reveals a padded batch of a hundredth of the query."""


@dataclass(frozen=True)
class Query:
    """Everything that is known about a query before its samples are labelled."""

    model: Model
    reader: CountReader
    options: PredictionOptions
    is_bulk: bool
    panels: list[GenePanel]
    batches: Batches
    outcomes: dict[GroupKey, AdaptationOutcome]
    gene_report: dict[str, Any]
    rescaler: CohortRescaler | None

    @classmethod
    def prepare(
        cls, source: CountSource, model: Model, options: PredictionOptions, unlabeled_rows: Array | None = None
    ) -> Self:
        """Match the genes of `source`, check that `model` can label it, and adapt to each batch that is shifted.

        `unlabeled_rows` is given when `source` is the model's reference, and only those rows are adapted to.
        """
        reference, steps, is_external = model.reference, options.adaptation_steps, unlabeled_rows is None
        may_rescale = options.may_rescale or bool(steps)
        batches = Batches.from_obs(source.adata, options.batch_key, unlabeled_rows)
        is_selected = np.isin(np.arange(len(model.genes)), model.classifier.selected_)
        source.orient_gene_map(model.genes)
        reader = source.read_as_genes(model.genes, model.genes.select_genes(is_selected))
        measured = reader.match.measured
        allowed = options.get_allowed_classes(model.tree)
        # Rescaling and adaptation need a sample of every batch.
        rows = batches.select_sample_rows(_PANEL_SAMPLE_SIZE, by_batch=may_rescale)
        sample, cohorts = reader.read_rows(rows), batches.indices
        check_overlap(model, measured, source, is_padded=False)
        if (is_empty := find_empty_droplets(reader, batches.indices, rows, sample)).any():
            log.info(f"set aside {is_empty.sum():,} empty droplets")
            batches = batches.exclude_empty_droplets(is_empty)
            rows = batches.select_sample_rows(_PANEL_SAMPLE_SIZE, by_batch=may_rescale)
            sample = reader.read_rows(rows)

        unit = ARRAY_UNITS.get(source.values) or infer_unit(sample)
        rescaler = None
        if is_external:
            rescaler = CohortRescaler.fit(model, unit, sample, rows, measured, cohorts, may_rescale)
        if rescaler:
            reader, sample = replace(reader, rescale=rescaler), rescaler(sample, rows)

        subsample = sample[select_even_rows(len(rows), _PANEL_SAMPLE_SIZE)]
        panels = find_panels(subsample, measured, reference.housekeeping_fractions, reference.mean_fractions)
        if is_external:  # The model's reference may include a study with few genes.
            check_overlap(model, panels[0].measured, source, is_padded=True)
        gene_report = report_genes(model, reader, np.all([panel.measured for panel in panels], axis=0))
        mean_fractions = reference.mean_fractions * panels[0].measured
        is_bulk = reference.is_bulk if model.classifier.requires_all_genes else not are_cells(subsample, mean_fractions)

        if is_external and is_bulk and model.uncertainty.validation.is_simulated:
            warn(
                "The query holds bulk samples, but the reference was taken as mean profiles and no real sample was "
                "held out, so no prediction is ok. Train on several bulk samples of each class."
            )

        groups = {key: counts for key, _, counts in split_groups(sample, panels, batches.indices[rows])}

        def adapt_to_group(key: GroupKey) -> tuple[GroupKey, AdaptationOutcome]:
            return key, fit_adaptation_if_shifted(model, groups[key], panels[key[0]].measured, is_bulk, allowed, steps)

        outcomes = dict(map_in_threads(adapt_to_group, [key for key in groups if key[1] != NOT_ADAPTED]))
        is_corrected = outcomes and all(x.adaptation.corrects_units for x in outcomes.values())
        if source.values not in ("counts", *ARRAY_UNITS) and not is_corrected:
            check_unit(subsample, model.provenance.unit, mean_fractions, reference.typical_deviation)
        return cls(model, reader, options, is_bulk, panels, batches, outcomes, gene_report, rescaler)

    @property
    def scoring_model(self) -> Model:
        """The model with the evidence that applies to this query: simulated cells validate nothing for bulk samples."""
        uncertainty = self.model.uncertainty
        if not (self.is_bulk and uncertainty.validation.is_simulated):
            return self.model
        validation = replace(uncertainty.validation, beats_chance=False)
        return replace(self.model, uncertainty=replace(uncertainty, validation=validation))

    @property
    def outcome_table(self) -> pd.DataFrame:
        """For each group in `outcomes`: its panel and batch, whether it was adapted to, how strongly and why."""
        rows = [
            (
                panel,
                self.batches.names[batch],
                adaptation.strength > 0,
                shift,
                adaptation.strength,
                reason,
            )
            for (panel, batch), (reason, shift, adaptation) in self.outcomes.items()
        ]
        table = pd.DataFrame(rows, columns=["panel", "batch", "adapted", "shift", "strength", "reason"])
        return table.astype({"panel": int, "adapted": bool, "shift": float, "strength": float})

    @property
    def summary(self) -> str:
        """The outcomes as text."""
        clauses = ["put the query on the scale of the reference"] if self.rescaler else []
        for (is_adapted, reason), rows in self.outcome_table.groupby(["adapted", "reason"], sort=False):
            subject = format_names(rows["batch"].unique()) if any(rows["batch"]) else "the query"
            shift = f", with a shift of {rows['shift'].mean():.2f}" if rows["shift"].notna().any() else ""
            shift += f" and a strength of {rows['strength'].mean():.2f}" if is_adapted else ""
            clauses.append(f"{'adapted' if is_adapted else 'did not adapt'} to {subject}: {reason}{shift}")
        return "; ".join(clauses)
