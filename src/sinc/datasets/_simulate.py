"""Simulated counts."""

import numpy as np
import pandas as pd
from anndata import AnnData

from sinc._utils import Seed, check_integer, check_range


def simulate(
    n_samples: int = 60,
    n_genes: int = 200,
    *,
    n_classes: int = 2,
    dispersion: float = 0.1,
    differential: float = 0.4,
    effect_sd: float = 0.3,
    rng: Seed = 0,
) -> AnnData:
    """Simulate negative binomial counts with mean s * g * d, as in Witten (2011) and the bagSVM paper.

    A sample's size s is uniform between 0.2 and 2.2, a gene's level g is exponential with mean 25, and a class's effect
    d is 1 or, for a differential gene, log-normal. The true values are in `obs["label"]`, `obs["size"]` and
    `var["differential"]`.

    Parameters
    ----------
    n_samples
        The number of samples. They are assigned to the classes in rotation.
    n_genes
        The number of genes.
    n_classes
        The number of classes.
    dispersion
        The variance is mean + dispersion * mean ** 2. The paper uses 0.01, 0.1 and 1, and 0 gives Poisson counts.
    differential
        The probability that a gene differs between classes.
    effect_sd
        The standard deviation of log d.
    rng
        A random seed or a NumPy generator.

    Examples
    --------
    >>> sinc.datasets.simulate(40, 100, n_classes=3, dispersion=1).shape
    (40, 100)
    """
    check_integer("n_classes", n_classes)
    check_integer("n_samples", n_samples, n_classes)
    check_integer("n_genes", n_genes)
    check_range("dispersion", dispersion, 0, 100)
    check_range("differential", differential, 0, 1)
    check_range("effect_sd", effect_sd, 0, 3)
    rng = np.random.default_rng(rng)
    sizes, levels = rng.uniform(0.2, 2.2, n_samples), rng.exponential(25, n_genes)
    is_differential = rng.random(n_genes) < differential
    effects = np.exp(effect_sd * is_differential * rng.standard_normal((n_classes, n_genes)))
    classes = np.arange(n_samples) % n_classes
    means = sizes[:, None] * levels * effects[classes]
    counts = rng.poisson(rng.gamma(1 / dispersion, dispersion * means) if dispersion else means)
    labels = pd.Categorical.from_codes(classes, [f"class {i + 1}" for i in range(n_classes)])
    obs = pd.DataFrame({"label": labels, "size": sizes}, index=[f"sample{i + 1}" for i in range(n_samples)])
    var = pd.DataFrame({"differential": is_differential}, index=[f"gene{i + 1}" for i in range(n_genes)])
    return AnnData(counts, obs, var)
