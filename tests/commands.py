"""Run the command line inside a test."""

import pytest

from sinc._cli import main


def run_command(line):
    """Run the arguments in `line`, which are separated by spaces, and return the error message, or 0 on success."""
    with pytest.raises(SystemExit) as exit_info:
        main(line.split())
    return exit_info.value.code or 0
