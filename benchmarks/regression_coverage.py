"""How often the error bars hold f and y, when a family is given another noise or other rows."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

from benchmarks.regression_designs import ar1

QUERIES = 200


class Study(NamedTuple):
    law: Any = stats.norm
    """Of y, given f and the noise's scale."""
    link: Any = None
    uneven: bool = False
    """Whether the noise's scale follows the first column, over a factor of 7."""
    memory: float = 0
    rows: int | None = None
    levels: int = 0
    """Of a category that is added to X, and shifts f."""
    weights: str | None = None


STUDIES = {
    "Gaussian": Study(),
    "uneven": Study(uneven=True),
    "Student, 3 degrees": Study(lambda f, sd: stats.t(3, f, sd / 3**0.5)),
    "skewed and uneven": Study(lambda f, sd: stats.expon(f - sd, sd), uneven=True),
    "AR(1), φ = 0.8": Study(memory=0.8),
    "binary y": Study(lambda f, _: stats.bernoulli(f), lambda f: expit(1.5 * f)),
    "Poisson y": Study(lambda f, _: stats.poisson(f), lambda f: np.logaddexp(0, 2 * f)),
    "a category of 50 levels": Study(levels=50),
    "lognormal weights": Study(weights="idle"),
    "weights that are precisions": Study(weights="precisions"),
    "10 rows": Study(rows=10),
    "20 rows": Study(rows=20),
    "60 rows": Study(rows=60),
}


def draw(study, design, n, rng):
    """X, y, the weights, the target's points, and the law of y at them."""
    n = study.rows or n
    step = 4 if study.rows else 1  # so that a few rows of a sticky chain are not all one
    X = np.vstack([design.source(step * n, rng)[::step], design.target(QUERIES, rng)])
    f, z = design.f(X), (X[:, 0] - X[:n, 0].mean()) / (X[:n, 0].std() or 1)
    scale, weights = design.sigma * np.exp(study.uneven * np.tanh(z)), None
    if study.levels:
        level = rng.integers(study.levels, size=len(X))
        X = pd.DataFrame(X).assign(level=level.astype(str)).rename(columns=str)
        f = f + rng.normal(0, 0.5, study.levels)[level]
    if study.weights:
        weights = rng.lognormal(0, 2 if study.weights == "idle" else 1, len(X))
        scale = scale / np.sqrt(weights) if study.weights == "precisions" else scale
    if study.link:
        f = study.link(f - f[:n].mean())
    chances = stats.norm.cdf(ar1(study.memory)(n, rng)[:, 0])
    y = study.law(f[:n], scale[:n]).ppf(chances)
    return X[:n], y, None if weights is None else weights[:n], X[n:], study.law(f[n:], scale[n:])


def coverages(fit, X_new, law):
    """The % of f within 1.96 std, the exact % of y in the 90% interval, and std over the error."""
    found = fit.report(X_new, 0.9)
    errors = np.abs(found.prediction - law.mean())
    inside = law.cdf(found.high) - law.cdf(np.nextafter(found.low, -np.inf))
    return (
        100 * np.mean(errors <= 1.96 * found.std),
        100 * inside.mean(),
        np.sqrt(np.mean(found.std**2) / np.mean(errors**2)),
    )
