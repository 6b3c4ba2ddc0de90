"""Classify single cells and bulk RNA-seq samples from raw counts."""

import lazy_loader

from sinc._nn import fork as _fork  # noqa: F401 (registers a fork handler, which must precede the user's first fork)

__version__ = "0.2.0"
# Each name in `__init__.pyi` loads on first use, so that `import sinc` and `sinc --help` return immediately.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
