"""The self-tuned local k-NN's target risk, beside a grid-searched k-NN's."""

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.spatial.distance import cdist
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsRegressor

from benchmarks.harness import DATA, geometric_mean, publish, table
from benchmarks.regression_designs import DESIGNS, LATER_DESIGNS
from markovshift import LocalKNeighborsRegressor

GRID = 2 ** np.arange(11)
SEEDS = range(1000, 1020)  # the tuner's constants were chosen on seeds 0 to 19
COLUMNS = ("source rows only", "with unlabelled target rows")


def grid_search(n_jobs=None):
    grid = {"n_neighbors": GRID}
    return GridSearchCV(
        KNeighborsRegressor(), grid, scoring="neg_mean_squared_error", n_jobs=n_jobs
    )


def searched_k(X, y):
    """The grid search's choice, from one sort for each fold in place of eleven searches."""
    loss = 0
    for train, test in KFold().split(X):
        order = np.argsort(cdist(X[test], X[train]), axis=1)[:, : GRID[-1]]
        means = np.cumsum(y[train][order], axis=1)[:, GRID - 1] / GRID
        loss += np.mean((means - y[test, None]) ** 2, axis=0)
    return GRID[np.argmin(loss)]


def squared_errors(peer, X, y, unlabelled, X_new, truth):
    """The peer's, ours, and ours when it is shown the unlabelled rows."""
    domain = np.repeat([1, -1], [len(X), len(unlabelled)])
    padded = np.r_[y, np.full(len(unlabelled), np.nan)]
    fits = (
        peer.fit(X, y),
        LocalKNeighborsRegressor(n_jobs=1).fit(X, y),
        LocalKNeighborsRegressor(n_jobs=1).fit(np.r_[X, unlabelled], padded, sample_domain=domain),
    )
    return np.array([np.mean((fit.predict(X_new) - truth) ** 2) for fit in fits])


def risks(design, number):
    """A row for each seed."""
    found = []
    for seed in SEEDS:
        rng = np.random.default_rng([seed, number])
        X, y = design.sample(rng)
        unlabelled, X_new = design.target(1000, rng), design.target(1500, rng)
        k = searched_k(X, y)
        if seed == SEEDS[0] and len(np.unique(X, axis=0)) == len(X):
            assert k == grid_search().fit(X, y).best_params_["n_neighbors"]
        peer = KNeighborsRegressor(k)
        found.append(squared_errors(peer, X, y, unlabelled, X_new, design.f(X_new)))
    return np.array(found)


def simulated(designs):
    work = (delayed(risks)(design, number) for number, design in enumerate(designs.values()))
    found = np.array(Parallel(n_jobs=-1)(work))
    gains = gain(found.mean(axis=1))
    rows = [
        {"design": name, "peer's risk": risk, **dict(zip(COLUMNS, own, strict=True))}
        for name, risk, own in zip(designs, found[:, :, 0].mean(axis=1), gains, strict=True)
    ]
    resampled = np.random.default_rng(0).integers(len(SEEDS), size=(500, len(SEEDS)))
    errors = np.std([np.log(gain(found[:, s].mean(axis=1))).mean(axis=0) for s in resampled], 0)
    means = map(geometric_mean, gains.T)
    summary = [f"**{m:.2f}** ± {m * e:.2f}" for m, e in zip(means, errors, strict=True)]
    for name, values in (("**geometric mean**", summary), ("**least**", gains.min(axis=0))):
        rows.append({"design": name, "peer's risk": "", **dict(zip(COLUMNS, values, strict=True))})
    return table(rows)


def gain(risk):
    return risk[:, :1] / risk[:, 1:]


def real_data():
    wind, bike = pd.read_csv(DATA / "wind.csv"), pd.read_csv(DATA / "bike_hour.csv")
    summer, autumn = bike.query("yr == 1 and 4 <= mnth <= 9"), bike.query("yr == 1 and mnth >= 10")
    weather = ["temp", "hum", "hr"]
    rows = []
    for name, train, new, columns, response, scaled in (
        ("wind: V to Y", wind[:12_000], wind[20_000:32_000], ["V"], "Y", False),
        ("bike: temp, hum and hr to cnt", summer, autumn, weather, "cnt", False),
        ("bike, each column scaled", summer, autumn, weather, "cnt", True),
    ):
        scale = train[columns].std().to_numpy() if scaled else 1
        X, X_new = train[columns].to_numpy() / scale, new[columns].to_numpy() / scale
        y, observed = train[response].to_numpy(), new[response].to_numpy()
        rmse = np.sqrt(squared_errors(grid_search(-1), X, y, X_new, X_new, observed))
        cells = zip(("peer", *COLUMNS), rmse, strict=True)
        rows.append({"data": name, **{column: f"{value:.2f}" for column, value in cells}})
    return table(rows)


def main():
    blocks = [
        "`LocalKNeighborsRegressor()` against `GridSearchCV(KNeighborsRegressor)` with five "
        "contiguous folds and k = 1, 2, 4, … 1,024. Each figure is the peer's risk under the "
        f"target divided by ours, so above 1 is better. A risk is the mean over {len(SEEDS)} "
        "samples of 4,000 rows; the second column of ratios adds 1,000 unlabelled target rows. "
        "To save time the peer's k comes from one sort for each fold, checked against "
        "`GridSearchCV` on a sample of each design without ties. ± is a standard error over seeds.",
        "Goal: a geometric mean of at least 2, and no design below 1/1.15 = 0.87. The list was "
        "fixed before the tuner was written. The tuner's constants were chosen on these designs, "
        "with other seeds.",
        simulated(DESIGNS),
        "## Designs added afterwards",
        "No constant was chosen on these.",
        simulated(LATER_DESIGNS),
    ]
    if DATA.is_dir():
        blocks += [
            "## Real data",
            "RMSE on later rows: wind rows 0–11,999 against 20,000–31,999, and bike hires of "
            "April–September 2012 against October–December. Goal: at most 2% above the peer's. "
            "Both were in view while the constants were chosen.",
            real_data(),
        ]
    publish("regression_accuracy", "Accuracy of the self-tuned estimator", *blocks)


if __name__ == "__main__":
    main()
