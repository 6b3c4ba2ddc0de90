"""Validate options. Each error names the parameter and the value that it received."""

import difflib
from collections.abc import Collection
from numbers import Integral
from typing import Any, get_args

from sinc._utils.formatting import format_names, format_option

_MAX_LISTED_CHOICES = 20


def check_choice(parameter: str, value: Any, choices: Any) -> None:
    """Raise a ValueError unless `value` is in `choices`, which is a collection or a `Literal` type."""
    choices = list(get_args(choices) or choices)
    if value not in choices:
        listed, suggestion = format_names(choices, _MAX_LISTED_CHOICES), _suggest_choices(value, choices)
        raise ValueError(f"{format_option(parameter)} must be one of {listed}; got {value!r}.{suggestion}")


def check_column(table_name: str, key: Any, columns: Collection[Any]) -> None:
    """Raise a ValueError unless `key` is one of the `columns` of the table that is called `table_name`."""
    if key not in list(columns):
        listed, suggestion = format_names(columns, _MAX_LISTED_CHOICES), _suggest_choices(key, columns)
        raise ValueError(f"{table_name} has no column {key!r}.{suggestion} Its columns are: {listed}.")


def check_integer(parameter: str, value: Any, minimum: int = 1, maximum: int | None = None) -> None:
    """Raise a ValueError unless `value` is an integer from `minimum` to `maximum`, inclusive."""
    if not isinstance(value, Integral) or int(value) < minimum or (maximum is not None and int(value) > maximum):
        bounds = f"of at least {minimum}" if maximum is None else f"between {minimum} and {maximum:,}"
        raise ValueError(f"{format_option(parameter)} must be an integer {bounds}; got {value!r}.")


def check_range(parameter: str, value: Any, minimum: float, maximum: float) -> None:
    """Raise a ValueError unless `value` is from `minimum` to `maximum`, inclusive."""
    if not minimum <= value <= maximum:
        raise ValueError(f"{format_option(parameter)} must be between {minimum:g} and {maximum:g}; got {value!r}.")


def check_fraction(parameter: str, value: Any) -> None:
    """Raise a ValueError unless `value` is strictly between 0 and 1."""
    if not 0 < value < 1:
        raise ValueError(f"{format_option(parameter)} must be a fraction between 0 and 1, such as 0.9; got {value!r}.")


def _suggest_choices(value: Any, choices: Collection[Any]) -> str:
    """Return a sentence that names the `choices` most similar to `value`, or an empty string."""
    similar = difflib.get_close_matches(str(value), [str(choice) for choice in choices], n=3, cutoff=0.65)
    return f" Did you mean {format_names(similar)}?" if similar else ""
