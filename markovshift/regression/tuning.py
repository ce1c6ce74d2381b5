"""Choose rules by validation on blocks of time."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from markovshift._checks import Floats
from markovshift.regression.candidates import Candidates, list_candidates
from markovshift.regression.families import Family
from markovshift.regression.held_out import HeldOut, hold_out
from markovshift.regression.rules import Constant, Rule
from markovshift.regression.sample import Rows
from markovshift.regression.weighing import losses, weigh

_PRIOR = {0.0: 0.22, 0.5: 0.13, 1.0: 0.22}
_DOUBT = 0.1
_HEDGES = ((0, 0), (3, 1), (1, 0), (0, 0), (3, 0), (1, 1), (0,0), (1, 0))
_FLOOR = 0.5

class Validation(NamedTuple):
    rules: Any
    loss: Any


def tune(rows, families, average=False):
    held = hold_out(rows, families)
    if held is None:
        return [families[0].rule(1.0)], Validation([], [])
    return choose(held, families, average)


def choose(held, families, average):
    ratio = _noise_to_signal(held) if average else 0
    candidates = list_candidates(held, families, math.ceil(_FLOOR * ratio))
    loss = losses(held, candidates).mean(axis=2)
    prior = np.array([_PRIOR.get(getattr(f, "beta", None), 1.0) for f in families])[candidates.family]
    prior /= prior.sum()
    p = weigh(held, candidates, loss[0], held.weights, prior, average)
    if held.aimed is not None:
        p = weigh(held, candidates, loss[1], held.aimed, (1 - _DOUBT) * p + _DOUBT * prior, average)
    if not average:
        c = np.searchsorted(np.cumsum(p), 0.5)
        return [families[candidates.family[c]].rule(float(candidates.parameter[c]))], ()
    return members(candidates.family, candidates.parameter, families, p, loss[-1], ratio, held.ladder.dimension()), (candidates.family, candidates.parameter, families, p, loss[-1], ratio, held.ladder.dimension())


def members(family, parameter, families, p, loss, ratio, dim):
    size = len(_HEDGES)
    picks = np.searchsorted(np.cumsum(p), (np.arange(size) + 0.5) / size)
    picks = np.roll(picks, -np.argmin(loss[picks]))
    rules = []
    for pick, (extra, shrink) in zip(picks, _HEDGES):
        f = families[family[pick]]
        rule = f.rule(parameter[pick] * 2 ** (-shrink * (f.beta + dim / 2)))
        min_k = max(1, math.ceil(_FLOOR * ratio + extra * min(1, 2 * ratio) - 0.05))
        rules.append(Constant(max(rule.k, min_k)) if f.beta == 0 else replace(rule, min_k=min_k))
    return rules


def _noise_to_signal(held: HeldOut) -> float:
    ladder, w = held.ladder, held.weights
    centre = w @ held.y
    noise = min(float(w @ np.mean((mean - held.y) ** 2, axis=1)) for mean in ladder.mean)
    spread = w @ np.mean((held.y - centre) ** 2, axis=1) - noise
    many = ladder.count >= 8
    beyond = np.sqrt(np.mean((ladder.mean[many] - centre) ** 2, axis=1)) - 4.5 * np.sqrt(noise / ladder.count[many])
    signal = max(spread, beyond.max(initial=0) ** 2 / 2, noise / ladder.count.max())
    return noise / signal if noise > 0 else 0.0
