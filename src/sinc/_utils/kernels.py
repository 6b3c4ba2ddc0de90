"""Compile loops with numba."""

from collections.abc import Callable
from typing import Any

import numba

# These fastmath flags let numba reorder and vectorize sums, while NaN and infinity keep their meaning.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on its first call, to run without the GIL, and cache the result on disk.

    numba invalidates the cache only when the function's own file changes, so a kernel must not use a constant or a
    function from another module of sinc.
    """
    try:
        return numba.njit(function, cache=True, **_OPTIONS)
    except RuntimeError:  # numba raises this when no cache directory is writable.
        return numba.njit(function, **_OPTIONS)
