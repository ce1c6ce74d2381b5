"""Fitted finite chains: the levels of the two tests, and the coverage of errors and intervals.

Every replicate draws a new reversible chain from its family, so both null hypotheses hold. The
intervals are also tried on the same chain with a current added.
"""

import warnings
from functools import partial

import numpy as np

import markovshift as ms
from benchmarks.harness import publish, table

TESTS, FITS, GAPS = 200, 100, 60


def walk(weights):
    return weights / weights.sum(axis=1, keepdims=True)


def full(n, rng, shape=1.0):
    weights = rng.gamma(shape, size=(n, n)) + 1e-3
    return weights + weights.T


def ring_with_chords(n, rng):
    links = np.roll(np.eye(n), 1, axis=1) + np.eye(n) + (rng.random((n, n)) < 1 / n)
    return (links + links.T) * full(n, rng, 3)


def wells(n, rng):
    group = np.arange(n) % 3
    return full(n, rng, 3) * np.where(group[:, None] == group, 1, 10 ** rng.uniform(-2.5, -1.5))


def sticky(n, rng):
    weights = full(n, rng)
    return weights + np.diag(weights.sum(axis=1) * rng.uniform(3, 20, n))


def uneven(n, rng):
    sizes = 1 / np.arange(1, n + 1) ** 1.5
    return full(n, rng) * np.outer(sizes, sizes) + np.diag(sizes)


def ladder(n, rng):
    return full(n, rng, 3) * (np.abs(np.subtract.outer(range(n), range(n))) <= 1)


def spokes(n, rng):
    """Many time scales that are nearly equal."""
    weights = np.diag(rng.uniform(8, 10, n))
    weights[0, 1:] = weights[1:, 0] = 1
    return weights


def alternating(n, rng):
    return full(n, rng, 2) * np.where(np.add.outer(range(n), range(n)) % 2, 1, 0.1)


