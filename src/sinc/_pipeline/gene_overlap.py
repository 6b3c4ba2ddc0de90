"""Check and report how many of a model's genes a query measures."""

from collections import Counter
from typing import Any

import numpy as np

from sinc._genes import MAX_GENES, GeneSet, make_width_error
from sinc._genes.columns import format_transpose_advice
from sinc._genes.matching import MATCH_METHODS
from sinc._io.counts import CountReader, CountSource
from sinc._model.model import Model
from sinc._utils import Array, format_function, format_names, format_option, log, warn

_MIN_SHARED_GENES = 10
_MIN_OVERLAP = 0.2
"""Minimum fraction of the selected genes. Below it, the error rises steeply."""
_SUFFICIENT_BULK_GENES = 200
"""Bulk samples measure each gene so precisely that this many suffice, whatever their fraction."""


def make_overlap_error(finding: str, remedy: str, genes: GeneSet, examples: Array, query: CountSource) -> ValueError:
    """Return the error for a `query` with too few of the reference's `genes`, with the most likely cause.

    The message starts with `finding` and ends with `remedy`. `examples` are names of reference genes to show.
    """
    columns = query.columns
    if columns.is_usable.sum() > MAX_GENES:
        return make_width_error(columns.is_usable.sum())
    aliases = set(genes.aliases.tolist())
    if sum(str(name) in aliases for name in query.adata.obs_names) > max(1, len(aliases.intersection(columns.names))):
        return ValueError(f"{finding} Its obs_names are genes, so it is transposed: {format_transpose_advice()}.")
    return ValueError(
        f"{finding} The reference has names like {format_names(examples[:3])}, and the query "
        f"{format_names(columns.names[:3])}. If those are different kinds of name, pass {format_option('gene_key')} "
        f"(a column of var) or {format_option('gene_map')}. {remedy}".strip()
    )


def check_overlap(model: Model, measured: Array, query: CountSource, is_padded: bool) -> None:
    """Raise a ValueError if too few of the model's genes are `measured`.

    `is_padded` means that `query` has columns for other genes too, but that they hold only zeros.
    """
    is_measured = measured[model.classifier.selected_]
    if model.classifier.requires_all_genes and 0 < is_measured.mean() < 1:
        missing = format_names(model.selected_genes[~is_measured], 10)
        raise ValueError(
            f"A panel needs all of its genes, and the query lacks {missing}. If they have other names there, "
            f"pass {format_option('gene_map')}. Otherwise select a panel without them."
        )
    gene_count = is_measured.sum()
    if is_measured.mean() >= _MIN_OVERLAP or (model.reference.is_bulk and gene_count >= _SUFFICIENT_BULK_GENES):
        return
    finding = f"has {gene_count:,} of the model's {len(is_measured):,} genes, and prediction needs {_MIN_OVERLAP:.0%}."
    remedy = f"{format_function('transfer')} trains on the genes that both have."
    if is_padded:
        raise ValueError(f"Without the genes that it pads with zeros, the query or a batch of it {finding} {remedy}")
    markers = model.genes.names[model.classifier.selected_[np.argsort(-model.reference.marker_strength.max(axis=0))]]
    raise make_overlap_error(f"The query {finding}", f"If it is a small panel, {remedy}", model.genes, markers, query)


def find_shared_genes(genes: GeneSet, query: CountSource, function_name: str) -> Array:
    """Return a mask of the reference's `genes` that `query` has. Raise a ValueError if they are too few."""
    query.orient_gene_map(genes)
    is_shared = genes.match_columns(query.columns).measured
    if (count := is_shared.sum()) < min(_MIN_SHARED_GENES, len(genes)):
        finding = f"The query shares {count} genes with the reference, and {function_name} needs {_MIN_SHARED_GENES}."
        raise make_overlap_error(finding, "", genes, genes.names, query)
    return is_shared


def report_genes(model: Model, reader: CountReader, measured_everywhere: Array) -> dict[str, Any]:
    """Log how `reader` matched the genes of `model`, and return that report for the prediction's record.

    `measured_everywhere` is a mask of the genes that every batch measured. The other matched genes are padding.
    """
    selected = model.classifier.selected_
    names, is_measured = model.genes.names[selected], measured_everywhere[selected]
    is_padding = reader.match.measured[selected] & ~is_measured
    if padding_count := is_padding.sum():
        log.info(f"{padding_count:,} genes are zero beyond chance in the query or a batch of it: taken as unmeasured")
    methods = np.array(MATCH_METHODS, object)[reader.match.methods[selected] * is_measured]
    sizes = Counter(methods[is_measured].tolist())
    evidence_kept = 1 - model.reference.marker_strength @ ~is_measured
    weakened = model.tree.class_names[evidence_kept < 0.5]
    matched = ", ".join(f"{size:,} " * (len(sizes) > 1) + f"by {method}" for method, size in sizes.most_common())
    line = f"matched {is_measured.sum():,} of {len(is_measured):,} genes{':' * (len(sizes) > 1)} {matched}"
    log.info(f"{line}; most of the evidence is missing for {format_names(weakened)}" if len(weakened) else line)
    if case_count := 0 if sizes["orthologue"] else sizes["letter case"]:
        warn(
            f"{case_count:,} genes matched only when letter case was ignored, such as "
            f"{format_names(names[methods == 'letter case'][:3])}. The query may be from another species: "
            f"if so, map its genes to their orthologues with {format_option('gene_map')}."
        )
    return {
        "n_model_genes": len(is_measured),
        "n_matched": int(is_measured.sum()),
        "n_by_id": sizes["Ensembl ID"],
        "matched": matched,
        "names": names,
        "matched_by": methods,
        "n_by_case": case_count,
        "missing": names[~is_measured],
        "silent": names[is_padding],
        "dates": np.array(reader.source.columns.dates, object),
        "evidence_kept": evidence_kept,
        "weakened_classes": weakened,
    }
