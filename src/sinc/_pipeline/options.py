"""The options of a prediction."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

import numpy as np

from sinc._labels.tree import LabelTree
from sinc._uncertainty.concordance import Perturbation
from sinc._utils import Array, check_choice, check_fraction, check_integer

AdaptationStep = Literal["gain", "self-training"]
AdaptOption = bool | Literal["auto"] | AdaptationStep | Collection[AdaptationStep]
_MAX_REPLICATES = 1000


@dataclass(frozen=True)
class PredictionOptions:
    """The options of :func:`sinc.tl.predict`. They are validated on construction, before any long computation."""

    adapt: AdaptOption = "auto"
    batch_key: str | None = None
    classes: Iterable[Any] | None = None
    certainty: float = 0.9
    coverage: float = 0.9
    n_replicates: int = 0
    perturbation: Perturbation = "resample"
    may_rescale: bool = False
    """Whether a microarray cohort may be rescaled to the model's scale even if `adapt` is False."""

    def __post_init__(self) -> None:
        check_fraction("coverage", self.coverage)
        check_fraction("certainty", self.certainty)
        check_integer("n_replicates", self.n_replicates, 0, _MAX_REPLICATES)
        check_choice("perturbation", self.perturbation, Perturbation)
        for step in self.adaptation_steps:
            check_choice("adapt", step, [True, False, "auto", *get_args(AdaptationStep)])
        if self.classes is not None:
            object.__setattr__(self, "classes", [self.classes] if isinstance(self.classes, str) else list(self.classes))

    @classmethod
    def from_record(cls, record: Mapping[str, Any] | None, model_classes: Array) -> Self:
        """Return the options in the `record` of a prediction, without replicates, or the defaults if it is None."""
        if record is None:
            return cls()
        classes = model_classes[record["allowed"]]
        return cls(record["adapt"], record["batch_key"] or None, classes, record["certainty"], record["coverage"])

    @property
    def adaptation_steps(self) -> tuple[str, ...]:
        """The steps that `adapt` enables, or ("auto",)."""
        if isinstance(self.adapt, Iterable):
            return (self.adapt,) if isinstance(self.adapt, str) else tuple(self.adapt)
        return get_args(AdaptationStep) if self.adapt else ()

    def get_allowed_classes(self, tree: LabelTree) -> Array:
        """Return for each class of `tree` whether it is one of `classes`, or lies under one of them."""
        if self.classes is None:
            return np.ones(tree.n_classes, bool)
        if not self.classes:
            raise ValueError("classes is empty. List the classes that can occur, or leave it out.")
        nodes = {label: node for node, label in [*enumerate(tree.class_labels.tolist()), *enumerate(tree.node_names)]}
        for label in self.classes:
            if label not in nodes:
                check_choice("classes", label, tree.node_names)
        return np.any(tree.membership[[nodes[label] for label in self.classes]], axis=0)
