"""Train, predict, explain and evaluate."""

import lazy_loader

# Each function loads on first use: the imports of cross-validation would add a third to a small prediction's time.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
