"""The one type for a number that is known only to within an error."""

from typing import Any, NamedTuple


class Estimate(NamedTuple):
    """A value and the absolute error that it may carry. Both are floats, or arrays of one shape."""

    value: Any
    error: Any = 0.0
