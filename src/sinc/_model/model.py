"""The trained model."""

import json
import os
from dataclasses import dataclass, is_dataclass
from functools import cached_property
from types import UnionType
from typing import Any, Self, get_args, get_type_hints

import numpy as np
import pandas as pd

from sinc._adaptation.profiles import MarkerProfiles
from sinc._adaptation.projection import Projection
from sinc._adaptation.rescaling import LogProfiles
from sinc._adaptation.units import Unit
from sinc._genes import GeneSet
from sinc._labels.tree import LabelTree
from sinc._model import schema, storage
from sinc._uncertainty.model import UncertaintyModel
from sinc._utils import Array, format_names, warn
from sinc.classifiers._base import Classifier
from sinc.classifiers._registry import get_method_class


@dataclass(frozen=True)
class ReferenceSummary:
    """The statistics of the reference that prediction compares a query with. Format 1 lacks the last three."""

    is_bulk: bool
    class_sizes: Array
    technical_variance: Array
    marker_strength: Array
    """Shape (classes, selected genes): each gene's fraction of the evidence for the class."""
    mean_fractions: Array
    """Each gene's mean fraction of a sample's counts."""
    housekeeping_fractions: Array
    """Positive for the genes that every class expresses well."""
    log_depth_radius: float
    """Half of the range of the samples' log totals."""
    typical_deviation: float
    """The median absolute log ratio to `mean_fractions` that most samples stay below."""
    fingerprints: Array
    """The sorted hashes of the training samples."""
    profiles: MarkerProfiles | None
    log_profiles: LogProfiles | None
    """None unless `is_bulk`."""
    depths: Array | None
    """The 5th, 50th and 95th percentiles of the samples' total counts."""


@dataclass(frozen=True)
class Provenance:
    """The origin of a model."""

    version: str
    n_samples: int
    unit: Unit
    species: str
    caveats: Array
    citation: str
    licence: str
    query: str = ""
    """For a model from `transfer`, how it was adapted to its query."""


def compute_fingerprints(names: Array, totals: Array) -> Array:
    """Hash each sample's name and total count, so that a model can recognize the samples that it was trained on."""
    return pd.util.hash_array(names, categorize=False) ^ pd.util.hash_array(totals.astype(np.float32))


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A trained classifier, with everything that is needed to label other samples. :func:`sinc.tl.train` creates one.

    `provenance` holds sinc's `version`, the reference's `n_samples`, `unit` and `species`, and the `citation` and
    `licence` that were in its `uns`.

    Examples
    --------
    >>> model = sinc.tl.train(sinc.datasets.simulate(), "label")
    >>> model.classes.tolist()
    ['class 1', 'class 2']
    >>> model.save("study.sinc")
    """

    classifier: Classifier
    genes: GeneSet
    tree: LabelTree
    uncertainty: UncertaintyModel
    reference: ReferenceSummary
    provenance: Provenance
    projection: Projection | None = None

    @property
    def method(self) -> str:
        """The name of the method."""
        return self.classifier.name

    @property
    def classes(self) -> Array:
        """The labels that the model can predict, in the order of the columns of its probabilities."""
        return self.tree.class_labels

    @property
    def selected_genes(self) -> Array:
        """The genes that predictions depend on, under their names in the reference's `var_names`."""
        return self.genes.var_names[self.classifier.selected_]

    @property
    def loss_history(self) -> Array:
        """The training loss at each step. It is empty for methods other than the networks."""
        return getattr(self.classifier, "loss_history_", np.zeros(0))

    @property
    def accuracy(self) -> pd.DataFrame:
        """For each class, the numbers of training and of held-out samples, and the accuracy on the held-out ones."""
        classes, predictions = self.uncertainty.validation.classes, self.uncertainty.validation.predictions
        tested = np.bincount(classes, minlength=len(self.classes))
        correct = np.bincount(classes[predictions == classes], minlength=len(self.classes))
        accuracy = np.where(
            (tested > 0) & self.uncertainty.validation.measures_accuracy, correct / np.maximum(tested, 1), np.nan
        )
        table = {"n_samples": self.reference.class_sizes, "n_held_out": tested, "accuracy": accuracy}
        return pd.DataFrame(table, index=pd.Index(self.classes, name="class"))

    @property
    def threshold(self) -> float | None:
        """The probability from which the positive class is predicted, if training had a target for it."""
        return self.uncertainty.threshold.probability if self.uncertainty.threshold else None

    @property
    def caveats(self) -> list[str]:
        """The limitations that training found. Every report repeats them."""
        validation = self.uncertainty.validation
        return [*([] if validation.beats_chance else [validation.chance_warning]), *self.provenance.caveats]

    @property
    def checksum(self) -> str:
        """A hash of the content, which identifies the model in the results that it writes."""
        return self._stored["checksum"]

    def __repr__(self) -> str:
        source = self.provenance
        lines = [
            f"sinc.Model: {self.method!r} for {self.tree.key!r}",
            f"{len(self.classes)} classes: {format_names(self.classes, 8)}",
            f"{len(self.classifier.selected_):,} of {len(self.genes):,} genes, {source.n_samples:,} samples",
            self.uncertainty.validation.summary,
            *filter(None, [self.uncertainty.threshold_description, source.query, source.citation, source.licence]),
            *self.caveats,
        ]
        return "\n    ".join(lines)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file that :func:`sinc.load` reads. An existing file is replaced only on success."""
        if self.classifier.contains_training_data:
            warn(f"A {self.method!r} model holds the expression of training samples. Share it as you would the data.")
        storage.write_model(self._stored, path)

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form, which `uns` holds."""
        return storage.normalize_values(self._stored)

    @cached_property
    def _stored(self) -> dict[str, Any]:
        options = json.dumps(self.classifier.get_options(), default=lambda value: np.asarray(value).tolist())
        classifier = vars(self.classifier) | {"name": self.method, "options": options}
        return storage.add_checksum(schema.convert_to_content(vars(self) | {"classifier": classifier}, self.method))

    @classmethod
    def from_dict(cls, stored: Any, origin: str = "The dictionary") -> Self:
        """Rebuild a model from its `stored` form. `origin` names the source in error messages."""
        stored, content = storage.verify_model(stored, origin)
        attributes = schema.convert_to_attributes(content, origin)
        state = attributes.pop("classifier")
        method = state.pop("name")
        try:
            classifier = get_method_class(method)(**json.loads(state.pop("options")))
        except KeyError:
            raise ValueError(f"{origin} uses the method {method!r}, which this sinc lacks. Upgrade sinc.") from None
        vars(classifier).update(state)
        model = _build_dataclass(cls, attributes | {"classifier": classifier})
        vars(model)["_stored"] = stored
        return model


def _build_dataclass(annotation: Any, values: Any) -> Any:
    """Convert nested dictionaries of `values` to the nested dataclasses of the type `annotation`."""
    if isinstance(annotation, UnionType):  # An optional part: `X | None`.
        return None if values is None else _build_dataclass(get_args(annotation)[0], values)
    if not is_dataclass(annotation):
        return values
    fields = {name: _build_dataclass(hint, values.get(name)) for name, hint in get_type_hints(annotation).items()}
    return annotation(**fields)  # type: ignore[operator]


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model from a file written by :meth:`Model.save`, or from a trained h5ad file. No code in it is run.

    Examples
    --------
    >>> sinc.tl.train(sinc.datasets.simulate(), "label").save("study.sinc")
    >>> sinc.load("study.sinc").method
    'sinc'
    """
    return Model.from_dict(storage.read_model(path), str(path))
