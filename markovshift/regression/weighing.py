"""From held-out errors to a weight for each candidate.

The best single score is a noisy choice, so candidates are weighed by Q-aggregation: the weights p
minimise

    (1 − ν)·loss(Σ p_c f̂_c) + ν·Σ p_c loss(f̂_c) + T·KL(p ‖ prior).

The first term rewards rules whose errors cancel. With ν = 1 this is the softmax of −loss/T. T is
a few times σ²Σw², which is what one fitted degree of freedom adds to a loss with row weights w.
"""

import numpy as np

from markovshift._checks import Floats
from markovshift.regression.candidates import Candidates, residuals
from markovshift.regression.held_out import HeldOut

_TEMPERATURE = 6.0
_OWN_SHARE = 0.4  # ν
_STEPS = 60
_NEGLIGIBLE = 30  # in units of T, above the best loss
_CHUNK = 8192


def losses(held: HeldOut, candidates: Candidates) -> Floats:
    """Each candidate's mean squared error in each response: over the sample, then the target."""
    weights = np.array([held.weights] if held.aimed is None else [held.weights, held.aimed])
    return np.stack([weights @ residuals(held, rung) ** 2 for rung in candidates.rung], axis=1)


def weigh(
    held: HeldOut,
    candidates: Candidates,
    loss: Floats,
    row_weights: Floats,
    prior: Floats,
    average: bool,
) -> Floats:
    temperature = max(_TEMPERATURE * loss.min() * held.share**0.5 * row_weights @ row_weights, 1e-24)
    penalty = (loss - loss.min()) / temperature
    if not average:
        return _softmax(np.log(prior) - penalty)
    live = penalty < _NEGLIGIBLE
    products = _error_products(held, candidates.subset(live), row_weights) / temperature
    own = np.log(prior[live]) - _OWN_SHARE * penalty[live]
    p = _softmax(np.log(prior[live]) - penalty[live])
    for step in range(_STEPS):
        p += (_softmax(own - 2 * (1 - _OWN_SHARE) * products @ p) - p) * 2 / (step + 6)
    weights = np.zeros(len(loss))
    weights[live] = p
    return weights


def _error_products(held: HeldOut, candidates: Candidates, row_weights: Floats) -> Floats:
    """G, such that the loss of an average with weights p is pᵀGp."""
    root = np.sqrt(row_weights)[:, None]
    errors = np.array([(root * residuals(held, rung)).ravel() for rung in candidates.rung])
    return errors @ errors.T / held.y.shape[1]


def _softmax(scores: Floats) -> Floats:
    weights = np.exp(scores - scores.max())
    return weights / weights.sum()
