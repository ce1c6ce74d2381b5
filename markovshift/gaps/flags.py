"""What can be wrong with a run, and what to do about it.

The checks rest on means over batches of rows. A gap γ allows the mean of m steps, of any function,
a variance of at most 4/(γm) times the function's own. Batches or runs that differ by more than
that contradict the estimate, however it was reached.
"""

import math
from functools import cached_property

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import chdtri, fdtri, stdtrit

from markovshift._checks import Floats
from markovshift.gaps.basis import standardised
from markovshift.gaps.blocks import BLOCKS
from markovshift.gaps.correlations import Estimate
from markovshift.gaps.result import Gap
from markovshift.gaps.states import StateBasis
from markovshift.gaps.trajectories import Runs

RESOLVED = 50  # the least n·γ at which an estimate and its interval hold
_FALSE_ALARM = 1e-3  # of each check, over all the functions that it watches
_FEW_MOVES = 12
NEVER_MOVES = (
    "No run ever moves, which says nothing of how the chain mixes. Check that the state is "
    "updated and saved, and for a sampler that its proposals are ever accepted."
)


class Batches:
    """Means of the slow function, of each series and of its square, over parts of each run."""

    def __init__(self, runs: Runs, series: Floats, slow: Floats) -> None:
        run_edges = runs.run_edges
        self.lengths = np.diff(run_edges)
        parts = max(4, -(-BLOCKS // len(self.lengths)))
        cuts = run_edges[:-1, None] + self.lengths[:, None] * np.arange(parts) // parts
        start = np.unique(cuts)
        self.sizes = np.diff(start, append=len(runs))
        self.first = np.searchsorted(start, run_edges[:-1])
        sums = [np.add.reduceat(slow, start)]
        for values in series:
            sums += [np.add.reduceat(v, start) for v in (values, standardised(values * values))]
        self.means = np.array(sums) / self.sizes
        self.chance = _FALSE_ALARM / len(sums)

    @cached_property
    def squares(self) -> Floats:
        """The sum of squares between the batches, for each function."""
        return self.means**2 @ self.sizes

    def inflation(self) -> float:
        """The largest variance inflation that the batches show."""
        return float(self.squares.max()) / max(1, len(self.sizes) - 1)

    def exceeds(self, squares: Floats, groups: int, inflation: float) -> Floats:
        """Where groups of rows differ by more than that variance inflation allows."""
        freedom = max(1, groups - 1)
        return squares > inflation * max(chdtri(freedom, self.chance), 2 * freedom)

    def runs_differ(self, inflation: float) -> bool:
        """An analysis of variance, for what the runs' own slowness does not explain."""
        runs, spare = len(self.lengths), len(self.sizes) - len(self.lengths)
        if runs < 2 or spare < 4:
            return False
        totals = np.add.reduceat(self.means * self.sizes, self.first, axis=1)
        between = (totals**2 / self.lengths).sum(axis=1)
        within = (self.squares - between) / spare
        critical = max(2.0, fdtri(runs - 1, spare, 1 - self.chance))
        significant = between / (runs - 1) > critical * within
        return bool((significant & self.exceeds(between, runs, inflation)).any())

    def runs_trend(self) -> bool:
        """Whether the runs end elsewhere than they start, all in the same direction."""
        runs = len(self.lengths)
        if runs < 4:
            return False
        last = np.append(self.first[1:], len(self.sizes)) - 1
        change = self.means[:, last] - self.means[:, self.first]
        noise = stdtrit(runs - 1, 1 - self.chance / 2) * change.std(axis=1, ddof=1) / runs**0.5
        return bool((np.abs(change.mean(axis=1)) > np.maximum(noise, 0.25)).any())


def diagnose(
    runs: Runs, found: Estimate, series: Floats, slow: Floats, states: StateBasis | None
) -> Gap:
    """The estimate with its flags. Any that make it unreliable take the interval down to 0."""
    batches, steps = Batches(runs, series, slow), int(runs.joined.sum())
    unresolved = steps * found.value < RESOLVED or steps * found.low < RESOLVED / 10
    drifts = batches.exceeds(
        batches.squares, len(batches.sizes), _inflation(found.low, found)
    ).any()
    value = min(found.value, 4 / batches.inflation()) if drifts else found.value
    one_way, one_way_moves = _one_way(runs, states)
    advice = {"stuck": _stuck(runs)}
    if batches.runs_differ(0.0 if unresolved else _inflation(found.uncorrected, found)):
        advice["runs-disagree"] = (
            "The runs differ from one another more than their own parts do, so they have not "
            "reached one law. Look for separate modes, discard a longer start, or run longer."
        )
    if one_way_moves >= 5:
        advice["transient-states"] = (
            f"The runs never come back once they have entered state {one_way!r}, so the value "
            "describes no stationary chain. Discard the start, or see FiniteChain.fit's "
            "absolute_spectral_gap for the speed of absorption."
        )
    elif unresolved and _oscillates(batches, slow, found):
        advice["periodic"] = (
            "The slowest function cycles, and the run shows no sign of forgetting its phase. "
            "Remove the cycle, keep one step per period, or let the chain sometimes stay put."
        )
    elif one_way_moves:
        advice["too-short"] = (
            f"The chain enters state {one_way!r} and is never seen to go back. "
            f"{_run_longer(steps, value)}"
        )
    else:
        advice["too-short"] = _too_short(runs, batches, states, value, unresolved, drifts)
    advice = {flag: sentence for flag, sentence in advice.items() if sentence}
    low, high = found.low, found.high
    if advice:
        low, high = 0.0, max(high, min(1 / found.lag, _FEW_MOVES / steps))
    if found.hidden_memory:
        advice["hidden-memory"] = (
            f"More correlation is left at lag {found.source.lag:,} than lag {found.lag} explains: "
            "the columns are not the whole state, or the basis misses the slow function. The "
            "value is corrected for that but may still be high; add any columns that you left out."
        )
    return Gap(value, low, high, found.lag, "estimated", advice)


def _inflation(gap: float, found: Estimate) -> float:
    return Gap(gap, gap, gap, found.lag, "estimated").variance_inflation


def _run_longer(steps: int, gap: float) -> str:
    """Twice what resolves the gap, since a short run overstates it."""
    times = max(2, math.ceil(2 * RESOLVED / max(steps * gap, 1)))
    return f"Run at least {times:,} times longer, about {float(f'{times * steps:.2g}'):,.0f} steps."


def _too_short(
    runs: Runs,
    batches: Batches,
    states: StateBasis | None,
    gap: float,
    unresolved: bool,
    drifts: bool,
) -> str:
    steps, moves = int(runs.joined.sum()), int((runs.moved & runs.joined).sum())
    longer = _run_longer(steps, gap)
    if drifts:
        return (
            "Some stretches differ from the rest more than the correlations explain: a start far "
            f"from equilibrium, a trend, or a region entered only once. Discard the start. {longer}"
        )
    if unresolved:
        return f"{steps:,} transitions are too few to tell this gap from 0. {longer}"
    if moves < _FEW_MOVES:
        return f"The chain moved only {moves} times. {_run_longer(steps, 4 * moves / steps)}"
    if states and states.rare_share > 0.25:
        return (
            f"{states.rare_share:.0%} of the steps are in states seen too seldom to tell where "
            f"they lead. {_run_longer(steps, 2.5 / (runs.codes.max() + 1))}"
        )
    if batches.lengths.mean() * gap < RESOLVED / 2 and batches.runs_trend():
        return (
            "The runs end before they have forgotten how they started. Make each at least "
            f"{math.ceil(RESOLVED / gap):,} steps long, and discard the start."
        )
    return ""


def _oscillates(batches: Batches, slow: Floats, found: Estimate) -> bool:
    """A function that is slow because it drifts has batch means far from 0; a cycle has not."""
    turns = np.count_nonzero(np.diff(slow > 0))
    share = batches.squares[0] / len(slow)
    if batches.sizes.max() < 4:  # batches too short to average a cycle out
        share = np.mean((slow[1:] + slow[:-1]) ** 2) / 4
    lasting = found.source.value
    return bool(turns >= 5 and lasting > 4 * found.source.error and share < 0.15 * lasting)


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
