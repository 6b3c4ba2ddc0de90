"""The pairs of a reference and a query on which `fit_scores.py` fits. None of them is a task of `benchmarks/`.

The mappings between the studies' labels are model-labelled.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import anndata as ad
import numpy as np
import tasks

import sinc
from sinc._io.counts import CountSource


def load_mapped(name: str, upper_case: bool = False, **labels: str) -> ad.AnnData:
    """Read the data set `name`. Each of `labels` maps a shared name to the study's own labels, joined by "|"."""
    names = {old: new for new, joined in labels.items() for old in joined.split("|")}
    adata = tasks.rename_labels(tasks.load_dataset(name), names)
    return convert_genes_to_upper_case(adata) if upper_case else adata


def convert_genes_to_upper_case(adata: ad.AnnData) -> ad.AnnData:
    """Return mouse `adata` with upper-case gene symbols, most of which are those of the human orthologues."""
    adata.var_names = adata.var_names.str.upper()
    return adata


def select_cells(adata: ad.AnnData, column: str, *values: str) -> ad.AnnData:
    """Return the cells of `adata` with one of `values` in the obs `column`."""
    return adata[adata.obs[column].isin(values)].copy()


PANCREAS_LABELS = {
    "pancreatic A cell": "alpha",
    "type B pancreatic cell": "beta",
    "pancreatic D cell": "delta",
    "pancreatic PP cell": "gamma",
    "pancreatic acinar cell": "acinar",
    "pancreatic ductal cell": "ductal",
    "pancreatic stellate cell": "stellate",
    "endothelial cell": "endothelial",
    "macrophage": "macrophage",
}
STUDIES: dict[str, Callable[[], ad.AnnData]] = {
    "pbmc3k": lambda: tasks.load_blood_study("pbmc3k"),
    "kang": lambda: tasks.load_blood_study("kang_ifnb"),
    "kang_control": lambda: select_cells(tasks.load_blood_study("kang_ifnb"), "batch", "CTRL"),
    "zheng": lambda: tasks.load_blood_study("zheng_sorted"),
    "chemistries": lambda: tasks.load_blood_study("pbmc_3chemistries"),
    "lymphoid": lambda: load_mapped(
        "lymphoid_organs_ref",
        B="B",
        T_CD4="T_CD4",
        T_CD8="T_CD8",
        NK="NK",
        DC="DC",
        Mono_CD14="Monocytes",
        plasma="B_Plasma",
        endothelial="Endo",
    ),
    "pollock": lambda: load_mapped(
        "pollock_tumour",
        B="B cell",
        T_CD4="CD4 T cell|Treg",
        T_CD8="CD8 T cell",
        NK="NK",
        plasma="Plasma",
        endothelial="Endothelial",
        mast="Mast",
        fibro="Fibroblast",
        malignant="Malignant",
    ),
    "gayoso": lambda: load_mapped(
        "gayoso_spleen_lymph_mouse",
        **{
            "B cell": "Mature B|Transitional B|MZ B|B1 B|Ifit3-high B",
            "T cell": "CD4 T|CD8 T|Tregs|CD122+ CD8 T|Ifit3-high CD4 T|Ifit3-high CD8 T",
            "NK cell": "NK",
            "Monocyte": "Ly6-high mono|Ly6-low mono",
            "Granulocyte": "Neutrophils",
        },
    ),
    "muris_droplet": lambda: tasks.load_dataset("tabula_muris_droplet_immune"),
    "muris_plate": lambda: tasks.rename_labels(tasks.load_dataset("tabula_muris_facs"), tasks.MOUSE_IMMUNE_LABELS),
    "baron": lambda: load_mapped(
        "baron_human",
        alpha="alpha",
        beta="beta",
        delta="delta",
        gamma="gamma",
        acinar="acinar",
        ductal="ductal",
        stellate="activated_stellate|quiescent_stellate",
        endothelial="endothelial",
        macrophage="macrophage",
    ),
    "pancreas_studies": lambda: tasks.rename_labels(
        tasks.load_with_gene_symbols("pancreas_cells_3studies"), PANCREAS_LABELS
    ),
    "tosti": lambda: tasks.rename_labels(tasks.load_with_gene_symbols("pancreas_nuclei_tosti"), PANCREAS_LABELS),
    "segerstolpe": lambda: tasks.load_dataset("segerstolpe_2k"),
    "muris_pancreas": lambda: convert_genes_to_upper_case(
        tasks.rename_labels(
            select_cells(tasks.load_dataset("tabula_muris_facs"), "tissue", "Pancreas", "pancreas"), PANCREAS_LABELS
        )
    ),
    "saunders": lambda: load_mapped(
        "saunders_hippocampus_mouse",
        astro="Astrocyte",
        exc="CA1|CA3|Denate|Entorihinal",
        inh="Interneuron",
        endo="Endothelial_Stalk",
        mural="Mural",
        micro="Microglia_Macrophages",
        oligo="Oligodendrocyte",
        opc="Polydendrocyte",
        epen="Ependymal",
    ),
    "zeisel": lambda: load_mapped(
        "zeisel_matched",
        astro="Astrocyte1|Astrocyte2",
        exc="Hippocampus_Excitatory|S1_Excitatory_L23|S1_Excitatory_L45a",
        inh="Interneuron",
        endo="Endothelial2",
        mural="Vsmc",
        micro="Pvm",
        oligo="Oligo_MF|Oligo_Mature",
    ),
    "tasic": lambda: load_mapped(
        "tasic_cortex_mouse",
        astro="Astro",
        exc="L2/3 IT|L5 IT|L4|L5 PT|L6 CT|L6 IT|L6b|NP",
        inh="Lamp5|Pvalb|Sncg|Vip|Sst|Serpinf1",
        endo="Endo",
        mural="Peri|SMC",
        micro="Macrophage",
        oligo="Oligo",
    ),
    "merfish": lambda: load_mapped(
        "merfish_poa_2animals",
        astro="Astrocyte",
        exc="Excitatory",
        inh="Inhibitory",
        endo="Endothelial",
        mural="Pericytes",
        micro="Microglia",
        oligo="OD Mature",
        opc="OD Immature",
        epen="Ependymal",
    ),
    "moffitt": lambda: load_mapped(
        "moffitt_scrna_panel",
        astro="Astrocytes",
        exc="Excitatory",
        inh="Inhibitory",
        endo="Endothelial",
        mural="Mural",
        micro="Microglia",
        oligo="Mature oligodendrocyte",
        opc="Immature oligodendrocyte",
        epen="Ependymal",
    ),
    "starmap": lambda: load_mapped(
        "starmap_mpfc",
        astro="Astro",
        exc="eL6-1|eL5-3|eL2/3|L5-1|eL6-2|eL5-2",
        inh="Lhx6|SST|NPY|Reln|VIP",
        endo="Endo",
        oligo="Oligo",
    ),
    "seqfish": lambda: load_mapped(
        "seqfishplus_cortex_cells",
        astro="Astrocytes superficial|Astrocytes deep",
        exc="Excitatory layer 5/6|Excitatory layer 3|Excitatory layer II|Excitatory layer 4",
        inh="Interneurons|Interneurons deep",
        endo="Endothelial",
        micro="Microglia",
        oligo="Oligodendrocytes",
        opc="OPC",
        epen="Ependymal",
    ),
    "park": lambda: load_mapped(
        "park_kidney_mouse",
        upper_case=True,
        pt="PT",
        loh="LOH",
        cd="CD-IC|CD-PC",
        endo="Endo",
        fib="Fib",
        podo="Podo",
        dct="DCT",
    ),
    "young": lambda: load_mapped(
        "young_kidney",
        pt="Proximal_tubuluar_cells",
        loh="Loop_of_Henle",
        cd="Collecting_duct",
        endo="Ascending_vasa_recta|Descending_vasa_recta|Glomerular_endothelium",
        fib="Fibroblasts|Mesangial_cells",
        podo="Glomerular_epithelium",
        uro="Urothelium",
    ),
    "adam": lambda: load_mapped(
        "adam_kidney_mouse",
        upper_case=True,
        pt="PT",
        loh="LH",
        cd="Ureteric bud",
        endo="ED",
        fib="Stromal",
        podo="Podocytes",
    ),
    "sanger": lambda: tasks.load_dataset("litvinukova_heart_sanger"),
    "harvard": lambda: tasks.load_dataset("litvinukova_heart_harvard"),
}
CROSS_STUDY_PAIRS = {
    "blood": [
        "kang>pbmc3k",
        "chemistries>kang",
        "zheng>pbmc3k",
        "pbmc3k>zheng",
        "pbmc3k>chemistries",
        "chemistries>zheng",
        "kang_control>kang",
        "muris_droplet>muris_plate",
    ],
    "pancreas": [
        "baron>tosti",
        "tosti>baron",
        "pancreas_studies>baron",
        "baron>pancreas_studies",
        "segerstolpe>tosti",
        "muris_pancreas>baron",
        "baron>muris_pancreas",
    ],
    "brain": [
        "saunders>zeisel",
        "zeisel>saunders",
        "saunders>tasic",
        "zeisel>tasic",
        "saunders>merfish",
        "tasic>merfish",
        "merfish>moffitt",
        "saunders>starmap",
        "zeisel>seqfish",
        "saunders>moffitt",
    ],
    "kidney": ["park>young", "young>park", "young>adam"],
    "heart": ["harvard>sanger"],
    "lymphoid": [
        "lymphoid>pbmc3k",
        "pbmc3k>lymphoid",
        "pollock>lymphoid",
        "kang>pollock",
        "lymphoid>pollock",
        "gayoso>muris_droplet",
        "muris_droplet>gayoso",
        "muris_plate>gayoso",
    ],
}
"""For each organ, the names of a reference and a query in `STUDIES`."""
WITHIN_STUDY_PAIRS = [
    ("kidney", "young_kidney", "donor", 5),
    ("heart", "litvinukova_heart_sanger", "batch", 1),
    ("lung", "travaglini_lung", "batch", 1),
    ("lung", "travaglini_lung", "donor", 2),
    ("brain", "starmap_mpfc", "donor", 1),
    ("lymphoid", "gayoso_spleen_lymph_mouse", "donor", 1),
    ("lymphoid", "pollock_tumour", "donor", 15),
    ("lymphoid", "tabula_muris_droplet_immune", None, 0),
    ("blood", "pbmc_3chemistries", "protocol", 2),
    ("heart", "litvinukova_heart_harvard", "donor", 3),
    ("kidney", "park_kidney_mouse", "donor", 3),
    ("kidney", "adam_kidney_mouse", None, 0),
    ("brain", "saunders_hippocampus_mouse", "donor", 3),
    ("brain", "romanov_hypothalamus_mouse", None, 0),
    ("brain", "moffitt_scrna_panel", "donor", 3),
    ("brain", "merfish_poa_2animals", "donor", 1),
    ("pancreas", "pancreas_nuclei_tosti", "donor", 3),
    ("pancreas", "pancreas_cells_3studies", "study", 2),
    ("lung", "cosmx_lung_tumour", None, 0),
]
"""Pairs from one study: an organ, a data set, an obs column, and the number of its values whose cells are the
reference. Without a column, the reference is a random half."""
REMOVED_TYPE_COUNT = 3


