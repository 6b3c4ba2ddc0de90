"""Detect a process that was forked after JAX had started. It has none of JAX's threads, so JAX would hang in it."""

import multiprocessing
import os
import sys
import threading

STARTUP_LOCK = threading.RLock()
"""Held while sinc imports or starts JAX, so that a fork cannot copy a half-initialized module."""


def _is_jax_started() -> bool:
    """Return whether JAX's backends are initialized. From then on, JAX refuses to change its number of CPU devices."""
    if "jax" not in sys.modules:
        return False
    import jax

    device_count = jax.config.jax_num_cpu_devices
    try:
        jax.config.update("jax_num_cpu_devices", device_count + 2)
    except RuntimeError:
        return True
    jax.config.update("jax_num_cpu_devices", device_count)
    return False


def _record_fork() -> None:
    """Set `has_inherited_jax` in a child process."""
    global has_inherited_jax, STARTUP_LOCK
    STARTUP_LOCK = threading.RLock()
    has_inherited_jax = _is_jax_started()


# A forked worker may import sinc only after the fork, in which case the handler below has not run.
has_inherited_jax = bool(
    multiprocessing.parent_process() and multiprocessing.get_start_method() == "fork" and _is_jax_started()
)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: STARTUP_LOCK.acquire(),
        after_in_parent=lambda: STARTUP_LOCK.release(),
        after_in_child=_record_fork,
    )
