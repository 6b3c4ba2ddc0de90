"""Expand the requested methods and option sweeps into a list of classifiers."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from sinc._stats.size_factors import check_normalization
from sinc._utils import check_integer, format_names, format_option
from sinc.classifiers._base import Classifier
from sinc.classifiers._registry import METHOD_REGISTRY, make_classifier


class Setting(NamedTuple):
    """One classifier to evaluate. `name` is `method` followed by the swept values: unique, and valid in a key."""

    name: str
    method: str
    classifier: Classifier

    def describe(self) -> dict[str, Any]:
        """Return the columns that identify the setting in a table of metrics."""
        options = self.classifier.get_options()
        return {"method": self.method, "normalization": options.get("normalization"), "n_genes": options.get("n_genes")}


def expand_settings(methods: Any, normalizations: Any, n_genes: Any, rng: np.random.Generator) -> list[Setting]:
    """Return each of `methods` with each combination of `normalizations` and `n_genes`, where it has those options.

    All the classifiers get the same seed. If there are other settings, the method "best" selects among them.
    """
    sweeps = {"normalization": _list_unique(normalizations), "n_genes": _list_unique(n_genes)}
    for normalization in sweeps["normalization"]:
        check_normalization(normalization)
    for gene_count in sweeps["n_genes"]:
        check_integer("n_genes", gene_count)
    seed, settings = int(rng.integers(2**30)), []
    for name, method in _name_methods(methods).items():
        classifier = make_classifier(method, {}, np.random.default_rng(seed))
        grid = {option: values for option, values in sweeps.items() if values and option in classifier.get_options()}
        for values in product(*grid.values()):
            variant = classifier.clone_with(**dict(zip(grid, values, strict=True)))
            settings.append(Setting("_".join([name, *map(str, values)]), name, variant))
    candidates = [setting.classifier for setting in settings if not setting.classifier.is_selector]
    for setting in settings:
        if candidates and setting.classifier.is_selector:
            setting.classifier.methods = candidates
    return settings


def _list_unique(values: Any) -> list[Any]:
    """Return the distinct items of `values`, in order. A string or a scalar is one item, and None is empty."""
    if values is None:
        return []
    return list(dict.fromkeys(values)) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def _name_methods(methods: Any) -> dict[str, Any]:
    """Return `methods` by unique name. It is a mapping, or one or more of: a method's name, an estimator, or "all"."""
    if isinstance(methods, Mapping):
        by_name = {str(name): method for name, method in methods.items()}
        if invalid := [name for name in by_name if not name or "/" in name]:
            raise ValueError(f"The names in methods must be non-empty and have no slash; got {format_names(invalid)}.")
    else:
        by_name, occurrences = {}, Counter[str]()
        items = [methods] if hasattr(methods, "fit") else _list_unique(methods)  # An ensemble estimator is iterable.
        for method in _list_unique(part for item in items for part in (METHOD_REGISTRY if item == "all" else [item])):
            name = method if isinstance(method, str) else getattr(method, "name", type(method).__name__)
            occurrences[name] += 1
            by_name[name if occurrences[name] == 1 else f"{name}-{occurrences[name]}"] = method
    if not by_name:
        raise ValueError(f'{format_option("methods")} is empty. Name at least one method, or pass "all".')
    return by_name
