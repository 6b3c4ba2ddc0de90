"""Fit the weights of `sinc._adaptation.scores` on simulated queries, and apply them to such queries."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from scipy.optimize import minimize
from scipy.special import expit
from simulate_queries import Simulation

from sinc._adaptation import scores
from sinc._adaptation.scores import CellFeatures, ClassEvidence, Weights
from sinc._utils import Array

CELL_COUNT = 40_000
"""The number of cells that are drawn from all simulations for each fit."""
MAX_CLASSES = 6
"""Each cell is scored on its true class and its most probable ones, so that all cells have arrays of one shape."""
COMPOSITION_WEIGHTS = {"full": 5, "thinned": 2, "panel": 2, "half unseen": 0.5, "all unseen": 0.27}
"""The weight of a query in the fit, if it is not 1."""
REMOVED_TYPE_WEIGHTS = {"full": 0.5, "sorted": 0.24, "random": 0.5}
"""The further factor for a model that lacks a type. With the weights above, it sets the prior of novelty."""
UNSEEN_COST = 2.8
"""The cost of missing a cell of an unseen type, relative to that of doubting a known one."""
NOVELTY_PENALTY = 0.0007
CLASS_PENALTY = 0.003
"""The ridge penalties of the two scores."""
QUANTILE_LEVELS = (0, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1)


class Cells(NamedTuple):
    """The inputs of the scores and the truth, with a row for each cell."""

    features: CellFeatures
    class_features: Array
    raw: Array
    corrected: Array
    """The classifier's log probabilities without and with the gains removed."""
    distance_logits: Array
    is_true: Array
    """For each class, whether it is the cell's. No class is, if the model lacks the cell's type."""
    is_padding: Array

    @classmethod
    def from_simulation(cls, simulation: Simulation) -> "Cells":
        """Return all cells of `simulation`, with all classes."""
        is_true = simulation.classes[:, None] == np.arange(simulation.raw_probabilities.shape[1])
        return cls(
            simulation.features,
            simulation.class_features,
            np.log(simulation.raw_probabilities + 1e-30),
            np.log(simulation.corrected_probabilities + 1e-30),
            simulation.distance_logits,
            is_true,
            np.zeros_like(is_true),
        )

    def select_top_classes(self) -> "Cells":
        """Return these cells with exactly `MAX_CLASSES` classes each."""
        ranking = np.maximum(self.corrected, -9) + self.class_features[..., 0] + 100 * self.is_true
        kept = np.arange(len(ranking))[:, None], np.argsort(-ranking, axis=1)[:, :MAX_CLASSES]

        def select(values: Array, fill: bool = False) -> Array:
            widths = [(0, 0), (0, MAX_CLASSES - kept[1].shape[1]), (0, 0)][: values.ndim]
            return np.pad(values[kept], widths, constant_values=fill)

        return self._replace(
            is_padding=select(self.is_padding, True),
            **{name: select(getattr(self, name)) for name in ("class_features", "raw", "corrected", "is_true")},
        )


def score_cells(weights: Weights, cells: Cells, strength: Any, xp: Any = np) -> tuple[Any, Any]:
    """Return the class probabilities and the novelty logits of `cells`, each adapted with its `strength`.

    Prediction removes the gains times the strength. That is approximated by interpolating the log probabilities.
    """
    logs = xp.where(cells.is_padding, -xp.inf, cells.raw + strength[:, None] * (cells.corrected - cells.raw))
    evidence = ClassEvidence.from_features(weights, cells.features, cells.class_features, strength, xp)
    return evidence.compute_probabilities(logs, xp), scores.compute_novelty_logits(
        weights, cells.features, cells.distance_logits, strength, xp
    )


def score_simulation(weights: Weights, simulation: Simulation) -> tuple[float, Array, Array]:
    """Return the strength, and the class probabilities and the novelty of every cell of `simulation`."""
    cells = Cells.from_simulation(simulation)
    strength = np.full(len(cells.raw), simulation.shift.strength)
    probabilities, novelty_logits = score_cells(weights, cells, strength)
    return float(strength[0]), probabilities, expit(novelty_logits)


def compute_importance(simulation: Simulation) -> Array:
    """Return the weight of each cell of `simulation` in the fit. The cells of a rare class count slightly more."""
    importance = (np.bincount(simulation.classes + 1)[simulation.classes + 1] + 3.0) ** -0.25
    query_weight = COMPOSITION_WEIGHTS.get(simulation.composition, 1) * min(1, np.sqrt(len(importance) / 30))
    prior_weight = 1 if simulation.removed_type is None else REMOVED_TYPE_WEIGHTS[simulation.composition]
    return importance / importance.sum() * query_weight * prior_weight


