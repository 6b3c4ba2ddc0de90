"""Evaluate the atlas and marker lists: references.py TABLE

A prediction is correct when its Cell Ontology term is one of the true class's terms, or descends from one.
"""

import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
import tasks
from harness import measure_seconds, print_selected_table

import sinc
from sinc._labels.ontology import load_ontology

BLOOD_TERMS = {
    "B": ("CL:0000945",),
    "T_CD4": ("CL:0000624",),
    "T_CD8": ("CL:0000625",),
    "NK": ("CL:0000623",),
    "Mono_CD14": ("CL:0000860", "CL:0001054"),
    "Mono_CD16": ("CL:0000875", "CL:0002396"),
    "DC": ("CL:0000451",),
}
STROMA_TERMS = ("CL:0002410", "CL:0000632", "CL:0008019", "CL:0000057", "CL:0000499", "CL:0008034")
PANCREAS_TERMS = {
    ("alpha", "pancreatic A cell"): ("CL:0000171",),
    ("beta", "type B pancreatic cell"): ("CL:0000169",),
    ("delta", "pancreatic D cell"): ("CL:0000173",),
    ("acinar", "pancreatic acinar cell"): ("CL:0000622",),
    ("ductal", "pancreatic ductal cell"): ("CL:0002079", "CL:0000068"),
    ("activated_stellate", "quiescent_stellate", "pancreatic stellate cell"): STROMA_TERMS,
}
TERMS = (
    BLOOD_TERMS
    | {name: terms for names, terms in PANCREAS_TERMS.items() for name in names}
    | {
        "Hepatocyte": ("CL:0000182",),
        "Epithelial cell": ("CL:1000488",),
        "Kupffer cell": ("CL:0000235",),
        "Liver sinusoidal endothelial cell": ("CL:0000115",),
        "Macrovascular endothelial cells": ("CL:0000115",),
        "Stellate cell/Myofibroblast": STROMA_TERMS,
        "T/NK cell": ("CL:0000084", "CL:0000623"),
        "B cell": ("CL:0000945",),
        "T cell": ("CL:0000084",),
        "natural killer cell": ("CL:0000623",),
        "NK cell": ("CL:0000623",),
        "Monocyte": ("CL:0000576", "CL:0000235"),
        "Granulocyte": ("CL:0000094",),
        "lung endothelial cell": ("CL:0000115",),
        "stromal cell": STROMA_TERMS,
        "ciliated columnar cell of tracheobronchial tree": ("CL:0000064",),
        "epithelial cell of lung": ("CL:0000066",),
    }
)


def _load_mouse_lung() -> ad.AnnData:
    cells = tasks.load_dataset("tabula_muris_facs")
    return cells[cells.obs["tissue"].str.lower() == "lung"].copy()


QUERIES = {
    "pbmc3k": lambda: tasks.load_blood_study("pbmc3k"),
    "kang": lambda: tasks.subsample_cells(tasks.load_blood_study("kang_ifnb")),
    "sorted_blood": lambda: tasks.load_blood_study("zheng_sorted"),
    "baron": lambda: tasks.load_dataset("baron_human"),
    "nuclei": lambda: tasks.load_dataset("pancreas_nuclei_tosti"),
    "liver": lambda: tasks.load_dataset("aizarani_liver"),
    "mouse_lung": _load_mouse_lung,
    "mouse_immune": lambda: tasks.load_dataset("tabula_muris_droplet_immune"),
}


def score_annotation(query: ad.AnnData, terms: Mapping[str, Collection[str]]) -> dict[str, float]:
    """Annotate `query` with no options, and score the cells whose label is in `terms`, in percent.

    A wrong prediction is a contradiction unless it is an ancestor of one of the label's terms.
    """
    sinc.tl.annotate(query, n_replicates=0)
    obs, get_ancestors = query.obs[query.obs["label"].isin(terms)], load_ontology().get_ancestors
    pairs = [(term, terms[label]) for term, label in zip(obs["sinc_ontology_id"], obs["label"], strict=True)]
    is_wrong = np.array([get_ancestors(term).isdisjoint(expected) for term, expected in pairs])
    is_ancestor = np.array([any(term in get_ancestors(item) for item in expected) for term, expected in pairs])
    is_ok = (obs["sinc_status"] == "ok").to_numpy()
    contradictions = (is_wrong & ~is_ancestor)[is_ok]
    return {"error": 100 * is_wrong.mean(), "ok": 100 * is_ok.mean(), "ok_contradictions": 100 * contradictions.mean()}


