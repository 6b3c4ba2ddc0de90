"""Label a block of samples. Each result depends only on the sample's counts and on its batch's adaptation."""

from collections.abc import Iterable

import numpy as np

from sinc._adaptation.projection import Projection
from sinc._adaptation.scores import ClassEvidence
from sinc._counts.recovery import find_integer_rows
from sinc._counts.resampling import MAX_TECHNICAL_VARIANCE
from sinc._counts.sparse import count_detected_genes, sum_by_sample
from sinc._model.model import Model
from sinc._pipeline.options import PredictionOptions
from sinc._uncertainty import concordance
from sinc._uncertainty.scoring import Adaptation, PredictionScorer
from sinc._uncertainty.status import STATUSES
from sinc._utils import Array, Sparse


class Predictor:
    """A model, prepared for a query's `measured` genes and for `options`. Dask sends it to each worker."""

    def __init__(self, model: Model, measured: Array, options: PredictionOptions, is_bulk: bool) -> None:
        self.classifier = model.classifier
        self.tree = model.tree
        self.projection = model.projection
        self.panel = measured, model.reference.mean_fractions
        self.certainty = options.certainty
        self.scorer = PredictionScorer(model.uncertainty, measured, options.coverage, model.reference.is_bulk, is_bulk)
        self.logit_mask = np.where(options.get_allowed_classes(model.tree), 0, -np.inf).astype(np.float32)
        self.measured = measured[model.classifier.genes_]
        self.variance = np.minimum(model.reference.technical_variance[model.classifier.genes_], MAX_TECHNICAL_VARIANCE)
        factor_count = options.n_replicates if options.perturbation == "scale" else 0
        self.scale_factors = concordance.draw_scale_factors(model.reference.log_depth_radius, factor_count)
        self.replicates = concordance.draw_replicates(self.variance, options.n_replicates - factor_count)

    def predict_block(self, counts: Sparse, adaptation: Adaptation, is_empty: Array) -> dict[str, Array]:
        """Return an array for each result, with a row for each sample of `counts`, which has all the model's genes.

        `is_empty` marks the samples that are known to be empty droplets.
        """
        inputs = self.classifier.select_input_genes(counts)
        corrected = adaptation.correct_counts(inputs, self.classifier.genes_)
        depths = count_detected_genes(inputs)
        evidence = adaptation.gather_evidence(counts)
        replicates = self.replicates
        if adaptation.log_gains is not None:
            inverse_gains = np.exp(-adaptation.log_gains[self.classifier.genes_])
            replicates = [replicate._replace(gains=replicate.gains * inverse_gains) for replicate in replicates]

        logits, embedding = self.classifier.compute_scores(corrected, self.measured)
        logits = logits + self.logit_mask
        results = self.scorer.score_samples(counts, logits, depths, adaptation, evidence, is_empty)
        predictions = results["label"]
        if replicates:
            is_integer = find_integer_rows(counts)
            rows = self._find_unstable_rows(inputs, is_integer, logits, results)
            copies = self.classifier.compute_replicate_logits(inputs[rows], self.measured, is_integer[rows], replicates)
            repeated = self._predict_each(copies, depths[rows], evidence.classes and evidence.classes.select_rows(rows))
            results["concordance"] = np.ones(len(logits), np.float32)
            results["concordance"][rows] = concordance.compute_agreement(repeated, predictions[rows])
        if len(self.scale_factors):
            copies = (self.classifier.compute_scores(corrected, self.measured, x).logits for x in self.scale_factors)
            repeated = self._predict_each(copies, depths, evidence.classes)
            results["concordance"] = concordance.compute_majority_fraction(repeated)

        nodes = self.tree.resolve_nodes(results["probabilities"], predictions, self.certainty)
        results["resolved"] = np.where(self.scorer.uncertainty.is_placeholder[predictions], -1, nodes).astype(np.int32)
        for name, values in results.items():  # A sample with no count in the classifier's genes has no prediction.
            if values.dtype.kind == "f" or name in ("label", "resolved"):
                values[depths == 0] = np.nan if values.dtype.kind == "f" else -1
        if self.projection:
            results["projection"] = self._project(self.projection, counts, adaptation, results)
        results["depth"] = sum_by_sample(counts).astype(np.float32)
        return results if embedding is None else results | {"embedding": embedding}

    def _project(
        self, projection: Projection, counts: Sparse, adaptation: Adaptation, results: dict[str, Array]
    ) -> Array:
        """Return the positions of `counts` in the reference's embedding, or NaN for a sample that is novel."""
        latent = projection.embed(adaptation.correct_counts(counts), *self.panel)
        if adaptation.latent_offsets is not None:
            latent -= adaptation.latent_offsets[results["label"]]
        predictions = np.where(results["status"] == STATUSES.index("novel"), -1, results["label"])
        return projection.compute_positions(latent, predictions)

    def _find_unstable_rows(self, inputs: Sparse, is_integer: Array, logits: Array, results: dict[str, Array]) -> Array:
        """Return the rows of `inputs` whose prediction in `results` a replicate could change, given their `logits`.

        A prediction whose margin far exceeds the replicate noise is stable. With a decision threshold none is, because
        even a confident prediction can lie near the threshold. `is_integer` marks the samples that can be thinned.
        """
        noise = self.classifier.estimate_logit_noise(inputs, self.variance, is_integer)
        if noise is None or self.scorer.uncertainty.threshold:
            return np.arange(len(logits))
        depths = count_detected_genes(inputs)
        is_stable = concordance.find_stable_predictions(logits, results["label"], noise, results["confidence"], depths)
        return np.flatnonzero(~is_stable)

    def _predict_each(self, copies: Iterable[Array], depths: Array, evidence: ClassEvidence | None) -> list[Array]:
        """Return the predicted classes for the logits of each of `copies`, at the originals' `depths`."""
        return [self.scorer.predict_classes(logits + self.logit_mask, depths, evidence) for logits in copies]
