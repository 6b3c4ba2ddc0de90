"""Read labels, batches and groups from `obs`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd

from sinc._genes.columns import format_transpose_advice
from sinc._io.sheet_problems import check_sheet_column
from sinc._labels.tree import LabelTree
from sinc._utils import Array, check_choice, check_column, format_names, log, select_wording

_MAX_CLASSES_PER_SAMPLE = 0.7
"""Above this ratio of classes to samples, most classes have one sample, as in a column of identifiers."""
_BLANK_LABEL = re.compile(r"|na|(?i:nan|<na>|n/a|unknown|unlabell?ed)")
"""The texts that mean no label: missing values after `astype(str)`, and reserved words, such as CELLxGENE's "unknown"
and "na". "NA" is a label, because it is also an abbreviation."""


def load_table(table: Any) -> pd.DataFrame:
    """Return `table`, which is an `obs` or `var` in memory or a lazy one, as a DataFrame."""
    return table if isinstance(table, pd.DataFrame) else table.to_memory()


def load_value(value: Any) -> Any:
    """Return `value`, an entry of `uns`, with the arrays and tables that `read_lazy` left on disk in memory."""
    if hasattr(value, "to_memory"):
        return value.to_memory()
    if isinstance(value, Mapping):
        return {key: load_value(item) for key, item in value.items()}
    if hasattr(value, "dask"):
        array = np.asarray(value.compute(scheduler="synchronous"))
        return array.astype(object) if array.dtype.kind in "TU" else array
    return value


def describe_obs_column(key: str) -> str:
    """Return the name of the column `key` of `obs` for a message."""
    return select_wording(f"adata.obs[{key!r}]", f"the column {key!r}")


def get_obs_column(adata: ad.AnnData, key: str) -> pd.Series:
    """Return `adata.obs[key]` in memory. Raise an error if it is missing, or inconsistent in its sample sheet."""
    if not isinstance(key, str):
        raise TypeError(f"Expected the name of an obs column; got {type(key).__name__}. Store the values in adata.obs.")
    if key not in adata.obs.columns and key in adata.var.columns:
        raise ValueError(f"{key!r} is a column of var, not obs. If samples are columns, {format_transpose_advice()}.")
    check_column(select_wording("adata.obs", "the table of samples"), key, adata.obs.columns)
    column = load_table(adata.obs[[key]])[key]
    check_sheet_column(adata.uns, key, column)
    return column


def find_sample_row(adata: ad.AnnData, sample: str | int) -> int:
    """Return the non-negative row index of `sample`, which is a name in `adata.obs_names` or a row index."""
    if not isinstance(sample, str):
        if not -adata.n_obs <= sample < adata.n_obs:
            raise ValueError(f"There is no row {sample} among {adata.n_obs:,} samples. Row indices start at 0.")
        return sample % adata.n_obs
    rows = np.flatnonzero(adata.obs_names == sample)
    if len(rows) != 1:
        raise ValueError(f"{len(rows)} samples are named {sample!r}. Pass a unique sample name, or a row index.")
    return int(rows[0])


def factorize_column(adata: ad.AnnData, key: str | None, rows: Array) -> Array:
    """Return integer codes for the `rows` of `adata.obs[key]`, in order of appearance. They are 0 if `key` is None."""
    if key is None:
        return np.zeros(len(rows), int)
    codes = pd.factorize(get_obs_column(adata, key).iloc[rows])[0]
    if (codes < 0).any():
        samples = format_names(adata.obs_names[rows[codes < 0]])
        raise ValueError(f"{describe_obs_column(key)} is missing for {samples}. Fill it in, or remove those samples.")
    return codes


def _is_blank_label(value: Any, placeholders: list[Any]) -> bool:
    text = str(value).strip()
    return value in placeholders or text in placeholders or bool(_BLANK_LABEL.fullmatch(text))


@dataclass(frozen=True)
class LabelColumn:
    """The labels in the column `key` of `obs`."""

    key: str
    categories: Array
    codes: Array
    """The index in `categories` of each sample's label, or -1 if it is unlabelled."""
    ordered: bool
    colors: Array
    """One color for each category, or an empty array."""
    blank_counts: dict[str, int]
    """The number of samples with each value that means no label, other than a missing value."""
    are_profiles: bool = False
    """Whether the samples are mean profiles, of which one per class is enough."""

    @classmethod
    def from_obs(cls, adata: ad.AnnData, key: str, unlabelled: Any = None) -> "LabelColumn":
        """Read `adata.obs[key]`. Missing values, `_BLANK_LABEL` and the values in `unlabelled` mean no label."""
        column = get_obs_column(adata, key)
        is_categorical = column.dtype == "category"
        label_type = pd.api.types.infer_dtype(column.cat.categories if is_categorical else column, skipna=True)
        if label_type not in ("string", "integer", "boolean", "floating", "mixed-integer-float", "empty"):
            raise ValueError(
                f"{describe_obs_column(key)} has {label_type} values, but labels must be all strings, all integers or "
                "all booleans. Convert the labels to one type, and leave the missing ones missing."
            )
        if "float" in label_type and not is_categorical and (column.dropna() % 1 != 0).any():
            raise ValueError(
                f"{describe_obs_column(key)} has continuous values, but sinc predicts classes. Bin them or, if each "
                "value is a class, store them as strings or categories."
            )
        labels = pd.Categorical(column)
        categories = np.array(labels.categories.tolist(), object if label_type == "string" else None)
        placeholders = list(unlabelled) if pd.api.types.is_list_like(unlabelled) else [unlabelled]
        placeholders += [str(value) for value in placeholders if value is not None]
        is_blank = np.array([_is_blank_label(value, placeholders) for value in categories.tolist()], bool)
        codes = np.where(np.append(is_blank, True)[labels.codes], -1, labels.codes).astype(int)
        blank_counts = {str(value): size for value, size in labels.value_counts()[is_blank].items() if size}
        colors = np.array(load_value(adata.uns.get(f"{key}_colors", ())), object)
        has_colors = colors.shape == categories.shape and all(isinstance(color, str) for color in colors)
        colors = colors if has_colors else np.zeros(0, object)
        return cls(key, categories, codes, bool(labels.ordered), colors, blank_counts)

    @property
    def label_strings(self) -> Array:
        """The label of each sample as a string, which is "" if it is unlabelled."""
        return np.array([*map(str, self.categories), ""], object)[self.codes]

    def find_labeled_rows(self) -> Array:
        """Return the rows that have a label. Raise a ValueError if a classifier cannot be trained on them."""
        rows = np.flatnonzero(self.codes >= 0)
        if unlabeled_count := len(self.codes) - len(rows):
            listed = ", ".join(f"{size:,} {value!r}" for value, size in self.blank_counts.items())
            counted = f"{unlabeled_count:,} of {len(self.codes):,} samples are unlabelled in {self.key!r}"
            log.info(f"{counted}; these values mean no label: {listed}" if listed else counted)
        self.build_targets(rows)
        return rows

    def build_targets(self, rows: Array) -> tuple[Array, LabelTree]:
        """Return the class index of each of the labelled `rows`, and a flat tree of the classes that they have."""
        codes, classes = np.unique(self.codes[rows], return_inverse=True)
        if len(codes) < 2:
            content = f"only one class, {format_names(self.categories[codes])}" if len(codes) else "no labelled sample"
            raise ValueError(f"{describe_obs_column(self.key)} has {content}. A classifier needs at least two classes.")
        if len(codes) > _MAX_CLASSES_PER_SAMPLE * len(rows) and not self.are_profiles:
            raise ValueError(
                f"{describe_obs_column(self.key)} has {len(codes):,} different labels for {len(rows):,} samples, so it "
                "looks like an identifier or a measurement. Pass a column whose classes have several samples each."
            )
        parents = np.full(len(codes), len(codes))
        return classes, LabelTree(self.key, self.categories, codes, parents, self.ordered, self.colors)


def read_class_indices(adata: ad.AnnData, label_key: str | None, unlabelled: Any) -> Array:
    """Return each sample's class index in `adata.obs[label_key]`, or -1 if unlabelled. Without a key, all are 0."""
    if label_key is None:
        return np.zeros(adata.n_obs, int)
    column = LabelColumn.from_obs(adata, label_key, unlabelled)
    classes, rows = np.full(adata.n_obs, -1), np.flatnonzero(column.codes >= 0)
    classes[rows] = column.build_targets(rows)[0]
    return classes


def read_embedding(adata: ad.AnnData, key: str, rows: Array) -> Array:
    """Return the coordinates of `rows` in `adata.obsm[key]`, of which at least two rows must be finite."""
    check_choice("embedding", key, list(adata.obsm))
    stored = adata.obsm[key]
    positions = np.asarray(load_table(stored) if hasattr(stored, "columns") else stored)
    if positions.ndim != 2 or positions.dtype.kind not in "fiu" or np.isfinite(positions[rows]).all(axis=1).sum() < 2:
        raise ValueError(f"obsm[{key!r}] must be a dense array of coordinates for the labelled samples. Pass another.")
    return positions[rows]
