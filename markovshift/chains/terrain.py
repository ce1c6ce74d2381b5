"""The lie of a kernel on the line: its support, where it drifts to, its kinks, and meshes on it."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from markovshift._checks import EPS, Floats
from markovshift._estimate import Estimate
from markovshift.chains.kernel import Kernel
from markovshift.chains.levels import LEAST_LOG_MASS
from markovshift.chains.panels import Mesh, Rules, integrate
from markovshift.laws.piecewise import Function, Piecewise, last_true
from markovshift.laws.tabulated import UNDERFLOWING

RTOL = 1e-9
"""Of a row."""

FARTHEST = 2.0**40
"""Widths of the bulk. A step of that width still has 12 bits there."""

ADRIFT = 2.0**22
"""Widths of the bulk. A law that is wider than this has not settled."""

_MOST_BREAKS = 20
_WELL = 10.0  # a rise of log p on the way out that is no mere ripple


class Terrain:
    """What is found from single rows of a kernel, before there is any matrix."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.middle, self.width = kernel, kernel.centre.item(), kernel.scale.item()
        known = None if kernel.law is None or not kernel.law.has_density else kernel.law.intervals()
        self.law: Any = None if known is None else kernel.law
        self.intervals = np.array([self._support()]) if known is None else known
        self.support = float(self.intervals.min()), float(self.intervals.max())

    @cached_property
    def step(self) -> float:
        """The usual length of a move."""
        steps = np.abs(self.kernel.draws(self.kernel.states) - self.kernel.states)
        return float(np.median(steps[steps > 0])) if (steps > 0).any() else self.width

    def log_p(self, x: Floats) -> Floats:
        """The known law's log density. A node that rounding has put on a pole has no mass."""
        logs = self.law.logpdf(x)
        return np.where(logs < np.inf, logs, -np.inf)

    def log_k(self, x: Floats, y: Floats) -> Floats:
        return self.kernel.between(x[..., None], y[..., None])

    def rules(self, x: Floats, mesh: Mesh, rtol: float = RTOL, draws: int = 2) -> Rules:
        """The rule of k(x, ·) for each start. Its mass is sought at x and at a few draws."""
        hints = np.c_[x, self.kernel.draws(np.repeat(x, draws)[:, None]).reshape(-1, draws)]
        hints = np.where(np.isfinite(hints), hints, x[:, None])
        return integrate(lambda row, y: self.log_k(x[row, None], y), mesh, hints, rtol)

    def moving(self, x: Floats) -> Floats:
        """The mass of the density from each start; NaN where the formula gives none at all."""
        logs = self.rules(x, self.whole).log_totals
        return np.where(logs > -np.inf, np.exp(logs), np.nan)

    def means(self, start: Floats, moved: Floats, g: Callable[[Floats], Floats]) -> Estimate:
        rungs = np.ptp(np.quantile(moved, [0.25, 0.75])) * 4.0 ** np.arange(-1, 22)
        edges = np.median(moved) + np.r_[0, rungs, -rungs]
        mesh = Mesh(*np.lib.stride_tricks.sliding_window_view(np.unique(edges), 2).T)
        rules = self.rules(start, mesh)
        points = np.append(mesh.nodes, rules.start[:, None] + rules.offsets)
        weights = np.append(rules.on_nodes, rules.weights) * np.exp(rules.log_totals.clip(max=600))
        return Estimate(weights @ g(points[:, None]), 1e-4)

    @cached_property
    def whole(self) -> Mesh:
        """A few panels that cover the support, for rows that are integrated adaptively."""
        rungs = self.width * 8.0 ** np.arange(15)
        return self.mesh(np.r_[self.middle, self.middle - rungs, self.middle + rungs])

    def mesh(self, edges: Floats) -> Mesh:
        """The panels between these edges that lie in the support."""
        ends = self.intervals[(self.intervals > edges.min()) & (self.intervals < edges.max())]
        edges = edges[
            np.abs(edges[:, None] - ends).min(axis=1, initial=np.inf) > 1e-14 * np.abs(edges)
        ]
        edges = np.union1d(edges, ends)
        middles = edges[:-1, None] / 2 + edges[1:, None] / 2
        inside = ((middles > self.intervals[:, 0]) & (middles < self.intervals[:, 1])).any(axis=1)
        return Mesh(edges[:-1], edges[1:])[inside]

    def _support(self) -> tuple[float, float]:
        """The least interval that holds the visited states and every move from within it."""
        ends, best = np.array([self.kernel.states.min(), self.kernel.states.max()]), np.zeros(2)

        def image(ends: Floats, spacing: float) -> Floats:
            low, high = ends.clip(
                self.middle - ADRIFT * self.width, self.middle + ADRIFT * self.width
            )
            t = np.arcsinh((np.array([low, high]) - self.middle) / self.width)
            grid = np.append(
                np.linspace(t[0], t[1], 33), best[:, None] + spacing * np.linspace(-1, 1, 9)
            )
            grid = grid.clip(t[0] + 1e-13 * np.ptp(t), t[1] - 1e-13 * np.ptp(t))
            x = self.middle + self.width * np.sinh(grid)
            reach = np.array(
                [
                    self._reach(x, side) if np.isfinite(end) else np.full(len(x), np.inf)
                    for side, end in zip((-1, 1), ends, strict=True)
                ]
            )
            best[:] = grid[reach.argmax(axis=1)]
            found = np.array([-1, 1]) * reach.max(axis=1)
            return np.where(
                np.abs(found - self.middle) < ADRIFT * self.width / 64, found, [-np.inf, np.inf]
            )

        # Steffensen's method, on two steps at a time since the ends may swap.
        for attempt in range(8):
            seen = [ends]
            for step in range(4):
                seen.append(image(seen[-1], 0.3 * 0.25 ** (4 * attempt + step)))
                with np.errstate(invalid="ignore"):
                    moving = np.abs(seen[-1] - seen[-2]) > 1e-11 * self.width + 8 * EPS * np.abs(
                        seen[-1]
                    )
                if np.isinf(seen[-1]).all() or (step and not moving.any()):
                    low, high = np.where(np.abs(seen[-1]) < 1e-9 * self.width, 0.0, seen[-1])
                    return self._tidied(low, high)
            with np.errstate(all="ignore"):
                last = seen[4] - seen[2]
                ratio = last / (seen[2] - seen[0])
                ahead = np.where(
                    ratio < 1 - 1e-6, last * ratio / (1 - ratio), 8 * (seen[4] - self.middle)
                )
            ends = np.where(np.isfinite(ahead) & moving & (ratio > 0), seen[4] + ahead, seen[4])
        return -math.inf if moving[0] else ends[0], math.inf if moving[1] else ends[1]

    def _tidied(self, low: float, high: float) -> tuple[float, float]:
        states = self.kernel.states
        # A strict inequality in the density puts an end one rounding short of a round number.
        ends = np.array([min(low, states.min()), max(high, states.max())])
        rounded = [float(f"{end:.10g}") for end in ends]
        low, high = np.where(
            np.isclose(rounded, ends, rtol=4 * EPS, atol=0), rounded, ends
        ).tolist()
        return low, high

    def _reach(self, x: Floats, side: int) -> Floats:
        """``side`` times the farthest state to which each x can move."""
        drawn = self.kernel.draws(x[:, None])
        ladder = drawn + side * np.append(0, self.width * 2.0 ** np.arange(-4, 32))
        held = self.log_k(x[:, None], np.nan_to_num(ladder)) > -np.inf
        usable = held.any(axis=1) & np.isfinite(drawn[:, 0])
        if held[usable, -1].any():
            return np.full(len(x), np.inf)
        rows, last = np.arange(len(x)), (held.shape[1] - 1 - held[:, ::-1].argmax(axis=1)) * usable
        ladder = np.nan_to_num(ladder)
        edge = last_true(
            lambda y: self.log_k(x, y) > -np.inf, ladder[rows, last], ladder[rows, last + 1], 56
        )
        at, before = (self.log_k(x, edge + share * (ladder[:, 0] - edge)) for share in (0, 1e-9))
        with np.errstate(invalid="ignore"):
            underflowed = (at < UNDERFLOWING) & ((np.abs(at - before) < 1) | (at < -1e300))
        wall = (side * edge)[usable & ~underflowed].max(initial=-np.inf)
        underflowed &= side * edge > wall + 1e-9 * self.width
        return np.where(usable, np.where(underflowed, np.inf, side * edge), -np.inf)

    @cached_property
    def homes(self) -> Floats:
        """The outermost places toward which the chain drifts from both sides."""
        if self.law is not None:
            medians = [float(part.ppf(0.5)) for part, _ in self.law.components()]
            for side in -1, 1:  # a well traps the chain, however little mass it has
                x = self.middle + side * self.width * np.sinh(np.linspace(0, 9, 1000))
                logs = np.fmax(self.law.logpdf(x), UNDERFLOWING)
                rises = (logs - np.minimum.accumulate(logs) > _WELL)[1:] & (np.diff(logs) > 0)
                medians += x[1:][rises][-1:].tolist()
            return np.array([min(medians), max(medians)])

        def drift(x: Floats) -> Floats:
            signs = self.rules(x, self.whole, 1e-7).mean(lambda row, y: np.sign(y - x[row, None]))
            return np.where(np.abs(signs) > 1e-6, signs, 0.0)

        x = self.middle + self.width * np.sinh(np.linspace(-9, 9, 73))
        x = x[(x > self.support[0]) & (x < self.support[1])]
        signs = drift(x)
        x, signs = x[signs != 0], signs[signs != 0]
        turns = np.flatnonzero((signs[:-1] > 0) & (signs[1:] < 0))
        if not turns.size:
            return np.full(2, self.middle)
        low, high = x[turns[[0, -1]]], x[turns[[0, -1]] + 1]
        rounds = math.ceil(math.log2(max((high - low).max() / self.width, 1)))
        return last_true(lambda at: drift(at) > 0, low, high, rounds)

    @cached_property
    def breaks(self) -> Floats:
        """Where the density has a kink or a jump in one argument, whatever the other is."""
        span = (self.homes + np.array([-40, 40]) * self.width).clip(*self.support)

        def kinks(f: Function) -> Floats:
            """A row for each: its place, and the width of the panel that holds it."""
            first = np.linspace(span[0], span[1], 12)
            # Floats crowd at 0, where a jump would take a thousand halvings without the slack.
            edges = Piecewise.fit(f, first, 1e-11, slack=EPS**2 * self.width, most=600).edges
            widths = np.r_[np.inf, np.diff(edges), np.inf]
            least = (widths[1:-1] < 0.9 * widths[:-2]) & (widths[1:-1] < 1.1 * widths[2:])
            return np.c_[edges[1:], widths[1:-1]][least & (widths[1:-1] < 1e-5 * self.width)]

        def shared(log_k: Callable[[Floats, Floats], Floats]) -> Floats:
            anchors = np.quantile(self.kernel.states, [0.02, 0.3, 0.45, 0.55, 0.7, 0.98])
            found = np.vstack([kinks(partial(log_k, anchor)) for anchor in np.unique(anchors)])
            return found[(np.abs(found[:, :1] - found[:, 0]) < 1e-6 * self.width).sum(axis=1) > 1]

        if self.law is not None and self.kernel.reversible:
            found = kinks(self.law.logpdf)
        else:
            found = np.vstack([shared(self.log_k), shared(lambda y, x: self.log_k(x, y))])
        # Of several finds of one place the sharpest counts, as a jump's edge must be exact.
        x = np.append(self.intervals, found[np.argsort(found[:, 1]), 0])
        with np.errstate(invalid="ignore"):
            repeated = np.tril(np.abs(x[:, None] - x) < 1e-4 * self.width, -1).any(axis=1)
        return np.sort(x[self.intervals.size :][~repeated[self.intervals.size :]])[:_MOST_BREAKS]

    def first_mesh(self) -> Mesh:
        fixed = self.breaks
        if self.law is not None:
            scores = np.array([[-8.0], [-4.5], [-2.0], [0.0], [2.0], [4.5], [8.0]])
            parts = [
                part.from_scores(scores, np.random.default_rng(0))
                for part, _ in self.law.components()
            ]
            edges = np.ravel(parts).clip(
                self.middle - 4096 * self.width, self.middle + 4096 * self.width
            )
            edges = np.r_[edges, np.ravel(parts)[3::7], self.homes]
        else:
            edges = np.ravel(
                np.unique(self.homes)[:, None] + self.width * np.array([-8, -4, -2, 0, 2, 4, 8])
            )
        if self.kernel.restarts is not None:
            edges = np.r_[
                edges,
                self.kernel.restarts.points.min() - self.width,
                self.kernel.restarts.points.max() + self.width,
            ]
        edges = np.unique(edges[np.isfinite(edges)])
        near = (
            np.abs(edges[:, None] - np.append(fixed, self.intervals)).min(axis=1) < self.width / 20
        )
        near |= np.diff(edges, prepend=-np.inf) < self.width * 1e-3
        ends = self.intervals[
            np.abs(self.intervals - self.intervals.clip(edges[0], edges[-1])) < self.width
        ]
        return self.mesh(
            np.r_[edges[~near], fixed, ends, edges[[0, -1]].clip(*self.support)[~near[[0, -1]]]]
        )

    def extension(self, mesh: Mesh, shallow: Any, rungs: int) -> Floats:
        """Edges further out, on the sides whose tails are not yet negligible."""
        added = []
        for side, edge, home, end in zip(
            (-1, 1), mesh.edges[[0, -1]], self.homes, self.support, strict=True
        ):
            distance = max(abs(edge - home), self.width)
            if shallow[(side + 1) // 2] and edge != end and distance < FARTHEST * self.width / 2:
                ladder = distance * (
                    2.0 ** np.arange(1, 2) if rungs < 3 else 4.0 ** np.arange(1, rungs)
                )
                added.append(
                    (home + side * ladder.clip(max=FARTHEST * self.width)).clip(*self.support)
                )
        return np.concatenate([np.empty(0), *added])

    def cuts(self, mesh: Mesh, graded: bool = False) -> Floats:
        """The middle of each panel, in the log of the distance where it lies far out."""
        home = self.homes[np.abs(mesh.low[:, None] - self.homes).argmin(axis=1)]
        t = np.arcsinh((np.array([mesh.low, mesh.high]) - home) / self.width)
        shares = np.where(
            np.ptp(t, axis=0) > 0.1,
            (np.sinh(t.mean(axis=0)) - np.sinh(t[0])) / (np.ptp(np.sinh(t), axis=0) + 1e-300),
            0.5,
        )
        widths = mesh.high - mesh.low
        cuts = [mesh.low + shares * widths]
        if graded:  # a density is often singular at an end of its support
            small = widths < self.width / 4
            for end, side in (mesh.low, 1), (mesh.high, -1):
                at = np.isin(end, self.intervals) & small
                cuts[0][at] = (end + side * widths / 5)[at]
                at &= (widths < self.width / 100) & (widths > 1e6 * EPS * np.abs(end))
                cuts += [(end + side * widths / 5**rung)[at] for rung in (2, 3, 4)]
        return np.concatenate(cuts)

    def tail_depths(self, mesh: Mesh, log_masses: Floats) -> Floats:
        """−log of the mass beyond each node, with it and without; 0 between the attractors."""
        depths = np.zeros((2, len(log_masses)))
        for side, home in zip((-1, 1), self.homes, strict=True):
            outward = np.flatnonzero(side * (mesh.nodes - home) > 0)[::side]
            tails = np.append(np.logaddexp.accumulate(log_masses[outward[::-1]])[::-1], -np.inf)
            depths[:, outward] = max(tails[0], LEAST_LOG_MASS) - np.array([tails[:-1], tails[1:]])
        return depths

    def far_starts(self, distances: Floats) -> Floats:
        x = np.append(
            self.homes[0] - self.width * distances, self.homes[1] + self.width * distances
        )
        x = np.append(
            x,
            self.intervals
            + np.array([1, -1])
            * (1e-12 * self.width + 4 * EPS * np.abs(self.intervals.clip(-1e300, 1e300))),
        )
        inside = ((x[:, None] > self.intervals[:, 0]) & (x[:, None] < self.intervals[:, 1])).any(
            axis=1
        )
        if self.law is not None:  # a density may underflow before its logarithm is taken
            inside &= self.law.logpdf(x) > -np.inf
        return x[inside, None]