def load_cross_study_pair(name: str) -> list[tasks.Split]:
    """Return the split of the pair `name`, which is "reference>query"."""
    reference, query = (STUDIES[study]() for study in name.split(">"))
    reference, query = (adata[:, ~adata.var_names.duplicated()] for adata in (reference, query))
    return tasks.make_split(tasks.subsample_cells(reference, 1500), tasks.subsample_cells(query, 2000), min_cells=5)


def load_within_study_pair(name: str, column: str | None, value_count: int) -> list[tasks.Split]:
    """Return the split of the data set `name`, whose reference has the first `value_count` values of `column`."""
    adata = tasks.load_dataset(name)
    if column is None:
        return tasks.split_in_half(adata)
    return tasks.split_by_column(adata, column, sorted(adata.obs[column].unique())[:value_count])


def list_pairs() -> dict[str, tuple[str, Callable[[], list[tasks.Split]]]]:
    """Return the organ of each pair and the function that loads it, by a name that is valid for a file."""
    pairs = {
        name.replace(">", "_to_"): (organ, partial(load_cross_study_pair, name))
        for organ, names in CROSS_STUDY_PAIRS.items()
        for name in names
    }
    for organ, name, column, value_count in WITHIN_STUDY_PAIRS:
        pairs[f"{name}_by_{column or 'half'}"] = organ, partial(load_within_study_pair, name, column, value_count)
    return pairs


def train_pair(splits: list[tasks.Split]) -> dict[str, Any]:
    """Return the query's counts `X` and labels `y`, and stored `models`: of all types, and without each of three."""
    reference, query = (tasks.subsample_cells(adata, 3000) for adata in splits[0])
    sizes = query.obs["label"].value_counts()
    removed_types = np.random.default_rng(0).permutation(list(sizes.index[sizes >= 20]))[:REMOVED_TYPE_COUNT]
    models = {
        removed: sinc.tl.train(tasks.drop_labels(reference, removed), "label", key_added=None)
        for removed in [None, *removed_types]
    }
    counts = CountSource(query).read_as_genes(models[None].genes).read_rows(np.arange(query.n_obs))
    stored = {removed: model.to_dict() for removed, model in models.items()}
    return {"X": counts, "y": query.obs["label"].to_numpy(str), "models": stored}
