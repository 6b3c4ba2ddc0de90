"""Test droplets against the profile of the ambient RNA, as EmptyDrops does (Lun et al. 2019, Genome Biology 20:63).

A droplet's divergence is sum((q - p)^2 / (p + `_PSEUDOCOUNT`)) over the genes, where q holds the fractions from which
its reads are drawn, and p holds the ambient fractions. It is estimated without bias, so it is near 0 on average for
empty droplets, and does not shrink with the depth of a cell.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from sinc._counts import sparse
from sinc._counts.recovery import find_integer_rows
from sinc._utils import Array, Sparse

MIN_TESTABLE_READS = 2
"""The divergence is estimated from pairs of reads."""
_PSEUDOCOUNT = 1e-3
"""The fraction of the reads below which a gene loses its weight, since its counts are mostly noise."""
_MAX_AMBIENT_READS = 2000
"""The maximum depth of the droplets from which the ambient profile is estimated."""
_MIN_GROUP_SIZE = 50
_MAX_GROUPS = 20
"""Droplets are tested for a common profile in groups of similar depth, within these bounds."""
_MAX_AMBIENT_DIVERGENCE = 0.15
"""The maximum mean divergence of such a group from its own profile. Cells of several types have more."""
_MIN_CONTRAST = 5
"""The minimum ratio of the cells' divergence to the empty droplets'. A gene is depleted by the same factor."""
_MAX_DEPLETED_FRACTION = 0.025
"""The maximum fraction of the cells' common genes that ambient RNA lacks. One type lacks the others' markers."""


class Divergences(NamedTuple):
    """For each droplet: its reads, its estimated divergence, and the SD of that estimate if the droplet is empty."""

    reads: Array
    estimates: Array
    errors: Array

    @property
    def is_consistent(self) -> Array:
        """Whether each estimate is below the largest that is expected among this many empty droplets."""
        # One repeated read of a rare gene has this effect, which dominates the tail in a shallow droplet.
        repeat_effects = 2 / _PSEUDOCOUNT / np.maximum(self.reads, 1) ** 2
        return self.estimates <= np.sqrt(2 * np.log(len(self.reads))) * (self.errors + repeat_effects)

    def find_empty_droplets(self) -> Array:
        """Return a mask of the consistent droplets, up to the depth from which their mean z-score exceeds 1.

        That limit keeps the cells of a uniform sample, each of which is too close to the profile to be significant.
        """
        is_consistent = self.is_consistent
        rows = np.flatnonzero(is_consistent)
        rows = rows[np.argsort(self.reads[rows], kind="stable")]

        def apply_depth_limit(tolerance: float) -> Array:
            evidence = np.cumsum(1 - (self.estimates[rows] - tolerance) / self.errors[rows])
            return is_consistent & (self.reads <= self.reads[rows[evidence.argmax()]])

        # Real ambient RNA is overdispersed, so a second pass tolerates a divergence that is small for a cell.
        cell_estimates = self.estimates[~apply_depth_limit(0) & np.isfinite(self.reads)]
        return apply_depth_limit(np.median(cell_estimates) / _MIN_CONTRAST if len(cell_estimates) else 0)


@dataclass(frozen=True)
class AmbientProfile:
    """Each gene's fraction of `read_count` pooled reads."""

    fractions: Array
    read_count: float

    @classmethod
    def from_counts(cls, counts: Sparse) -> Self:
        """Pool all droplets of `counts`."""
        totals = sparse.sum_by_gene(counts)
        return cls(totals / totals.sum(), totals.sum())

    @classmethod
    def fit(cls, counts: Sparse) -> Self | None:
        """Pool the groups in `counts` that look drawn from one profile, shallowest first. Return None if none does."""
        reads = count_reads(counts)
        rows = np.flatnonzero((reads >= MIN_TESTABLE_READS) & (reads <= _MAX_AMBIENT_READS))
        if len(rows) < _MIN_GROUP_SIZE:
            return None
        group_count = min(len(rows) // _MIN_GROUP_SIZE, _MAX_GROUPS)
        profile = None
        for group in np.array_split(rows[np.argsort(reads[rows], kind="stable")], group_count):
            droplets = counts[group]
            divergences = cls.from_counts(droplets).compute_divergences(droplets, is_pooled=True)
            is_member = divergences.is_consistent  # A few cells can be as shallow as the empty droplets.
            limit = min(divergences.errors.mean(), _MAX_AMBIENT_DIVERGENCE)
            if is_member.mean() > 0.5 and divergences.estimates[is_member].mean() < limit:
                addition = cls.from_counts(counts[group[is_member]])
                profile = profile._pool_if_similar(addition) if profile else addition
        return profile

    def _pool_if_similar(self, other: Self) -> Self:
        """Pool `other` with this profile, unless they differ, as a shallow cell type does from the ambient RNA."""
        read_count = self.read_count + other.read_count
        fractions = (self.read_count * self.fractions + other.read_count * other.fractions) / read_count
        weights = 1 / (fractions + _PSEUDOCOUNT)
        sampling_variance = 1 / self.read_count + 1 / other.read_count
        divergence = ((self.fractions - other.fractions) ** 2 - sampling_variance * fractions) @ weights
        return type(self)(fractions, read_count) if divergence < _MAX_AMBIENT_DIVERGENCE else self

    def compute_divergences(self, counts: Sparse, is_pooled: bool = False) -> Divergences:
        """Test the droplets of `counts`. `is_pooled` means that their reads are part of this profile."""
        fractions, reads = self.fractions, count_reads(counts)
        weights = 1 / (fractions + _PSEUDOCOUNT)
        weighted = fractions * weights
        pair_counts = np.maximum(reads * (reads - 1), 1)
        repeats = sparse.replace_values(counts, counts.data * (counts.data - 1)) @ weights / pair_counts
        estimates = repeats - 2 * (counts @ weighted) / np.maximum(reads, 1) + fractions @ weighted
        # The profile's sampling error moves it towards the droplets that it pools, and away from the others.
        bias = (-1 if is_pooled else 1) * weighted.sum() / self.read_count
        return Divergences(reads, estimates - bias, np.sqrt(2 * (weighted @ weighted) / pair_counts))


def count_reads(counts: Sparse) -> Array:
    """Return the total of each row of `counts`, or NaN if it has fractional values, to which no test applies."""
    return np.where(find_integer_rows(counts), sparse.sum_by_sample(counts), np.nan)


def is_ambient_rna(droplets: Sparse, cells: Sparse) -> bool:
    """Return whether the counts of `droplets` are draws from the mixed RNA of `cells`, and not shallow cells.

    Shallow cells of the same types diverge from their mean as much as `cells` do. Those of one type lack the markers of
    the other types.
    """
    profile = AmbientProfile.from_counts(droplets)
    _, estimates, errors = profile.compute_divergences(droplets, is_pooled=True)
    # The few deepest droplets were selected for their low divergence, so they must not dominate the mean.
    precisions = np.minimum(errors**-2, np.quantile(errors**-2, 0.8))
    threshold = _MIN_CONTRAST * max(np.average(estimates, weights=precisions), 0) + 3 / np.sqrt(precisions.sum())
    has_contrast = np.median(profile.compute_divergences(cells).estimates) > threshold

    cell_fractions = sparse.sum_by_gene(sparse.normalize_rows(cells)) / cells.shape[0]
    is_depleted = cell_fractions > _MIN_CONTRAST * (profile.fractions + 1 / profile.read_count)
    depleted_fraction = np.average(is_depleted, weights=(cell_fractions / (cell_fractions + _PSEUDOCOUNT)) ** 2)
    return bool(has_contrast and depleted_fraction < _MAX_DEPLETED_FRACTION)
