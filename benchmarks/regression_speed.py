"""The local polynomial's time and memory, beside exact peers', loess's and a Gaussian process's."""

from functools import partial

import numpy as np
from nprobust import lprobust
from skmisc.loess import loess
from statsmodels.nonparametric.kernel_regression import KernelReg
from statsmodels.nonparametric.smoothers_lowess import lowess

from benchmarks.harness import best_time, measure_process, publish, table
from benchmarks.regression_designs import Design, ar1, waves
from benchmarks.regression_peers import MaternProcess
from markovshift import LocalPolynomialRegressor

QUERIES = 2000
FEW = 50  # queries for the peers that loop in Python; their time is in proportion
FIXED = [(20_000, 1, 1, 200), (10_000, 1, 2, 1000), (20_000, 2, 1, 200), (20_000, 3, 2, 300)]
LARGE = """
import numpy as np
from benchmarks.regression_speed import sample, LocalPolynomialRegressor
X, y, Q, _ = sample({n}, {dim})
LocalPolynomialRegressor().fit(X[:100], y[:100])
"""


def sample(n, dim):
    design = Design(ar1(0.9, dim=dim), ar1(mean=0.5, sd=0.5, dim=dim), lambda X: waves(X[:, :3]))
    rng = np.random.default_rng(0)
    Q = design.target(QUERIES, rng)
    return *design.sample(rng, n), Q, design.f(Q)


def fitted(X, y, Q, *degree, **options):
    return LocalPolynomialRegressor(*degree, **options).fit(X, y).predict(Q)


def by_column(points):
    """scikit-misc reads an array's memory column after column, whatever its layout."""
    return points.T.copy().reshape(points.shape)


def fixed(n, dim, degree, k):
    X, y, Q, _ = sample(n, dim)
    ours = partial(fitted, X, y, Q, degree, k=k, kernel="tricube")
    ours()
    seconds, found = best_time(ours)

    def by_loess(surface, span=(k + 0.5) / n):
        options = {"span": span, "degree": degree, "normalize": False, "trace_hat": "approximate"}
        model = loess(by_column(X), y, surface=surface, **options)
        model.fit()
        return model

    # Its direct fit is an evaluation at every training row, so only its predictions are timed.
    model = by_loess("direct")
    direct, theirs = best_time(lambda: model.predict(by_column(Q)), repeats=1)
    np.testing.assert_allclose(found, theirs.values, atol=1e-6)
    exact, h = {"direct loess": direct}, k / n
    slow = {}
    if degree == 1:
        slow["KernelReg"] = lambda: KernelReg(y, X, "c" * dim, bw=[h] * dim).fit(Q[:FEW])
    if dim == 1:
        slow["lprobust"] = lambda: lprobust(y, X[:, 0], eval=Q[:FEW, 0], p=degree, h=h, vce="hc0")
    if dim == degree == 1:
        exact["lowess"] = best_time(lambda: lowess(y, X[:, 0], k / n, it=0, xvals=Q[:, 0]))[0]
    exact |= {name: best_time(work, repeats=1)[0] * QUERIES / FEW for name, work in slow.items()}
    fastest = min(exact, key=exact.get)
    # Interpolation needs a cell for each few balls, and has room for few cells.
    rough = best_time(
        lambda: by_loess("interpolate", max(k / n, 0.05)).predict(by_column(Q)), repeats=1
    )[0]
    return {
        "n": n,
        "d": dim,
        "degree": degree,
        "k": k,
        "ours, s": seconds,
        "fastest exact peer": fastest,
        "times faster": exact[fastest] / seconds,
        "than interpolated loess": rough / seconds,
    }


def tuned(n=10_000, few=1000):
    X, y, Q, _ = sample(n, 3)
    fitted(X[:100], y[:100], Q[:1])
    seconds, steps = best_time(partial(fitted, X, y, Q))[0], []

    class Counted(MaternProcess):
        def cost(self, logs):
            steps.append(logs)
            return super().cost(logs)

    process = Counted().fit(X[:few], y[:few])
    process.X, process.y = (X - X.mean(axis=0)) / X.std(axis=0), (y - y.mean()) / y.std()
    count, step = len(steps), best_time(partial(process.cost, process.logs), repeats=1)[0]
    return {
        "n": n,
        "ours, s": seconds,
        "one step of the process, s": step,
        "steps": count,
        "times faster": count * step / seconds,
    }


def growth(n, dim):
    work = "LocalPolynomialRegressor().fit(X, y)"
    seconds, megabytes = measure_process(LARGE.format(n=n, dim=dim), work)
    return {"n": n, "d": dim, "fit, s": seconds, "peak memory, MB": round(megabytes)}


def main():
    publish(
        "regression_speed",
        "Speed of the local polynomial",
        "## Fixed parameters",
        f"A fit and {QUERIES:,} predictions with the tricube kernel, which agree with "
        "scikit-misc's direct loess to six decimals. The other exact peers, where they apply, are "
        "statsmodels' "
        f"`lowess` and `KernelReg` and nprobust's `lprobust`; the last two are timed on {FEW} "
        "points and scaled up. Interpolated loess is not exact, and is given a span of at least "
        "0.05. Goal: 20 times faster than the fastest exact peer.",
        table([fixed(*cell) for cell in FIXED]),
        "## Self-tuned",
        "Three columns, against a Matérn process with fitted lengths. Its time is that of one step "
        "of its optimiser, multiplied by the steps that it takes on 1,000 of the rows. Goal: 20 "
        "times faster.",
        table([tuned()]),
        "The memory is the whole process's. Goal: a million rows of three columns in about half a "
        "minute and 2 GB.",
        table([growth(*cell) for cell in ((3000, 10), (30_000, 10), (1_000_000, 3))]),
    )


if __name__ == "__main__":
    main()
