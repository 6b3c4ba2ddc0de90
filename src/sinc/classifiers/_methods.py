"""The public table of estimators. Importing it loads every method, and scikit-learn."""

from sinc.classifiers._registry import METHOD_REGISTRY, get_estimator_class

METHODS = {name: get_estimator_class(name) for name in METHOD_REGISTRY}
