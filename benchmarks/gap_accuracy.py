"""The error, coverage and false alarms of ``estimate_gap``, on held-out and on tuning chains."""

import sys

import numpy as np
import pandas as pd

import markovshift as ms
from benchmarks import gap_families, gap_held_out
from benchmarks import gap_peers as peers
from benchmarks.gap_chains import cases, hard_cases
from benchmarks.harness import geometric_mean, publish, table

FIRST_SEED = 4_000_000  # the constants were tuned on seeds below 1,000
REPEATS = 40  # of a held-out family or a hard case; the other tuning chains get half as many
LONG = 300  # n·γ from which a run is long


def judged(x, truth):
    gap = ms.estimate_gap(x)
    covers = gap.low <= truth * (1 + 1e-9) and truth <= gap.high * (1 + 1e-9)
    return {
        "truth": truth,
        "long": gap.n_steps * truth >= LONG,
        "flagged": not gap.reliable,
        "misses": gap.reliable and not covers,
        "error": gap.value / truth - 1 if truth else np.nan,
        "width": (gap.high - gap.low) / truth if truth and gap.reliable else np.nan,
    }


def of_families(families, repeats):
    return {
        family.__name__.replace("_", " "): pd.DataFrame(
            judged(*gap_families.draw(family, FIRST_SEED + i)) for i in range(repeats)
        )
        for family in families
    }


def of_hard_cases(repeats):
    return {
        name: pd.DataFrame(
            judged(model.sample(n, np.random.default_rng(FIRST_SEED + i)), model.gap())
            for i in range(repeats)
        )
        for name, (model, n) in hard_cases().items()
    }


def rates(results):
    def figure(values, how):
        return values.abs().agg(how) if values.notna().any() else ""

    return table(
        [
            {
                "chains": name,
                "reliable, and misses": runs["misses"].mean(),
                "flagged": runs["flagged"].mean(),
                "median error": figure(runs["error"], "median"),
                "worst error if reliable": figure(runs["error"][~runs["flagged"]], "max"),
                "median width": figure(runs["width"], "median"),
            }
            for name, runs in results.items()
        ]
    )


def beside_peers(case, truth, seed):
    x = case.chain.sample(case.n, rng=seed)
    if case.kind == "finite":
        partitions = [np.unique(x[:, 0], return_inverse=True)[1]]
    else:
        partitions = [peers.k_means_cells(x, count) for count in (10, 100)]
    return judged(x, truth) | {
        "counted": peers.count_matrix_gap(partitions[-1]) / truth - 1,
        "VAMP": peers.vamp_gap(x, *partitions) / truth - 1,
        "modelled": peers.model_gap(x) / truth - 1 if case.kind == "linear" else np.nan,
    }


def of_case(name, case, seeds):
    truth = case.gap or case.chain.pseudo_spectral_gap().value
    runs = pd.DataFrame(beside_peers(case, truth, seed) for seed in seeds)
    rmse = (runs[["error", "counted", "VAMP", "modelled"]] ** 2).mean() ** 0.5
    return {
        "chain": name,
        "n": case.n,
        "gap": truth,
        "bias": runs["error"].mean(),
        "RMSE": rmse["error"],
        "count matrix ÷ ours": rmse["counted"] / rmse["error"],
        "VAMP ÷ ours": rmse["VAMP"] / rmse["error"],
        "ours ÷ model fit": rmse["error"] / rmse["modelled"] if case.kind == "linear" else "",
        "reliable, and misses": runs["misses"].mean(),
        "flagged": runs["flagged"].mean(),
        "median width": runs["width"].median(),
    }


def verdicts(held_out, rows):
    def column(name):
        return [row[name] for row in rows if row[name] != ""]

    misses = [runs["misses"].mean() for runs in held_out.values()]
    healthy = pd.concat(list(held_out.values())[: len(gap_held_out.HEALTHY)]).query("long")
    gains, over_vamp = column("count matrix ÷ ours"), column("VAMP ÷ ours")
    lines = [
        ("held out: reliable and misses, overall", "at most 0.07", np.mean(misses)),
        ("held out: the same, median family", "", np.median(misses)),
        ("held out: the same, worst family", "at most 0.15", max(misses)),
        ("held out: healthy, long runs flagged", "at most 0.05", healthy["flagged"].mean()),
        ("tuning: count matrix ÷ ours, geometric mean", "at least 2", geometric_mean(gains)),
        ("tuning: ours ÷ count matrix, worst chain", "at most 1.25", 1 / min(gains)),
        ("tuning: VAMP ÷ ours, geometric mean", "", geometric_mean(over_vamp)),
        ("tuning: ours ÷ VAMP, worst chain", "", 1 / min(over_vamp)),
        ("tuning: ours ÷ model fit, worst chain", "at most 1.25", max(column("ours ÷ model fit"))),
    ]
    return [dict(zip(("figure", "goal", "measured"), line, strict=True)) for line in lines]


def main(repeats=REPEATS):
    held_out, half = of_families(gap_held_out.FAMILIES, repeats), repeats // 2
    rows = [
        of_case(name, case, [(FIRST_SEED + i, number) for i in range(half)])
        for number, (name, case) in enumerate(cases().items())
    ]
    publish(
        "gap_accuracy",
        "Accuracy of the estimated gap",
        "Errors, and the widths of the 95% intervals that were called reliable, are relative to "
        "the true gap. A flagged run counts as no miss, so read the two shares together.",
        table(verdicts(held_out, rows)),
        "## Held-out families",
        f"{repeats} random chains from each family of `benchmarks/gap_held_out.py`, which played "
        "no part in tuning. The truths come from closed forms, matrices and quadrature. The first "
        f"{len(gap_held_out.HEALTHY)} families are the healthy ones, and a run is long if its "
        f"length times the gap is at least {LONG}. Stretched laws and proposals fitted at the mode "
        "have gap 0, so every run that is not flagged misses.",
        rates(held_out),
        "## Tuning families",
        f"{half} chains from each family of `benchmarks/gap_families.py`, on fresh seeds. Some "
        "noisy waves have a second well that the run never enters, and so an error of any size.",
        rates(of_families(gap_families.FAMILIES, half)),
        "## Tuning chains whose slow function is easily missed",
        f"{repeats} runs of each, from `benchmarks/gap_chains.py`.",
        rates(of_hard_cases(repeats)),
        "## Tuning chains beside other estimators",
        f"{half} stationary runs of each. The count matrix is the maximum likelihood matrix on 100 "
        "k-means cells, or on a finite chain's own states. VAMP takes whichever basis scores best "
        "on five folds: the columns, their squares too, or 10 or 100 cells. The model fit is least "
        "squares on an AR(1) or VAR(1). The ratios are of root mean square errors (RMSE).",
        table(rows),
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
