"""From held-out losses to a rule, or to an average of five.

The best score is a noisy choice, so each candidate gets the weight

    prior · exp(−(loss − best) / T),    T = 8 · best · Σw²,

where w are the held-out rows' weights; best·Σw² is what one fitted degree of freedom adds to a
loss. All rows are used first. Their verdict is then the prior for the rows near the target, which
may be few, unless those clearly disagree. A single rule is the median of the weights, and its
companions in an average are other quantiles.

The constants were chosen on the designs of ``benchmarks/regression_designs.py``.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from markovshift._checks import Floats
from markovshift.regression.candidates import Candidates, score_candidates
from markovshift.regression.families import BalanceFamily, Family
from markovshift.regression.held_out import HeldOut, hold_out
from markovshift.regression.rules import Balance, Companion, Constant, Rule
from markovshift.regression.sample import Rows
from markovshift.regression.validation import Validation

_TEMPERATURE = 8.0
_EVIDENCE_TEMPERATURE = 3.0
_DOUBT = 0.2  # the prior chance that the target wants another rule than the source does
_ROUNDING = 1e-24  # losses closer than this differ by rounding alone
_FLAT = 10.0  # a noise-to-signal ratio above which a narrower ball only adds variance
_CLEAR = 4.5  # standard errors by which a ball's mean must stand out to show that f varies


class _Seat(NamedTuple):
    """A companion: quantiles that pick its family and its κ, then how it is altered."""

    family: float
    level: float
    radius: float
    """A factor. A shifted target tends to sit at an edge, with more bias than validation sees."""
    slack: float


_SEATS = (
    _Seat(0.1, 0.9, 0.6, 100),
    _Seat(0.3, 0.3, 1.0, 300),
    _Seat(0.7, 0.7, 1.1, 10),
    _Seat(0.9, 0.3, 0.6, 30),
)


class Tuned(NamedTuple):
    rule: Rule
    companions: list[Companion]
    validation: Validation | None


def tune(rows: Rows, families: Sequence[Family], average: bool = False) -> Tuned:
    """Choose among the families' rules. Only balance families can be averaged."""
    held = hold_out(rows, families)
    if held is None:
        return Tuned(families[0].rule(1.0), [], None)
    ratio = _noise_to_signal(held) if average else 0.0
    # With fewer rows than this, a ball's variance would exceed any bias that f can cause.
    min_k = max(1, round(ratio / 2 + 0.45))
    candidates = score_candidates(held, families, min_k)
    weights = _weigh(held, candidates, np.array([family.prior for family in families]))
    central = _quantile(candidates, weights, 0.5, 0.5)
    rule = families[candidates.family[central]].rule(float(candidates.parameter[central]))
    companions = []
    for seat in _SEATS if average else ():
        pick = _quantile(candidates, weights, seat.family, seat.level)
        family, kappa = families[candidates.family[pick]], float(candidates.parameter[pick])
        assert isinstance(family, BalanceFamily)
        companions.append(_companion(seat, kappa, family.beta, held, ratio, min_k))
    report = _report(held, families, candidates, weights, central)
    return Tuned(_at_least(rule, min_k), companions, report)


def _noise_to_signal(held: HeldOut) -> float:
    """σ² over the variance of f, or over half its largest clear swing if that is more."""
    ladder, weights = held.ladder, held.weights[0]
    noise = float(np.min(np.sum(ladder.error * weights, axis=1)))
    if noise < _ROUNDING:
        return 0.0
    large = ladder.count >= 8
    swing = np.sqrt(ladder.swing[large]) - _CLEAR * np.sqrt(noise / ladder.count[large])
    variance = np.sum(held.spread * weights) - noise
    return noise / float(max(variance, swing.max(initial=0) ** 2 / 2, noise / ladder.count.max()))


def _weigh(held: HeldOut, candidates: Candidates, family_prior: Floats) -> Floats:
    loss, best = candidates.loss.T, candidates.loss.min(axis=0)[:, None]
    unit = np.maximum(best * np.sum(held.weights**2, axis=1, keepdims=True), _ROUNDING)
    # Where only some rows were scored, a wide spread would cost more than it insures against.
    excess = (loss - best) / unit / max(0.25, math.sqrt(held.share))
    prior = family_prior[candidates.family] / family_prior[candidates.family].sum()
    belief = _updated(prior, excess[0])
    if len(excess) == 1:
        return belief
    # Either the target wants what all the rows want, or it is a case apart.
    likelihood = np.exp(-excess[1] / _EVIDENCE_TEMPERATURE)
    apart, alike = _DOUBT * np.sum(prior * likelihood), (1 - _DOUBT) * np.sum(belief * likelihood)
    weights = apart * _updated(prior, excess[1]) + alike * _updated(belief, excess[1])
    return weights / (apart + alike)


def _updated(prior: Floats, excess: Floats) -> Floats:
    weights = prior * np.exp(-excess / _TEMPERATURE) + np.finfo(np.float64).tiny
    return weights / weights.sum()


def _quantile(candidates: Candidates, weights: Floats, of_family: float, within: float) -> int:
    family = np.searchsorted(np.cumsum(np.bincount(candidates.family, weights)), of_family)
    own = np.cumsum(weights * (candidates.family == family))
    # Equal weights would put the quantile on an edge, for rounding to decide.
    return int(np.searchsorted(own, (within - 1e-6) * own[-1]))


def _companion(
    seat: _Seat, kappa: float, beta: float, held: HeldOut, ratio: float, min_k: int
) -> Companion:
    factor = seat.radius ** (1 / (1 + ratio / _FLAT))
    kappa *= factor ** (2 * beta + held.ladder.dimension())
    # Without noise there is nothing to gain from averaging more rows.
    slack = seat.slack * min(1, 2 * ratio) if beta else 0.0
    return Companion(kappa if beta else round(kappa), beta, slack, min_k)


def _at_least(rule: Rule, min_k: int) -> Rule:
    if isinstance(rule, Constant):
        return Constant(max(rule.k, min_k))
    return replace(rule, min_k=min_k) if isinstance(rule, Balance) else rule


def _report(
    held: HeldOut, families: Sequence[Family], candidates: Candidates, weights: Floats, chosen: int
) -> Validation:
    curves = {
        "family": [families[i].label for i in candidates.family],
        "parameter": candidates.parameter,
        "neighbors": candidates.neighbors,
        "loss": candidates.loss[:, -1],
        "weight": weights,
    }
    n_sets, n_held_out = held.weights.shape
    return Validation(pd.DataFrame(curves), chosen, n_sets > 1, n_held_out, held.margin)
