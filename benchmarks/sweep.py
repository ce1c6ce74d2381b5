"""The quickstart's sweep of risks, beside the same sweep as a scikit-learn and joblib script."""

import itertools
import tempfile
import time
import tomllib
import warnings

import numpy as np
from joblib import Parallel, delayed
from joblib.externals.loky import get_reusable_executor
from sklearn.neighbors import NearestNeighbors, RadiusNeighborsRegressor

import markovshift as ms
from benchmarks.harness import ROOT, publish, table

GOAL = 20
NODES = 2048
SPEC = tomllib.loads((ROOT / "experiments" / "quickstart.toml").read_text(encoding="utf-8"))


def ours(repeats, variables, **options):
    measure = {**SPEC["measure"], "variables": variables, "nodes": NODES}
    with tempfile.TemporaryDirectory() as folder:
        spec = {**SPEC, "repeats": repeats, "measure": measure, "figure": {}}
        return ms.run(spec, out=folder, **options).risk.values


def peer_inputs(phi, n, repeat):
    """The very rows and integration nodes of one of our cells, so that the risks must agree."""

    def rng(*key):
        return np.random.default_rng(np.random.SeedSequence(SPEC["seed"], spawn_key=(*key, repeat)))

    model = ms.ShiftModel(ms.AR1(phi), ms.AR1(0.5, 1, 0.5), lambda x: np.sin(2 * x), sigma=0.5)
    nodes = model.target.stationary.nodes(NODES, rng(2, n, 0))
    return *model.sample_source(n, rng(0, n)), nodes.points, nodes.weights


def peer_cell(X, y, nodes, weights):
    with warnings.catch_warnings(action="ignore"):  # of empty balls
        radius = RadiusNeighborsRegressor(0.9 * len(y) ** -0.2, algorithm="kd_tree")
        kernel = np.nan_to_num(radius.fit(X, y).predict(nodes))
    # A query to just above the largest k, doubled for the nodes where that was too few.
    search = NearestNeighbors(algorithm="kd_tree").fit(X)
    local, left, k = np.empty(len(nodes)), np.arange(len(nodes)), int(0.9 * len(y) ** (2 / 3))
    while len(left):
        distance, row = search.kneighbors(nodes[left], k)
        count = np.maximum((np.arange(1, k + 1) * distance**2 <= 1).sum(axis=1), 1)
        local[left] = y[row].cumsum(axis=1)[np.arange(len(left)), count - 1] / count
        left, k = left[(count == k) & (k < len(y))], min(2 * k, len(y))
    truth = np.sin(2 * nodes[:, 0])
    return [weights @ (fit - truth) ** 2 for fit in (kernel, local)]


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def compare(n_jobs, repeats):
    """A row of the table. The script does a tenth of the repeats, and its time is scaled up."""
    grid = SPEC["sweep"]["source.phi"], SPEC["sweep"]["n_source"], range(repeats // 10)
    inputs = [peer_inputs(*cell) for cell in itertools.product(*grid)]
    with Parallel(n_jobs=n_jobs) as parallel:
        parallel(delayed(peer_cell)(*inputs[0]) for _ in range(8))
        peer, theirs = timed(lambda: parallel(delayed(peer_cell)(*cell) for cell in inputs))
    get_reusable_executor(reuse=True).shutdown()  # beside its threads, our workers are no forks
    theirs = np.reshape(theirs, (*map(len, grid), 2)).swapaxes(-1, -2)
    seconds, risks = timed(lambda: ours(repeats, ["risk"], n_jobs=n_jobs))
    np.testing.assert_allclose(risks[..., : repeats // 10], theirs, rtol=1e-9)
    return {
        "cores": "one" if n_jobs == 1 else "all",
        "repeats": repeats,
        "markovshift, s": seconds,
        "script, s": 10 * peer,
        "ratio": 10 * peer / seconds,
        "goal": GOAL,
    }


def main():
    repeats, everything = SPEC["repeats"], SPEC["measure"]["variables"]
    ours(1, everything, n_jobs=1)  # compiles
    rows = [compare(1, repeats), compare(-1, repeats), compare(-1, 5 * repeats)]
    whole, _ = timed(lambda: ours(repeats, everything))
    publish(
        "sweep",
        "The quickstart's sweep",
        f"Both sides compute the quickstart's risks from the same rows and the same {NODES:,} "
        "integration nodes, and agree to 1e-9. The script uses `RadiusNeighborsRegressor`, and "
        "`NearestNeighbors` with NumPy for the balance rule, under joblib. It is timed on a tenth "
        "of the repeats and scaled up, with its workers already started and its rows already "
        "drawn. Our time includes simulating the chains, saving the result and, on all cores, "
        "starting the workers, which are forks on Linux. Elsewhere, or with code of your own, each "
        "first imports its libraries, which takes about as long as the short run.",
        table(rows),
        f"The whole quickstart, with its gaps, ρ and bound, takes {whole:.1f} s on all cores.",
    )


if __name__ == "__main__":
    main()
