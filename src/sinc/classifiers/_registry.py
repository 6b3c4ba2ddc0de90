"""The registry of methods, and the construction of a classifier from `method=` and its options."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from sinc import classifiers
from sinc._utils import check_choice, format_function
from sinc.classifiers._base import Classifier
from sinc.classifiers._model_selector import ModelSelector
from sinc.classifiers._panel import PanelClassifier
from sinc.classifiers._sinc.method import Sinc

METHOD_REGISTRY = {
    "sinc": "SincClassifier",
    "sinc-paper": "SincPaperClassifier",
    "knn": "KNNClassifier",
    "svm": "SVMClassifier",
    "bagsvm": "BagSVMClassifier",
    "cart": "CARTClassifier",
    "rf": "ForestClassifier",
    "plda": "PLDAClassifier",
    "nblda": "NBLDAClassifier",
    "tsp": "TSPClassifier",
    "ktsp": "KTSPClassifier",
    "elastic-net": "ElasticNetClassifier",
}
"""The name of each method's estimator in `sinc.classifiers`."""
_CLASSES_WITHOUT_SKLEARN: dict[str, Any] = {cls.name: cls for cls in (Sinc, ModelSelector, PanelClassifier)}


def get_estimator_class(name: str) -> type[Classifier]:
    """Return the scikit-learn estimator of the method `name`."""
    return getattr(classifiers, METHOD_REGISTRY[name])


def get_method_class(name: str) -> type[Classifier]:
    """Return the class of the method `name`, avoiding scikit-learn where possible. An unknown name is a KeyError."""
    return _CLASSES_WITHOUT_SKLEARN.get(name) or get_estimator_class(name)


def make_classifier(method: Any, options: Mapping[str, Any], rng: np.random.Generator) -> Classifier:
    """Return an untrained classifier with `options` and a seed from `rng`. `method` is a name or an estimator."""
    if isinstance(method, str):
        check_choice("method", method, [*METHOD_REGISTRY, ModelSelector.name])
        method = get_method_class(method)()
    elif not isinstance(method, Classifier):
        if isinstance(method, type) or not hasattr(method, "fit"):
            raise ValueError(f'method must be a name such as "sinc", or an instance of an estimator; got {method!r}.')
        from sinc.classifiers._external import ExternalClassifier

        method = ExternalClassifier(estimator=method)
    for option in options:
        check_choice(f"method {method.name!r}: each option", option, method.get_options())
    user_seed = options.get("random_state", method.random_state)
    seed = int(rng.integers(2**30)) + (int(user_seed) % 2**30 if isinstance(user_seed, Integral) else 0)
    classifier = method.clone_with(**{**options, "random_state": seed})
    classifier.preload_libraries()
    if classifier.is_selector:
        methods = [classifier.methods] if isinstance(classifier.methods, str) else classifier.methods or METHOD_REGISTRY
        return classifier.clone_with(methods=[make_classifier(candidate, {}, rng) for candidate in methods])
    return classifier


def check_storable(classifier: Classifier) -> None:
    """Raise a ValueError if the schema of a stored model cannot describe `classifier`."""
    if classifier.is_selector:
        for candidate in classifier.methods:
            check_storable(candidate)
    elif classifier.name not in METHOD_REGISTRY or not type(classifier).__module__.startswith("sinc."):
        raise ValueError(
            f"The method {classifier.name!r} cannot be stored in a model without pickle, so it works in "
            f"{format_function('cross_validate')} only. Pass a method's name, or an estimator from sinc.classifiers."
        )
