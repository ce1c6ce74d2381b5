"""The discretiser on random chains whose answers are known in closed form."""

import math
import time
from collections import Counter

import numpy as np

import markovshift as ms
from benchmarks.harness import publish, table
from benchmarks.kernel_families import FAMILIES

SEEDS = (114, 115)  # smaller seeds were used to find faults
DRAWS = 4000
STRAY = 2.2 / math.sqrt(DRAWS)  # Kolmogorov's statistic exceeds it once in 8,000 times
TRUTH = 1e-8  # the error of a reference mass


def law_is_right(law, cdf):
    """Whether the draws fit, and on the line whether five ball masses are within their errors."""
    if law.simulated:
        raise ms.AccuracyError("quadrature gave no law")
    x = np.sort(law.sample(DRAWS, rng=0)[:, 0])
    ranks = np.arange(20, DRAWS, 40)
    fits = np.abs(cdf(x[ranks]) - ranks / DRAWS).max() < STRAY
    if law.dim > 1:
        return fits
    centres, h = x[[4, 400, 2000, -400, -5]], (x[3000] - x[1000]) / 10
    masses, errors = law.ball_mass(centres[:, None], h, return_error=True)
    with np.errstate(all="ignore"):
        above, below = np.nan_to_num(cdf(centres + h), nan=1), np.nan_to_num(cdf(centres - h))
    return fits and (np.abs(masses - (above - below)) <= errors + TRUTH).all()


def verdicts(case):
    """Each question whose truth is known, and a function that says if it is answered rightly."""
    chain = case.chain
    gap = chain.pseudo_spectral_gap()
    if case.gap is not None:
        yield "the gap's interval", lambda: gap.low <= case.gap <= gap.high
    yield "reversibility", lambda: chain.is_reversible == case.reversible
    yield "the invariant law", lambda: law_is_right(chain.stationary, case.cdf)
    if case.after is not None:
        x = chain.sample(1, rng=1)[0]
        yield "the law after 3 steps", lambda: law_is_right(chain.law_after(x, 3), case.after(x, 3))
    if case.mixing is not None:
        yield (
            "the mixing time",
            lambda: math.isclose(chain.mixing_time(), case.mixing, rel_tol=0.01),
        )
    if case.doeblin is not None:
        yield (
            "the Doeblin constant",
            lambda: math.isclose(chain.doeblin_constant(), case.doeblin, rel_tol=0.01),
        )


def main():
    rows, counts = [], {}
    for number, (name, family) in enumerate(FAMILIES.items()):
        errors, widths, seconds, faults = [], [], [], []
        for seed in SEEDS:
            case, start = family(np.random.default_rng([seed, number])), time.process_time()
            gap = case.chain.pseudo_spectral_gap()
            seconds.append(time.process_time() - start)
            widths.append((gap.high - gap.low) / gap.value)
            errors += [] if case.gap is None else [abs(gap.value / case.gap - 1)]
            for question, is_right in verdicts(case):
                try:
                    verdict = "right" if is_right() else "wrong"
                except (ms.AccuracyError, NotImplementedError):
                    verdict = "refused"
                counts.setdefault(question, Counter())[verdict] += 1
                faults += [f"{question}: {verdict}"] * (verdict != "right")
        rows.append(
            {
                "family": name,
                "error of the gap": f"{max(errors):.0e}" if errors else "not known",
                "width of its interval": f"{max(widths):.0e}",
                "its CPU time (s)": round(max(seconds), 1),
                "faults": "; ".join(dict.fromkeys(faults)),
            }
        )
        print(*rows[-1].values(), flush=True)
    publish(
        "kernel_accuracy",
        "Accuracy of chains from a transition density",
        f"The {len(SEEDS) * len(FAMILIES)} random chains are written as a user would, and have "
        "seeds that were not used in development. A law is right if its draws pass Kolmogorov's "
        "test and, on the line, five ball masses lie within their stated errors. A mixing time or "
        "a Doeblin constant is right within 1%. A law that is left to simulation counts as "
        "refused.",
        table(
            [
                {"question": question, **{v: own[v] for v in ("right", "refused", "wrong")}}
                for question, own in counts.items()
            ]
        ),
        "The errors and widths below are relative, and each figure is the worst of its family.",
        table(rows),
    )


if __name__ == "__main__":
    main()
