"""Insert the parameter descriptions that many public functions share, from `docstrings.txt`."""

import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

_TEXT = Path(__file__).with_name("docstrings.txt").read_text("utf-8")
_SECTIONS = dict(section.rstrip().split("]\n", 1) for section in _TEXT.split("\n[")[1:])


def fill_docstring(function: _Function) -> _Function:
    """Replace each line `{name}` in the docstring of `function` with the section `[name]` of `docstrings.txt`."""
    docstring = inspect.cleandoc(function.__doc__ or "")
    function.__doc__ = re.sub(r"^{(\w+)}$", lambda match: _SECTIONS[match[1]], docstring, flags=re.MULTILINE)
    return function
