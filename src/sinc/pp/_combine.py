"""Combine studies that have different genes and gene names."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
from anndata import AnnData

from sinc._adaptation.units import ARRAY_UNITS, Unit, infer_unit
from sinc._genes import GeneColumns, GeneSet
from sinc._genes.matching import build_union_var
from sinc._io.annotations import LabelColumn, load_table
from sinc._io.counts import CountSource
from sinc._io.slots import Role
from sinc._io.studies import concatenate_obs, write_panels
from sinc._io.values import Values
from sinc._stats.folds import sample_stratified
from sinc._utils import Seed, check_integer, fill_docstring, format_names, log


@fill_docstring
def combine(
    studies: Mapping[str, AnnData],
    *,
    batch_key: str = "study",
    label_key: str | None = None,
    max_samples: int = 30_000,
    rng: Seed = 0,
    layer: str | Mapping[str, str] | None = None,
    use_raw: bool | Mapping[str, bool] = False,
    gene_key: str | Mapping[str, str] | None = None,
    values: Values | Mapping[str, Values] = "auto",
) -> AnnData:
    """Combine studies into one reference with the union of their genes, and record which genes each study measured.

    Training then uses every gene, and does not treat unmeasured genes as zeros. `layer`, `use_raw`, `gene_key` and
    `values` take either one value for all studies, or a mapping from study names to values. Read counts beside TPM, a
    microarray beside sequencing, and log ratios are errors.

    Parameters
    ----------
    studies
        A mapping from study names to objects. The objects may be backed, and are not modified.
    batch_key
        The new column of `obs` that holds the study names.
    label_key
        A column of `obs` with labels. When a study is subsampled, all samples of its rare classes are kept.
    max_samples
        The maximum number of samples to take from each study.
    {rng}
    {reading}

    Returns
    -------
    The counts in memory, with all columns of `obs`. `varm["sinc_measured"]` marks the genes that each study measured.

    Examples
    --------
    >>> cells = sinc.datasets.pancreas()
    >>> sinc.pp.combine({"a": cells[:100, :1500], "b": cells[100:300, 500:]}).shape
    (300, 2000)
    """
    if not isinstance(studies, Mapping) or not studies:
        raise TypeError('studies must be a non-empty mapping from names to objects, such as {"blood": a, "marrow": b}.')
    check_integer("max_samples", max_samples)
    rng = np.random.default_rng(rng)
    sources = _open_studies(studies, layer=layer, use_raw=use_raw, gene_key=gene_key, values=values)
    var = build_union_var({name: source.columns for name, source in sources.items()})
    genes = GeneSet.from_columns(GeneColumns.from_var(var))

    matrices, tables, panels = [], {}, {}
    units: dict[Unit, str] = {}
    for name, source in sources.items():
        adata, reader = source.adata, source.read_as_genes(genes)
        classes = np.zeros(adata.n_obs, int) if label_key is None else LabelColumn.from_obs(adata, label_key).codes + 1
        rows = sample_stratified(classes, max_samples, rng)
        matrices.append(reader.scan_rows(rows))
        tables[name], panels[name] = load_table(adata.obs).iloc[rows], reader.match.measured
        units.setdefault(ARRAY_UNITS.get(source.values) or infer_unit(matrices[-1]), name)
        _check_units(units)
    combined = AnnData(sp.csr_matrix(sp.vstack(matrices)), concatenate_obs(tables, batch_key), var.loc[genes.var_names])
    write_panels(combined, batch_key, panels)
    shared_count = np.all(list(panels.values()), axis=0).sum()
    log.info(f"combined {combined.n_obs:,} samples and {len(genes):,} genes, {shared_count:,} of them in every study")
    return combined


def _check_units(studies: dict[Unit, str]) -> None:
    """Raise a ValueError unless one model can be trained on all units. `studies` maps each to a study that has it."""
    found = " and ".join(f"{name!r} holds {unit}" for unit, name in studies.items())
    if "log ratios" in studies:
        raise ValueError(
            f"The study {found}. Log ratios have no expression levels to combine. Train on one study, or join studies "
            'of log ratios with anndata.concat, and pass values="log-ratio" to train.'
        )
    if "log2 values" in studies and len(studies) > 1:
        raise ValueError(
            f"The study {found}. A microarray has other levels than sequencing for each gene. Train on the studies of "
            "one platform: predict rescales a cohort from the other."
        )
    if {"read counts", "TPM or FPKM"} <= studies.keys():
        raise ValueError(
            f"The study {found}. Read counts and TPM differ by each gene's length. Convert the studies to one unit or, "
            'if the fractional values are normalized counts, pass values="counts".'
        )


def _open_studies(studies: Mapping[str, AnnData], **options: Any) -> dict[str, CountSource]:
    """Return a `CountSource` for each of `studies`. Each of `options` is one value, or a mapping from study names."""
    study_options: dict[str, dict[str, Any]] = {name: {} for name in studies}
    for option, value in options.items():
        for name, study_value in (value if isinstance(value, Mapping) else dict.fromkeys(studies, value)).items():
            if name not in studies:
                raise ValueError(f"{option} has a value for {name!r}, but the studies are {format_names(studies)}.")
            study_options[name][option] = study_value
    roles = {name: Role(f"studies[{name!r}]", f"the study {name!r}") for name in studies}
    return {str(name): CountSource(adata, name=roles[name], **study_options[name]) for name, adata in studies.items()}
