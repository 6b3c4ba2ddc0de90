"""Convert between a model's attributes and its stored content, as `schema.txt` declares, and validate the content."""

from collections.abc import Mapping
from functools import cache, reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sinc._nn.weights import MAX_LAYERS

_DTYPE_KINDS = {"text": "OU", "int": "iu", "float": "fiu", "bool": "b", "any": "OUiufb"}


class SchemaEntry(NamedTuple):
    """One line of the schema."""

    stored_path: list[str]
    attribute_path: list[str]
    type_name: str
    shape: list[str]
    is_optional: bool


@cache
def load_schema(method: str) -> list[SchemaEntry]:
    """Return the entries that a model of `method` stores."""
    entries = []
    for section in Path(__file__).with_name("schema.txt").read_text("utf-8").split("\n[")[1:]:
        heading, *lines = filter(None, section.splitlines())
        if heading != "every method]" and method not in heading.rstrip("]").split():
            continue
        for line in lines:
            for layer in range(MAX_LAYERS if "{n}" in line else 1):
                stored, attribute, type_name, *shape = line.format(n=layer, next=layer + 1).split()
                stored_path = stored.rstrip("?").split("/")
                entries.append(SchemaEntry(stored_path, attribute.split("."), type_name, shape, "?" in stored))
    return entries


def convert_to_content(attributes: Mapping[str, Any], method: str) -> dict[str, Any]:
    """Return the `attributes` of a model of `method` as nested dictionaries, under their stored names."""
    content: dict[str, Any] = {}
    for entry in load_schema(method):
        if (value := _get_nested(attributes, entry.attribute_path)) is not None:
            _set_nested(content, entry.stored_path, value)
    return content


def convert_to_attributes(content: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """Return stored `content` under the names of the attributes, after checking each value's type and shape."""
    attributes: dict[str, Any] = {}
    axis_lengths: dict[str, int] = {}
    for entry in load_schema(str(content.get("method"))):
        value = _get_nested(content, entry.stored_path)
        if value is None and entry.is_optional:
            if entry.attribute_path[0] == "classifier":  # A fitted dictionary can be empty, as the log transform's is.
                attributes.setdefault("classifier", {}).setdefault(entry.attribute_path[1], {})
            continue
        if value is None or not _matches_entry(np.asarray(value), entry, axis_lengths):
            raise ValueError(
                f"{origin} is damaged: {'/'.join(entry.stored_path)} is missing, or has the wrong type or shape. "
                "Use a saved copy, or train again."
            )
        _set_nested(attributes, entry.attribute_path, value)
    return attributes


def _matches_entry(value: np.ndarray, entry: SchemaEntry, axis_lengths: dict[str, int]) -> bool:
    """Return whether `value` has the type and shape of `entry`. A named axis's first length goes in `axis_lengths`."""
    if value.ndim != len(entry.shape) or (value.size and value.dtype.kind not in _DTYPE_KINDS[entry.type_name]):
        return False
    axes = zip(entry.shape, value.shape, strict=True)
    return all(size == (int(name) if name.isdigit() else axis_lengths.setdefault(name, size)) for name, size in axes)


def _get_nested(node: Any, path: list[str]) -> Any:
    """Follow `path` from `node` through keys and attributes. A missing one gives None."""
    for key in path:
        node = node.get(key) if isinstance(node, Mapping) else getattr(node, key, None)
    return node


def _set_nested(root: dict[str, Any], path: list[str], value: Any) -> None:
    """Store `value` under the nested keys `path` of `root`, and create the dictionaries that are missing."""
    reduce(lambda node, key: node.setdefault(key, {}), path[:-1], root)[path[-1]] = value
