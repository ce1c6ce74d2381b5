"""Fitting finite chains and asking them questions, beside deeptime and QuantEcon."""

import numpy as np
import quantecon
from deeptime.markov.msm import MaximumLikelihoodMSM
from deeptime.markov.tools import analysis, estimation

import markovshift as ms
from benchmarks.finite import clustered, lazy_grid, random_moves, walk
from benchmarks.harness import best_time, publish, table
from markovshift import FiniteChain

STEPS, DRAWS = 1_000_000, 100


def compare(task, peer, ours, theirs, rtol):
    """``theirs`` lists the peer's ways, of which the fastest counts."""
    ours()
    seconds, found = best_time(ours, budget=0.5)
    timed = [best_time(way, budget=0.5) for way in theirs]
    peer_seconds, expected = min(timed, key=lambda pair: pair[0])
    difference = np.abs(found - expected).max() / np.abs(expected).max()
    assert difference <= rtol, (task, difference)
    row = {"task": task, "peer": peer, "ours, ms": 1e3 * seconds, "peer, ms": 1e3 * peer_seconds}
    return row | {"ratio": peer_seconds / seconds, "difference": difference}


def fits(side):
    x = FiniteChain(walk(lazy_grid(side))).sample_states(STEPS, rng=0)
    size = f"{side**2} states"

    def slowest(is_sparse):
        estimator = MaximumLikelihoodMSM(reversible=True, sparse=is_sparse, lagtime=1)
        return lambda: estimator.fit_fetch(x).timescales(1)

    def with_interval():
        gap = FiniteChain.fit(x, reversible=True).pseudo_spectral_gap()
        return -2 / np.log1p(-gap.value)

    ways = [slowest(True), slowest(False)]
    yield compare(
        f"fit, {size}",
        "QuantEcon",
        lambda: FiniteChain.fit(x).transition_matrix,
        [lambda: quantecon.markov.estimate_mc(x).P],
        1e-12,
    )
    yield compare(
        f"reversible fit and time scale, {size}",
        "deeptime",
        lambda: FiniteChain.fit(x, reversible=True).timescales(1),
        ways,
        1e-4,
    )
    yield compare(
        f"the same, with the gap's interval, {size}", "deeptime", with_interval, ways, 1e-4
    )
    counts = FiniteChain.fit(x).counts
    for reversible in False, True:
        fit = FiniteChain.from_counts(counts, reversible=reversible)

        def ours(fit=fit):
            return np.mean([draw.transition_matrix[0] for draw in fit.posterior(DRAWS, 0)], axis=0)

        def theirs(reversible=reversible):
            draws = estimation.sample_tmatrix(1.0 * counts, DRAWS, reversible=reversible)
            return np.mean([P[0] for P in draws], axis=0)

        task = f"{DRAWS} {'reversible ' * reversible}posterior draws, {size}"
        yield compare(task, "deeptime", ours, [theirs], 0.03)


def questions(name, P, timescales=True):
    last = P.shape[0] - 1
    tasks = {
        "hitting times": (lambda chain: chain.hitting_times(0), lambda: analysis.mfpt(P, 0)),
        "committor": (
            lambda chain: chain.committor(0, last),
            lambda: analysis.committor(P, [0], [last]),
        ),
    }
    if timescales:
        tasks["3 time scales"] = (
            lambda chain: chain.timescales(3),
            lambda: analysis.timescales(P, k=4)[1:],
        )
    for task, (ours, theirs) in tasks.items():
        yield compare(
            f"{task}, {name}", "deeptime", lambda f=ours: f(FiniteChain(P)), [theirs], 1e-6
        )


def invariant_law(name, P):
    return compare(
        f"invariant law, {name}",
        "QuantEcon",
        lambda: FiniteChain(P).stationary.probabilities,
        [lambda: quantecon.MarkovChain(P).stationary_distributions[0]],
        1e-10,
    )


def at_size(name, P):
    chain, last = FiniteChain(P), P.shape[0] - 1
    tasks = {
        "hitting times": lambda: chain.hitting_times(0),
        "committor": lambda: chain.committor(0, last),
        "3 time scales": lambda: chain.timescales(3),
        "bottleneck": chain.bottleneck,
    }
    return {"chain": name} | {f"{task}, s": best_time(f, repeats=1)[0] for task, f in tasks.items()}


def main():
    rng = np.random.default_rng(0)
    dense, grid = walk(clustered(1000, rng)), walk(lazy_grid(60))
    rows = [*fits(10), *fits(31), invariant_law("1,000 dense states", dense)]
    rows += [*questions("1,000 dense states", dense), *questions("grid of 3,600", grid)]
    rows += questions("random graph of 3,000", walk(random_moves(3000, 4, rng)), timescales=False)
    large = {
        "grid": walk(lazy_grid(317)),
        "cycle": ms.load_chain("cycle", n_states=100_000).transition_matrix,
    }
    publish(
        "finite_inference",
        "Inference for finite chains",
        f"The fits are to {STEPS:,} steps on a square grid. The questions start from the matrix, "
        "so our time includes its checks. The difference between the answers is relative to "
        "their largest entry; for the posterior it is between two means of random draws. deeptime "
        "gives no interval with its fit. Goal: 2×, wherever the peer is not one call of LAPACK, as "
        "it is for dense hitting times and committors.",
        table(rows),
        "## 100,000 sparse states",
        table([at_size(name, P) for name, P in large.items()]),
    )


if __name__ == "__main__":
    main()
