"""What can be wrong with a run, and what to do about it. A check gives its sentence, or ""."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from markovshift._checks import Floats, Ints
from markovshift.diagnostics.correlation import RANK_BIAS, Correlogram, GapFit
from markovshift.diagnostics.runs import Runs
from markovshift.diagnostics.scores import FEW_COLUMNS, Scores
from markovshift.diagnostics.states import UNKNOWN_SHARE, States
from markovshift.diagnostics.stays import Stays
from markovshift.diagnostics.stretches import Batches
from markovshift.diagnostics.summary import Halves
from markovshift.diagnostics.tails import Tail, longest_stay
from markovshift.diagnostics.twins import Twins
from markovshift.gap import Gap

RESOLVED = 50  # the least n·γ at which an estimate and its interval hold
_FEW_MOVES = RESOLVED // 4  # what a two-state chain makes at that n·γ
_REPEATED = 5  # one-way moves that show transient states, rather than too short a run
_R_HAT = 1.1  # the limit that the usual checks set
NEVER_MOVES = (
    "No run ever moves, which says nothing of how the chain mixes. Check that the state is "
    "updated and saved, and for a sampler that its proposals are ever accepted."
)
_HEAVY_TAIL = (
    "A sampler on a heavy-tailed law does so, and its gap may be 0: transform the variable, or "
    "propose longer jumps."
)
_PERIODIC = (
    "The slowest function cycles, and the run shows no sign of forgetting its phase. "
    "Remove the cycle, keep one step per period, or let the chain sometimes stay put."
)


def flagged(found: GapFit, advice: dict[str, str], steps: float, level: float) -> Gap:
    """The estimate with its flags. Any that makes it unreliable takes the interval down to 0."""
    advice = {flag: sentence for flag, sentence in advice.items() if sentence}
    value = float(found.value)
    low, high = min(found.low, value), max(found.high, value)
    if advice.keys() - {"hidden-memory"}:
        low, high = 0.0, max(high, min(1 / found.lag, _FEW_MOVES / max(steps, 1)))
    return Gap(value, float(low), float(high), found.lag, "estimated", advice, level, round(steps))


def count_advice(counts: csr_array, found: GapFit, names: Sequence[Any]) -> dict[str, str]:
    """The flags that a table of transition counts can raise."""
    steps, moves = float(counts.sum()), float(counts.sum() - counts.trace())
    if not moves:
        return {"stuck": NEVER_MOVES}
    if advice := _one_way(counts, names.__getitem__, _longer(steps, found.value)):
        return advice
    used = counts.sum(axis=1) > 0
    if len(np.unique(connected_components(counts, connection="strong")[1][used])) > 1:
        return {"runs-disagree": "Some states are never reached from others. Fit them apart."}
    if not found.value and steps >= RESOLVED:
        return {"periodic": _PERIODIC}
    return {"too-short": _too_few(steps, min(found.value, 4 * moves / steps), found.low, RESOLVED)}


def are_brief(runs: Runs, gap: float) -> bool:
    """Whether there are several runs, each so short that its start matters."""
    count = len(runs.run_edges) - 1
    return count >= 4 and len(runs) / count * gap < RESOLVED / 2


@dataclass(eq=False)
class Checks:
    """The checks of an estimate against its runs.

    ``states`` is given where they hold labels, ``away`` says that they start away from equilibrium,
    and ``inflation`` is that of a mean which varies more than the gap allows.
    """

    found: GapFit
    correlogram: Correlogram
    scores: Scores
    slow: Floats
    states: States | None
    away: bool
    inflation: float | None

    def __post_init__(self) -> None:
        runs, found = self.correlogram.blocks.runs, self.found
        self.runs, self.steps = runs, self.correlogram.blocks.count(1)
        self.batches = Batches(runs, self.scores.values, self.slow, found.value)
        # A run must outlast the slowest thing in it: the gap, a memory, a mean or a stay.
        wait = self.steps / max(1, int(np.count_nonzero(runs.moved & runs.joined)))
        slowest = min(found.value, 1 / self.correlogram.reach(), 4 / max(wait, self.inflation or 0))
        self.longer = _longer(self.steps, slowest)
        needed = RESOLVED + RANK_BIAS * (not self.states)
        self.too_few = _too_few(self.steps, slowest, found.low, needed)

    def advice(self, tails: list[Tail], stays: list[Stays]) -> dict[str, str]:
        advice = {"stuck": _stuck(self.runs), "runs-disagree": self._runs_disagree()}
        if self.states:
            moves = self.states.between(self.states.groups[0])
            advice |= _one_way(moves, self.states.name_in_group, self.longer)
        if advice["stuck"] != NEVER_MOVES and len(advice) == 2:
            advice["periodic"] = self._periodic()
            if not advice["periodic"]:
                advice["too-short"] = self._too_short(explained=any(advice.values()))
        if not any(advice.values()) or (not advice["runs-disagree"] and advice.get("too-short")):
            flag = "runs-disagree" if len(self.runs.run_edges) > 2 else "too-short"
            advice[flag] = advice[flag] or self._r_hat()
        advice["hidden-memory"] = self._hidden_memory()
        advice["unresolved"] = "" if advice.get("too-short") else self._unresolved()
        if not any(advice.get(flag) for flag in ("stuck", "too-short")):
            advice["stuck"] = _outlasting(stays)
        return advice | {"slow-tail": _growing(stays) or self._slow_tail(tails)}

    def _differ(self, groups: Ints) -> bool:
        own = self.correlogram.own
        inflation = 1.0 if self.too_few else 2 * own.lag / max(1 - own.value, 1e-300) - 1
        return not self.away and self.batches.differ(groups, inflation)

    def _runs_disagree(self) -> str:
        return self._differ(self.batches.runs) * (
            "The runs differ from one another more than their own parts do, so they have not "
            "reached one law. Look for separate modes, discard a longer start, or run longer."
        )

    def _r_hat(self) -> str:
        # Ranking again is slow, and needless where the halves differ in neither place nor spread.
        apart = self.batches.between(self.batches.halves)[1:] / len(self.runs)
        suspects = np.flatnonzero(apart.reshape(-1, 2).max(axis=1) > (_R_HAT**2 - 1) / 5)
        if not len(suspects) or not len((halves := Halves(self.runs.run_edges)).lengths):
            return ""
        worst, name = _R_HAT, None
        for i, j in zip(suspects, self.scores.column[suspects], strict=True):
            values = self.scores.values[i] if self.runs.labels[j] else self.runs.values[:, j]
            if (r_hat := halves.r_hat(values)) > worst:
                worst, name = r_hat, self.runs.names[j]
        why = (
            "each run is too brief to cover the law. The value holds if the runs all follow one "
            "chain, but they are too short to show that they do."
            if are_brief(self.runs, self.found.value) and not self.too_few
            else "the halves of the runs have not reached one law. Discard a longer start, run "
            "longer, or reparametrise."
        )
        return (name is not None) * f"Column {name!r} has an R-hat of {worst:.3g}, so {why}"

    def _periodic(self) -> str:
        """A function that is slow because it drifts has batch means far from 0; a cycle has not."""
        source, slow, joined = self.correlogram.source, self.slow, self.runs.joined
        fades = source is self.correlogram.own or self.steps > RESOLVED * self.correlogram.reach()
        if (
            (fades and self.steps * self.found.value > RESOLVED / 2)
            or not self.too_few
            or not source.clear
        ):
            return ""
        turns = np.count_nonzero(np.diff(slow > 0) & joined)
        in_batches = self.batches.squares[0] / len(slow)
        in_twos = np.mean((slow[1:] + slow[:-1])[joined] ** 2) / 4  # for tiny batches
        cycles = turns >= _REPEATED and min(in_batches, in_twos) < 0.15 * source.value
        return bool(cycles) * _PERIODIC

    def _too_short(self, *, explained: bool) -> str:
        """Too few steps, or a stretch unlike the rest that no other flag has ``explained``."""
        uneven = self.batches.one_stands_out() or (
            not self.too_few and self._differ(self.batches.halves)
        )
        if (self.too_few or uneven) and (counter := _counter(self.runs)) is not None:
            return (
                f"Column {counter!r} never turns back, so no length of run would show it mixing. "
                "Leave it out if it counts or times the steps; otherwise use its increments."
            )
        if self.away and not self.states:
            return (
                "The runs end before they have forgotten how they started. The value is corrected "
                "for that, but its error is unknown. Discard the start, and make each at least "
                f"{RESOLVED / max(self.found.value, 1 / self.steps):,.0f} steps long."
            )
        if uneven and not (explained or self.away):
            return (
                "One stretch is unlike the rest: a start far from equilibrium, a trend, or a "
                f"region entered only once. Discard any such start. {self.longer}"
            )
        if self.too_few or explained or self.states:
            return self.too_few
        lag, series = self.found.lag, self.scores.values[:FEW_COLUMNS]
        rate = 1 - math.sqrt(max(0, 1 - lag * self.correlogram.source.gap(lag)))
        stay = longest_stay(series, self.runs, rate, lag)
        return (stay > 0) * (
            f"The chain spends {stay:,} steps on end in one tail, longer than this gap allows. "
            f"{_HEAVY_TAIL} {_longer(self.steps, 1 / max(stay, 1))}"
        )

    def _unresolved(self) -> str:
        """Whether the finest detail that the rows allow is still too coarse."""
        if self.states:
            share, needed = (
                self.states.unknown_share,
                10 * len(self.states.visits) + 2 * len(self.runs),
            )
            return (share > UNKNOWN_SHARE) * (
                f"{share:.0%} of the steps are in states seen too seldom to tell where they lead. "
                f"Run about {needed:,} steps or more."
            )
        near = (f for f in self.correlogram.measured.values() if f.lag <= self.found.lag)
        fine = [f for f in near if f.clear and isinstance(f.fit.basis, Twins)]
        last = max(fine, key=lambda found: found.lag, default=self.correlogram.own)
        return (isinstance(twins := last.fit.basis, Twins) and twins.is_too_coarse(last.lag)) * (
            "The correlation still grows at the finest detail that this many rows can show, so the "
            "gap may be 0. A chain does so if it stretches or shrinks its state with little noise."
        )

    def _slow_tail(self, tails: list[Tail]) -> str:
        tail = max(tails, key=lambda tail: (tail.falls, tail.may_fall), default=None)
        if not tail or not (tail.falls or tail.may_fall):
            return ""
        slowly = f"The chain forgets slowly in a tail of {tail.series.name}"
        if np.median(np.abs(tail.series.scores[self.runs.run_edges[:-1]])) > 2:
            return (
                f"{slowly}, but that is where it starts, so the way in from there may be all that "
                "is slow. Discard the start and estimate again."
            )
        if tail.falls:
            return f"{slowly}, and ever more slowly further out. {_HEAVY_TAIL}"
        return (
            f"{slowly}, and the run is too short to show whether it slows down for ever. The value "
            "holds if that tail is exponential or lighter; if it is heavier, the gap is 0. Run 10 "
            "times longer."
        )

    def _hidden_memory(self) -> str:
        """A correction that is lost in the interval is made, but is not worth a flag."""
        found, own, source = self.found, self.correlogram.own, self.correlogram.source
        change = own.gap(own.lag) - source.gap(own.lag)
        return bool(change > max(0.1 * found.value, (found.high - found.value) / 2)) * (
            f"More correlation is left at lag {source.lag:,} than lag {own.lag} explains: "
            "the columns are not the whole state, or the basis misses the slow function. The "
            "value is corrected for that but may still be high; add any columns that you left out."
        )


def _growing(stays: list[Stays]) -> str:
    for each in stays:
        if each.grow:
            return (
                f"Column {each.name!r} is held ever longer further out in a tail, so the gap may "
                "be 0. A sampler does so if its proposals seldom reach that tail or return from "
                "it: widen independent proposals, or shorten steps that follow the gradient."
            )
    return ""


def _outlasting(stays: list[Stays]) -> str:
    for each in stays:
        if each.outlast:
            return (
                f"Column {each.name!r} keeps one value for up to {each.longest:,} steps, longer "
                "than this gap allows. Look for a sampler that sticks, as one does whose "
                "likelihood is a noisy estimate, or for filled-in rows, which should be missing."
            )
    return ""


def _too_few(steps: float, gap: float, low: float, needed: float) -> str:
    return bool(steps * gap < needed or steps * low < 1) * (
        f"{steps:,.0f} transitions are too few to tell this gap from 0. {_longer(steps, gap)}"
    )


def _longer(steps: float, gap: float) -> str:
    """Twice what resolves the gap, since a short run overstates it."""
    times = max(2, math.ceil(2 * RESOLVED / max(steps * gap, 1)))
    return f"Run at least {times:,} times longer, about {float(f'{times * steps:.2g}'):,.0f} steps."


def _one_way(counts: csr_array, name: Callable[[int], Any], longer: str) -> dict[str, str]:
    """The flag for moves that have no way back, if there are any."""
    component, moves = connected_components(counts, connection="strong")[1], counts.tocoo()
    one_way = moves.data * (component[moves.row] != component[moves.col])
    if not one_way.any():
        return {}
    entered = name(moves.col[one_way.argmax()])
    if one_way.sum() < _REPEATED:
        return {
            "too-short": f"The chain enters state {entered!r} and is never seen to go back. "
            + longer
        }
    return {
        "transient-states": f"The runs never come back once they have entered state {entered!r}, "
        "so the value describes no stationary chain. Discard the start, or take the absolute "
        "spectral gap of FiniteChain.fit for the speed of absorption."
    }


def _counter(runs: Runs) -> str | None:
    """A column of numbers that moves often, and within each run only one way."""
    for name, labels, column in zip(runs.names, runs.labels, runs.values.T, strict=True):
        now, later = column[:-1][runs.joined], column[1:][runs.joined]
        fewer, more = sorted([np.count_nonzero(later > now), np.count_nonzero(later < now)])
        if labels is None and fewer == 0 and more >= 4 * _FEW_MOVES:
            return name
    return None


def _stuck(runs: Runs) -> str:
    """A column that moves in no run, or one stay far longer than any other makes likely."""
    if not (runs.moved & runs.joined).any():
        return NEVER_MOVES
    if len(runs.run_edges) > 2:
        low, high = (f.reduceat(runs.values, runs.run_edges[:-1]) for f in (np.minimum, np.maximum))
        frozen = (low == high).all(axis=0) & (low != low[0]).any(axis=0)
        if frozen.any():
            return (
                f"Column {runs.names[frozen.argmax()]!r} differs between the runs and moves in "
                "none. Leave it out if it only names the run; otherwise it is never updated."
            )
    if runs.moved.all():
        return ""
    start = np.flatnonzero(np.append(True, runs.moved | ~runs.joined))
    stays = np.diff(start, append=len(runs))
    row, longest = int(start[stays.argmax()]), int(stays.max())
    if longest < 20 or longest < np.count_nonzero(runs.run == runs.run[row]) / 5:
        return ""
    alike = stays[(runs.values[start] == runs.values[row]).all(axis=1)]
    others = alike if len(alike) > 2 else stays
    if longest < (7 + math.log(len(others))) * (others.sum() - longest) / max(1, len(others) - 1):
        return ""
    return (
        f"Run {runs.run[row]} stays in one state for {longest:,} steps from step "
        f"{runs.step[row]:,}. Look for a sampler whose steps are too large there, or a sensor "
        "that froze, whose rows should be marked as missing."
    )
