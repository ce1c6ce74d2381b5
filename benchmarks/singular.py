"""Twenty values of ρ for fractals, spheres and surfaces, beside counting draws with a k-d tree."""

import numpy as np
from scipy import stats
from scipy.spatial import KDTree

import markovshift as ms
from benchmarks.harness import best_time, measure_process, publish, table
from markovshift.chains.embeddings import swiss_roll, torus

DRAWS = 1_000_000, 2000  # of the source and of the target, for counting
TURN, THIRDS = stats.uniform(0, 2 * np.pi), [0, 2 / 3]
LEFT, RIGHT = (ms.SelfSimilarLaw(1 / 3, THIRDS, p) for p in ([0.8, 0.2], [0.3, 0.7]))
GASKET = ms.SelfSimilarLaw(1 / 2, [[0, 0], [1 / 2, 0], [1 / 4, 3**0.5 / 4]])
SPHERE, CIRCLE = ms.SphereLaw(3), ms.SphereLaw(2)
SHEET = ms.ProductLaw(stats.uniform(1.5 * np.pi, 3 * np.pi), stats.uniform(0, 21))
ROLL, TORUS = ms.EmbeddedLaw(SHEET, swiss_roll), ms.EmbeddedLaw(ms.ProductLaw(TURN, TURN), torus)

# A source, a target, the target's size, and the goal in seconds.
PAIRS = {
    "Cantor (0.8, 0.2) to Cantor (0.3, 0.7)": (LEFT, RIGHT, 1, 1),
    "Sierpiński's gasket to itself": (GASKET, GASKET, 1, 1),
    "a sphere to itself": (SPHERE, SPHERE, 2, 1),
    "N(0, I₃) to a sphere": (ms.as_law(stats.multivariate_normal([0, 0, 0])), SPHERE, 2, 1),
    "a blurred circle to the circle": (ms.NoisyLaw(CIRCLE, 0.05), CIRCLE, 2, 1),
    "a torus to itself": (TORUS, TORUS, 6, 10),
    "a Swiss roll to itself": (ROLL, ROLL, 25, 10),
}


def by_counting(source, target, radii):
    """What one writes by hand. It is infinite as soon as one ball holds no draw."""
    tree, x = KDTree(source.sample(DRAWS[0], rng=0)), target.sample(DRAWS[1], rng=1)
    with np.errstate(divide="ignore"):
        return [np.mean(tree.n / tree.query_ball_point(x, h, return_length=True)) for h in radii]


def row(name, source, target, size, goal):
    radii = size * np.geomspace(0.01, 0.1, 20)
    ms.rho(source, target, size / 2)
    ours, found = best_time(lambda: ms.rho(source, target, radii, return_error=True), repeats=1)
    theirs, counted = best_time(lambda: by_counting(source, target, radii), repeats=1)
    off = np.abs(counted / found.value - 1).max()
    return {
        "laws": name,
        "seconds": ours,
        "goal met": f"{'yes' if ours < goal else 'no'} ({goal} s)",
        "largest reported error": f"{np.max(found.error / found.value):.2%}",
        "counting, seconds": theirs,
        "ratio": theirs / ours,
        "counting's largest difference": f"{off:.1%}" if off < np.inf else "an empty ball",
    }


def main():
    rows = [row(name, *pair) for name, pair in PAIRS.items()]
    first, _ = measure_process(
        "import markovshift as ms",
        "law = ms.SelfSimilarLaw(1 / 3, [0, 2 / 3]); ms.rho(law, law, 0.1)",
    )
    publish(
        "singular",
        "ρ for singular laws",
        "`rho` at 20 radii from a hundredth to a tenth of the target's size, after one call at "
        f"another radius. The peer counts {DRAWS[0]:,} draws of the source in the balls around "
        f"{DRAWS[1]:,} of the target, with SciPy's `KDTree`. Both run on one core.",
        table(rows),
        f"The first call for Cantor's law in a new process takes {first:.2g} s, with its imports.",
    )


if __name__ == "__main__":
    main()
