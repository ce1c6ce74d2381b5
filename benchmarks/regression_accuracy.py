"""The self-tuned estimators' risk under a shift, beside their peers', and their error bars.

Set PEER_CACHE to a folder to keep the peers' results between runs.
"""

import os

import numpy as np
from joblib import Memory
from scipy import stats

from benchmarks.harness import DATA, geometric_mean, publish, table
from benchmarks.regression_designs import DESIGNS, LATER_DESIGNS, ar1
from benchmarks.regression_families import tuning_families
from benchmarks.regression_held_out import held_out_families
from benchmarks.regression_peers import MaternProcess, grid_search, splines, trees
from benchmarks.regression_shifts import held_out_shifts
from markovshift import LocalKNeighborsRegressor, LocalPolynomialRegressor, NadarayaWatsonRegressor

REPEATS = 1
PEERS = {"process": MaternProcess, "trees": trees, "splines": splines, "grid": grid_search}
NOISES = {  # each one's law, its memory, and whether its scale follows the first column
    "Gaussian": (stats.norm(), 0, False),
    "uneven": (stats.norm(), 0, True),
    "Student, 3 degrees": (stats.t(3, scale=3**-0.5), 0, False),
    "skewed and uneven": (stats.expon(-1), 0, True),
    "AR(1), φ = 0.8": (stats.norm(), 0.8, False),
}


@Memory(os.environ.get("PEER_CACHE"), verbose=0).cache
def peer_predictions(name, X, y, X_new):
    """A repeated row would make the process take the noise for 0, so no peer is shown one."""
    fresh = np.r_[True, (np.diff(y) != 0) | np.diff(X, axis=0).any(axis=1)]
    return PEERS[name]().fit(X[fresh], y[fresh]).predict(X_new)


def samples(families, repeats):
    for number, (_, design, n) in enumerate(families):
        for seed in range(repeats):
            rng = np.random.default_rng([seed, number])
            X, y = design.sample(rng, n)
            X_new = design.target(500, rng)
            yield X, y, X_new, design.f(X_new)


def squared_errors(peers, X, y, X_new, truth):
    domain = np.repeat([1, -1], [len(X), len(X_new)])
    aimed = LocalKNeighborsRegressor().fit(
        np.r_[X, X_new], np.r_[y, np.nan * truth], sample_domain=domain
    )
    fit = LocalPolynomialRegressor().fit(X, y)
    found = {name: peer_predictions(name, X, y, X_new) for name in peers} | {
        "ours": fit.predict(X_new),
        "k-NN": LocalKNeighborsRegressor().fit(X, y).predict(X_new),
        "aimed": aimed.predict(X_new),
    }
    return fit, {name: np.mean((value - truth) ** 2) for name, value in found.items()}


def risks(families, repeats, peers):
    found = [squared_errors(peers, *sample)[1] for sample in samples(families, repeats)]
    return {k: np.reshape([row[k] for row in found], (-1, repeats)).mean(1) for k in found[0]}


def summary(ratios):
    return table(
        [
            {"": name, "geometric mean": geometric_mean(r), "median": np.median(r), "worst": min(r)}
            for name, r in ratios.items()
        ]
    )


def simulated():
    families = held_out_families()
    held = risks(families, REPEATS, ["process", "trees", "grid"])
    tuning = risks(tuning_families(), REPEATS, [])
    designs = risks([(k, v, 2000) for k, v in (DESIGNS | LATER_DESIGNS).items()], REPEATS, [])
    ratios = {
        "Gaussian process / polynomial": held["process"] / held["ours"],
        "boosted trees / polynomial": held["trees"] / held["ours"],
        "local k-NN / polynomial": held["k-NN"] / held["ours"],
        "grid-searched k-NN / local k-NN": held["grid"] / held["k-NN"],
        "local k-NN / the same with unlabelled target rows": held["k-NN"] / held["aimed"],
    }
    tuned = {
        "40 families: local k-NN / polynomial": tuning["k-NN"] / tuning["ours"],
        "32 fixed designs: local k-NN / polynomial": designs["k-NN"] / designs["ours"],
    }
    details = [
        {"family": name, "our risk": held["ours"][i]}
        | {k: held[k][i] / held["ours"][i] for k in ("process", "trees", "k-NN")}
        for i, (name, _, _) in enumerate(families)
    ]
    return summary(ratios), summary(tuned), table(details)