def tabulate_scores(rows: Mapping[str, dict[str, float]]) -> pd.DataFrame:
    """Return the scores of each query in `rows`, and their mean."""
    table = pd.DataFrame(rows).T
    table.loc["mean"] = table.mean()
    return table


def measure_real_queries() -> pd.DataFrame:
    """Score the annotation of `QUERIES`, whose labels are coarse."""
    return tabulate_scores({name: score_annotation(load_query(), TERMS) for name, load_query in QUERIES.items()})


def measure_tissues() -> pd.DataFrame:
    """Score the annotation of the ten data sets in tissue_labels.toml."""
    rows, find_term = {}, load_ontology().find_term
    for name, table in tomllib.loads(Path(__file__).with_name("tissue_labels.toml").read_text("utf-8")).items():
        terms = {label: list(map(find_term, names.split(" | "))) for names in table for label in table[names]}
        rows[name] = score_annotation(tasks.load_dataset(name), terms)
    return tabulate_scores(rows)


MARKERS = {
    "pbmc3k": {
        "B": "MS4A1 CD79A CD79B CD19 BANK1",
        "T_CD4": "CD3D CD3E IL7R CD4 CCR7",
        "T_CD8": "CD3D CD8A CD8B GZMK CCL5",
        "NK": "GNLY NKG7 KLRD1 NCAM1 PRF1",
        "Mono_CD14": "CD14 LYZ S100A8 S100A9 FCN1",
        "Mono_CD16": "FCGR3A MS4A7 CDKN1C LST1 CSF1R",
        "DC": "FCER1A CD1C CLEC10A CST3 HLA-DQA1",
    },
    "baron": {
        "alpha": "GCG TTR ARX IRX2 MAFB",
        "beta": "INS IAPP MAFA NKX6-1 PDX1",
        "delta": "SST HHEX LEPR RBP4 GHSR",
        "gamma": "PPY SERTM1 ETV1 MEIS2 CARTPT",
        "acinar": "PRSS1 CPA1 CTRB1 CELA3A REG1A",
        "ductal": "KRT19 CFTR SOX9 SPP1 KRT7",
        "stellate": "COL1A1 PDGFRB RGS5 COL1A2 SPARC",
        "endothelial": "PECAM1 VWF CDH5 PLVAP FLT1",
        "macrophage": "CD68 C1QA CD163 TYROBP CSF1R",
    },
}


def measure_marker_lists() -> pd.DataFrame:
    """Measure the error with five markers per type, for sinc and for the highest of scanpy's gene scores."""
    rows = {}
    for name, texts in MARKERS.items():
        marker_lists = {cell_type: text.split() for cell_type, text in texts.items()}
        cells = QUERIES[name]()
        truth = cells.obs["label"].str.replace(".*_stellate", "stellate", regex=True)
        sinc.tl.annotate(cells, markers=marker_lists, n_replicates=0)
        sc.pp.normalize_total(cells, target_sum=1e4)
        sc.pp.log1p(cells)
        for cell_type, genes in marker_lists.items():
            sc.tl.score_genes(cells, cells.var_names.intersection(genes), score_name=cell_type)
        predictions = {
            "sinc": cells.obs["sinc_label"].astype(str),
            "score_genes": cells.obs[list(marker_lists)].idxmax(axis=1),
        }
        rows[name] = {
            method: 100 * (labels != truth)[truth.isin(marker_lists)].mean() for method, labels in predictions.items()
        }
    return pd.DataFrame(rows).T


def time_annotation() -> pd.Series:
    """Time `annotate` on 10,000 cells and `transfer` from 3,000, without compilation."""
    query, reference = tasks.make_timing_atlas(10_000), tasks.subsample_cells(tasks.load_dataset("kang_ifnb"), 3000)
    other_reference = tasks.load_dataset("pbmc3k")
    functions = {
        "annotate": lambda: sinc.tl.annotate(query),
        "annotate, as lung": lambda: sinc.tl.annotate(query, "lung"),
        "transfer from the same study": lambda: sinc.tl.transfer(reference, query, "label"),
        "transfer from another": lambda: sinc.tl.transfer(other_reference, query, "label"),
    }
    return pd.Series({name: min(measure_seconds(function) for _ in range(3)) for name, function in functions.items()})


if __name__ == "__main__":
    print_selected_table(
        real=measure_real_queries,
        tissues=measure_tissues,
        markers=measure_marker_lists,
        seconds=time_annotation,
    )
