"""Log lines, warnings and progress bars."""

import logging
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tqdm import tqdm

_PROGRESS_LOCK = threading.Lock()
_PACKAGE_DIRECTORY = str(Path(__file__).parent.parent)


class _FallbackHandler(logging.Handler):
    """Writes log records to stderr while the root logger has no handler."""

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.getLogger().handlers:
            tqdm.write(f"sinc: {record.getMessage()}", file=sys.stderr)


log = logging.getLogger("sinc")
log.addHandler(_FallbackHandler())
if log.level == logging.NOTSET:
    log.setLevel(logging.INFO)


def warn(message: str) -> None:
    """Issue `message` as a UserWarning, attributed to the first stack frame outside sinc."""
    frame, stack_level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE_DIRECTORY):
        frame, stack_level = frame.f_back, stack_level + 1
    warnings.warn(message, UserWarning, stacklevel=stack_level)


@contextmanager
def show_progress(description: str, total: int, unit: str) -> Iterator[tqdm]:
    """Yield a progress bar that appears after two seconds, in a terminal or a notebook.

    Only the first of several nested or concurrent bars is shown.
    """
    is_first = _PROGRESS_LOCK.acquire(blocking=False)
    is_interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    disable = not (is_first and is_interactive and log.isEnabledFor(logging.INFO))
    try:
        with tqdm(None, description, total, leave=False, unit=unit, delay=2, mininterval=0.5, disable=disable) as bar:
            yield bar
    finally:
        if is_first:
            _PROGRESS_LOCK.release()
