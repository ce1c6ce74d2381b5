"""Finite chains: simulation and exact gaps beside their peers, and gaps at size."""

import numpy as np
import quantecon
from deeptime.markov.msm import MarkovStateModel
from scipy import sparse

from benchmarks.harness import best_time, geometric_mean, publish, table
from markovshift import FiniteChain
from markovshift.chains.families import birth_death, cycle, lifted_cycle, shift_register

STEPS = 1_000_000
LARGE = 100_000


def walk(weights):
    if sparse.issparse(weights):
        return sparse.csr_array(sparse.diags_array(1 / weights.sum(axis=1)) @ weights)
    return weights / weights.sum(axis=1, keepdims=True)


def random_moves(n, per_state, rng):
    """A ring, so that the chain is irreducible, and random moves of random weights."""
    targets = np.column_stack([np.roll(np.arange(n), -1), rng.integers(n, size=(n, per_state - 1))])
    entries = (
        rng.uniform(0.1, 1.1, targets.size),
        (np.repeat(np.arange(n), per_state), targets.ravel()),
    )
    return sparse.csr_array(entries, shape=(n, n))


def lazy_grid(side, rng=None):
    line = sparse.eye_array(side, k=1) + sparse.eye_array(side, k=-1)
    weights = sparse.csr_array(sparse.kronsum(line, line) + 2 * sparse.eye_array(side**2))
    if rng is not None:
        weights.data *= rng.uniform(0.5, 1.5, weights.nnz)
    return weights


def check_path(path, P):
    """A path of P has the mean log-probability per step that its own states predict."""
    logs = np.log(np.where(P > 0, P, 1))
    surplus = logs[path[:-1], path[1:]] - (P * logs).sum(axis=1)[path[:-1]]
    assert P[path[:-1], path[1:]].all()
    assert abs(surplus.mean()) <= 5 * surplus.std() / np.sqrt(len(path))


def simulation(n, kind, rng):
    is_dense = kind == "dense"
    P = walk(rng.random((n, n))) if is_dense else walk(random_moves(n, 5, rng)).toarray()
    ours, theirs, model = FiniteChain(P), quantecon.MarkovChain(P), MarkovStateModel(P)
    theirs_sparse = quantecon.MarkovChain(sparse.csr_matrix(P))
    runs = {
        "markovshift": lambda: ours.sample_states(STEPS, start=0, rng=0),
        "QuantEcon": lambda: theirs.simulate_indices(
            STEPS, 0, random_state=np.random.default_rng(0)
        ),
        "sparse": lambda: theirs_sparse.simulate_indices(
            STEPS, 0, random_state=np.random.default_rng(0)
        ),
        "deeptime": lambda: model.simulate(STEPS, start=0, seed=1),
    }
    times = {}
    for name, run in runs.items():
        if name != "deeptime":  # which has nothing to compile or cache
            run()
        times[name], path = best_time(run, budget=0.3)
        check_path(path, P)
    times["QuantEcon"] = min(times["QuantEcon"], times.pop("sparse"))
    row = {"states": n, "rows": kind} | {
        f"{name}, ns a step": 1e9 * t / STEPS for name, t in times.items()
    }
    return row | {"ratio": min(times["QuantEcon"], times["deeptime"]) / times["markovshift"]}


def gap_by_svd(P):
    system = np.eye(len(P)) - P.T
    system[0] = 1
    root = np.sqrt(np.linalg.solve(system, np.eye(1, len(P))[0]))
    power = step = root[:, None] * P / root - np.outer(root, root)
    best, lag = 0.0, 1
    while True:
        best = max(best, (1 - np.linalg.svd(power, compute_uv=False)[0] ** 2) / lag)
        lag += 1
        if best * lag >= 1:
            return best
        power = power @ step


def clustered(n, rng):
    """Four groups of states, left at about one step in twenty."""
    group = np.arange(n) % 4
    return rng.random((n, n)) * np.where(group[:, None] == group, 1, 0.02)


DENSE = {
    "random, full": lambda n, rng: rng.random((n, n)),
    "random, 3 moves a state": lambda n, rng: random_moves(n, 3, rng).toarray(),
    "four clusters": clustered,
}


