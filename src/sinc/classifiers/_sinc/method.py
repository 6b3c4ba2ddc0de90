"""The default method: an exactly scale-invariant network."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, get_args

import numpy as np

from sinc._adaptation.gains import estimate_batch_log_gains
from sinc._counts.recovery import find_integer_rows, recover_counts
from sinc._counts.sparse import normalize_rows, sum_by_gene
from sinc._nn import inference, runtime
from sinc._nn.augmentation import SequencingAugmentation, SequencingDraws
from sinc._nn.config import STEPS_PER_CHUNK, TrainingConfig
from sinc._nn.encoding import InvariantEncoding
from sinc._nn.weights import add_linear_function, initialize_weights, truncate_first_layer
from sinc._stats.moments import compute_log_moments
from sinc._stats.selection import compute_gene_weights, compute_marker_scores, rank_markers, select_top_genes
from sinc._stats.variance import estimate_technical_variance
from sinc._utils import Array, Seed, Sparse, check_choice, check_integer, check_range
from sinc.classifiers._base import declare_options, define_option
from sinc.classifiers._network import MAX_NETWORK_GENES, NetworkClassifier, check_layer_widths
from sinc.classifiers._sinc import recipe as defaults
from sinc.classifiers._sinc.discriminant import fit_discriminant
from sinc.classifiers._training_set import TrainingSet

_FIRST_LAYER_SCALE = 0.2
"""Scales the first layer's initial weights, which must be small enough for a short training run to override."""


