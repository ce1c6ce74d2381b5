"""What can be wrong with a run, and what to do about it. A check gives its sentence, or ""."""

import math

import numpy as np
from scipy.sparse.csgraph import connected_components

from markovshift._checks import Floats, Ints
from markovshift._compiled import kernel
from markovshift.diagnostics.batches import Batches
from markovshift.diagnostics.correlations import GapFit
from markovshift.diagnostics.runs import Runs
from markovshift.diagnostics.states import StateBasis
from markovshift.gap import Gap

RESOLVED = 50  # the least n·γ at which an estimate and its interval hold
_RANK_BIAS = 15  # about what n·γ gains from a short run's mean and rough ranks
_FEW_MOVES = 12  # what a two-state chain makes at that n·γ
_REPEATED = 5  # one-way moves that show transient states, rather than too short a run
_TAILS = np.outer([-1, 1], [1.3, 1.9, 2.3, 2.75]).ravel()  # normal scores: 10% to 0.3% each side
_UNLIKELY_STAY = 1e-3
NEVER_MOVES = (
    "No run ever moves, which says nothing of how the chain mixes. Check that the state is "
    "updated and saved, and for a sampler that its proposals are ever accepted."
)


def diagnose(
    runs: Runs, found: GapFit, series: Floats, slow: list[Floats], states: StateBasis | None
) -> Gap:
    """The estimate with its flags. Any that makes it unreliable takes the interval down to 0."""
    checks = _Checks(runs, found, series, slow, states)
    advice = {
        "stuck": _stuck(runs),
        "runs-disagree": checks.runs_disagree(),
        "transient-states": checks.transient_states(),
        "periodic": checks.periodic(slow[0]),
    }
    if not (advice["transient-states"] or advice["periodic"] or advice["stuck"] == NEVER_MOVES):
        advice["too-short"] = checks.too_short(explained=any(advice.values()))
    low, high = found.low, found.high
    if any(advice.values()):
        low, high = 0.0, max(high, min(1 / found.lag, _FEW_MOVES / checks.steps))
    advice["hidden-memory"] = checks.hidden_memory()
    advice = {flag: sentence for flag, sentence in advice.items() if sentence}
    return Gap(checks.value, low, high, found.lag, "estimated", advice)


