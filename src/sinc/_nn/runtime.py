"""Start JAX when it is needed, within this process's limit on cores."""

import os
import sys
import threading
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from sinc._nn import fork
from sinc._utils import count_cores, log, warn


@cache
def _start_jax() -> str:
    """Initialize JAX's backends, and return the platform of the default device."""
    import jax

    # XLA reads these once, at startup. By default it takes every core, and three quarters of a GPU's memory.
    defaults = {"PJRT_NPROC": str(count_cores()), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added)
    try:
        device = jax.devices()[0]
    except RuntimeError as error:  # After a plugin has failed, JAX offers the backends that did start.
        device = jax.devices()[0]
        warn(f"A JAX plugin failed to start, so the networks run on the {device.device_kind}: {error}")
    finally:
        for name in added:
            del os.environ[name]
    if device.platform != "cpu":
        log.info(f"JAX runs on {device.device_kind}")
    return device.platform


@cache
def has_jax_plugin() -> bool:
    """Return whether JAX has a plugin for a GPU or a TPU, without importing it."""
    return any(find_spec(name) for name in ("jax_plugins", "libtpu"))


def load_training_module() -> ModuleType:
    """Start JAX, and return `sinc._nn.training`."""
    if fork.has_inherited_jax:
        raise RuntimeError(
            "A network cannot train in this process, because it was forked from one that had started JAX. Create the "
            'workers with the "spawn" start method: multiprocessing.get_context("spawn").Pool().'
        )
    with fork.STARTUP_LOCK:
        _start_jax()
        return import_module("sinc._nn.training")


def preload_training_module() -> None:
    """Import JAX, Flax and optax on a background thread, while the caller reads counts and selects genes."""

    def import_quietly() -> None:
        # `load_training_module` repeats a failed import, and reports its error.
        with fork.STARTUP_LOCK, suppress(Exception):
            import_module("sinc._nn.training")

    if "sinc._nn.training" not in sys.modules:
        threading.Thread(target=import_quietly).start()


def load_accelerator_module() -> ModuleType | None:
    """Return `sinc._nn.accelerator` if JAX's default device is a GPU or TPU. Without a plugin, JAX is not imported."""
    if fork.has_inherited_jax or not has_jax_plugin():
        return None
    with fork.STARTUP_LOCK:
        return None if _start_jax() == "cpu" else import_module("sinc._nn.accelerator")
