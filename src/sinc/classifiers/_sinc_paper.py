"""The network of the SINC paper."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import chain, count
from typing import Self

import numpy as np

from sinc._counts.resampling import compute_log_depth_radius
from sinc._counts.sparse import sum_by_sample
from sinc._nn import runtime
from sinc._nn.augmentation import LogShiftAugmentation, LogShiftDraws
from sinc._nn.config import STEPS_PER_CHUNK, TrainingConfig
from sinc._nn.encoding import LogEncoding
from sinc._nn.weights import initialize_weights
from sinc._stats.moments import compute_log_moments
from sinc._stats.selection import compute_f_scores, select_top_genes
from sinc._stats.variance import estimate_technical_variance
from sinc._utils import Array, Seed, check_integer, check_range
from sinc.classifiers._base import declare_options, define_option
from sinc.classifiers._estimator import CountClassifier
from sinc.classifiers._network import MAX_NETWORK_GENES, NetworkClassifier, check_layer_widths
from sinc.classifiers._training_set import TrainingSet

_MAX_VALIDATION_STEPS = 2000
"""The held-out error has stopped falling by then. Later steps mostly enlarge the logits."""


@declare_options
class SincPaperClassifier(NetworkClassifier, CountClassifier):
    """SINC as published: a network on log(1 + count) that learns scale invariance from augmentation.

    Each epoch holds every sample Z and a copy Z + D + E, where D is one uniform shift for the sample and E is Gaussian
    noise with each gene's technical variance.

    Parameters
    ----------
    n_genes
        The number of genes to select, by F-test.
    hidden
        The widths of the hidden layers.
    n_epochs
        The number of passes over the samples and their copies.
    batch_size
        The number of samples in each step.
    learning_rate
        Adam's learning rate. The paper states 0.02, at which the ReLU units become inactive.
    dropout
        The fraction of each hidden layer's units that is dropped.
    augment
        Whether to train on the copies too.
    random_state
        The seed.

    Examples
    --------
    >>> samples = sinc.datasets.simulate()
    >>> classifier = SincPaperClassifier(n_epochs=20).fit(samples.X, samples.obs["label"])
    >>> classifier.predict(samples.X).shape
    (60,)
    """

    name = "sinc-paper"
    encoding_class = LogEncoding

    n_genes: int | None = define_option(1500, check_integer, 1, MAX_NETWORK_GENES)
    hidden: Sequence[int] = define_option((256, 128), check_layer_widths)
    n_epochs: int = define_option(200, check_integer)
    batch_size: int = define_option(24, check_integer)
    learning_rate: float = define_option(0.001, check_range, 1e-9, 1)
    dropout: float = define_option(0.5, check_range, 0, 0.95)
    augment: bool = True
    random_state: Seed = 0

    def clone_for_validation(self, sample_count: int) -> Self:
        self._check_options()
        epoch_count = -(-_MAX_VALIDATION_STEPS * self.batch_size // (sample_count * (2 if self.augment else 1)))
        return self.clone_with(n_epochs=min(self.n_epochs, epoch_count))

    def _fit(self, data: TrainingSet, rng: np.random.Generator) -> None:
        scores = compute_f_scores(compute_log_moments(data.counts, data.targets, data.n_classes, total=None))
        self.genes_ = self.selected_ = select_top_genes(scores, self.n_genes)
        counts = self.select_input_genes(data.counts)
        self.encoding_ = asdict(LogEncoding.fit(counts))
        variance = estimate_technical_variance(data.counts, data.targets, data.technical_variance)
        augmentation = LogShiftAugmentation(variance[self.genes_])
        max_shift = compute_log_depth_radius(sum_by_sample(data.counts))

        # Within an epoch, the indices below len(data) are the original samples, and the others are their copies.
        epoch_size = len(data) * (2 if self.augment else 1)
        index_stream = chain.from_iterable(rng.permutation(epoch_size).tolist() for _ in count())

        def sample_minibatches() -> tuple[Array, LogShiftDraws]:
            indices = np.fromiter(index_stream, int, STEPS_PER_CHUNK * self.batch_size).reshape(STEPS_PER_CHUNK, -1)
            shifts = rng.uniform(-max_shift, max_shift, indices.shape).astype(np.float32)
            return indices % len(data), LogShiftDraws(shifts, indices >= len(data))

        step_count = int(np.ceil(self.n_epochs * epoch_size / self.batch_size))
        config = TrainingConfig(step_count, self.batch_size, self.learning_rate, self.dropout)
        weights = initialize_weights([len(self.genes_), *self.hidden, data.n_classes], 1, rng)
        self.weights_, self.loss_history_ = runtime.load_training_module().train_network(
            weights, counts, data.targets, self._encoding, augmentation, sample_minibatches, config, rng
        )
