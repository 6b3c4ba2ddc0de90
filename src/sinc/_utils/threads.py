"""Run independent tasks on threads. The kernels, NumPy and JAX all release the GIL."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MAX_THREADS = 8
"""Each thread holds a block of counts, and memory bandwidth limits the speed beyond this number."""
_CORE_LIMIT_VARIABLES = ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK", "NSLOTS")
"""The core limits of OpenMP, SLURM and Grid Engine. joblib's `cpu_count` covers container quotas and CPU affinity."""
_worker_state = threading.local()


def count_cores() -> int:
    """Return the number of cores that this process may use. `SINC_NUM_THREADS` overrides every other limit."""
    if override := os.environ.get("SINC_NUM_THREADS"):
        if not override.isdecimal() or not int(override):
            raise ValueError(f"SINC_NUM_THREADS must be an integer of at least 1; got {override!r}.")
        return int(override)
    limits = [os.environ.get(name, "").split(",")[0] for name in _CORE_LIMIT_VARIABLES]
    return min([cpu_count(), *(int(limit) for limit in limits if limit.isdecimal() and int(limit))])


def count_threads() -> int:
    """Return the number of tasks to run concurrently."""
    return min(count_cores(), _MAX_THREADS)


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread within this context, so that it does not compete with sinc's worker threads."""
    # Selecting only multithreaded libraries makes overlapping contexts no-ops, so none can restore a limit of 1.
    with _get_blas_controller().select(num_threads=list(range(2, 1025))).limit(limits=1):
        yield


def map_in_threads(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """Yield `function(item)` for each of `items`, in order. An error or an interrupt cancels the remaining tasks.

    A call from within a worker thread runs serially, because the outer call already occupies the cores.
    """
    if hasattr(_worker_state, "cancelled"):
        yield from map(function, items)
        return
    cancelled = threading.Event()
    pool = ThreadPoolExecutor(count_threads(), initializer=setattr, initargs=(_worker_state, "cancelled", cancelled))
    try:
        with limit_blas_threads():
            yield from pool.map(function, items)
    finally:
        cancelled.set()
        pool.shutdown(wait=False, cancel_futures=True)


def raise_if_cancelled() -> None:
    """Raise CancelledError in a worker of a cancelled `map_in_threads`. Interrupts reach only the main thread."""
    if hasattr(_worker_state, "cancelled") and _worker_state.cancelled.is_set():
        raise CancelledError


def make_slices(length: int, size: int) -> list[slice]:
    """Split `range(length)` into consecutive slices of at most `size`. A length of 0 gives one empty slice."""
    size = max(size, 1)
    return [slice(start, min(start + size, length)) for start in range(0, max(length, 1), size)]
