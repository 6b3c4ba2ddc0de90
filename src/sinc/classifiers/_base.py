"""The interface of every method: counts in, logits out. It does not import scikit-learn, which is slow to load."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, NamedTuple, Self, get_args

import numpy as np
import pandas as pd

from sinc._adaptation.imputation import find_distinct_panels
from sinc._counts.resampling import Replicate, resample_counts
from sinc._counts.sparse import take_genes
from sinc._labels.tree import LabelTree
from sinc._utils import Array, Seed, Sparse, fill_docstring, format_option
from sinc.classifiers._training_set import TrainingSet


def declare_options(cls: Any) -> Any:
    """Make the annotated attributes of `cls` its keyword-only options, and fill in its docstring's `{name}` lines.

    The fitted state, whose names end in `_`, can therefore be annotated only in a class without this decorator.
    """
    return dataclass(fill_docstring(cls), kw_only=True, eq=False, repr=False)


def define_option(default: Any, check: Callable[..., None], *limits: Any) -> Any:
    """Return the field of an option with a `default`. Before training, `check(name, value, *limits)` validates it.

    A value of None is not checked if the option's annotation includes None.
    """
    return field(default=default, metadata={"check": check, "limits": limits})


class Scores(NamedTuple):
    """A method's output, with one row per sample."""

    logits: Array
    """The log probabilities of the classes, up to a constant for each sample."""
    embedding: Array | None = None
    """The activations of the last hidden layer, if the method is a network."""


