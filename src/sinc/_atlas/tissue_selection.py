"""Select the tissues of a query from the cells that the types common to all tissues do not explain."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from sinc._adaptation.metacells import Metacells, PooledBatch
from sinc._atlas.catalog import BLOOD, find_lineage, list_cell_types, list_tissues
from sinc._atlas.similarity import compute_excess, compute_similarities
from sinc._genes.vocabulary import Species
from sinc._utils import Array, Sparse, format_option

_MIN_MARGIN = 0.05
"""The difference in similarity from which one cell type fits a metacell better than another."""
_MIN_SIMILARITIES = (0.4, 0.6, 0.6)
"""The similarity above which a metacell is evidence for the first, second and third tissue. A query of one tissue is
the likeliest, and on another platform some of its cells weakly resemble other organs."""
_MIN_EVIDENCE = 0.035
_CLEAR_EVIDENCE = 0.1
"""The mean margins, over the unexplained cells, from which a tissue is selected and from which it fits clearly."""
_PRIOR_FRACTION = 0.05
"""Added to the fraction of unexplained cells, so that a few outliers are no evidence."""
_CLEAR_MARGIN = 0.15
_MIN_FRACTION = 0.01
"""A lineage is added if this fraction of the cells fits its types by that margin. Blood has fewer resident cells."""


@dataclass(frozen=True)
class TissueSelection:
    """The tissues of a query. With none, it has only the cell types that all solid tissues share."""

    tissues: list[str]
    evidence: list[float]
    """For each tissue, the mean margin by which its own types fit the cells that were unexplained, or NaN."""
    lineages: dict[str, str]
    """The lineage of each type of another tissue that is the nearest to some unexplained cells."""
    reason: str = ""

    @classmethod
    def from_name(cls, tissue: str) -> Self:
        """Return the selection of a `tissue` that the user named."""
        return cls([tissue], [np.nan], {}, "as asked")

    @property
    def labels(self) -> dict[str, str]:
        """The label under which each selected cell type is predicted."""
        return {name: name for name in list_cell_types(self.tissues)} | self.lineages

    @property
    def summary(self) -> str:
        """The tissues, and how clearly each fits, as text."""
        if self.reason:
            return f"{self.tissues[0] if self.tissues else 'the types that all tissues share'}, {self.reason}"
        return ", and ".join(
            f"{tissue}, which fits {'clearly' if evidence >= _CLEAR_EVIDENCE else 'narrowly'} (margin {evidence:.2f})"
            for tissue, evidence in zip(self.tissues, self.evidence, strict=True)
        )

    @property
    def caveats(self) -> tuple[str, ...]:
        """The warning, if any, that some cells get only a lineage."""
        if not self.lineages:
            return ()
        names = " or ".join(map(repr, dict.fromkeys(self.lineages.values())))
        return (
            f"Some cells fit no tissue of the atlas, so they are labelled only as {names}, and are novel. Name the "
            f"tissue, pass your own {format_option('markers')}, or train on a labelled study of it.",
        )

    def to_record(self) -> dict[str, Any]:
        """Return the entry for `uns`."""
        return {"names": np.array(self.tissues, object), "margins": np.array(self.evidence), "summary": self.summary}


def select_tissues(counts: Sparse, type_means: pd.DataFrame, species: Species) -> TissueSelection:
    """Select the tissues of `counts` (cells, genes), given the `type_means` of the whole atlas in the same genes."""
    metacells = Metacells.fit(counts, compute_excess(type_means.to_numpy())[0])
    memberships = metacells.compute_memberships(metacells.embedding(counts))
    batch = PooledBatch.from_counts(counts, memberships, np.arange(counts.shape[1]))
    similarities = compute_similarities(batch.overlap @ batch.fractions, type_means)
    weights = batch.sizes / batch.sizes.sum()

    selected: dict[str, float] = {}
    for min_similarity in _MIN_SIMILARITIES:
        evidence = _weigh_tissues(similarities, weights, selected, species, min_similarity)
        if evidence.max() < _MIN_EVIDENCE:
            break
        # Of tissues that fit about equally well, as the colon and the whole gut can, the one with fewest types wins.
        tissue = min(evidence.index[evidence >= 0.9 * evidence.max()], key=lambda name: len(list_cell_types([name])))
        selected[tissue] = float(evidence[tissue])
    lineages = _select_lineages(similarities, weights, selected)
    if selected:
        return TissueSelection(list(selected), list(selected.values()), lineages)
    is_resident = _compute_margins(similarities[list_cell_types([])], list_cell_types([BLOOD])) > _CLEAR_MARGIN
    if lineages or weights @ is_resident > _MIN_FRACTION:
        return TissueSelection([], [], lineages, "since no cells clearly show an organ")
    return TissueSelection([BLOOD], [np.nan], {}, "since the cells are all of types that circulate")


def _compute_margins(similarities: pd.DataFrame, cell_types: Collection[str]) -> Array:
    """Return by how much each metacell's highest of all `similarities` exceeds its highest to one of `cell_types`."""
    return (similarities.max(axis=1) - similarities.filter(cell_types).max(axis=1)).to_numpy()


def _weigh_tissues(
    similarities: pd.DataFrame, weights: Array, selected: Collection[str], species: Species, min_similarity: float
) -> pd.Series:
    """Return the evidence for adding each tissue to those `selected`, from metacells with the cell fractions `weights`.

    A metacell supports a tissue by the margin between its similarity to the types that the tissue adds, and to all
    other types. Epithelium that resembles the ducts of several organs thus supports none of them.
    """
    known_types, values = list_cell_types(selected), similarities.to_numpy()
    unexplained_fraction = weights @ (_compute_margins(similarities, known_types) > _MIN_MARGIN)
    evidence = {}
    for tissue in list_tissues(species):
        is_added = similarities.columns.isin(set(list_cell_types([tissue])).difference(known_types))
        thresholds = np.maximum(values[:, ~is_added].max(axis=1) + _MIN_MARGIN, min_similarity)
        evidence[tissue] = weights @ np.maximum(values[:, is_added].max(axis=1, initial=0) - thresholds, 0)
    return pd.Series(evidence) / (unexplained_fraction + _PRIOR_FRACTION)


def _select_lineages(similarities: pd.DataFrame, weights: Array, tissues: Collection[str]) -> dict[str, str]:
    """Return the lineage of each type that fits some metacells far better than any type of `tissues` does."""
    nearest = similarities.idxmax(axis=1)
    lineages = nearest.map(find_lineage)
    is_unexplained = (_compute_margins(similarities, list_cell_types(tissues)) > _CLEAR_MARGIN) & (lineages != "")
    if tissues:  # The human brain's profiles are of nuclei, so the nuclei of every organ weakly resemble neural types.
        is_unexplained &= ~lineages.isin(["neuron", "glial cell"]) | (similarities.max(axis=1) > _MIN_SIMILARITIES[-1])
    fractions = (weights * is_unexplained).groupby(lineages).transform("sum")
    is_kept = is_unexplained & (fractions >= _MIN_FRACTION)
    return dict(zip(nearest[is_kept], lineages[is_kept], strict=True))
