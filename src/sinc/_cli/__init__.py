"""The command line. It parses arguments, calls the library and writes files."""

import gc
import sys
import warnings
from collections.abc import Sequence

from sinc._cli.commands import app
from sinc._utils import use_command_line_wording


def _print_warning(message: Warning | str, *_: object, **__: object) -> None:
    """Replace `warnings.showwarning`, to print `message` without a source file and line number."""
    print(f"sinc: warning: {message}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command in `arguments`, or in `sys.argv`. Invalid input gives one message and the exit status 1."""
    try:
        with warnings.catch_warnings(), use_command_line_wording():
            warnings.showwarning = _print_warning
            app(arguments)
    except (ValueError, OSError) as error:
        sys.exit(f"sinc: error: {error}")


def launch() -> None:
    """Run `main` as the `sinc` executable, with process-wide settings that shorten its startup and its exit."""
    # anndata imports Dask if it is installed, which takes 0.2 s. No command uses Dask, so this blocks the import.
    sys.modules["dask"] = None  # type: ignore[assignment]
    # Imports create half a million long-lived objects. The threshold keeps the garbage collector from scanning them
    # during startup, and `gc.freeze` from scanning them at exit.
    gc.set_threshold(10**6)
    try:
        main()
    finally:
        gc.freeze()