def dense_gap(n, kind, rng):
    P = walk(DENSE[kind](n, rng))
    ours, gap = best_time(lambda: FiniteChain(P).pseudo_spectral_gap())
    theirs, value = best_time(lambda: gap_by_svd(P))
    assert abs(gap.value / value - 1) < 1e-9
    row = {"states": n, "chain": kind, "gap": gap.value, "lag": gap.lag}
    return row | {"markovshift, s": ours, "SVD at each lag, s": theirs, "ratio": theirs / ours}


def large_chains(rng):
    """Each chain, with its gap in closed form where there is one."""
    angle = np.pi / LARGE
    edges = random_moves(LARGE, 3, rng)
    yield "lifted cycle, dense", lifted_cycle(1000), None
    yield "lazy cycle", cycle(LARGE), np.sin(angle) ** 2 * (1 + np.cos(angle) ** 2)
    yield "one-way lazy cycle", cycle(LARGE, forward=1), np.sin(angle) ** 2
    yield "steep birth–death", birth_death(LARGE, 0.1, 0.9), 1 - 0.36 * np.cos(angle) ** 2
    yield "lifted cycle", lifted_cycle(LARGE // 2), None
    yield "shift register", shift_register(17), 1 / 17
    yield "square grid", FiniteChain(walk(lazy_grid(317))), None
    yield "square grid, random rates", FiniteChain(walk(lazy_grid(317, rng))), None
    yield "random graph", FiniteChain(walk(edges + edges.T)), None
    yield "random directed graph", FiniteChain(walk(edges)), None
    halves = sparse.block_diag([random_moves(LARGE // 2, 3, rng) for _ in range(2)], format="lil")
    halves[0, -1] = halves[-1, 0] = 1
    yield "two of those, joined by one edge", FiniteChain(walk(sparse.csr_array(halves))), None


def large_gap(name, chain, known):
    seconds, gap = best_time(chain.pseudo_spectral_gap, repeats=1)
    assert known is None or abs(gap.value / known - 1) < 1e-9
    return {
        "chain": name,
        "states": chain.n_states,
        "reversible": "yes" if chain.is_reversible else "no",
        "gap": gap.value,
        "lag": gap.lag,
        "(high − low)/gap": (gap.high - gap.low) / gap.value,
        "seconds": seconds,
    }


def mean(rows):
    return geometric_mean([row["ratio"] for row in rows])


def main():
    rng = np.random.default_rng(0)
    for chain in lifted_cycle(70), cycle(3000):  # compiles every kernel
        chain.pseudo_spectral_gap()
    sizes = [(n, "dense") for n in (5, 20, 100, 500, 2000)] + [(n, "5 moves") for n in (100, 2000)]
    walks = [simulation(*size, rng) for size in sizes]
    gaps = [dense_gap(n, kind, rng) for n in (200, 600, 2000) for kind in DENSE]
    publish(
        "finite",
        "Finite chains",
        "## Simulation",
        f"One path of {STEPS:,} steps, after each package has built its tables. QuantEcon gets the "
        "faster of its dense and sparse forms. Every path is checked against the matrix. "
        f"Goal: 10× on average. The geometric mean of the ratios is {mean(walks):.3g}. A step "
        "takes one random word and one look-up, so it is bound by the processor while the "
        "table fits the cache, and by memory after that.",
        table(walks),
        "## The exact pseudo spectral gap",
        "From a dense matrix to its gap, checks and invariant law included. The peer solves for "
        "the invariant law and takes a NumPy SVD at each lag that could win. The two agree to "
        f"1e-9. Goal: 10× on average. The geometric mean of the ratios is {mean(gaps):.3g}. On a "
        "full random matrix the peer is one solve and one SVD, and we need some 50 Lanczos steps "
        "to tell apart its crowded singular values. At 200 states those are bound by Python's "
        "calls, and at 2,000 by reading the matrix.",
        table(gaps),
        "## Large and slow chains",
        "The pseudo spectral gap, checked against its closed form where there is one. Goal: "
        "seconds for 2,000 dense states, and under 20 s for 100,000 sparse ones.",
        table([large_gap(*case) for case in large_chains(rng)]),
    )


if __name__ == "__main__":
    main()
