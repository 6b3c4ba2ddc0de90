"""Evaluate nested, partial and differently named labels: hierarchy.py TABLE"""

from collections.abc import Callable
from itertools import combinations

import anndata as ad
import numpy as np
import pandas as pd
import tasks
from harness import measure_seconds, print_selected_table

import sinc
from sinc._labels.hierarchy import Hierarchy
from sinc._labels.ontology import Ontology

NESTED_TASKS = {
    "merfish_types": tasks.SUITES["fine"]["merfish_types"],
    "sorted_pbmc": tasks.SUITES["cells"]["sorted_pbmc"],
    "tumour": tasks.SUITES["fine"]["tumour"],
}
CD4, CD8 = {"cd4 naive", "cd4 memory"}, {"cd8 naive", "cd8 effector"}
# The subtypes of each label. Two labels are related if they share one. Labels that are not listed are not scored.
SYNONYM_SUBTYPES = {
    ("Naive CD4 T", "CD4 Naive T", "CD4+/CD45RA+/CD25- Naive T"): {"cd4 naive"},
    ("Memory CD4 T", "CD4 Memory T", "CD4+/CD45RO+ Memory"): {"cd4 memory"},
    ("T_CD4",): CD4,
    ("CD8 T", "T_CD8", "CD8+ Cytotoxic T"): CD8,
    ("B", "B Activated", "CD19+ B"): {"b"},
    ("NK", "CD56+ NK"): {"nk"},
    ("CD14+ Mono", "CD14 Mono", "Mono_CD14", "CD14+ Monocyte"): {"cd14"},
    ("FCGR3A+ Mono", "CD16 Mono", "Mono_CD16"): {"cd16"},
    ("DC",): {"dc"},
    ("CD34+",): {"progenitor"},
}
LABEL_SUBTYPES = {name: subtypes for names, subtypes in SYNONYM_SUBTYPES.items() for name in names}


def measure_nested_labels(cases: dict = NESTED_TASKS) -> pd.DataFrame:
    """Measure the error at each level. A resolved prediction is correct if it is the true type or its parent."""
    rows = {}
    for name, load_splits in cases.items():
        ((reference, query),) = load_splits()
        fine, coarse = (query.obs.pop(key).to_numpy(str) for key in ("label", "label_coarse"))
        model = sinc.tl.train(reference, "label", hierarchy=["label_coarse"], n_replicates=0)
        sinc.tl.predict(query, model, n_replicates=0)
        label, parent, resolved = (
            query.obs[f"sinc_{key}"].to_numpy(str) for key in ("label", "label_coarse", "resolved")
        )
        parents = dict(zip(reference.obs["label"], reference.obs["label_coarse"], strict=True))
        is_resolved = query.obs["sinc_resolved"].notna().to_numpy()
        rows[name] = {
            "error": np.mean(label != fine),
            "coarse_error": np.mean(parent != coarse),
            "contradictions": np.mean(pd.Series(label).map(parents) != parent),
            "resolved_error": np.mean(((resolved != fine) & (resolved != coarse))[is_resolved]),
            "answered": is_resolved.mean(),
            "at_a_leaf": np.isin(resolved, list(parents)).mean(),
        }
    return _append_mean_row(100 * pd.DataFrame(rows).T)


def measure_partial_labels(cases: dict = NESTED_TASKS) -> pd.DataFrame:
    """Measure the error when 80% of the reference has only its parent label, with and without those cells."""
    rows = {}
    for name, load_splits in cases.items():
        ((reference, query),) = load_splits()
        truth = query.obs.pop("label").to_numpy(str)
        parents = {
            fine: f"any {coarse}"
            for fine, coarse in zip(reference.obs["label"], reference.obs["label_coarse"], strict=True)
        }
        is_exact = (reference.obs.groupby("label").cumcount() % 5 == 0).to_numpy()
        reference.obs["label"] = np.where(is_exact, reference.obs["label"], reference.obs["label"].map(parents))

        def compute_error(
            cells: ad.AnnData, query: ad.AnnData = query, truth: np.ndarray = truth, **options: object
        ) -> float:
            sinc.tl.predict(query, sinc.tl.train(cells, "label", n_replicates=0, **options), n_replicates=0)
            return np.mean(query.obs["sinc_label"].to_numpy(str) != truth)

        rows[name] = {
            "exact_labels_only": compute_error(reference[is_exact].copy()),
            "with_partial_labels": compute_error(reference, hierarchy=parents),
        }
    return _append_mean_row(100 * pd.DataFrame(rows).T)


def load_blood_studies() -> dict[str, ad.AnnData]:
    """Read four studies. Labels are replaced by codes, so that they cannot be matched by name, and kept in `name`."""
    studies = {}
    for study in ("pbmc3k", "kang_ifnb", "zheng_sorted", "pbmc_3chemistries"):
        cells = tasks.subsample_cells(tasks.load_dataset(study), 3000)
        cells = cells[cells.obs["label"].map(cells.obs["label"].value_counts()) >= 20].copy()
        codes = pd.factorize(cells.obs["label"])[0]
        cells.obs = pd.DataFrame({"name": cells.obs["label"], "label": [f"{study} {code}" for code in codes]})
        studies[study] = cells
    return studies


