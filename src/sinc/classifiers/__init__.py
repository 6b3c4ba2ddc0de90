"""Every method as a scikit-learn estimator that takes raw counts. `METHODS` maps the names of `method=` to them."""

import lazy_loader

# Each estimator loads on first use, because it imports scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
