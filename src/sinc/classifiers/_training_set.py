"""The input from which every method is trained."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sinc._adaptation.imputation import impute_unmeasured_genes
from sinc._adaptation.partial_labels import resolve_partial_labels
from sinc._counts.sparse import take_genes
from sinc._genes import GeneSet
from sinc._labels.tree import LabelTree
from sinc._stats.variance import VarianceEstimator
from sinc._utils import Array, Sparse


@dataclass(frozen=True, kw_only=True)
class TrainingSet:
    """Labelled counts in memory. `fit` and :func:`sinc.tl.train` build one, and pass it to the method.

    Attributes
    ----------
    counts
        A CSR matrix of shape (samples, genes).
    targets
        For each sample, its node of `tree`. An inner node is a partial label.
    tree
        The labels. The classes are its leaves, indexed from 0.
    batches
        For each sample, its batch, indexed from 0.
    measured
        A mask of shape (batches, genes), which is False where a batch did not measure a gene.
    groups
        For each sample, the group that it is held out with, or None.
    technical_variance
        Each gene's technical variance, or the name of an estimator for it.
    query
        Unlabelled counts of the same genes, which the model will predict, or None.
    genes, names, group_key
        The names of the genes and of the samples, and the obs column that defines the groups.
    caveats
        Warnings about properties of the labels that limit training or validation.
    is_drawn
        Whether the samples were simulated from profiles.
    positions, embedding_key
        Each sample's coordinates in an embedding of the reference, or None, and that embedding's key in `obsm`.
    is_self_labeled
        Whether the labels were inferred from these counts, so that held-out samples measure no accuracy.
    """

    counts: Sparse
    targets: Array
    tree: LabelTree
    batches: Array
    measured: Array
    groups: Array | None = None
    technical_variance: VarianceEstimator | Array = "auto"
    query: Sparse | None = None
    genes: GeneSet
    names: Array
    group_key: str = ""
    caveats: tuple[str, ...] = ()
    is_drawn: bool = False
    is_self_labeled: bool = False
    positions: Array | None = None
    embedding_key: str = ""

    @classmethod
    def from_counts(cls, counts: Sparse, targets: Array, tree: LabelTree, genes: GeneSet) -> Self:
        """Return a set of one batch that measured all `genes`, in which each sample is named by its row index.

        :meta private:
        """
        one_batch: dict[str, Any] = {"batches": np.zeros(len(targets), int), "measured": np.ones((1, len(genes)), bool)}
        return cls(counts=counts, targets=targets, tree=tree, genes=genes, names=np.arange(len(targets)), **one_batch)

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def n_classes(self) -> int:
        """The number of leaves of the tree."""
        return self.tree.n_classes

    @property
    def is_fully_labeled(self) -> Array:
        """A mask of the samples that are labelled with a class, and not with an inner node."""
        return self.targets < self.n_classes

    def resolve_labels(self) -> Self:
        """Replace each partial label with a class below it, and drop the samples for which none can be inferred."""
        classes = resolve_partial_labels(self.counts, self.targets, self.tree, self.batches, self.measured)
        return replace(self, targets=classes).select_rows(np.flatnonzero(classes >= 0))

    def impute_genes(self) -> Self:
        """Impute, from the other batches, the counts of the genes that a sample's batch did not measure."""
        counts = impute_unmeasured_genes(self.counts, self.targets, self.batches, self.measured)
        return replace(self, counts=counts, measured=np.ones_like(self.measured))

    def select_rows(self, rows: Array) -> Self:
        """Return the subset with the samples `rows`, which must be distinct and in ascending order."""
        if len(rows) == len(self):
            return self
        fields = {
            name: getattr(self, name) for name in ("counts", "targets", "batches", "names", "groups", "positions")
        }
        return replace(self, **{name: values[rows] for name, values in fields.items() if values is not None})

    def select_genes(self, kept: Array) -> Self:
        """Return the subset with the genes for which the mask `kept` is True."""
        variance, genes = self.technical_variance, np.flatnonzero(kept)
        return replace(
            self,
            counts=take_genes(self.counts, genes),
            measured=self.measured[:, kept],
            technical_variance=variance if isinstance(variance, str) else variance[kept],
            query=None if self.query is None else take_genes(self.query, genes),
            genes=self.genes.select_genes(kept),
        )
