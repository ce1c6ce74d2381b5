"""A finite chain's states: their labels and points, and the ways in which a user names them."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from markovshift._checks import Floats, Ints, as_points, suggestion
from markovshift.laws.base import as_probabilities
from markovshift.laws.convert import as_law
from markovshift.matrices.structure import Mask

_SHOWN = 6


def state_mask(name: str, given: Any, states: Sequence[Hashable], strict: bool = True) -> Mask:
    """The states that a label or a collection of labels names. If ``strict``, all must exist."""
    numbers = {state: number for number, state in enumerate(states)}
    if isinstance(given, np.ndarray):
        given = given.tolist()
    is_one = isinstance(given, str) or not isinstance(given, Iterable)
    labels = [given] if is_one or (isinstance(given, tuple) and given in numbers) else list(given)
    mask = np.zeros(len(states), bool)
    for label in labels:
        if isinstance(label, bool | np.bool_) and not isinstance(states[0], bool):
            raise ValueError(f"{name} must list labels; for a mask, pass the states that it picks")
        if isinstance(label, Hashable) and label in numbers:
            mask[numbers[label]] = True
        elif strict or (isinstance(label, str) != isinstance(states[0], str)):
            raise _unknown_state(name, label, states)
    return mask


def chosen(states: Sequence[Hashable], mask: Mask) -> tuple[Hashable, ...]:
    return tuple(states[i] for i in np.flatnonzero(mask).tolist())


def _unknown_state(name: str, label: Any, states: Sequence[Hashable]) -> ValueError:
    hint = suggestion(label, [state for state in states if isinstance(state, str)])
    return ValueError(f"{name} must be one of the states {listed(states)}, got {label!r}{hint}")


def read_points(points: ArrayLike | None, labels: Sequence[Hashable]) -> Floats:
    """One distinct point per state, by default 0, 1, …."""
    if points is None:
        return np.arange(len(labels), dtype=np.float64)[:, None]
    placed = as_points("points", points) + 0.0  # a copy, without −0
    if len(placed) != len(labels):
        raise ValueError(f"points must have one row per state, {len(labels)}, got {len(placed)}")
    _, firsts, group = np.unique(placed, axis=0, return_index=True, return_inverse=True)
    if len(firsts) < len(placed):
        twin = int(np.argmax(firsts[group] != np.arange(len(placed))))
        raise ValueError(
            f"points must be distinct, but the states {labels[firsts[group[twin]]]!r} and "
            f"{labels[twin]!r} are both at {placed[twin].tolist()}; Embedded can map them together"
        )
    return placed


def listed(items: Sequence[Any]) -> str:
    """The first few items, and how many there are if some are left out."""
    shown = ", ".join(map(repr, items[:_SHOWN]))
    return shown if len(items) <= _SHOWN else f"{shown}, … ({len(items):,} in all)"


def read_labels(states: Any, size: int) -> tuple[Hashable, ...]:
    if states is None:
        return tuple(range(size))
    try:
        labels = tuple(
            state.item() if isinstance(state, np.number | np.str_ | np.bool_) else state
            for state in states
        )
        counts = Counter(labels)
    except TypeError:
        raise TypeError(f"states must be a sequence of hashable labels, got {states!r}") from None
    if len(labels) != size:
        raise ValueError(f"states must have one label per row, {size}, got {len(labels)}")
    if len(counts) < size:
        label, count = counts.most_common(1)[0]
        raise ValueError(f"states must be distinct, but {label!r} occurs {count} times")
    return labels


class Places:
    """Finds a state's number from its label or its point."""

    def __init__(self, states: tuple[Hashable, ...], points: Floats) -> None:
        self.states, self.points = states, points
        self._by_label = {label: number for number, label in enumerate(states)}
        self._kinds = set(map(type, states))
        self.are_numbered = self._kinds == {int} and states == tuple(range(len(states)))

    @cached_property
    def labels(self) -> NDArray[Any]:
        """The labels as a flat array, of numbers or text where they are all of one such kind."""
        if self._kinds in ({int}, {float}, {str}, {bool}):
            return np.array(self.states)
        return np.fromiter(self.states, object, len(self.states))

    @cached_property
    def _sorted(self) -> tuple[NDArray[Any], Ints]:
        keys = _keys(self.points)
        order = np.argsort(keys)
        return keys[order], order

    def numbers(self, name: str, points: Floats) -> Ints:
        """The state at each point. Rounding is forgiven, as in 0.1 + 0.2 for 0.3."""
        keys, order = self._sorted
        numbers = order[np.minimum(np.searchsorted(keys, _keys(points)), len(order) - 1)]
        for row in np.flatnonzero((self.points[numbers] != points).any(axis=1)):
            misses = np.abs(self.points - points[row]).max(axis=1)
            numbers[row] = np.argmin(misses)
            if misses.min() > 1e-14 * np.abs(points[row]).max():
                known = self.points[:, 0] if self.points.shape[1] == 1 else self.points
                raise ValueError(
                    f"{name} must lie on the chain's points, {listed(known.tolist())}, "
                    f"but holds {points[row].tolist()}"
                )
        return numbers

    def probabilities(self, start: Any) -> Floats:
        """The vector over the states that a start stands for."""
        size, dim = self.points.shape
        is_array = isinstance(start, Number | np.ndarray | list | tuple)
        numbers: Any
        weights: Any = [1.0]
        self._check_unambiguous(start)
        if self._is_label(start):
            numbers = [self._number(start)]
        elif isinstance(start, Mapping) or hasattr(start, "iloc"):
            numbers = [self._number(label) for label in start.keys()]  # noqa: SIM118
            weights = as_probabilities("start", [weight for _, weight in start.items()])
        elif not is_array:
            numbers, weights = self._atoms(start)
        elif np.size(start) == dim:
            numbers = self.numbers("start", as_points("start", np.reshape(start, (1, dim))))
        elif np.shape(start) == (size,):
            return as_probabilities("start", start)
        else:
            raise ValueError(
                f"start must be a state, a point of {dim} coordinate(s), a law or "
                f"{size} probabilities, got {start!r}"
            )
        return np.bincount(numbers, weights, size).astype(np.float64)

    def _check_unambiguous(self, start: Any) -> None:
        """A float may come from the data, as a label, or from a simulated path, as a point."""
        if isinstance(start, np.ndarray) and start.ndim == 0:
            start = float(start)
        if not isinstance(start, float | np.floating) or self.points.shape[1] > 1:
            return
        named, placed = self._by_label.get(start), np.flatnonzero(self.points[:, 0] == start)
        if named is not None and placed.size and named not in placed:
            raise ValueError(
                f"start={start:g} is both the label of one state and the point of the state "
                f"{self.states[placed[0]]!r}; write {{{self.states[named]!r}: 1}} for the label "
                f"or [{start:g}] for the point"
            )

    def _is_label(self, start: Any) -> bool:
        """A number is a label only if the labels are numbers of its kind; else it is a point."""
        if isinstance(start, float | np.floating):
            return float in self._kinds
        if isinstance(start, int | np.integer):
            return bool(self._kinds & {int, float, bool})
        if isinstance(start, tuple):
            return tuple in self._kinds
        return isinstance(start, str) or (isinstance(start, Hashable) and start in self._by_label)

    def _number(self, label: Hashable) -> int:
        if label not in self._by_label:
            raise _unknown_state("start", label, self.states)
        return self._by_label[label]

    def _atoms(self, start: Any) -> tuple[Any, Floats]:
        law: Any = as_law(start, "start")
        labels = getattr(law, "states", None)
        # Another chain's law may list the same labels in another order.
        if labels and labels != tuple(range(len(labels))) and set(labels) <= set(self.states):
            return [self._number(label) for label in labels], law.probabilities
        atoms = law.atoms()
        if atoms is None or law.dim != self.points.shape[1]:
            raise ValueError(f"start must be a law on the chain's points, got {law!r}")
        return self.numbers("start", atoms.points), atoms.weights


def _keys(points: Floats) -> NDArray[Any]:
    """One sortable item per row."""
    if points.shape[1] == 1:
        return points[:, 0]
    return np.ascontiguousarray(points + 0.0).view(f"V{8 * points.shape[1]}")[:, 0]