def coverages(design, n, noise, rng, kind):
    """The share of f within 1.96 std, and the exact chance that y is in the 90% interval."""
    law, memory, uneven = noise
    X, X_new = design.source(n, rng), design.target(300, rng)

    def scale(points):
        z = (points[:, 0] - X[:, 0].mean()) / X[:, 0].std()
        return design.sigma * np.exp(uneven * np.tanh(z))

    shocks = law.ppf(stats.norm.cdf(ar1(memory)(n, rng)[:, 0]))
    fit, f = kind().fit(X, design.f(X) + scale(X) * shocks), design.f(X_new)
    found, std = fit.predict(X_new, return_std=True)
    low, high = law.cdf((fit.predict_interval(X_new) - f) / scale(X_new))
    return np.mean(np.abs(found - f) <= 1.96 * std), np.mean(high - low)


def error_bars():
    families, rows = held_out_families(), []
    studies = [(LocalPolynomialRegressor, name) for name in NOISES]
    studies += [(LocalKNeighborsRegressor, "uneven"), (NadarayaWatsonRegressor, "uneven")]
    for i, (kind, name) in enumerate(studies):
        rng = np.random.default_rng(i)
        some = families[i % 5 :: 5]
        found = 100 * np.array([coverages(d, n, NOISES[name], rng, kind) for _, d, n in some])
        cells = (f"{v.mean():.1f}, {np.median(v):.1f}, {v.min():.0f}" for v in found.T)
        columns = dict(zip(("f within 1.96 std, %", "y in the interval, %"), cells, strict=True))
        rows.append({"estimator": kind.__name__, "noise": name} | columns)
    return table(rows)


def real(shifts):
    rows, peers = [], ("trees", "splines", "k-NN")
    for name, X, y, X_new, y_new in shifts:
        fit, errors = squared_errors(["trees", "splines"], X, y, X_new, y_new)
        low, high = fit.predict_interval(X_new[::3])
        ratios = {peer: np.sqrt(errors[peer] / errors["ours"]) for peer in peers}
        covered = 100 * np.mean((low <= y_new[::3]) & (y_new[::3] <= high))
        rows.append({"shift": name, "our RMSE": np.sqrt(errors["ours"]), **ratios, "%": covered})
    ratios = {f"{peer} / polynomial": [row[peer] for row in rows] for peer in peers}
    return summary(ratios), table(rows)


def main():
    held, tuned, details = simulated()
    blocks = [
        "Each ratio is one estimator's error under the target divided by another's, so above 1 the "
        "second is better. The polynomial is `LocalPolynomialRegressor()` and the local k-NN is "
        "`LocalKNeighborsRegressor()`. The peers are a Matérn 5/2 Gaussian process with a fitted "
        "length for each column, `HistGradientBoostingRegressor`, additive splines with a ridge, "
        "and `KNeighborsRegressor` under a grid search. Repeated rows are removed for the peers.",
        "## Held-out families",
        "48 problems drawn at random: 16 shapes of f, of which 8 occur in no tuning case, 1 to 10 "
        "columns, 600 to 1,500 rows, noise from 0.05 to 1 times the spread of f, and shifted, "
        "wider or singular targets. Each gives one sample, so a single ratio is noisy. Goals: 1.2 "
        "against the process, and 2.5 against the local k-NN with no family below 0.8.",
        held,
        "The constants were chosen on other cases, which give these ratios.",
        tuned,
        "## Error bars",
        "Each row is a fifth of the held-out families under another noise. A cell gives the mean, "
        "the median and the worst of their coverages at the target. Goals: at least 90 for f, and "
        "87 to 93 for the 90% interval.",
        error_bars(),
    ]
    if DATA.is_dir():
        blocks += [
            "## Held-out real shifts",
            "Ratios of RMSE on wind turbine records, bike hires and airport weather. Goal: 1 "
            "against the trees. The last column is the coverage of the 90% interval, which falls "
            "where y given x has itself changed.",
            *real(held_out_shifts()),
        ]
    blocks += ["## Each held-out family", "The others' risks are divided by ours.", details]
    publish("regression_accuracy", "Accuracy of the self-tuned estimators", *blocks)


if __name__ == "__main__":
    main()
