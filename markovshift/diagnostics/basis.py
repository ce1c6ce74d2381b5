"""The functions of the state among which the slow one is sought, simplest first.

Numbers enter by their normal scores, Φ⁻¹ of the rank, so that units and tails do not matter. The
bases are the best single function; the slowest columns; their squares and products, and a cube;
ramps along them, which span the piecewise-linear functions; directions spread over many columns;
and cells that are finer than any of these. Labels get the indicators of their states.
"""

from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components
from scipy.special import ndtr, ndtri

from markovshift._checks import Floats, Ints
from markovshift.diagnostics.canonical import (
    FOLDS,
    Basis,
    Blocks,
    Cells,
    Combinations,
    Pairs,
    Singles,
)
from markovshift.diagnostics.runs import Runs

FEW_VISITS = 20  # a rate found from fewer has an error above a fifth
MOST_LEVELS = 32  # indicators for a column of labels that stands beside other columns
FEW_COLUMNS = 32  # are combined at every lag; more only where that has paid at lag 1
MOST_COLUMNS = 512  # are combined by least squares, whose time grows as their square
_QUADRATIC_COLUMNS = 5
_RAMPS = {1: 13, 2: 9, 3: 8}  # per column, by the number of columns that get them
_BARRIER = 5  # how much less often than is usual the level between two modes is crossed
_SELDOM = 3  # visits. Two states seen less often can be perfectly correlated by chance
_SOLVED_COLUMNS = 128  # beyond so many, its directions are noisier than an iteration's
_BATCHES = 8, 64  # steps that are averaged in the search for a spread direction
_DIRECTIONS, _ITERATIONS = 4, 12  # for each of those
_COARSE_BITS, _FINEST_BITS = 5, 13  # 32 cells keep 99.7% of a wave's variance
_ROWS_PER_CELL = 16


class Scores(NamedTuple):
    """Series of shape (q, n), slowest first, and the user's column that each comes from."""

    values: Floats
    column: Ints


def normal_scores(values: Floats, offset: float = 0.5) -> Floats:
    """Φ⁻¹ of (rank − offset)/(n + 1 − 2·offset) along the last axis, ties at their mean rank."""
    n = values.shape[-1]
    untied = cache(lambda: ndtri((np.arange(1, n + 1) - offset) / (n + 1 - 2 * offset)))
    scores = np.empty(values.shape)
    # Sorting once, unstably, takes a third of the time of scipy.stats.rankdata.
    for series, out in zip(values.reshape(-1, n), scores.reshape(-1, n), strict=True):
        series = np.ascontiguousarray(series)
        order = np.argsort(series)
        ordered = series[order]
        distinct = ordered[1:] != ordered[:-1]
        if distinct.all():
            out[order] = untied()
        else:
            edges = np.flatnonzero(np.concatenate([[True], distinct, [True]]))
            shares = ((edges[:-1] + edges[1:] + 1) / 2 - offset) / (n + 1 - 2 * offset)
            out[order] = np.repeat(ndtri(shares), np.diff(edges))
    return scores


def standardised(values: Floats) -> Floats:
    """With mean 0 and variance 1 along the last axis, or 0 where it is constant."""
    centred = values - values.mean(axis=-1, keepdims=True)
    spread = np.sqrt(np.vecdot(centred, centred) / values.shape[-1])[..., None]
    centred /= np.where(spread > 0, spread, 1)
    return centred


def indicators(codes: Floats) -> Floats:
    """Of a column's commonest labels."""
    counts = np.bincount(codes.astype(np.int64))
    commonest = np.argsort(-counts, kind="stable")[:MOST_LEVELS]
    return 1.0 * (codes == commonest[: max(1, (counts[commonest] >= FEW_VISITS).sum()), None])


def column_scores(runs: Runs) -> Scores:
    """Normal scores of the numbers and indicators of the labels, without constant columns."""
    varying = np.flatnonzero((runs.values != runs.values[0]).any(axis=0))
    numbers = [j for j in varying if runs.labels[j] is None]
    made = {j: standardised(indicators(runs.values[:, j])) for j in varying if runs.labels[j]}
    values = normal_scores(runs.values.T[numbers])
    values = np.concatenate([values, *made.values()]) if made else values
    column = np.array(numbers + [j for j, rows in made.items() for _ in rows])
    if len(column) == 1:
        return Scores(values, column)
    slowest = np.argsort([-max(_persistence(v), _persistence(v * v)) for v in values], stable=True)
    return Scores(values[slowest], column[slowest])


