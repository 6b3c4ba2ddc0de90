"""Preprocessing and statistics on counts. :func:`sinc.tl.train` does not require any of these steps."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