class Classifier(ABC):
    """A method. Subclasses implement `_fit` and `_compute_scores`, and see only the classes with training samples.

    Unless a docstring says otherwise, `counts` has the shape (samples, len(genes_)), and `measured` is False for
    those of its genes that were not assayed.
    """

    name: ClassVar[str]
    max_samples: ClassVar[float] = np.inf
    max_classes: ClassVar[int] = 1000
    stores_samples: ClassVar[bool] = False
    """Whether the method predicts from the expression of training samples, which its fitted state then holds."""
    is_scale_invariant: ClassVar[bool] = False
    """Whether the scores are independent of `depth_factor`, so that rescaled copies need not be scored."""
    requires_all_genes: ClassVar[bool] = False
    """Whether a query must measure every selected gene. They are too few to distinguish cells from bulk."""
    has_gene_pairs: ClassVar[bool] = False
    """Whether the method votes with the pairs of genes in `pairs_`, which then replace attributions."""
    is_selector: ClassVar[bool] = False
    """Whether the method trains the best of the classifiers in its option `methods`, and keeps it as `winner_`."""

    random_state: Seed
    genes_: Array
    selected_: Array
    outputs_: Array
    """For each class of the label tree, its column in the logits of `_compute_scores`, or -1 if it had no samples."""
    methods: Sequence[Any]
    winner_: "Classifier"

    def get_options(self) -> dict[str, Any]:
        """Return the value of each option, by name.

        :meta private:
        """
        return {option.name: getattr(self, option.name) for option in fields(self)}  # type: ignore[arg-type]

    def clone_with(self, **options: Any) -> Self:
        """Return an untrained copy in which `options` replace the current values.

        :meta private:
        """
        return type(self)(**self.get_options() | options)

    def clone_for_validation(self, sample_count: int) -> Self:
        """Return an untrained copy for a calibration fold that trains on `sample_count` samples. It may train less.

        :meta private:
        """
        return self.clone_with()

    def fit_training_set(self, data: TrainingSet) -> Self:
        """Train on `data`, a :class:`TrainingSet`. `fit` builds one from arrays."""
        self._check_options()
        data = data.resolve_labels().impute_genes()
        # Classes are indexed in order of appearance, so the labels' type and sort order cannot change the result.
        targets, trained_classes = pd.factorize(data.targets)
        self.outputs_ = pd.Index(trained_classes).get_indexer(np.arange(data.n_classes))
        data = replace(data, targets=targets, tree=LabelTree.from_classes(trained_classes))
        self._fit(data, np.random.default_rng(self.random_state))
        return self

    def _check_options(self) -> None:
        """Run the check of each option that was declared with `define_option`."""
        for option in fields(self):  # type: ignore[arg-type]
            value = getattr(self, option.name)
            if option.metadata and not (value is None and type(None) in get_args(option.type)):
                option.metadata["check"](option.name, value, *option.metadata["limits"])

    def preload_libraries(self) -> None:  # noqa: B027 (most methods have nothing to load)
        """Start importing the libraries that training needs, on a background thread."""

    def select_device(self, sample_count: int) -> Self:
        """Return the classifier, set to predict on the device that is fastest for `sample_count` samples.

        :meta private:
        """
        return self

    def check_size(self, n_samples: int, n_classes: int) -> None:
        """Raise a ValueError if the method cannot train on `n_samples` samples of `n_classes` classes.

        :meta private:
        """
        if n_samples > self.max_samples:
            raise ValueError(
                f"The method {self.name!r} trains on at most {self.max_samples:,} samples; got {n_samples:,}. "
                f"Pass {format_option('max_samples', self.max_samples)} to subsample, or use the method 'sinc'."
            )
        if n_classes > self.max_classes:
            raise ValueError(
                f"The method {self.name!r} supports at most {self.max_classes:,} classes; got {n_classes:,}. "
                "Merge classes, or train one model for each lineage."
            )

    def select_input_genes(self, counts: Sparse) -> Sparse:
        """Return the columns `genes_` of `counts`, which has all the genes of the training set.

        :meta private:
        """
        return take_genes(counts, self.genes_)

    def compute_scores(self, counts: Sparse, measured: Array, depth_factor: float = 1) -> Scores:
        """Score each sample of `counts` independently, with its counts `depth_factor` times too high for its depth.

        :meta private:
        """
        logits, embedding = self._compute_scores(counts, measured, depth_factor)
        return Scores(self._expand_to_classes(logits), embedding)

    def compute_batch_logits(self, counts: Sparse, batches: Array, measured: Array, depth_factor: float = 1) -> Array:
        """Return the logits for `counts` of all the genes of the training set, using those that each batch measured.

        `batches` holds each sample's row in `measured`, which has the shape (batches, genes).

        :meta private:
        """
        panels, panel_indices = find_distinct_panels(measured[:, self.genes_], batches)
        counts = self.select_input_genes(counts)
        logits = np.zeros((len(batches), len(self.outputs_)), np.float32)
        for index in np.unique(panel_indices):
            rows = np.flatnonzero(panel_indices == index)
            logits[rows] = self.compute_scores(counts[rows], panels[index], depth_factor).logits
        return logits

    def estimate_logit_noise(self, counts: Sparse, variance: Array, is_integer: Array) -> Array | None:
        """Return the SD that resequencing adds to each sample's logits, or None if that needs simulated replicates.

        `variance` holds each gene's technical variance, and `is_integer` marks the samples with integer counts.
        """
        return None

    def compute_replicate_logits(
        self, counts: Sparse, measured: Array, is_integer: Array, replicates: Sequence[Replicate]
    ) -> Iterator[Array]:
        """Yield the logits of each of `replicates` of `counts`. Only the samples marked by `is_integer` are thinned.

        :meta private:
        """
        for replicate in replicates:
            yield self.compute_scores(resample_counts(counts, replicate, is_integer), measured).logits

    def compute_attributions(self, counts: Sparse, measured: Array, contrasts: Array) -> Array:
        """Return each selected gene's contribution to each sample's sum of logits times `contrasts` (samples, classes).

        :meta private:
        """
        return self._compute_attributions(counts, measured, contrasts[:, np.argsort(self.outputs_)])

    @property
    def has_attributions(self) -> bool:
        """Whether the method implements `compute_attributions`.

        :meta private:
        """
        return type(self)._compute_attributions is not Classifier._compute_attributions

    @property
    def contains_training_data(self) -> bool:
        """Whether the fitted state holds the expression of a training sample. TMM keeps one as its reference.

        :meta private:
        """
        return self.stores_samples or self.get_options().get("normalization") == "tmm"

    @property
    def _class_count(self) -> int:
        """The number of classes with training samples."""
        return int(self.outputs_.max()) + 1

    def _expand_to_classes(self, logits: Array) -> Array:
        """Reorder the last axis of `logits` to the classes of the label tree. An untrained class gets -inf."""
        return np.where(self.outputs_ >= 0, logits[..., self.outputs_], -np.inf)

    @abstractmethod
    def _fit(self, data: TrainingSet, rng: np.random.Generator) -> None:
        """Set `genes_`, `selected_` and the other fitted attributes, all of which `_model/schema.txt` must list."""

    @abstractmethod
    def _compute_scores(self, counts: Sparse, measured: Array, depth_factor: float) -> Scores:
        """Implement `compute_scores`, with the classes indexed as `_fit` saw them."""

    def _compute_attributions(self, counts: Sparse, measured: Array, contrasts: Array) -> Array:
        """Implement `compute_attributions`, with the classes indexed as `_fit` saw them."""
        raise ValueError(
            f"The method {self.name!r} has no score that splits by gene; its genes are in model.selected_genes. "
            "For attributions, train with the method 'sinc', 'sinc-paper', 'elastic-net', 'plda' or 'nblda'."
        )


def compute_median_margin(logits: Array) -> float:
    """Return the median difference between the two highest `logits` (samples, classes), and at least 0.001."""
    second, first = np.sort(logits, axis=1)[:, -2:].T
    return max(float(np.median(first - second)), 1e-3)