class _Checks:
    """The facts that several flags rest on."""

    def __init__(
        self,
        runs: Runs,
        found: GapFit,
        series: Floats,
        slow: list[Floats],
        states: StateBasis | None,
    ) -> None:
        self.runs, self.found, self.series, self.states = runs, found, series, states
        self.batches = batches = Batches(runs, series, slow, found.value)
        self.steps = int(runs.joined.sum())
        needed = RESOLVED + (0 if states else _RANK_BIAS)
        # Memory that lasts to the longest lags that the run allows was never seen to end.
        lasts = self.steps < max(60 * found.source.lag, 42 * found.reach)
        self.unresolved = lasts or self.steps * found.value < needed
        self.drifts = batches.drift(self._inflation(found.low)) or batches.excursion()
        self.value = min(found.value, batches.largest_gap()) if self.drifts else found.value
        self.entered, self.one_way_moves = _one_way(runs, states)

    def runs_disagree(self) -> str:
        inflation = 1.0 if self.unresolved else self._inflation(self.found.uncorrected)
        return self.batches.runs_differ(inflation) * (
            "The runs differ from one another more than their own parts do, so they have not "
            "reached one law. Look for separate modes, discard a longer start, or run longer."
        )

    def transient_states(self) -> str:
        return (self.one_way_moves >= _REPEATED) * (
            f"The runs never come back once they have entered state {self.entered!r}, so the value "
            "describes no stationary chain. Discard the start, or take the absolute spectral gap "
            "of FiniteChain.fit for the speed of absorption."
        )

    def periodic(self, slow: Floats) -> str:
        """A function that is slow because it drifts has batch means far from 0; a cycle has not."""
        source = self.found.source
        if not self.unresolved or self.one_way_moves or source.cautious <= 4 * source.error:
            return ""
        turns = np.count_nonzero(np.diff(slow > 0) & self.runs.joined)
        in_batches = self.batches.squares[0] / len(slow)
        in_twos = np.mean((slow[1:] + slow[:-1])[self.runs.joined] ** 2) / 4  # for tiny batches
        return bool(turns >= 5 and min(in_batches, in_twos) < 0.15 * source.value) * (
            "The slowest function cycles, and the run shows no sign of forgetting its phase. "
            "Remove the cycle, keep one step per period, or let the chain sometimes stay put."
        )

    def too_short(self, *, explained: bool) -> str:
        """``explained`` says that another flag already accounts for any drift."""
        moves = int((self.runs.moved & self.runs.joined).sum())
        # Memory that outlasts the gap's own decay says more about the length that is needed.
        longer = self._longer(min(self.value, 1 / self.found.reach))
        if (self.unresolved or self.drifts) and (counter := _counter(self.runs)) is not None:
            return (
                f"Column {counter!r} never turns back, so no length of run would show it mixing. "
                "Leave it out if it counts or times the steps; otherwise use its increments."
            )
        if self.one_way_moves:
            return f"The chain enters state {self.entered!r} and is never seen to go back. {longer}"
        if self.drifts and not explained:
            return (
                "Some stretches differ from the rest more than the correlations explain: a start "
                "far from equilibrium, a trend, or a region entered only once. Discard any such "
                f"start. {longer}"
            )
        if self.unresolved or self.steps * self.found.low < 1:
            return f"{self.steps:,} transitions are too few to tell this gap from 0. {longer}"
        if not (explained or self.states) and (stay := self._long_stay()):
            return (
                f"The chain spends {stay:,} steps on end in one tail, longer than this gap allows. "
                "A sampler on a heavy-tailed law does so, and its gap may be 0: transform the "
                f"variable, or propose longer jumps. {self._longer(1 / stay)}"
            )
        if moves < _FEW_MOVES:
            return f"The chain moved only {moves} times. {self._longer(4 * moves / self.steps)}"
        if self.states and self.states.rare_share > 0.25:
            return (
                f"{self.states.rare_share:.0%} of the steps are in states seen too seldom to tell "
                f"where they lead. {self._longer(2.5 / (self.runs.codes.max() + 1))}"
            )
        brief = self.batches.lengths.mean() * self.value < RESOLVED / 2
        if brief and self.batches.runs_trend():
            return (
                "The runs end before they have forgotten how they started. Make each at least "
                f"{math.ceil(RESOLVED / self.value):,} steps long, and discard the start."
            )
        return ""

    def hidden_memory(self) -> str:
        """A correction that is lost in the interval is made, but is not worth a flag."""
        found = self.found
        change = found.uncorrected - found.value
        return (change > max(0.1 * found.value, (found.high - found.value) / 2)) * (
            f"More correlation is left at lag {found.source.lag:,} than lag {found.lag} explains: "
            "the columns are not the whole state, or the basis misses the slow function. The "
            "value is corrected for that but may still be high; add any columns that you left out."
        )

    def _long_stay(self) -> int:
        """The longest stay in a tail that the gap rules out, or 0.

        A chain in a set of mass p is still there k steps on with a chance of at most
        s_k + (1 − s_k)p, in the long run. That holds for sets too rare for any basis.
        """
        lag, n = self.found.lag, len(self.runs)
        forgetting = 1 - math.sqrt(max(0.0, 1 - lag * self.value))
        counts, stays = _tail_stays(self.series, self.runs.joined, _TAILS)
        leaving = forgetting * (1 - counts / n)
        expected = np.maximum(counts * leaving / lag, 1) * (1 - leaving) ** (stays // lag - 1).clip(
            0
        )
        return int(stays[expected < _UNLIKELY_STAY / len(self.series)].max(initial=0))

    def _inflation(self, gap: float) -> float:
        return Gap(gap, gap, gap, self.found.lag, "estimated").variance_inflation

    def _longer(self, gap: float) -> str:
        """Twice what resolves the gap, since a short run overstates it."""
        times = max(2, math.ceil(2 * RESOLVED / max(self.steps * gap, 1)))
        steps = float(f"{times * self.steps:.2g}")
        return f"Run at least {times:,} times longer, about {steps:,.0f} steps."


@kernel
def _tail_stays(series: Floats, joined: Floats, levels: Floats) -> tuple[Ints, Ints]:
    """For each series and level, the rows that lie further out, and the most of them in a row."""
    counts = np.zeros((len(series), len(levels)), np.int64)
    longest = np.zeros_like(counts)
    for i in range(len(series)):
        for j, level in enumerate(levels):
            count = stay = most = 0
            for t, score in enumerate(series[i]):
                beyond = score * level > level * level
                stay = beyond * (stay * joined[t - 1] + 1)
                count, most = count + beyond, max(most, stay)
            counts[i, j], longest[i, j] = count, most
    return counts, longest


def _counter(runs: Runs) -> str | None:
    """A column of numbers that moves often, and within each run only one way."""
    for name, labels, column in zip(runs.names, runs.labels, runs.values.T, strict=True):
        now, later = column[:-1][runs.joined], column[1:][runs.joined]
        fewer, more = sorted([np.count_nonzero(later > now), np.count_nonzero(later < now)])
        if labels is None and fewer == 0 and more >= 4 * _FEW_MOVES:
            return name
    return None


def _one_way(runs: Runs, states: StateBasis | None) -> tuple[object, int]:
    """A state entered with no way back, and the number of all such moves."""
    if states is None:
        return None, 0
    component = connected_components(states.moves, connection="strong")[1]
    moves = states.moves.tocoo()
    counts = moves.data * (component[moves.row] != component[moves.col])
    if not counts.any():
        return None, 0
    entered = moves.col[counts.argmax()]
    return runs.state(int(np.argmax(states.codes == entered))), int(counts.sum())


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
