"""What can be wrong with a run, and what to do about it. A check gives its sentence, or ""."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.special import chdtri, fdtri, stdtrit

from markovshift._checks import Floats
from markovshift.diagnostics.basis import FEW_COLUMNS, Scores, States, standardised
from markovshift.diagnostics.canonical import BLOCKS
from markovshift.diagnostics.correlation import CLEAR, FALSE_ALARM, RANK_BIAS, GapFit
from markovshift.diagnostics.runs import Runs
from markovshift.diagnostics.summary import Halves
from markovshift.diagnostics.tails import longest_stay
from markovshift.gap import Gap

RESOLVED = 50  # the least n·γ at which an estimate and its interval hold
_FEW_MOVES = RESOLVED // 4  # what a two-state chain makes at that n·γ
_REPEATED = 5  # one-way moves that show transient states, rather than too short a run
_R_HAT, _SAMPLES = 1.1, 100  # the limits that the usual checks set on R-hat and on the ESS
_LOPSIDED = 10  # times the spread of all other batches, for the two that stand out most
_LOPSIDED_START = 3  # less for a run's first batch, the likeliest place
NEVER_MOVES = (
    "No run ever moves, which says nothing of how the chain mixes. Check that the state is "
    "updated and saved, and for a sampler that its proposals are ever accepted."
)
_HEAVY_TAIL = (
    "A sampler on a heavy-tailed law does so, and its gap may be 0: transform the variable, or "
    "propose longer jumps."
)
FALLING_TAIL = "The further the chain goes into a tail of {}, the more slowly it forgets. "
FALLING_TAIL += _HEAVY_TAIL
UNSETTLED_TAIL = (
    "The chain forgets slowly in a tail of {}, and the run is too short to show whether it slows "
    "down for ever. The value holds if that tail is exponential or lighter; if it is heavier, the "
    "gap is 0. Run 10 times longer."
)
FAR_START = (
    "The chain forgets slowly in a tail of {}, but that is where it starts, so the way in from "
    "there may be all that is slow. Discard the start and estimate again."
)
_PERIODIC = (
    "The slowest function cycles, and the run shows no sign of forgetting its phase. "
    "Remove the cycle, keep one step per period, or let the chain sometimes stay put."
)


def flagged(found: GapFit, advice: dict[str, str], steps: float, level: float) -> Gap:
    """The estimate with its flags. Any that makes it unreliable takes the interval down to 0."""
    advice = {flag: sentence for flag, sentence in advice.items() if sentence}
    low, high = min(found.low, found.value), max(found.high, found.value)
    if advice.keys() - {"hidden-memory"}:
        low, high = 0.0, max(high, min(1 / found.lag, _FEW_MOVES / max(steps, 1)))
    return Gap(found.value, low, high, found.lag, "estimated", advice, level, round(steps))


def count_advice(counts: csr_array, found: GapFit, names: Sequence[Any]) -> dict[str, str]:
    """The flags that a table of transition counts can raise."""
    steps, moves = float(counts.sum()), float(counts.sum() - counts.trace())
    if not moves:
        return {"stuck": NEVER_MOVES}
    if advice := _one_way(counts, names, _longer(steps, found.value)):
        return advice
    used = counts.sum(axis=1) > 0
    if len(np.unique(connected_components(counts, connection="strong")[1][used])) > 1:
        return {"runs-disagree": "Some states are never reached from others. Fit them apart."}
    if not found.value and steps >= RESOLVED:
        return {"periodic": _PERIODIC}
    return {"too-short": _too_few(steps, moves, found, RESOLVED)}


class Batches:
    """Means of the slow functions, of each series and of its square, over parts of each run.

    A gap γ allows the mean of m steps, of any function, a variance of at most 4/(γm) times the
    function's own. Batches that differ by more contradict the estimate, however it was reached.
    """

    def __init__(self, runs: Runs, series: Floats, slow: list[Floats], gap: float) -> None:
        first_rows, self.lengths = runs.run_edges[:-1], np.diff(runs.run_edges)
        independent = min(BLOCKS, int(self.lengths.mean() * gap / BLOCKS))
        parts = max(4, independent, -(-BLOCKS // len(self.lengths)))
        start = np.unique(first_rows[:, None] + self.lengths[:, None] * np.arange(parts) // parts)
        self.sizes = np.diff(start, append=len(runs))
        self.first = np.searchsorted(start, first_rows)
        sums = [np.add.reduceat(function, start) for function in slow]
        for values in series:
            sums += [np.add.reduceat(standardised(v), start) for v in (values, values * values)]
        self.means = np.array(sums) / self.sizes
        self.squares = self.means**2 @ self.sizes
        self.chance = FALSE_ALARM / len(sums)

    def largest_gap(self) -> float:
        """The gap that the spread between the batches leaves room for."""
        return 4 * (len(self.sizes) - 1) / max(float(self.squares.max()), 1e-300)

    def drift(self, inflation: float) -> bool:
        """Whether the batches differ by more than that variance inflation allows."""
        return bool(self._exceeds(self.squares, len(self.sizes), inflation).any())

    def excursion(self) -> bool:
        """Whether one stretch, which may straddle two batches, is unlike all the others."""
        if len(self.sizes) < BLOCKS:
            return False
        centred = self.means - np.median(self.means, axis=1, keepdims=True)
        spread = centred**2 * self.sizes
        anywhere = (spread[:, 1:] + spread[:, :-1]).max(axis=1)
        at_start = spread[:, self.first].max(axis=1)
        for largest, times in ((anywhere, _LOPSIDED), (at_start, _LOPSIDED_START)):
            rest = np.maximum(spread.sum(axis=1) - largest, len(self.sizes))  # independent draws'
            if (largest > times * rest).any():
                return True
        return False

    def runs_differ(self, inflation: float) -> bool:
        """An analysis of variance, for what that variance inflation does not explain."""
        runs, spare = len(self.lengths), len(self.sizes) - len(self.lengths)
        if runs < 2 or spare < 4:
            return False
        totals = np.add.reduceat(self.means * self.sizes, self.first, axis=1)
        between = (totals**2 / self.lengths).sum(axis=1)
        within = (self.squares - between) / spare
        critical = max(2.0, fdtri(runs - 1, spare, 1 - self.chance))
        significant = between / (runs - 1) > critical * within
        return bool((significant & self._exceeds(between, runs, max(1.0, inflation))).any())

    def _exceeds(self, squares: Floats, groups: int, inflation: float) -> NDArray[np.bool_]:
        # Batches of walkers that interact are fewer than they seem, hence the floor.
        freedom = max(1, groups - 1)
        return squares > inflation * max(chdtri(freedom, self.chance), 2.5 * freedom)


def are_brief(runs: Runs, gap: float) -> bool:
    """Whether there are several runs, each so short that its start matters."""
    count = len(runs.run_edges) - 1
    return count >= 4 and len(runs) / count * gap < RESOLVED / 2


def start_away(runs: Runs, functions: list[Floats]) -> bool:
    """Whether the runs end elsewhere than they start, all in the same direction."""
    first, last = runs.run_edges[:-1], runs.run_edges[1:] - 1
    change = np.array([f[last] ** k - f[first] ** k for f in functions for k in (1, 2)])
    # A start that is missed biases the gap by about as many errors, so this test is a keen one.
    errors = stdtrit(len(first) - 1, 1 - 10 * FALSE_ALARM / len(change))
    return bool(
        (
            np.abs(change.mean(axis=1)) > errors * change.std(axis=1, ddof=1) / len(first) ** 0.5
        ).any()
    )


@dataclass(frozen=True, eq=False)
class Checks:
    """The checks of an estimate against its runs. ``states`` is given where they hold labels."""

    runs: Runs
    found: GapFit
    scores: Scores
    slow: list[Floats]
    states: States | None
    away: bool
    """Whether the runs start away from equilibrium."""

    def advice(self) -> dict[str, str]:
        advice = {"stuck": _stuck(self.runs), "runs-disagree": self._runs_disagree()}
        if self.states:
            groups = self.states.groups[0]
            names = _Names(self.runs, groups[self.runs.codes])
            advice |= _one_way(self.states.between(groups), names, self._longer)
        if advice["stuck"] != NEVER_MOVES and len(advice) == 2:
            advice["periodic"] = self._periodic()
            if not advice["periodic"]:
                advice["too-short"] = self._too_short(explained=any(advice.values()))
        if not any(advice.values()) or (not advice["runs-disagree"] and advice.get("too-short")):
            flag = "runs-disagree" if len(self.runs.run_edges) > 2 else "too-short"
            advice[flag] = advice[flag] or self._r_hat()
        return advice | {"hidden-memory": self._hidden_memory()}

    @property
    def value(self) -> float:
        """The estimate, or less if the batches leave no room for it."""
        return min(self.found.value, self._batches.largest_gap() if self._drifts else 1)

    @cached_property
    def _batches(self) -> Batches:
        return Batches(self.runs, self.scores.values, self.slow, self.found.value)

    @cached_property
    def _steps(self) -> int:
        return int(self.runs.joined.sum())

    @cached_property
    def _unresolved(self) -> bool:
        # Memory that lasts to the longest lags that the run allows was never seen to end.
        lasts = self._steps < max(3 * self.found.source.lag, 2.1 * self.found.reach) * BLOCKS
        # A value that is corrected for memory is still high, so it must leave more room.
        if self._hidden_memory():
            lasts |= self._steps < _SAMPLES * self._inflation(self.found.value)
        return lasts or self._steps * self.found.value < RESOLVED + RANK_BIAS * (not self.states)

    @cached_property
    def _drifts(self) -> bool:
        if self.away:  # the rows' law is then not the one that the gap speaks of
            return False
        return self._batches.drift(self._inflation(self.found.low)) or self._batches.excursion()

    @property
    def _longer(self) -> str:
        # Memory that outlasts the gap's own decay says more about the length that is needed.
        return _longer(self._steps, min(self.value, 1 / self.found.reach))

    def _inflation(self, gap: float) -> float:
        return Gap(gap, gap, gap, self.found.lag, "estimated").variance_inflation

    def _runs_disagree(self) -> str:
        inflation = 1.0 if self._unresolved else self._inflation(self.found.own.gap(self.found.lag))
        return (not self.away and self._batches.runs_differ(inflation)) * (
            "The runs differ from one another more than their own parts do, so they have not "
            "reached one law. Look for separate modes, discard a longer start, or run longer."
        )

    def _r_hat(self) -> str:
        halves = Halves(self.runs.run_edges)
        if not len(halves.lengths):
            return ""
        worst, name = _R_HAT, None
        for series, column in zip(*self.scores, strict=True):
            # Ranking again is slow, and needless where neither place nor spread comes near.
            split = series[halves.rows]
            if max(halves.ratio(split), halves.ratio(np.abs(split))) > 1 + (_R_HAT - 1) / 10:
                values = series if self.runs.labels[column] else self.runs.values[:, column]
                if (r_hat := halves.r_hat(values)) > worst:
                    worst, name = r_hat, self.runs.names[column]
        why = (
            "each run is too brief to cover the law. The value holds if the runs all follow one "
            "chain, but they are too short to show that they do."
            if are_brief(self.runs, self.found.value)
            else "the halves of the runs have not reached one law. Discard a longer start, run "
            "longer, or reparametrise."
        )
        return (name is not None) * f"Column {name!r} has an R-hat of {worst:.3g}, so {why}"

    def _periodic(self) -> str:
        """A function that is slow because it drifts has batch means far from 0; a cycle has not."""
        source, slow, joined = self.found.source, self.slow[0], self.runs.joined
        forgets = source is self.found.own and self._steps * self.found.value > RESOLVED / 2
        if forgets or not self._unresolved or source.cautious <= (CLEAR + 1) * source.error:
            return ""
        turns = np.count_nonzero(np.diff(slow > 0) & joined)
        in_batches = self._batches.squares[0] / len(slow)
        in_twos = np.mean((slow[1:] + slow[:-1])[joined] ** 2) / 4  # for tiny batches
        return (
            bool(turns >= _REPEATED and min(in_batches, in_twos) < 0.15 * source.value) * _PERIODIC
        )

    def _too_short(self, *, explained: bool) -> str:
        """``explained`` says that another flag already accounts for any drift."""
        runs, lag = self.runs, self.found.lag
        if (self._unresolved or self._drifts) and (counter := _counter(runs)) is not None:
            return (
                f"Column {counter!r} never turns back, so no length of run would show it mixing. "
                "Leave it out if it counts or times the steps; otherwise use its increments."
            )
        if self.away and not self.states:
            return (
                "The runs end before they have forgotten how they started. The value is corrected "
                f"for that, but its error is unknown. Make each at least "
                f"{RESOLVED / max(self.value, 1 / self._steps):,.0f} steps long, and discard the "
                "start."
            )
        if self._drifts and not explained:
            return (
                "Some stretches differ from the rest more than the correlations explain: a start "
                "far from equilibrium, a trend, or a region entered only once. Discard any such "
                f"start. {self._longer}"
            )
        if self._unresolved:
            return (
                f"{self._steps:,} transitions are too few to tell this gap from 0. {self._longer}"
            )
        rate, series = (
            1 - math.sqrt(max(0, 1 - lag * self.found.source.gap(lag))),
            self.scores.values,
        )
        if not (explained or self.states) and (
            stay := longest_stay(series[: 4 * FEW_COLUMNS], runs, rate, lag)
        ):
            return (
                f"The chain spends {stay:,} steps on end in one tail, longer than this gap allows. "
                f"{_HEAVY_TAIL} {_longer(self._steps, 1 / stay)}"
            )
        return _too_few(self._steps, int((runs.moved & runs.joined).sum()), self.found, 0)

    def _hidden_memory(self) -> str:
        """A correction that is lost in the interval is made, but is not worth a flag."""
        found = self.found
        change = found.own.gap(found.lag) - found.source.gap(found.lag)
        return (change > max(0.1 * found.value, (found.high - found.value) / 2)) * (
            f"More correlation is left at lag {found.source.lag:,} than lag {found.lag} explains: "
            "the columns are not the whole state, or the basis misses the slow function. The "
            "value is corrected for that but may still be high; add any columns that you left out."
        )


@dataclass(frozen=True)
class _Names:
    """A state of each group, looked up only when a sentence needs it."""

    runs: Runs
    groups: Any

    def __getitem__(self, group: int) -> Any:
        return self.runs.state(int(np.argmax(self.groups == group)))


def _too_few(steps: float, moves: float, found: GapFit, needed: float) -> str:
    if steps * found.value < needed or steps * found.low < 1:
        longer = _longer(steps, found.value)
        return f"{steps:,.0f} transitions are too few to tell this gap from 0. {longer}"
    if moves < _FEW_MOVES:
        return f"The chain moved only {moves:g} times. {_longer(steps, 4 * moves / steps)}"
    return ""


def _longer(steps: float, gap: float) -> str:
    """Twice what resolves the gap, since a short run overstates it."""
    times = max(2, math.ceil(2 * RESOLVED / max(steps * gap, 1)))
    return f"Run at least {times:,} times longer, about {float(f'{times * steps:.2g}'):,.0f} steps."


def _one_way(counts: csr_array, names: Any, longer: str) -> dict[str, str]:
    """The flag for moves that have no way back, if there are any."""
    component, moves = connected_components(counts, connection="strong")[1], counts.tocoo()
    one_way = moves.data * (component[moves.row] != component[moves.col])
    if not one_way.any():
        return {}
    entered = names[moves.col[one_way.argmax()]]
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