def score_relations(labels: pd.DataFrame, is_related: Callable) -> pd.DataFrame:
    """Score `is_related` on pairs of labels from different studies. `labels` has the columns `study` and `name`."""
    pairs = [
        (first, second)
        for first, second in combinations(labels[labels["name"].isin(LABEL_SUBTYPES)].itertuples(), 2)
        if first.study != second.study
    ]
    truth = np.array([bool(LABEL_SUBTYPES[first.name] & LABEL_SUBTYPES[second.name]) for first, second in pairs])
    predicted = np.array([is_related(first, second) for first, second in pairs])
    true_positives = (truth & predicted).sum()
    scores = {
        "precision": true_positives / max(predicted.sum(), 1),
        "recall": true_positives / truth.sum(),
        "f1": 2 * true_positives / (predicted.sum() + truth.sum()),
    }
    return (100 * pd.DataFrame([scores], index=["mean"])).round(1)


def measure_harmonization() -> pd.DataFrame:
    """Measure the precision and recall of the related pairs of labels in four blood studies."""
    cells = sinc.pp.combine(load_blood_studies(), batch_key="study")
    parents = sinc.tl.harmonize(cells, "label", batch_key="study")

    def get_lineage(node: str) -> set[str]:
        return {node} | (get_lineage(parents[node]) if node in parents else set())

    labels = cells.obs[["study", "name", "label", "sinc_harmonized"]].astype(str).drop_duplicates("label")
    return score_relations(
        labels,
        lambda first, second: (
            first.sinc_harmonized in get_lineage(second.sinc_harmonized)
            or second.sinc_harmonized in get_lineage(first.sinc_harmonized)
        ),
    )


def _append_mean_row(frame: pd.DataFrame) -> pd.DataFrame:
    frame.loc["mean"] = frame.mean()
    return frame.round(1).rename_axis("task")


def measure_ontology() -> pd.Series:
    """Measure the error on `mouse_atlas`, where the true label and all of its descendants are correct."""
    ((reference, query),) = tasks.SUITES["fine"]["mouse_atlas"]()
    ontology = Ontology()

    def is_correct(predicted: str, label: str) -> bool:
        return predicted == label or bool(
            ontology.find_term(predicted)
            and ontology.find_term(label) in ontology.get_ancestors(ontology.find_term(predicted))
        )

    errors = {}
    for hierarchy in (None, "ontology"):
        sinc.tl.predict(query, sinc.tl.train(reference, "label", hierarchy=hierarchy, n_replicates=0), n_replicates=0)
        errors[str(hierarchy)] = 100 - 100 * np.mean(list(map(is_correct, query.obs["sinc_label"], query.obs["label"])))
    return pd.Series(errors)


def measure_pooling() -> pd.DataFrame:
    """Measure the error on each blood study, trained on each other study and on all three of them harmonized.

    In "pooled", the true type and its descendants are correct. In "pooled_leaf", only the true type is.
    """
    studies = load_blood_studies()
    shared_labels = {old: new for new, synonyms in tasks.BLOOD_LABEL_SYNONYMS.items() for old in (new, *synonyms)}

    def compute_errors(
        reference: ad.AnnData, query: ad.AnnData, key: str, parents: dict, **options: str
    ) -> list[float]:
        sinc.tl.transfer(reference, query, key, hierarchy=parents, n_replicates=0, **options)
        names = reference.obs.groupby(key, observed=True)["name"].agg(lambda names: names.mode()[0]).astype(str)
        node_labels = names.replace(shared_labels | {"T activated": "T_CD4"})
        tree = Hierarchy(parents)
        scored = query.obs[query.obs["name"].isin(shared_labels)]
        pairs = list(zip(scored["sinc_label"], scored["name"].map(shared_labels), strict=True))
        is_outside_subtree = [
            truth not in node_labels[[predicted, *tree.get_ancestors(predicted)]].tolist() for predicted, truth in pairs
        ]
        return [
            100 * np.mean(is_outside_subtree),
            100 * np.mean([node_labels[predicted] != truth for predicted, truth in pairs]),
        ]

    rows = {}
    for name, query in studies.items():
        others = {other: cells for other, cells in studies.items() if other != name}
        single_errors = [compute_errors(cells, query, "label", {})[0] for cells in others.values()]
        atlas = sinc.pp.combine(others)
        parents = sinc.tl.harmonize(atlas, "label", batch_key="study")
        rows[name] = [
            *compute_errors(atlas, query, "sinc_harmonized", parents, batch_key="study"),
            min(single_errors),
            np.mean(single_errors),
        ]
    return _append_mean_row(pd.DataFrame(rows, ["pooled", "pooled_leaf", "best_single", "mean_single"]).T)


def time_harmonization() -> pd.Series:
    """Time `harmonize` on 4, 8 and 12 studies of 1,000 cells, which are subsets of the four, without compilation."""
    subsets = {
        f"{name} {offset}": cells[offset::3] for offset in range(3) for name, cells in load_blood_studies().items()
    }
    times = {}
    for study_count in (4, 4, 8, 12):
        atlas = sinc.pp.combine(dict(list(subsets.items())[:study_count]))
        times[study_count] = measure_seconds(lambda atlas=atlas: sinc.tl.harmonize(atlas, "label", batch_key="study"))
    return pd.Series(times)


if __name__ == "__main__":
    print_selected_table(
        nested=measure_nested_labels,
        partial=measure_partial_labels,
        harmonize=measure_harmonization,
        ontology=measure_ontology,
        pooling=measure_pooling,
        seconds=time_harmonization,
    )
