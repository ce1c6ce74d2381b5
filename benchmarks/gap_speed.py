"""The time of ``estimate_gap`` beside deeptime's VAMP, and its growth in time and memory."""

import numpy as np
from deeptime.decomposition import VAMP

import markovshift as ms
from benchmarks.harness import best_time, geometric_mean, measure_process, publish, table
from markovshift.diagnostics.basis import column_scores, smooth_bases
from markovshift.diagnostics.canonical import Blocks
from markovshift.diagnostics.runs import read_runs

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


def beside_vamp(n, d, phi):
    x = ms.VAR1(np.diag(np.linspace(phi, 0.1, d))).sample(n, rng=0)
    lags = ms.estimate_gap(x).correlations.lags
    runs = read_runs(x)
    basis = smooth_bases(column_scores(runs), runs)[-1]
    functions = np.column_stack([basis.evaluate(one) for one in np.eye(basis.sizes[-1])[1:]])
    ours, _ = best_time(lambda: ms.estimate_gap(x))
    theirs, their_values = best_time(lambda: vamp(functions, lags))

    blocks = Blocks.in_sequence(runs)
    for lag, their_value in zip(lags, their_values, strict=True):
        fit = basis.fit(blocks.pairs(lag), len(basis.sizes))
        np.testing.assert_allclose(fit[-1].fitted, their_value, atol=1e-6)
    return {
        "steps": n,
        "columns": d,
        "functions": functions.shape[1],
        "lags": len(lags),
        "ours (ms)": 1e3 * ours,
        "VAMP (ms)": 1e3 * theirs,
        "speed-up": theirs / ours,
    }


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
    publish(
        "gap_speed",
        "Speed of the estimated gap",
        "Our time is the whole call: ranks, nested bases, cross-validation, interval and flags. "
        "deeptime's VAMP is handed the largest of those bases ready made, and fits it once at each "
        "lag that we measured. The two agree on that basis's correlation to 1e-6.",
        f"Goal: 2 times faster. Measured: {geometric_mean(ratios):.1f} times as a geometric mean, "
        f"and {min(ratios):.1f} times at worst.",
        table(rows),
        "## Growth",
        "A scalar AR(1) chain with φ = 0.99. Goals: a million steps in about a second, and ten "
        "million within 2 GB. Memory is the whole process's, the input included.",
        table([growth(n) for n in (4_000, 100_000, 1_000_000, 10_000_000)]),
    )


if __name__ == "__main__":
    main()
