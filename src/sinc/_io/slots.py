"""Identify the matrices of an AnnData, and describe them in messages for Python and for the command line."""

from typing import Any, NamedTuple

import anndata as ad
import pandas as pd

from sinc._utils import format_names, format_option, select_wording


class Role(NamedTuple):
    """The argument that an AnnData was passed as: its Python `expression`, and its `description` in a shell."""

    expression: str
    description: str


REFERENCE, QUERY = Role("reference", "the reference"), Role("query", "the query")
"""The two objects of `transfer`, whose reading options take a pair of values."""
ROLES = {"adata": Role("adata", "the input"), "reference": REFERENCE, "query": QUERY}


class Slot(NamedTuple):
    """One matrix of the AnnData in a `role`: a `layer`, `raw` if `use_raw` is True, or else `X`."""

    role: Role
    layer: str | None = None
    use_raw: bool = False

    @property
    def expression(self) -> str:
        """The Python expression for the slot, such as `adata.layers["counts"]`."""
        attribute = "raw" if self.use_raw else "X" if self.layer is None else f'layers["{self.layer}"]'
        return f"{self.role.expression}.{attribute}"

    def describe(self) -> str:
        """Return the slot's name for a message: `adata.X` in Python, and "X of the input" in a shell."""
        name = "raw" if self.use_raw else "X" if self.layer is None else f'the layer "{self.layer}"'
        return select_wording(self.expression, f"{name} of {self.role.description}")

    def format_options(self) -> str:
        """Return the options that select this slot. For `transfer`, they select `X` of the other object."""
        if self.layer is None and not self.use_raw:
            options = f"neither {format_option('layer')} nor {format_option('use_raw')} for it"
            return select_wording(options, "--query-layer X") if self.role == QUERY else options
        option = format_option("use_raw", True) if self.use_raw else format_option("layer", self.layer)
        name, value, default = ("use_raw", "True", "False") if self.use_raw else ("layer", f'"{self.layer}"', "None")
        if self.role == REFERENCE:
            return select_wording(f"{name}=({value}, {default})", f"{option} --query-layer X")
        if self.role == QUERY:
            return select_wording(f"{name}=({default}, {value})", f"--query-layer {self.layer or 'raw'}")
        return option

    def get_matrix(self, adata: ad.AnnData) -> Any:
        """Return the matrix in this slot of `adata`, or None if there is none."""
        if self.use_raw:
            return None if adata.raw is None else adata.raw.X
        if self.layer is not None:
            return adata.layers.get(self.layer)
        return None if adata.isbacked and "X" not in adata.file else adata.X


def check_anndata(value: object, expression: str = "adata") -> None:
    """Raise a TypeError, with the way to get an AnnData from it, if the argument `expression` is any other `value`."""
    if isinstance(value, ad.AnnData):
        return
    if hasattr(value, "mod"):
        advice = f'Pass its modality of genes, as in mdata["rna"]. It has {format_names(value.mod)}.'
    elif hasattr(value, "tables"):
        advice = f'Pass its table of counts, as in sdata["table"]. It has {format_names(value.tables) or "none"}.'
    else:
        advice = "Use sinc.read_counts for a file, or anndata.AnnData(table) for a table with samples in rows."
    raise TypeError(f"{expression} must be an AnnData; got {type(value).__name__}. {advice}")


def list_slots(adata: ad.AnnData, role: Role) -> list[Slot]:
    """Return the slots of `adata` that hold a matrix."""
    layers = [Slot(role, layer) for layer in adata.layers if layer]  # From anndata 0.13 on, the layer None is X.
    return layers + [slot for slot in (Slot(role, use_raw=True), Slot(role)) if slot.get_matrix(adata) is not None]


def get_numeric_matrix(adata: ad.AnnData, slot: Slot) -> Any:
    """Return the matrix in `slot` of `adata`. Raise a ValueError if it does not exist or is not numeric."""
    if slot.layer is not None and slot.use_raw:
        options = f"{format_option('layer', slot.layer)} and {format_option('use_raw', True)}"
        raise ValueError(f"{options} select two different matrices. Pass only one of them.")
    matrix = slot.get_matrix(adata)
    if matrix is None:
        others = [f"{other.describe()} (pass {other.format_options()})" for other in list_slots(adata, slot.role)]
        message = f"{slot.describe()} does not exist. The available matrices are: {'; '.join(others) or 'none'}."
        if slot.role in (REFERENCE, QUERY) and slot != Slot(slot.role):
            other = slot._replace(role=QUERY if slot.role == REFERENCE else REFERENCE)
            message += f" To select it for {other.role.description} only, pass {other.format_options()}."
        raise ValueError(message)
    matrix = matrix.to_numpy() if isinstance(matrix, pd.DataFrame) else matrix
    if matrix.dtype.kind not in "biuf":
        raise ValueError(f"{slot.describe()} has the dtype {matrix.dtype}, which is not numeric. Store it as floats.")
    return matrix
