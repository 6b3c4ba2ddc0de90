from . import classifiers, datasets, pl, pp, tl
from ._model import Model, load
from ._readers import read_counts

__all__ = ["Model", "classifiers", "datasets", "load", "pl", "pp", "read_counts", "tl"]
__version__: str
