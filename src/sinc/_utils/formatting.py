"""Format names, options and functions for messages, in the syntax of the caller's interface: Python or the shell."""

import json
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

_FLAGS = {
    "label_key": "--label",
    "sample": "--report-on",
    "adapt=True": "--adapt",
    "adapt=False": "--no-adapt",
    "use_raw=True": "--use-raw",
    "group_key=False": '--group-key ""',
}
"""The flag of each parameter, or parameter with a value, whose flag is not its Python name with dashes."""
_COMMANDS = {"cross_validate": "evaluate", "select_panel": "panel"}
"""The command of each function in `sinc.tl` whose command has another name."""
_is_command_line = False


@contextmanager
def use_command_line_wording() -> Iterator[None]:
    """Make the messages of every thread name flags and commands within this context."""
    global _is_command_line
    _is_command_line = True
    try:
        yield
    finally:
        _is_command_line = False


def select_wording(python: str, command_line: str) -> str:
    """Return the text for the interface that is in use."""
    return command_line if _is_command_line else python


def format_option(name: str, value: Any = ...) -> str:
    """Format the option `name`, with `value` if one is given: `gene_key="id"` in Python, `--gene-key id` in a shell."""
    flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
    if value is ...:
        return select_wording(name, flag)
    keyword = f"{name}={json.dumps(value, ensure_ascii=False) if isinstance(value, str) else value}"
    return select_wording(keyword, _FLAGS.get(keyword, f"{flag} {shlex.quote(str(value))}"))


def format_function(name: str) -> str:
    """Format the function `name` of `sinc.tl`, or the command that runs it."""
    return select_wording(f"sinc.tl.{name}", f"`sinc {_COMMANDS.get(name, name)}`")


def format_names(names: Iterable[Any], max_count: int = 5) -> str:
    """Quote and join the first `max_count` of `names`, and state how many more there are."""
    names = list(names)
    shown = ", ".join(repr(str(name)) for name in names[:max_count]) or "none"
    return shown if len(names) <= max_count else f"{shown} and {len(names) - max_count:,} more"