@declare_options
class Sinc(NetworkClassifier):
    """A network that first divides out each sample's scale, trained on copies that simulate other experiments.

    Options that are None are derived from the numbers of samples and classes, and from the depth.

    Parameters
    ----------
    n_genes
        The number of genes to select. Each class in turn contributes its best remaining marker.
    hidden
        The widths of the hidden layers.
    n_steps
        The number of AdamW steps, with warm-up and cosine decay.
    batch_size
        The number of samples in each step.
    learning_rate
        The peak learning rate.
    weight_decay
        AdamW's weight decay.
    dropout
        The fraction of each hidden layer's units that is dropped.
    label_smoothing
        The fraction of each target that is spread over all classes.
    power
        The power to which the counts are raised. By default, 0.5 for shallow samples and 0.25 for deep ones.
    augment
        True, False, or a subset of "depth", "noise", "trend", "panel" and "batch".
    random_state
        The seed.

    Examples
    --------
    >>> samples = sinc.datasets.simulate()
    >>> classifier = sinc.classifiers.SincClassifier().fit(samples.X, samples.obs["label"])
    >>> bool((classifier.predict(1000 * samples.X) == classifier.predict(samples.X)).all())
    True
    """

    name = "sinc"
    is_scale_invariant = True
    encoding_class = InvariantEncoding

    n_genes: int | None = define_option(None, check_integer, 1, MAX_NETWORK_GENES)
    hidden: Sequence[int] | None = define_option(None, check_layer_widths)
    n_steps: int | None = define_option(None, check_integer)
    batch_size: int = define_option(128, check_integer)
    learning_rate: float | None = define_option(None, check_range, 1e-9, 1)
    weight_decay: float = define_option(0.05, check_range, 0, 100)
    dropout: float = define_option(0.2, check_range, 0, 0.95)
    label_smoothing: float = define_option(0.15, check_range, 0, 0.9)
    power: float | None = define_option(None, check_range, 0.01, 1)
    augment: bool | Sequence[defaults.AugmentationName] = True
    random_state: Seed = 0

    def _fit(self, data: TrainingSet, rng: np.random.Generator) -> None:
        data = replace(data, counts=recover_counts(data.counts)[0])
        recipe = defaults.select_recipe(data.counts, data.query)
        counts = self._fit_encoding(data, recipe)

        hidden = self.hidden or recipe.choose_layer_widths(data.n_classes)
        self.recipe_, self.embedding_size_ = recipe.name, hidden[-1]
        self.weights_ = initialize_weights([len(self.genes_), *hidden, data.n_classes], _FIRST_LAYER_SCALE, rng)
        self._fit_weights(counts, data, recipe, rng)
        rank = defaults.choose_rank(data.n_classes)
        if len(data) >= recipe.min_discriminant_samples:
            discriminant = fit_discriminant(self._encoding, counts, data.targets, recipe.margin, rng)
            # The network's noise is removed first, because it can exceed the discriminant's smaller singular values.
            denoised = truncate_first_layer(self.weights_, rank - data.n_classes)
            self.weights_ = add_linear_function(denoised, *discriminant)
        self.weights_ = truncate_first_layer(self.weights_, rank)

    def _fit_encoding(self, data: TrainingSet, recipe: defaults.Recipe) -> Sparse:
        """Select and weight marker genes, which sets `genes_`, `selected_` and `encoding_`. Return their counts."""
        batch_rows = [np.flatnonzero(data.batches == batch) for batch in np.unique(data.batches) if data.batches.any()]
        by_batch = (compute_log_moments(data.counts[rows], data.targets[rows], data.n_classes) for rows in batch_rows)
        moments = compute_log_moments(data.counts, data.targets, data.n_classes)
        scores = compute_marker_scores(moments, recipe.error_floor, by_batch)
        gene_count = self.n_genes or defaults.choose_gene_count(data.n_classes)
        self.genes_ = self.selected_ = select_top_genes(rank_markers(scores), gene_count)
        counts = self.select_input_genes(data.counts)
        weights = compute_gene_weights(scores[:, self.genes_], recipe.saturating_score, recipe.weight_exponent)
        self.encoding_ = asdict(InvariantEncoding.fit(counts, weights, self.power or recipe.power))
        return counts

    def _fit_weights(
        self, counts: Sparse, data: TrainingSet, recipe: defaults.Recipe, rng: np.random.Generator
    ) -> None:
        """Train `weights_` on augmented minibatches of `counts`, the columns `genes_` of `data`."""
        perturbations = self._get_perturbations()
        is_integer = find_integer_rows(counts)
        cdf = np.cumsum(defaults.compute_sampling_probabilities(data.targets))
        batches = (data.batches * ("batch" in perturbations)).astype(np.int32)
        batch_ids = np.unique(batches)

        def sample_minibatches() -> tuple[Array, SequencingDraws]:
            rows = np.searchsorted(cdf, cdf[-1] * rng.random((STEPS_PER_CHUNK, self.batch_size)))
            draws = recipe.draw_perturbations(perturbations, is_integer[rows], rng)
            return rows, draws._replace(source_batch=batches[rows], target_batch=rng.choice(batch_ids, rows.shape))

        variance = estimate_technical_variance(data.counts, data.targets, data.technical_variance)[self.genes_]
        log_gains = estimate_batch_log_gains(counts, data.targets, data.n_classes, batches)
        augmentation = SequencingAugmentation.from_statistics(variance, sum_by_gene(normalize_rows(counts)), log_gains)
        step_count = self.n_steps or defaults.choose_step_count(len(data), data.n_classes)
        rate = self.learning_rate or defaults.choose_learning_rate(data.n_classes)
        config = TrainingConfig(
            step_count, self.batch_size, rate, self.dropout, self.weight_decay, self.label_smoothing, use_schedule=True
        )
        self.weights_, self.loss_history_ = runtime.load_training_module().train_network(
            self.weights_, counts, data.targets, self._encoding, augmentation, sample_minibatches, config, rng
        )

    def estimate_logit_noise(self, counts: Sparse, variance: Array, is_integer: Array) -> Array | None:
        return inference.estimate_logit_noise(self.weights_, self._encoding, counts, variance, is_integer)

    def _get_perturbations(self) -> Sequence[defaults.AugmentationName]:
        """Return the names of the perturbations that the option `augment` enables."""
        if isinstance(self.augment, bool | np.bool_):
            return get_args(defaults.AugmentationName) if self.augment else ()
        names: list[Any] = [self.augment] if isinstance(self.augment, str) else list(self.augment)
        for name in names:
            check_choice("augment", name, defaults.AugmentationName)
        return names