def product(n, rng):
    return np.kron(sticky(3, rng), sticky(n // 3, rng))


# The weights, and the numbers of states, of runs and of steps in each, and the lag.
DESIGNS = {
    "3 states, 30 steps": (full, 3, 1, 30, 1),
    "4 states, 3,000 steps": (full, 4, 1, 3000, 1),
    "12 states, 300 steps": (full, 12, 1, 300, 1),
    "sparse ring of 30, 1,500 steps": (ring_with_chords, 30, 1, 1500, 1),
    "three wells, 2,000 steps": (wells, 6, 1, 2000, 1),
    "uneven masses, 5 runs of 400": (uneven, 8, 5, 400, 1),
    "100 runs of 4 from one state": (full, 5, 100, 4, 1),
    "sticky, 3 runs of 1,000, lag 5": (sticky, 5, 3, 1000, 5),
}
# The intervals of the time scales were devised on the designs above, and only reported on these.
HELD_OUT = {
    "ladder of 8, 40 runs of 100": (ladder, 8, 40, 100, 1),
    "hub with 14 spokes, 5,000 steps": (spokes, 15, 1, 5000, 1),
    "nearly periodic, 500 steps": (alternating, 8, 1, 500, 1),
    "two chains at once, 3,000 steps, lag 3": (product, 9, 1, 3000, 3),
}
SPARSE = {
    "60 states, 400 steps": (full, 60, 1, 400, 1),
    "three wells of 20, 1,000 steps": (wells, 60, 1, 1000, 1),
    "sticky, 40 states, 10 runs of 300": (sticky, 40, 10, 300, 1),
}


def simulate(design, rng, current=False):
    weights, n, runs, steps, lag = design
    weights = weights(n, rng)
    chain = ms.FiniteChain(walk(weights * rng.uniform(0.2, 1.8, (n, n)) if current else weights))
    start = None if runs == 1 else 0
    x = [chain.sample_states(steps, start=start, rng=rng) for _ in range(runs)]
    return x, ms.FiniteChain(np.linalg.matrix_power(chain.transition_matrix, lag), lag=lag)


def levels(design, rng):
    pvalues = []
    for _ in range(TESTS):
        x, truth = simulate(design, rng)
        options = {"lag": truth.lag, "n_resamples": 99, "rng": rng}
        pvalues.append(
            [test(x, **options).pvalue for test in (ms.markov_order_test, ms.reversibility_test)]
        )
    order, reversibility = np.mean(np.array(pvalues) <= 0.05, axis=0)
    return {"order": order, "reversibility": reversibility}


def hitting(chain, ends):
    return chain.hitting_times(ends[1])[chain.states.index(ends[0])]


def slowest(chain):
    return chain.timescales(1).sum()


def coverage(design, reversible, rng):
    hits = {"entries ± 1.96 errors": [], "posterior, hitting": [], "posterior, t₁": []}
    hits |= {"t₁": [], "t₂": []}
    for _ in range(FITS):
        x, truth = simulate(design, rng, current=not reversible)
        fit = ms.FiniteChain.fit(x, lag=truth.lag, reversible=reversible, trim=True, absorbing=())
        P = truth.transition_matrix[np.ix_(fit.states, fit.states)]
        seen = fit.counts > 0
        misses = np.abs(fit.transition_matrix - P)[seen]
        draws, ends = fit.posterior(39, rng), (fit.states[0], fit.states[-1])
        for name, measure in ("hitting", partial(hitting, ends=ends)), ("t₁", slowest):
            values = list(map(measure, draws))
            hits[f"posterior, {name}"].append(min(values) <= measure(truth) <= max(values))
        bands = fit.timescale_intervals(2, n_draws=40, rng=rng)
        for name, time, (low, high) in zip(["t₁", "t₂"], truth.timescales(2), bands, strict=False):
            hits[name].append(low <= time <= high)
        hits["entries ± 1.96 errors"].append(np.mean(misses <= 1.96 * fit.standard_errors[seen]))
    return {name: np.mean(hit) for name, hit in hits.items()}


def gap_coverage(design, rng):
    """Free fits and reversible ones take turns."""
    hits, widths = [], []
    for turn in range(GAPS):
        x, truth = simulate(design, rng, current=turn % 2 == 0)
        fit = ms.FiniteChain.fit(
            x, lag=truth.lag, reversible=turn % 2 == 1, trim=True, absorbing=()
        )
        gap, true = fit.pseudo_spectral_gap(), truth.pseudo_spectral_gap().value
        hits.append(gap.low <= true <= gap.high)
        widths.append((gap.high - gap.low) / true)
    return {"coverage": np.mean(hits), "median width / gap": np.median(widths)}


def gap_section():
    rng = np.random.default_rng(19)
    designs = DESIGNS | HELD_OUT | SPARSE
    rows = [{"design": name} | gap_coverage(design, rng) for name, design in designs.items()]
    return (
        "## The gap",
        f"The share of {GAPS} fits, half of them reversible, whose 95% interval holds the gap. In "
        "the last three designs most moves are seen once or never.",
        table(rows),
        summary([{"coverage": row["coverage"]} for row in rows], min),
    )


def summary(rows, worst):
    columns = {
        name: [row[name] for row in rows] for name in rows[0] if name not in ("design", "fit")
    }
    measures = {"mean": np.mean, "median": np.median, "worst": worst}
    return table(
        [
            {"": title} | {name: measure(values) for name, values in columns.items()}
            for title, measure in measures.items()
        ]
    )


def coverages(designs, rng):
    rows = [
        {"design": name, "fit": "reversible" if reversible else "free"}
        | coverage(design, reversible, rng)
        for name, design in designs.items()
        for reversible in (False, True)
    ]
    return table(rows), summary(rows, min)


def main():
    warnings.simplefilter("ignore", ms.Notice)
    rng = np.random.default_rng(18)
    tests = [
        {"design": name} | levels(design, rng) for name, design in (DESIGNS | HELD_OUT).items()
    ]
    publish(
        "finite_accuracy",
        "Fitted finite chains",
        "Every replicate draws a new chain from its design. The intervals of the time scales "
        "were devised on the first eight designs. Nothing else was tuned to any of them.",
        "## Levels of the tests",
        f"The share of {TESTS} reversible Markov chains that each test rejects at 5%, with up to "
        f"99 rearrangements. Its standard error is {(0.05 * 0.95 / TESTS) ** 0.5:.3f}.",
        table(tests),
        summary(tests, max),
        "## Coverage",
        f"The share of {FITS} fits whose 95% interval holds the truth. Its standard error is "
        f"{(0.05 * 0.95 / FITS) ** 0.5:.3f}. The entries are the moves that were seen. The "
        "posterior's quantiles are tried on the hitting time from the first state to the last, and "
        "on the longest time scale, where they fail. The columns t₁ and t₂ are for "
        "`timescale_intervals`, which `plot_timescales` draws. A free fit is tried on chains "
        "with a current added.",
        *coverages(DESIGNS, rng),
        "### Held-out designs",
        *coverages(HELD_OUT, rng),
        *gap_section(),
    )


if __name__ == "__main__":
    main()
