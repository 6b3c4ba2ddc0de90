"""Convert the stored models and prediction records of earlier releases to the current format."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from sinc._stats.chance import beats_chance


def migrate_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Convert `content` to format 2. Format 1 numbered the classes in order of appearance, and had no provenance."""
    classifier = content.pop("classifier")
    labels, held_out, novelty, reference = (content[part] for part in ("labels", "held_out", "novelty", "reference"))
    order = np.argsort(labels["class_categories"])
    labels["class_categories"] = labels["class_categories"][order]
    novelty |= {name: novelty[name][order] for name in ("centres", "expected", "spread")}
    reference |= {name: reference[name][order] for name in ("class_sizes", "marker_strength")}
    held_out |= {name: np.argsort(order)[held_out[name]] for name in ("classes", "calls")}

    held_out["beats_chance"] = beats_chance(held_out["classes"], held_out["calls"], np.ones(len(held_out["calls"])))
    labels |= dict.fromkeys(("inner", "terms", "level_keys"), np.zeros(0, object))
    labels |= {"parents": np.full(len(order), len(order)), "levels": np.zeros((0, 0), object)}
    content["genes"]["var_names"] = content["genes"]["names"]
    # A third of the mean approximates the level in the class that has least of a housekeeping gene.
    reference["ubiquitous_shares"] = reference["ubiquitous"] * reference["mean_shares"] / 3
    reference |= {"usual_deviation": 0.0, "fingerprints": np.zeros(0, np.uint64)}
    state = {name.rstrip("_"): value for name, value in classifier["state"].items()}
    if classifier["method"] == "sinc":
        state["embedding_size"] = len(state["weights"][f"layer_{len(state['weights']) - 1}"]["kernel"])
    options = {name: value for name, value in json.loads(classifier["options"]).items() if name != "adapt"}
    provenance = {"version": "0.1.0", "n_samples": int(reference["class_sizes"].sum()), "caveats": np.zeros(0, object)}
    provenance |= {"unit": "unknown", "species": "unknown", "citation": "", "licence": "", "query": ""}
    return content | {
        "method": classifier["method"],
        "options": json.dumps(options),
        "classifier": state | {"outputs": order, "recipe": ""},
        "provenance": provenance,
    }


def migrate_format_2(content: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `content` in format 3, which has flags for what format 2 stated only in its texts."""
    labels, held_out = content["labels"], content["held_out"]
    caveats = " ".join(content["provenance"]["caveats"])
    is_unassigned = labels["categories"][labels["class_categories"]].astype(str) == "unassigned"
    is_placeholder = (is_unassigned & ("the markers make clear" in caveats)) | ("No ready-made reference" in caveats)
    return content | {
        "labels": labels | {"is_placeholder": is_placeholder},
        "held_out": held_out | {"is_grouped": "group" in held_out["scheme"]},
        "reference": content["reference"] | {"is_bulk": "log_profiles" in content},
    }


def migrate_prediction_record(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of a `record` from `uns`, with the entries that earlier releases did not write."""
    defaults = dict.fromkeys(("adapt", "caveats", "levels"), np.zeros(0, object))
    options = {"certainty": 0.9, "batch_key": "", "noun": "samples", "rule": "", "positive": "", "rescaled": False}
    held_out = {"is_grouped": "group" in record["held_out"]["scheme"]} | dict(record["held_out"])
    return defaults | options | dict(record) | {"held_out": held_out}
