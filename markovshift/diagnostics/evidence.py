"""The one source of standard errors, and the one rule for choosing among estimates.

The rows are cut into 20 blocks. Every statistic is made from sums over those, so it can be made
again without each block in turn. It travels as its *replicates*: an array whose last axis holds the
figure from all the rows, and then those 20 others. Arithmetic on replicates gives replicates, and
their spread is the jackknife's standard error, of a correlation and of a difference alike.

Each way to measure s_k gives a lower bound on it, and the richer ways are the noisier. So they are
tried simplest first, and one takes over only if it is clearly higher.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np
from scipy.special import stdtrit

from markovshift._checks import Floats

BLOCKS = 20
FALSE_ALARM = 1e-3  # the chance that noise passes a test, over all the functions that it watches
CLEAR = float(stdtrit(BLOCKS - 1, 1 - FALSE_ALARM))  # standard errors, by which evidence counts
HINT = 1.0  # and by which it moves only the interval's safe end

_KEPT = np.hstack([np.ones((BLOCKS, 1)), 1 - np.eye(BLOCKS)])

Candidate = TypeVar("Candidate")


def replicated(sums: Floats) -> Floats:
    """The replicates of a total, from its part in each block."""
    return sums @ _KEPT


def standard_error(replicates: Floats) -> Any:
    changes = replicates - replicates[..., :1]
    return np.sqrt(np.vecdot(changes, changes) * (1 - 1 / BLOCKS))


def at_least(replicates: Floats, error: Any) -> Floats:
    """Spread out to this standard error, if they have less: blocks can agree by chance."""
    stretch = np.maximum(error / (standard_error(replicates) + 1e-300), 1)[..., None]
    return replicates[..., :1] + (replicates - replicates[..., :1]) * stretch


def significance(replicates: Floats) -> Any:
    """By how many standard errors a figure is above 0. Rounding errors count for nothing."""
    return replicates[..., 0] / (standard_error(replicates) + 1e-9)


@cache
def errors_at(chance: float) -> float:
    """The standard errors that noise exceeds, on one side or the other, with this chance."""
    return float(stdtrit(BLOCKS - 1, 1 - chance / 2))


def half_width(level: float) -> float:
    """In standard errors. Half of the error rate is kept for the choice of basis and lag."""
    return errors_at((1 - level) / 2)


def choose(
    candidates: Sequence[Candidate], gain: Callable[[Candidate, Candidate], Floats]
) -> tuple[Candidate, list[Candidate]]:
    """The candidate that stands, and the rivals that hint at more.

    ``gain`` gives the replicates of what one candidate shows beyond another.
    """
    leader, rivals = candidates[0], []
    for candidate in candidates[1:]:
        lead = significance(gain(candidate, leader))
        if lead > CLEAR:
            leader = candidate
        elif lead > HINT:
            rivals.append(candidate)
    return leader, rivals
