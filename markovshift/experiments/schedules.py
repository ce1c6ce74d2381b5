"""A setting that follows the sample size: scale · n^power · (log n)^log_power."""

import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import Field

from markovshift.experiments.schema import Positive, StrictTable

THEORY = "theory"
Exponent = Annotated[float, Field(ge=-10, le=10)]


class Schedule(StrictTable):
    """``power = "theory"`` stands for the theory's choice with constant 1."""

    scale: Positive = 1.0
    power: Exponent
    log_power: Exponent = 0.0
    whole: bool = False


def is_schedule(value: Any) -> bool:
    """Whether a value is written as ``"theory"`` or as a schedule's table."""
    if isinstance(value, Mapping):
        return not Schedule.model_fields.keys().isdisjoint(value)
    return isinstance(value, str) and value == THEORY


def scheduled(
    value: Any, n: int, theory: Callable[[float], float] | None = None, whole: bool = False
) -> float:
    """A schedule's value at size n. ``theory(scale)`` gives the theory's choice, if it has one.

    A count is rounded up. ``whole`` says whether this is one, where the schedule does not.
    """
    table = {"whole": whole, **({"power": THEORY} if isinstance(value, str) else value)}
    by_theory = table.get("power") == THEORY
    schedule = Schedule.read({**table, "power": 0} if by_theory else table)
    n = max(n, 1)
    factor = schedule.scale * max(1.0, math.log(n)) ** schedule.log_power
    if not by_theory:
        number = float(factor * n**schedule.power)
    elif theory is None:
        raise ValueError("the theory gives no value for this; give a number or a power of n")
    else:
        number = theory(factor)
    return max(1, math.ceil(round(number, 9))) if schedule.whole else number
