"""The ways to name a finite chain's state, or a law on its states."""

from collections.abc import Hashable, Mapping
from functools import cached_property
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from markovshift._checks import Floats, Ints, as_points, suggestion
from markovshift.chains.finite_input import listed


class Places:
    """Finds a state's number from its label or its point."""

    def __init__(self, states: tuple[Hashable, ...], points: Floats) -> None:
        self.states, self.points = states, points
        self._by_label = {label: number for number, label in enumerate(states)}
        self._kinds = set(map(type, states))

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
        from markovshift.laws.base import as_probabilities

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
            hint = suggestion(label, [state for state in self.states if isinstance(state, str)])
            raise ValueError(
                f"start must be one of the states {listed(self.states)}, got {label!r}{hint}"
            )
        return self._by_label[label]

    def _atoms(self, start: Any) -> tuple[Any, Floats]:
        from markovshift.laws.convert import as_law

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
