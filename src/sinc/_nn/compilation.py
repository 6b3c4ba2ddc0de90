"""Compile through JAX's persistent cache, without a lasting change to the user's JAX configuration."""

import threading
import warnings
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

_COMPILATION_LOCK = threading.Lock()


def compile_with_cache(function: Any, *arguments: Any) -> Any:
    """Compile the jitted `function` for the shapes of `arguments`, and keep the executable for later processes.

    If the user has configured a cache directory, their settings apply. Otherwise the executable goes to the user's
    own cache directory. It never goes to `SINC_CACHE`, which may be shared, because loading it runs its code.
    """
    with _COMPILATION_LOCK:
        if jax.config.jax_compilation_cache_dir is not None:
            return function.lower(*arguments).compile()
        # An unusable cache costs only the time to compile again. `catch_warnings` would not be thread-safe here.
        warnings.filterwarnings("ignore", f"Error .* persistent compilation cache entry for 'jit_{function.__name__}'")
        min_seconds = jax.config.jax_persistent_cache_min_compile_time_secs
        _configure_cache(str(Path(platformdirs.user_cache_dir("sinc"), "jax")), 0)
        try:
            return function.lower(*arguments).compile()
        finally:
            _configure_cache(None, min_seconds)


def _configure_cache(directory: str | None, min_compile_seconds: float) -> None:
    jax.config.update("jax_compilation_cache_dir", directory)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", min_compile_seconds)
    compilation_cache.reset_cache()