def _persistence(values: Floats) -> float:
    """The size of the autocorrelation at lag 1."""
    centred = values - values.mean()
    return abs(centred[1:] @ centred[:-1]) / (centred @ centred + 1e-300)


def smooth_bases(scores: Scores, runs: Runs, *, rich: bool = True) -> list[Combinations]:
    """Functions of the slowest columns. Unless ``rich``, only those columns and their squares."""
    series, column = scores
    count = min(len(series), FEW_COLUMNS, max(_QUADRATIC_COLUMNS, len(runs) // 8))
    few = range(min(count, _QUADRATIC_COLUMNS))
    factors = [(i, i) for i in few] + [(i, j) for i in few for j in range(i) if rich]
    # With few moves, ramps would single out the longest stays and take them for modes.
    ramped = [i for i in range(count) if rich and runs.labels[column[i]] is None][: len(_RAMPS)]
    ramped *= bool(np.count_nonzero(runs.moved) >= 10 * FEW_VISITS)
    knots = {i: _knots(series[i], runs, _RAMPS[len(ramped)]) for i in ramped}
    ramps = [(i, low, high) for i in ramped for low, high in pairwise(knots[i])]
    cubed = ramped[:1]  # a sampler's slowest function grows faster in the tails than the score does
    sources = [(i, i) for i in range(count)] + factors + [(i, i) for i in cubed]
    quadratic = 1 + len(sources)
    sources += [(i, i) for i, _, _ in ramps]

    # Rounding changes each function a little, which costs nothing but the memory that it saves.
    precision = np.float32 if len(sources) * len(runs) > 2**22 else np.float64
    values: Any = np.empty((1 + len(sources), len(runs)), precision)
    values[0], values[1 : 1 + count] = 1, series[:count]
    for out, (i, j) in zip(values[1 + count :], factors, strict=False):
        np.multiply(series[i], series[j], out=out)
    for i in cubed:
        values[quadratic - 1] = series[i] * series[i] * series[i]
    for out, (i, low, high) in zip(values[quadratic:], ramps, strict=True):
        np.subtract(series[i], low, out=out)
        np.clip(out, 0, high - low, out=out)
        out /= high - low
    made_from = column[np.array(sources)]
    sizes = (1 + count,) * (count > 1) + (quadratic,) * rich
    nested = Combinations(values, made_from, sizes + (len(values),) * bool(ramps), len(sizes))
    singles = Singles(values[: 1 + count + len(few)], made_from, (2,), 1, nested if rich else None)
    if len(series) > count:
        rest = slice(count, MOST_COLUMNS)
        made = np.concatenate([made_from[: count + len(few)], np.column_stack([column[rest]] * 2)])
        singles = Singles(np.concatenate([singles.values, series[rest]]), made, (2,), 1)
    return [singles, nested] if sizes else [singles]


def _knots(scores: Floats, runs: Runs, ramps: int) -> Floats:
    """Knots that crowd where the chain seldom crosses, since a slow function is steep there."""
    cells = int(np.clip(len(scores) // 2, 2, 2**15))
    cell = _cells(scores, cells)
    now, later = cell[:-1][runs.joined], cell[1:][runs.joined]
    starts, ends = (np.bincount(f(now, later), minlength=cells) for f in (np.minimum, np.maximum))
    shares = np.arange(1, cells) / cells
    steepness = shares * (1 - shares) / (np.cumsum(starts - ends)[:-1] + 1)
    steepness[: cell.min()] = steepness[cell.max() :] = 0  # beyond a value that is often repeated
    rise, wanted = np.cumsum(steepness), (np.arange(ramps + 1) + 0.5) / (ramps + 1)
    knots = ndtri(shares[np.searchsorted(rise, wanted * rise[-1])])
    if steepness.max() > _BARRIER * steepness.mean():  # two modes: a step fits between them
        barrier = ndtri(shares[steepness.argmax()])
        knots = np.append(knots, [barrier - 1e-10, barrier])
    return np.unique(knots)


def _cells(scores: Floats, count: int) -> Ints:
    """Each row's place among so many cells of equal mass."""
    return np.minimum((ndtr(scores) * count).astype(np.int64), count - 1)


def linear_bases(scores: Scores, runs: Runs) -> list[Combinations]:
    """All the columns that the rows can support: as scores, and raw if some nearly coincide.

    Ranks would blur the difference between two such columns.
    """
    most = min(MOST_COLUMNS, len(runs) // 8)
    series, column = scores.values[:most], scores.column[:most]
    versions = [(series, column)] * (len(series) > FEW_COLUMNS)
    numbers = np.array([j for j in column if runs.labels[j] is None])
    if len(numbers) >= 2 and np.isfinite(runs.values).all():
        spread = np.linalg.eigvalsh(series @ series.T / len(runs))
        if ((spread > 1e-12) & (spread < 0.02)).any():
            raw = runs.values.T[numbers]
            versions.append((standardised(raw / np.abs(raw).max(axis=1, keepdims=True)), numbers))
    return [
        Combinations(np.vstack([np.ones(len(runs)), rows]), np.c_[made, made], (1 + len(made),))
        for rows, made in versions
    ]


@dataclass(frozen=True, eq=False)
class Spread(Combinations):
    """A few directions across all the columns, with a version of them for each fit.

    Each fold is scored on directions that were found without it. ``directions`` are those of the
    fit on all rows, and ``sources`` the columns of their entries.
    """

    versions: list[Combinations] = field(kw_only=True)
    directions: Floats = field(kw_only=True)

    def moments(self, pairs: Pairs, size: int) -> Floats:
        return np.concatenate([version.moments(pairs, size) for version in self.versions])

    def contributions(self, weights: Floats, runs: Runs) -> Floats:
        entries = weights[1:] @ self.directions[: len(weights) - 1]
        return np.bincount(self.sources, entries**2, len(runs.names)).astype(np.float64)


def spread_basis(scores: Scores, blocks: Blocks) -> Spread:
    """The directions in which one batch of steps most resembles the next, and the slowest one.

    Averaging over a batch removes what is fast, so a slow function shows however thinly it is
    spread. Both searches are iterative, and their time is linear in the columns.
    """
    series = scores.values.astype(np.float32)
    series -= series.mean(axis=1, keepdims=True)
    (count, n), fit_of_row, found = series.shape, blocks.fit_of_row, []
    fits = np.arange(FOLDS + 1)[:, None, None]
    batches = [steps for steps in _BATCHES if n >= FEW_VISITS * steps]
    # Where least squares can take all the columns, it finds what single steps show.
    wide = count > min(_SOLVED_COLUMNS, n // 8) or not batches
    for steps in [1] * wide + batches:
        whole = series[:, : n - n % steps].reshape(count, -1, steps)
        means = series if steps == 1 else whole @ np.ones(steps, np.float32)
        kept = (fit_of_row[: n - steps + 1 : steps] != fits) & (
            fit_of_row[steps - 1 :: steps] != fits
        )
        directions = np.random.default_rng(0).normal(size=(FOLDS + 1, _DIRECTIONS, count))
        for _ in range(_ITERATIONS):
            beside = _neighbours(_times(directions, means) * kept) * kept
            directions = np.linalg.qr(_times(beside, means.T).mT)[0].mT
        found.append(directions)
    directions = np.concatenate(found, axis=1)
    sizes: tuple[int, ...] = (1 + directions.shape[1],)
    if wide:
        slowest = _slowest(directions, series, fit_of_row != fits)
        directions, sizes = np.concatenate([directions, slowest], axis=1), (*sizes, sizes[0] + 1)
    versions = [
        Combinations(np.vstack([np.ones(n, np.float32), rows]), scores.column, sizes)
        for rows in _times(directions, series)
    ]
    return Spread(
        versions[0].values, scores.column, sizes, 1, versions=versions, directions=directions[0]
    )


def _slowest(directions: Floats, series: Any, kept: Any) -> Floats:
    """For each fit, the combination with the largest autocorrelation, by LOBPCG from these."""
    along = (_times(directions, series) * kept).astype(np.float64)
    for _ in range(2 * _ITERATIONS):
        own = along @ along.mT
        whiten = np.linalg.inv(
            np.linalg.cholesky(own + (1e-6 * own + 1e-20) * np.eye(own.shape[1]))
        )
        values, vectors = np.linalg.eigh(whiten @ along @ _neighbours(along).mT @ whiten.mT)
        best = vectors[:, None, :, -1] @ whiten
        mix = np.concatenate([best, best * (np.arange(own.shape[1]) > 0)], axis=1)  # and its step
        directions, along = mix @ directions, mix @ along
        residual = (_neighbours(along[:, :1]) - values[:, -1:, None] * along[:, :1]) * kept
        gradient = _times(residual, series.T)
        directions = np.concatenate([directions, gradient], axis=1)
        along = np.concatenate([along, _times(gradient, series) * kept], axis=1)
    return directions[:, :1] * len(series.T) ** 0.5


def _times(stack: Floats, matrix: Any) -> Floats:
    """A stack of rows times a matrix, in one pass over it and in its precision."""
    rows = stack.reshape(-1, stack.shape[-1]).astype(matrix.dtype, copy=False)
    return (rows @ matrix).reshape(*stack.shape[:-1], -1)


def _neighbours(along: Floats) -> Floats:
    """The sum of the values one step before and one after."""
    beside = np.zeros_like(along)
    beside[..., 1:] = along[..., :-1]
    beside[..., :-1] += along[..., 1:]
    return beside


def finer_bases(scores: Scores, blocks: Blocks, smooth: dict[int, float]) -> list[Basis]:
    """Ever finer cells at one end of a pair, if they beat the ``smooth`` correlation at some lag.

    A chain that stretches its state carries a fine function into a coarse one, and one that shrinks
    it does the reverse. The cells are those of one column, or of the two or three slowest together.
    """
    runs = blocks.runs
    finest = min(_FINEST_BITS, (int(runs.moved.sum()) // _ROWS_PER_CELL).bit_length() - 1)
    numeric = [i for i, j in enumerate(scores.column[:FEW_COLUMNS]) if runs.labels[j] is None]
    grids = [[i] for i in numeric] + [numeric[:size] for size in (2, 3) if size <= len(numeric)]
    rows = min(len(runs), _ROWS_PER_CELL << finest + 1)
    repeats = len(runs) / max(1, runs.moved.sum())
    piece = np.cumsum(np.append(0, ~runs.joined[: rows - 1]))
    best, chosen = 0.0, None
    cells = {i: _cells(scores.values[i, :rows], 1 << max(finest, 0)) for i in numeric}
    for grid in grids:
        coarse = _COARSE_BITS + (len(grid) > 1)
        ladder = range(finest, coarse, -2)[::-1]
        if not ladder:
            continue
        codes = _interleaved([cells[i] for i in grid], finest)
        for lag, correlation in smooth.items():
            within = piece[lag:] == piece[:-lag]
            ends = codes[:-lag][within], codes[lag:][within]
            for side in (0, 1):
                keys = (ends[side] << coarse) + (ends[1 - side] >> finest - coarse)
                table: Any = np.bincount(keys, minlength=1 << finest + coarse)
                table = table.astype(np.float32).reshape(1 << finest, -1)
                for _ in ladder:
                    if (gain := _explained(table, repeats) - correlation**2) > best:
                        best, chosen = gain, (grid, side, ladder, coarse)
                    table = table[0::4] + table[1::4] + table[2::4] + table[3::4]
    if chosen is None:
        return []
    grid, side, ladder, coarse = chosen
    codes = _interleaved(list(_cells(scores.values[grid], 1 << finest)), finest)
    columns = tuple(scores.column[grid].tolist())
    rungs = [(codes >> finest - bits, codes >> finest - coarse) for bits in ladder]
    return [Cells(ends[side], ends[1 - side], columns, arbitrary=True) for ends in rungs]


def _interleaved(series: list[Ints], bits: int) -> Ints:
    """Cells numbered so that dropping the last bits merges neighbours, series by series."""
    if (count := len(series)) == 1:
        return series[0]
    codes = np.zeros_like(series[0])
    for turn, own in enumerate(series):
        places = np.arange(bits - 1 - turn, -1, -count)[::-1]
        cells = np.arange(1 << len(places))[:, None]
        spaced = ((cells >> np.arange(len(places)) & 1) << places).sum(axis=1)
        codes += spaced[own >> bits - len(places)]
    return codes


def _explained(table: Floats, repeats: float) -> float:
    """A table's squared canonical correlation, less what noise can add at the edge of its law."""
    rows = table @ np.ones(table.shape[1], table.dtype)
    columns = np.ones(len(table), table.dtype) @ table
    total, roots = max(1.0, float(rows.sum())), np.sqrt(np.maximum(columns, 16))
    products = table.T @ (table / np.maximum(rows, 4)[:, None])  # rare cells count less
    square = np.linalg.eigvalsh(products / roots / roots[:, None])[-2]
    noise = (np.sqrt(table.shape).sum() + 2) ** 2 * repeats / total
    return float(1 - (1 - square) / (1 - noise)) if noise < 1 else 0.0


@dataclass(frozen=True, eq=False)
class States:
    """Each distinct row as a state.

    A state seen only a few times would lend the fit a function that is slow by chance, so it is
    merged into its commonest neighbour in time. That keeps it on the right side of any bottleneck.
    """

    runs: Runs

    @cached_property
    def visits(self) -> Ints:
        return np.bincount(self.runs.codes)

    @cached_property
    def moves(self) -> csr_array:
        codes, joined = self.runs.codes, self.runs.joined
        ends = codes[:-1][joined], codes[1:][joined]
        return coo_array((np.ones(len(ends[0])), ends), shape=(len(self.visits),) * 2).tocsr()

    @cached_property
    def groups(self) -> list[Ints]:
        """Each state's group: among well visited groups, and among nearly all the states."""
        enough = min(FEW_VISITS, len(self.runs) // 50)
        coarse, fine = (self._merged(least) for least in (enough, min(enough, _SELDOM)))
        return [coarse, fine] if fine.max() > coarse.max() else [coarse]

    @property
    def unknown_share(self) -> float:
        """The share of the rows whose state is too rare even for the finer groups."""
        return float(self.visits[self.visits < _SELDOM].sum() / len(self.runs))

    def bases(self, *, arbitrary: bool) -> list[Basis]:
        codes = [groups[self.runs.codes] for groups in self.groups]
        columns = tuple(range(len(self.runs.names)))
        return [Cells(rows, rows, columns, arbitrary, int(arbitrary)) for rows in codes]

    def between(self, groups: Ints) -> csr_array:
        """The counts of the moves between groups."""
        joiner = csr_array((np.ones(len(groups)), (np.arange(len(groups)), groups)))
        return csr_array(joiner.T @ self.moves @ joiner)

    def _merged(self, enough: int) -> Ints:
        groups = np.arange(len(self.visits))
        while True:
            visits = np.bincount(groups, self.visits)
            place = np.argsort(np.argsort(-visits, kind="stable"))
            rare = (visits < enough) & (place >= 2)
            if not rare.any():
                return groups
            moves = self.between(groups)
            links = coo_array(moves + moves.T)
            wanted = rare[links.row] & (links.row != links.col)
            state, neighbor = links.row[wanted], links.col[wanted]
            if not len(state):  # what is left are states that no run enters or leaves
                return groups
            order = np.lexsort((place[neighbor], -links.data[wanted], state))
            best = order[np.unique(state[order], return_index=True)[1]]
            joins = coo_array((np.ones(len(best)), (state[best], neighbor[best])), moves.shape)
            groups = connected_components(joins, directed=False)[1].astype(np.int64)[groups]


def invariant_weights(basis: Combinations, blocks: Blocks) -> Floats:
    """Weights w on the rows under which no function of the basis drifts: Σ w(X_t)·Δg(X_t) = 0.

    They are the density of the invariant law against the rows' own (Wu and others, 2017).
    """
    p = len(basis.values)
    total = basis.moments(blocks.pairs(1), p)[0].sum(axis=0)
    drift = (total[:p, p:] - total[:p, :p]).T
    drift[0] = total[0, :p]  # in place of 0 = 0: the weights have mean 1
    weights = np.linalg.lstsq(drift, total[0, 0] * np.eye(p)[0], rcond=1e-10)[0]
    return np.maximum(basis.evaluate(weights), 0)
