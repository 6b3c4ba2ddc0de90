"""Compare methods by cross-validation on the same folds."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sinc._evaluation.cross_validation import Fold, OutOfFoldResult, cross_validate, subsample_folds
from sinc._evaluation.metrics import RunMetrics, build_metric_table
from sinc._evaluation.sample_checks import find_label_swaps, find_outliers
from sinc._evaluation.settings import Setting
from sinc._genes import GeneSet
from sinc._io.counts import CountSource
from sinc._io.keys import CLASSES
from sinc._pipeline.training_set import ReferenceOptions, read_training_set
from sinc._stats.chance import shuffle_labels
from sinc._stats.folds import draw_splits, sample_stratified
from sinc._uncertainty.threshold import DiagnosticTarget, get_class_index
from sinc._utils import Array, check_integer, format_names, format_option, log, show_progress
from sinc.classifiers import TrainingSet

_MAX_LABELED_SAMPLES = 500_000


@dataclass(frozen=True)
class CrossValidator:
    """The `settings` to evaluate, and the options of :func:`sinc.tl.cross_validate` that all of them share."""

    settings: list[Setting]
    n_folds: int
    n_repeats: int
    max_samples: int
    """The maximum number of training samples in each fold."""
    n_jobs: int | None
    rng: np.random.Generator
    positive: Any = None
    target: DiagnosticTarget | None = None

    def read_samples(self, source: CountSource, options: ReferenceOptions) -> tuple[TrainingSet, Array]:
        """Return every labelled sample of `source` and its row, if each setting can train on a fold of them."""
        check_integer("n_folds", self.n_folds, 2)
        check_integer("max_samples", self.max_samples, 2)
        genes = GeneSet.from_columns(source.columns)
        return read_training_set(source, genes, replace(options, max_samples=None), self._check_size, self.rng)

    def _check_size(self, sample_count: int, class_count: int) -> None:
        """Raise a ValueError if the labelled samples are too many for memory, or a fold is too large for a setting."""
        if sample_count > _MAX_LABELED_SAMPLES:
            raise ValueError(
                f"Cross-validation holds the labelled samples in memory, so it takes at most "
                f"{_MAX_LABELED_SAMPLES:,}, not {sample_count:,}. Pass a subsample, as from scanpy.pp.sample."
            )
        training_count = min(self.max_samples, sample_count * (self.n_folds - 1) // self.n_folds)
        for setting in self.settings:
            setting.classifier.check_size(training_count, class_count)

    def draw_folds(self, data: TrainingSet, quiet: bool = False) -> list[Fold]:
        """Draw `n_folds` stratified folds of `data`, `n_repeats` times, with at most `max_samples` training rows each.

        Groups stay intact, so with fewer groups than `n_folds` each group is a fold. Unless `quiet`, log the classes
        that are never tested, and those that are tested without having been trained on.
        """
        check_integer("n_repeats", self.n_repeats)
        classes, groups, key, node_names = data.targets, data.groups, data.group_key, data.tree.node_names
        remedy = f"If the groups are not patients or batches, pass {format_option('group_key', False)}."
        if groups is not None and not groups.max():
            raise ValueError(f"All samples are in one group of {key!r}, so no group can be held out. {remedy}")
        folds, untrained = [], set[int]()
        for repeat in range(self.n_repeats):
            splits = draw_splits(classes, self.n_folds, self.rng, groups)
            if groups is not None and sum(len(test) for _, test in splits) < len(data):
                problem = f"Holding out a fold of {key!r} leaves a single class to train on."
                raise ValueError(f"{problem} Each class needs samples in at least two groups. {remedy}")
            for train, test in splits:
                untrained.update(np.setdiff1d(classes[test], classes[train]))
                folds.append(Fold(repeat, train[sample_stratified(classes[train], self.max_samples, self.rng)], test))
        if not quiet and groups is None and len(names := node_names[np.flatnonzero(np.bincount(classes) == 1)]):
            log.info(f"the classes {format_names(names)} have one sample each: always trained on, and never tested")
        if not quiet and len(names := node_names[sorted(untrained)]):
            log.info(f"the classes {format_names(names)} each lie in one fold, so they count as errors")
        return folds

    def run_folds(
        self, data: TrainingSet, folds: list[Fold], n_replicates: int = 0, target: DiagnosticTarget | None = None
    ) -> list[OutOfFoldResult]:
        """Return the result of each setting on `folds` of `data`, and on `n_replicates` rescaled copies."""
        runs = [[(setting.classifier, fold) for fold in folds] for setting in self.settings]
        return cross_validate(data, runs, n_replicates, self.n_jobs, target)

    def compare_methods(
        self, data: TrainingSet, rows: Array, n_replicates: int, n_permutations: int
    ) -> tuple[dict[str, OutOfFoldResult], dict[str, Any]]:
        """Return each setting's result, and the record for `uns` with the table of metrics.

        `rows` holds each sample's row in the AnnData. Every setting is compared with "best", or else with the first.
        """
        positive_index = None if self.positive is None else get_class_index(data.tree, self.positive)
        folds = self.draw_folds(data)
        results = self.run_folds(data, folds, n_replicates, self.target)
        metrics = [RunMetrics(result, data, positive_index) for result in results]
        p_values = self._run_permutation_test(data, metrics, positive_index, n_permutations)
        baseline = int(np.argmax([setting.classifier.is_selector for setting in self.settings]))
        table_rows = []
        for index, setting in enumerate(self.settings):
            differences = metrics[index].compare_with(metrics[baseline]) if index != baseline else ()
            permutation = [{"metric": "permutation_p", "value": p_values[index]}] if n_permutations else []
            for row in [*metrics[index].compute_rows(), *differences, *permutation]:
                table_rows.append(setting.describe() | row)
        names = [setting.name for setting in self.settings]
        record = {
            "table": build_metric_table(table_rows),
            "settings": np.array(names, object),
            CLASSES: data.tree.class_labels,
            "label_key": data.tree.key,
            "group_key": data.group_key,
            "caveats": np.array(data.caveats, object),
            "n_folds": len(folds),
            "n_repeats": self.n_repeats,
            "n_permutations": n_permutations,
            "n_labelled": len(data),
            "n_groups": 0 if data.groups is None else int(data.groups.max()) + 1,
            "positive": "" if self.positive is None else str(self.positive),
            "target": str(self.target or ""),
            "lead": names[baseline],
            "chosen": np.array(results[baseline].selected_methods, object),
            "swaps": find_label_swaps(data, rows, results[baseline]),
            "outliers": find_outliers(data, rows),
        }
        _log_lowest_error(record)
        return dict(zip(names, results, strict=True)), record

    def _run_permutation_test(
        self, data: TrainingSet, observed: list[RunMetrics], positive: int | None, count: int
    ) -> Array:
        """Return the p-value of each setting's `observed` AUROC, from `count` permutations of the labels of `data`.

        `positive` is the index of the positive class. The true labels count as one more permutation.
        """
        exceedances = np.ones(len(observed))
        with show_progress("permuting", count, "permutation") as progress:
            for _ in range(count):
                shuffled = replace(data, targets=shuffle_labels(data.targets, data.groups, self.rng))
                results = self.run_folds(shuffled, self.draw_folds(shuffled, quiet=True))
                aurocs = _get_aurocs([RunMetrics(result, shuffled, positive) for result in results])
                exceedances += aurocs >= _get_aurocs(observed) - 1e-12
                progress.update()
        return exceedances / (count + 1)

    def compute_learning_curve(self, data: TrainingSet, fractions: list[float]) -> pd.DataFrame:
        """Return the metrics of each setting when it is trained on each of `fractions` of each fold's samples."""
        folds = self.draw_folds(data)
        rows: list[list[dict[str, Any]]] = [[] for _ in self.settings]
        for fraction in fractions:
            subsampled = subsample_folds(folds, data.targets, fraction, self.rng)
            size = {"fraction": float(fraction), "n_train": round(np.mean([len(fold.train) for fold in subsampled]))}
            for index, result in enumerate(self.run_folds(data, subsampled)):
                columns = self.settings[index].describe() | size
                rows[index] += [columns | row for row in RunMetrics(result, data).compute_rows()]
        return build_metric_table([row for setting_rows in rows for row in setting_rows])


def _get_aurocs(metrics: list[RunMetrics]) -> Array:
    """Return the AUROC of each of `metrics`, or 0.5 where it is undefined."""
    return np.array([run.auroc.value if run.auroc else 0.5 for run in metrics])


def _log_lowest_error(record: dict[str, Any]) -> None:
    """Log the best setting of a cross-validation's `record`, and what "best" selected in its folds."""
    errors = record["table"].query("metric == 'error'")["value"].to_numpy()
    best_setting = record["settings"][errors.argmin()]
    line = f"the lowest error in {record['n_folds']} folds is {errors.min():.1%}, by {best_setting}"
    if selections := Counter(record["chosen"]).most_common():
        line += f'; "best" chose {", ".join(f"{name} in {count}" for name, count in selections)}'
    elif len(errors) > 1:
        line += '; the lowest of several is optimistic, so add the method "best" for a figure to report'
    log.info(line)
