"""Model a batch by the metacells of a sample of it, and describe any cell of the batch by its nearest metacells."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from sinc._adaptation.matching import Match, ProfileComparison
from sinc._adaptation.metacells import Metacells, PooledBatch, compute_size_weight
from sinc._adaptation.misfit import measure_misfit
from sinc._adaptation.profiles import MarkerProfiles
from sinc._adaptation.scores import CellFeatures
from sinc._counts.sparse import count_detected_genes, take_genes
from sinc._utils import Array, Sparse


class CellLocations(NamedTuple):
    """The coordinates (cells, components) of some cells of a batch, and their memberships (cells, metacells)."""

    coordinates: Array
    memberships: Sparse


class MatchedSample(NamedTuple):
    """A sample of a batch, grouped into metacells that are matched to the classes."""

    counts: Sparse
    """The counts, in all of the model's genes."""
    genes: Array
    allowed: Array
    """The indices of the measured genes, and the mask of the classes that can occur."""
    profiles: MarkerProfiles
    """The reference's profiles of those classes and genes."""
    metacells: Metacells
    locations: CellLocations
    batch: PooledBatch
    comparison: ProfileComparison
    match: Match

    @classmethod
    def fit(
        cls, counts: Sparse, probabilities: Array, measured: Array, profiles: MarkerProfiles, allowed: Array
    ) -> Self:
        """Fit on `counts` (cells, genes), in which every cell has a count, and the classifier's `probabilities`.

        `measured` is a mask of the genes of the reference's `profiles`, and `allowed` a mask of their classes.
        """
        genes = np.flatnonzero(measured)
        measured_counts, profiles = take_genes(counts, genes), profiles.select_subset(allowed, genes)
        metacells = Metacells.fit(measured_counts, profiles.scores)
        coordinates, embedded = metacells.embedding(measured_counts), metacells.embedding.genes
        locations = CellLocations(coordinates, metacells.compute_memberships(coordinates))
        batch = PooledBatch.from_counts(measured_counts, locations.memberships, embedded)
        comparison = ProfileComparison(
            replace(profiles, means=profiles.means[:, embedded], scores=profiles.scores[:, embedded])
        )
        match = Match.fit(batch, comparison, batch.pooling @ probabilities[:, allowed])
        return cls(counts, genes, allowed, profiles, metacells, locations, batch, comparison, match)


@dataclass(frozen=True)
class BatchModel:
    """What the learned scores need from a `MatchedSample`."""

    metacells: Metacells
    """The metacells, with an embedding that takes all of the model's genes."""
    misfit: Array
    """The features of novelty, of shape (metacells, features)."""
    regimes: Array
    """How far the batch is one population, a small diverse batch and a large one. The three values sum to 1."""

    @classmethod
    def from_sample(cls, sample: MatchedSample) -> Self:
        """Measure how well each metacell of `sample` fits its class."""
        embedding = replace(sample.metacells.embedding, genes=sample.genes[sample.metacells.embedding.genes])
        diversity, size_weight = sample.match.populations.diversity, compute_size_weight(sample.counts.shape[0])
        regimes = np.array([1 - diversity, diversity * (1 - size_weight), diversity * size_weight], np.float32)
        misfit = measure_misfit(sample.batch, sample.comparison, sample.match)
        return cls(replace(sample.metacells, embedding=embedding), misfit, regimes)

    def describe_cells(self, counts: Sparse) -> tuple[CellLocations, CellFeatures]:
        """Return the locations and the features of any cells of the batch, from their `counts` (cells, genes)."""
        coordinates = self.metacells.embedding(counts)
        memberships = self.metacells.compute_memberships(coordinates)
        log_depths = np.log1p(count_detected_genes(counts), dtype=np.float32) / 2 - 3
        features = CellFeatures(memberships @ self.misfit, np.tile(self.regimes, (len(log_depths), 1)), log_depths)
        return CellLocations(coordinates, memberships), features
