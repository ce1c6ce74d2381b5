"""The self-tuned estimators' risk under a shift, beside their peers', and their error bars.

Set PEER_CACHE to a folder to keep the peers' results between runs.
"""

import os
from itertools import chain

import numpy as np
from joblib import Memory

from benchmarks.harness import DATA, geometric_mean, publish, table
from benchmarks.regression_coverage import STUDIES, coverages, draw
from benchmarks.regression_designs import DESIGNS, LATER_DESIGNS
from benchmarks.regression_families import tuning_families
from benchmarks.regression_held_out import held_out_families
from benchmarks.regression_peers import MaternProcess, grid_search, splines, trees
from benchmarks.regression_shapes import second_families
from benchmarks.regression_shifts import held_out_shifts, tuning_shifts
from markovshift import LocalKNeighborsRegressor, LocalPolynomialRegressor, NadarayaWatsonRegressor

REPEATS = 1
PEERS = {"process": MaternProcess, "trees": trees, "splines": splines, "grid": grid_search}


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
    tuning = risks((tuning_families() + second_families())[::5], REPEATS, [])
    designs = risks([(k, v, 2000) for k, v in (DESIGNS | LATER_DESIGNS).items()], REPEATS, [])
    ratios = {
        "Gaussian process / polynomial": held["process"] / held["ours"],
        "boosted trees / polynomial": held["trees"] / held["ours"],
        "local k-NN / polynomial": held["k-NN"] / held["ours"],
        "grid-searched k-NN / local k-NN": held["grid"] / held["k-NN"],
        "local k-NN / the same with unlabelled target rows": held["k-NN"] / held["aimed"],
    }
    tuned = {
        "a fifth of 136 families: local k-NN / polynomial": tuning["k-NN"] / tuning["ours"],
        "32 fixed designs: local k-NN / polynomial": designs["k-NN"] / designs["ours"],
    }
    details = [
        {"family": name, "our risk": held["ours"][i]}
        | {k: held[k][i] / held["ours"][i] for k in ("process", "trees", "k-NN")}
        for i, (name, _, _) in enumerate(families)
    ]
    return summary(ratios), summary(tuned), table(details)


def error_bars():
    families = held_out_families()

    def measure(kind, i, name, some):
        for j, (_, design, n) in enumerate(some):
            X, y, weights, X_new, law = draw(
                STUDIES[name], design, n, np.random.default_rng([i, j])
            )
            yield coverages(kind().fit(X, y, sample_weight=weights), X_new, law)

    def row(name, found):
        covers_f, covers_y, widths = np.transpose(list(found))
        f, y = (f"{v.mean():.1f}, {np.median(v):.1f}, {v.min():.0f}" for v in (covers_f, covers_y))
        cells = {"f within 1.96 std, %": f, "y in the interval, %": y}
        return {"": name, **cells, "std / error": np.median(widths)}

    rows = [
        row(name, measure(LocalPolynomialRegressor, i, name, families[i % 3 :: 3]))
        for i, name in enumerate(STUDIES)
    ]
    studies = [(i, name) for i, name in enumerate(STUDIES) if not STUDIES[name].levels]
    for first, kind in enumerate([LocalKNeighborsRegressor, NadarayaWatsonRegressor]):
        parts = (measure(kind, i, name, families[2 * i + first :: 24]) for i, name in studies)
        rows.append(row(f"`{kind.__name__}`", chain(*parts)))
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
        "48 problems drawn at random: 16 shapes of f, 1 to 10 columns, 400 to 1,200 rows, noise "
        "from 0.05 to 1 times the spread of f, six kinds of chain, and a target that is tilted, at "
        "the rim, at a spot or on a curve. Their designs played no part in choosing the method. "
        "Each gives one sample, so a single ratio is noisy. Goals: 1.2 against the process, and "
        "2.5 against the local k-NN with no family below 0.8.",
        held,
        "The method was chosen on other cases, which give these ratios.",
        tuned,
        "## Error bars",
        "Each row is the polynomial on a third of the held-out families, with another noise or "
        "other rows. The last two are the papers' estimators, on two families for each of these "
        "but the category. A cell gives the mean, the median and the worst of the coverages at the "
        "target. Goals: at least 90 for f, and 87 to 93 for the 90% interval. The last column is "
        "the median ratio of the two root mean squares, so above 1 the bars are wider than needed.",
        error_bars(),
    ]
    if DATA.is_dir():
        blocks += [
            "## Held-out real shifts",
            "Ratios of RMSE on wind turbine records, bike hires, airport weather, flights, visits "
            "to doctors and three natural series. Goal: 1 "
            "against the trees. The last column is the coverage of the 90% interval, which falls "
            "where y given x has itself changed.",
            *real(held_out_shifts()),
            "The 20 shifts on which the method was chosen give these ratios.",
            real(tuning_shifts())[0],
        ]
    blocks += ["## Each held-out family", "The others' risks are divided by ours.", details]
    publish("regression_accuracy", "Accuracy of the self-tuned estimators", *blocks)


if __name__ == "__main__":
    main()
