"""Put each cohort of a query on the model's scale, if one of the two comes from a microarray."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sinc._adaptation.rescaling import Rescaling
from sinc._adaptation.units import Unit, is_off_scale
from sinc._counts.sparse import count_detected_genes, stack_rows, to_sparse
from sinc._model import Model
from sinc._pipeline.batches import MIN_SAMPLES
from sinc._utils import Array, Sparse, format_option


@dataclass(frozen=True)
class CohortRescaler:
    """A rescaling for each batch of a query. `batches` holds the batch of every row."""

    batches: Array
    rescalings: dict[int, Rescaling]

    @classmethod
    def fit(
        cls, model: Model, unit: Unit, sample: Sparse, rows: Array, measured: Array, batches: Array, may_adapt: bool
    ) -> Self | None:
        """Fit on `sample`, the `rows` of a query in `unit`. Return None if it is already on the scale of `model`.

        `measured` is a mask of the genes, and `batches` has the batch of every row. If the query needs rescaling and
        `may_adapt` is False, raise a ValueError.
        """
        reference, reference_unit = model.reference, model.provenance.unit
        mean_fractions = reference.mean_fractions * measured
        if not is_off_scale(sample, unit, reference_unit, mean_fractions, reference.typical_deviation):
            return None
        finding = f"The query ({unit}) is not on the scale of the reference ({reference_unit})"
        if reference.log_profiles is None:
            raise ValueError(
                f"{finding}, and only a model of bulk samples from this release can rescale it. Train one."
            )
        if not may_adapt:
            option = format_option("adapt", False)
            raise ValueError(f"{finding}, and only the whole cohort can show how they differ. Leave {option} out.")
        rescalings = {}
        for batch in np.unique(batches[rows]).tolist():
            cohort = sample[np.flatnonzero((batches[rows] == batch) & (count_detected_genes(sample) > 0))]
            if cohort.shape[0] < MIN_SAMPLES:
                raise ValueError(
                    f"{finding}. Rescaling needs a cohort of {MIN_SAMPLES} samples, and this one has "
                    f"{cohort.shape[0]}. Label the samples together with others from their platform, or train on that."
                )
            rescaling = Rescaling.fit(cohort, measured, reference.log_profiles, reference.class_sizes)
            if rescaling is None:
                subject = "its samples" if np.ptp(batches[rows]) == 0 else "the samples of one batch"
                raise ValueError(
                    f"{finding}, and its scale cannot be estimated, because {subject} do not separate into the "
                    "reference's classes. They may be mostly of one class, or of another tissue. Label them together "
                    "with samples of the other classes from their platform, or train on that."
                )
            rescalings[batch] = rescaling
        return cls(batches, rescalings)

    def __call__(self, counts: Sparse, rows: Array | slice) -> Sparse:
        """Return `counts`, which are the `rows` of the query, on the model's scale."""
        batches = self.batches[rows]
        cohorts = [rescaling(counts[np.flatnonzero(batches == batch)]) for batch, rescaling in self.rescalings.items()]
        return to_sparse(stack_rows(cohorts)[np.argsort(np.argsort(batches, kind="stable"))])
