"""Arguments that several of this folder's functions take, and results shaped like them."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from markovshift._checks import check_count
from markovshift.chains.base import Chain
from markovshift.laws.base import Law
from markovshift.laws.convert import as_law


def as_pair(source: Any, target: Any) -> tuple[Law, Law]:
    """The laws of a source and a target on one space."""
    first = as_law(source, "source")
    laws = first, first if target is source else as_law(in_order_of(source, target), "target")
    check_same_dim(laws[0].dim, laws[1].dim)
    return laws


def in_order_of(source: Any, target: Any) -> Any:
    """The target, its columns matched to the source's by name if both are DataFrames."""
    if not (hasattr(source, "columns") and hasattr(target, "columns")):
        return target
    ours, theirs = list(source.columns), list(target.columns)
    if set(ours) != set(theirs):
        raise ValueError(f"the target must have the source's columns {ours}, got {theirs}")
    return target if ours == theirs else target[ours]


def check_same_dim(source: int, target: int) -> None:
    if source != target:
        raise ValueError(
            f"source and target must share a space, but have {source} and {target} coordinates"
        )


def check_sizes(n_source: int, n_target: int) -> tuple[int, int]:
    """Two sample sizes, of which one may be 0."""
    sizes = check_count("n_source", n_source), check_count("n_target", n_target)
    if not any(sizes):
        raise ValueError("n_source + n_target must be at least 1, got 0")
    return sizes


def is_law(start: Any) -> bool:
    """Whether a start is a law to draw from, rather than a state."""
    return (hasattr(start, "rvs") or hasattr(start, "sample")) and not hasattr(start, "__array__")


def checked_start(chain: Chain, start: Any) -> Any:
    """A start that means the same to a chain and to its finite form, to which an int is a label."""
    if start is None:
        return None
    point = chain.sample(1, start=start, rng=0)[0]
    if chain.finite is chain or is_law(start) or np.size(start) != chain.dim:
        return start
    return point if np.asarray(start).dtype.kind in "iu" else start


def shaped(values: ArrayLike, like: ArrayLike) -> Any:
    """A float for a scalar argument, else an array of its shape."""
    array = np.reshape(values, np.shape(like))
    return array if array.ndim else float(array)