def sample_cells(simulations: Sequence[Simulation], rng: np.random.Generator) -> Cells:
    """Draw about `CELL_COUNT` cells of `simulations` by their importance."""
    importance = [compute_importance(simulation) for simulation in simulations]
    rate = CELL_COUNT / sum(values.sum() for values in importance)
    parts = []
    for simulation, values in zip(simulations, importance, strict=True):
        rows = np.repeat(np.arange(len(values)), rng.poisson(rate * values))
        cells = jax.tree.map(lambda array, rows=rows: array[rows], Cells.from_simulation(simulation))
        parts.append(cells.select_top_classes())
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


def minimize_loss(
    compute_loss: Callable[[Weights, Cells], Any], initial: Weights, cells: Cells, nonnegative: Sequence[str] = ()
) -> Weights:
    """Minimize `compute_loss(weights, cells)` from `initial` by L-BFGS, keeping the `nonnegative` weights so."""
    start, unflatten = ravel_pytree({name: np.asarray(values, np.float32) for name, values in initial.items()})
    bounded = ravel_pytree({name: np.full(np.shape(x), name in nonnegative) for name, x in initial.items()})[0]
    compute_gradient = jax.jit(jax.value_and_grad(lambda vector, cells: compute_loss(unflatten(vector), cells)))
    cells = jax.device_put(cells)

    def evaluate(vector: Array) -> tuple[float, Array]:
        loss, gradient = compute_gradient(vector.astype(np.float32), cells)
        return float(loss), np.asarray(gradient, float)

    bounds = [(0 if is_bounded else None, None) for is_bounded in np.asarray(bounded)]
    result = minimize(evaluate, np.asarray(start, float), jac=True, bounds=bounds, options={"maxiter": 80})
    return {name: np.asarray(values) for name, values in unflatten(result.x.astype(np.float32)).items()}


def compute_novelty_loss(logits: Any, cells: Cells) -> Any:
    """Return the mean log loss of the novelty `logits` of `cells`."""
    is_unseen = 1.0 - cells.is_true.any(axis=1)
    return jnp.mean(optax.sigmoid_binary_cross_entropy(logits, is_unseen) * UNSEEN_COST**is_unseen)


def compute_class_loss(probabilities: Any, cells: Cells) -> Any:
    """Return the mean log loss of the class `probabilities` of `cells`. A cell of an unseen type adds nothing."""
    return -(cells.is_true * jnp.log(probabilities + 1e-4)).sum(axis=1).mean()


def fit_novelty_weights(cells: Cells) -> Weights:
    """Fit the novelty at full strength. No measure of misfit may lower it, which keeps it valid on other organs."""

    def compute_loss(weights: Weights, cells: Cells) -> Any:
        logits = scores.compute_novelty_logits(weights, cells.features, cells.distance_logits, 1, jnp)
        penalty = jnp.sum(weights["misfit"] ** 2) + jnp.sum(weights["distance"] ** 2)
        return compute_novelty_loss(logits, cells) + NOVELTY_PENALTY * penalty

    misfit, regimes = cells.features.misfit[0] * 0, cells.features.regimes[0] * 0
    initial = {"misfit": misfit, "misfit_intercepts": regimes, "distance": regimes}
    return minimize_loss(compute_loss, initial, cells, nonnegative=("misfit", "distance"))


def fit_class_weights(novelty_weights: Weights, cells: Cells) -> Weights:
    """Fit the mixture of a sharp and a cautious model at full strength. No evidence may count against its class."""

    def compute_loss(weights: Weights, cells: Cells) -> Any:
        probabilities = score_cells(novelty_weights | weights, cells, jnp.ones(len(cells.raw)), jnp)[0]
        coefficients = weights["class_coefficients"]
        penalty = jnp.sum(coefficients**2) / 10 + jnp.sum((coefficients - coefficients.mean(axis=0)) ** 2)
        penalty += jnp.sum(weights["class_proportions"] ** 2) / 10
        return compute_class_loss(probabilities, cells) + CLASS_PENALTY * penalty

    shape = cells.features.regimes.shape[1], 2, cells.class_features.shape[2] + 1
    initial = {"class_coefficients": np.ones(shape) * [[0.3], [0.1]], "class_proportions": np.zeros((3, 2))}
    return minimize_loss(compute_loss, initial, cells, nonnegative=("class_coefficients",))


def fit_weights(simulations: Sequence[Simulation], seed: int = 0) -> Weights:
    """Fit the novelty, then the class probabilities, and last the quantiles for conformal sets, on `simulations`.

    The last two apply only under a shift, so they are fitted on the shifted simulations.
    """
    rng = np.random.default_rng(seed)
    weights = fit_novelty_weights(sample_cells(simulations, rng))
    cells = sample_cells([simulation for simulation in simulations if simulation.shift.strength], rng)
    weights |= fit_class_weights(weights, cells)
    true_probabilities = score_cells(weights, cells, np.ones(len(cells.raw)))[0][cells.is_true]
    quantiles = np.array([QUANTILE_LEVELS, np.quantile(true_probabilities, QUANTILE_LEVELS)])
    return weights | {"true_probability_quantiles": quantiles}
