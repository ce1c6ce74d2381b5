"""The time of ``estimate_gap`` beside deeptime's VAMP, and its growth in time and memory."""

import numpy as np
from deeptime.decomposition import VAMP

import markovshift as ms
from benchmarks.harness import best_time, geometric_mean, measure_process, publish, table
from markovshift.diagnostics.basis import smooth_basis
from markovshift.diagnostics.canonical import FOLDS
from markovshift.diagnostics.pairs import Blocks
from markovshift.diagnostics.runs import read_runs
from markovshift.diagnostics.scores import column_scores

SETTINGS = [  # steps, columns, φ of the slowest
    (3_000, 1, 0.9),
    (30_000, 1, 0.9),
    (1_000_000, 1, 0.99),
    (100_000, 3, 0.99),
    (100_000, 10, 0.9),
    (30_000, 100, 0.9),
]


def vamp(functions, lags):
    models = (VAMP(int(lag), dim=1, epsilon=1e-10).fit(functions).fetch_model() for lag in lags)
    return [model.singular_values[0] for model in models]


def cross_validated_vamp(functions, lag):
    """One score on each fold, from the fit on the others."""
    folds = np.array_split(functions, FOLDS)
    for i, fold in enumerate(folds):
        fit = VAMP(int(lag), dim=1, epsilon=1e-10).fit
        fit(folds[:i] + folds[i + 1 :]).fetch_model().score(2, fit(fold).fetch_model())


def beside_vamp(n, d, phi):
    x = ms.VAR1(np.diag(np.linspace(phi, 0.1, d))).sample(n, rng=0)
    lags = ms.estimate_gap(x).correlations.lags
    runs = read_runs(x)
    basis = smooth_basis(column_scores(runs), runs)
    functions = np.ascontiguousarray(basis.evaluate(np.eye(basis.sizes[-1])[1:]).T)
    ours, _ = best_time(lambda: ms.estimate_gap(x))
    theirs, their_values = best_time(lambda: vamp(functions, lags))
    validating, _ = best_time(lambda: [cross_validated_vamp(functions, lag) for lag in lags])

    fits = basis.fit([Blocks(runs).pairs(lag) for lag in lags])
    np.testing.assert_allclose([sets[-1].fitted for sets in fits], their_values, atol=1e-5)
    return {
        "steps": n,
        "columns": d,
        "functions": functions.shape[1],
        "lags": len(lags),
        "ours (ms)": 1e3 * ours,
        "VAMP (ms)": 1e3 * theirs,
        "speed-up": theirs / ours,
        "speed-up on cross-validated VAMP": (theirs + validating) / ours,
    }


def widths():
    x = ms.AR1(0.9, dim=5_000).sample(5_000, rng=0)
    seconds = {d: best_time(lambda d=d: ms.estimate_gap(x[:, :d]))[0] for d in (5, 50, 500, 5_000)}
    return [
        {"columns": d, "seconds": time, "÷ the row above": time / seconds.get(d // 10, time)}
        for d, time in seconds.items()
    ]


def growth(n):
    setup = (
        "import markovshift as ms\nfrom markovshift.diagnostics.memory import dependence_margin\n"
        f"x = ms.AR1(0.99).sample({n}, rng=0)\nms.estimate_gap(x[:2000])"
    )
    seconds, megabytes = measure_process(setup, "ms.estimate_gap(x)")
    margin_seconds, _ = measure_process(setup, "dependence_margin(x)")
    return {
        "steps": n,
        "estimate_gap (s)": seconds,
        "peak memory (MB)": megabytes,
        "the tuner's margin (ms)": 1e3 * margin_seconds,
    }


def main():
    rows = [beside_vamp(*setting) for setting in SETTINGS]
    ratios = [row["speed-up"] for row in rows]
    like_for_like = [row["speed-up on cross-validated VAMP"] for row in rows]
    publish(
        "gap_speed",
        "Speed of the estimated gap",
        "Our time is the whole call: ranks, nested bases, cross-validation, interval and flags. "
        "deeptime's VAMP is handed the largest of those bases ready made, and fits it once at each "
        "lag that we measured. The two agree on that basis's correlation to 1e-5. Cross-validated, "
        "it also scores five folds at each lag, as we do.",
        f"Goal: 2 times faster. Measured: {geometric_mean(ratios):.1f} times as a geometric mean, "
        f"and {min(ratios):.1f} times at worst; against cross-validated VAMP, "
        f"{geometric_mean(like_for_like):.1f} and {min(like_for_like):.1f} times.",
        table(rows),
        "## Width",
        "5,000 steps of equally slow columns.",
        table(widths()),
        "## Growth",
        "A scalar AR(1) chain with φ = 0.99. Goals: a million steps in about a second, and ten "
        "million in about 1 GB. Memory is the whole process's, the input included.",
        table([growth(n) for n in (4_000, 100_000, 1_000_000, 10_000_000)]),
    )


if __name__ == "__main__":
    main()
