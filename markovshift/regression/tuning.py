"""Choose rules by validation on blocks of time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from markovshift.regression.families import Family
from markovshift.regression.folds import blocked_folds
from markovshift.regression.ladder import climb, ranks
from markovshift.regression.rules import Rule
from markovshift.regression.sample import Rows, Sample


class Validation(NamedTuple):
    rules: Any
    loss: Any


def tune(
    rows: Rows, families: Sequence[Family], average: bool = False
) -> tuple[list[Rule], Validation]:
    labelled = np.flatnonzero(rows.labelled)
    rungs = ranks(len(labelled))
    errors, keys = [], []
    for train, test in blocked_folds(len(rows.X), [(labelled, 5)], rows.groups, 10):
        if len(test) and train.any():
            sample, Q = Sample(rows, train), rows.X[test]
            ladder = climb(sample, Q, rows.y[test], rungs)
            errors.append(ladder.error)
            with np.errstate(divide="ignore"):
                keys.append([family.keys(ladder, sample, Q) for family in families])
    if not errors:
        return [families[0].rule(1.0)], Validation([], [])
    error = np.concatenate(errors, axis=1)
    rules, losses = [], []
    for family, key in zip(families, np.concatenate(keys, axis=2), strict=True):
        finite = key[np.isfinite(key)]
        for level in np.quantile(finite, np.linspace(0, 1, 25)) + 1e-3 if len(finite) else [0]:
            rung = np.maximum((key <= level).sum(axis=0) - 1, 0)
            rules.append(family.rule(float(np.exp(level))))
            losses.append(np.take_along_axis(error, rung[None], 0).mean())
    return [rules[np.argmin(losses)]], Validation(rules, losses)
