"""Fit the learned scores of adaptation and novelty, and write src/sinc/_adaptation/scores.json.

Usage, with SINC_DATA set: PYTHONPATH=benchmarks python scripts/fit_scores.py CACHE_DIRECTORY

It prints the results on each organ of a fit that leaves that organ out. The cache holds the trained classifiers, which
take about 20 CPU minutes. Empty it after a change to training.
"""

import json
import pickle
import sys
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from fit_weights import fit_weights, score_simulation
from harness import silence_sinc
from simulate_queries import UNSEEN, Simulation, simulate_pair
from sklearn.metrics import roc_auc_score
from study_pairs import list_pairs, train_pair

from sinc._adaptation.scores import WEIGHTS_PATH, Weights


class Pair(NamedTuple):
    """The simulations of one pair of studies."""

    organ: str
    simulations: list[Simulation]


def simulate_pairs(cache_directory: Path) -> Iterable[Pair]:
    """Yield the simulations of every pair, training only the classifiers that `cache_directory` lacks."""
    cache_directory.mkdir(parents=True, exist_ok=True)
    for name, (organ, load_splits) in list_pairs().items():
        path = cache_directory / f"{name}.pickle"
        if not path.exists():
            path.write_bytes(pickle.dumps(train_pair(load_splits())))
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        yield Pair(organ, list(simulate_pair(pickle.loads(path.read_bytes()), rng)))


def fit_pairs(pairs: list[Pair]) -> Weights:
    """Fit the weights on all simulations of `pairs`."""
    return fit_weights([simulation for pair in pairs for simulation in pair.simulations])


def evaluate_simulation(weights: Weights, simulation: Simulation) -> dict[str, float]:
    """Return the errors and the novelty rate of a `simulation` of known types, or else the AUROC of its unseen type."""
    _, probabilities, novelty = score_simulation(weights, simulation)
    is_unseen = simulation.classes == UNSEEN
    if is_unseen.any():
        return {"novelty_auroc": np.nan if is_unseen.all() else roc_auc_score(is_unseen, novelty)}
    return {
        "unadapted_error": np.mean(simulation.raw_probabilities.argmax(axis=1) != simulation.classes),
        "error": np.mean(probabilities.argmax(axis=1) != simulation.classes),
        "known_novel": np.mean(novelty > 0.5),
    }


def validate_by_organ(pairs: list[Pair]) -> pd.DataFrame:
    """Return, in percent, the results on the full queries of each organ, under weights fitted on the other organs."""
    rows = []
    for organ in sorted({pair.organ for pair in pairs}):
        weights = fit_pairs([pair for pair in pairs if pair.organ != organ])
        simulations = [simulation for pair in pairs if pair.organ == organ for simulation in pair.simulations]
        rows += [{"organ": organ} | evaluate_simulation(weights, x) for x in simulations if x.composition == "full"]
    table = 100 * pd.DataFrame(rows).groupby("organ").mean()
    table.loc["mean"] = table.mean()
    return table.round(1)


def write_weights(weights: Weights) -> None:
    """Write `weights` to `WEIGHTS_PATH`, with one line for each array."""
    lines = [f'  "{name}": {json.dumps(values.astype(float).round(4).tolist())}' for name, values in weights.items()]
    WEIGHTS_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


if __name__ == "__main__":
    silence_sinc()
    all_pairs = list(simulate_pairs(Path(sys.argv[1])))
    write_weights(fit_pairs(all_pairs))
    validate_by_organ(all_pairs).to_csv(sys.stdout)
