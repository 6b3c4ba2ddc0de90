"""Utilities that are independent of the domain. Each name loads on first use, so `sinc --help` imports no NumPy."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
