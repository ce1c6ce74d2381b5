"""The work of ``predict``, apart from its options so that ``--help`` need not import it."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from markovshift._checks import Floats, Ints, check_choice, check_number
from markovshift.cli.terminal import note, progress_bar, say
from markovshift.errors import Notice
from markovshift.regression.base import BallRegressor
from markovshift.regression.local_knn import LocalKNeighborsRegressor
from markovshift.regression.local_polynomial import LocalPolynomialRegressor
from markovshift.regression.nadaraya_watson import NadarayaWatsonRegressor
from markovshift.regression.screening import remote_responses
from markovshift.samples.scaling import source_spread
from markovshift.tables.columns import choose_columns, run_column, same_columns
from markovshift.tables.read import without_summary
from markovshift.tables.samples import CompleteRows, complete_sample
from markovshift.tables.table import Table, counted, listing, name_key
from markovshift.tables.write import write_table

_KINDS: dict[str, type[BallRegressor]] = {
    "local-polynomial": LocalPolynomialRegressor,
    "local-knn": LocalKNeighborsRegressor,
    "nadaraya-watson": NadarayaWatsonRegressor,
}
_TOLERANCE = 0.03  # within which an interval holds its level under a covariate shift
_BATCHES = 20  # of successive rows, whose coverages give the error of the whole


@dataclass(frozen=True)
class Method:
    """The options that say how to predict."""

    kind: str
    level: float
    scale: bool

    def __post_init__(self) -> None:
        check_choice("--estimator", self.kind, _KINDS)
        check_number("--level", self.level, 0, 1)

    @property
    def learns_metric(self) -> bool:
        return self.scale and _KINDS[self.kind] is LocalPolynomialRegressor


class Predictions(NamedTuple):
    added: pd.DataFrame
    covered: Floats  # for each row with a y, whether its interval holds it


def predict_table(
    known: Sequence[Table],
    new: Table,
    y: str,
    asked: Sequence[str],
    runs: str | None,
    method: Method,
) -> Predictions:
    """The columns to add to ``new``. ``known`` is the source, and then any labelled target."""
    source = known[0]
    response = source.column(y)
    divider = run_column(source, runs, [*asked, response])
    names = choose_columns(source, asked, states=False, runs=divider, response=response)
    if response in names:
        raise ValueError(f"{response!r} is the column to predict; leave it out of --columns")
    levels: dict[int, list[str]] = {j: [] for j, v in enumerate(names) if source.kind(v) == "label"}
    if levels and not method.learns_metric:
        raise ValueError(
            f"{source.name}: column {names[min(levels)]!r} holds text, and only the default "
            "estimator, without --no-scale, learns how far apart categories are"
        )
    samples = []
    for table in known:
        own = same_columns(source, [*names, response], table)
        own_runs = table.find(divider) if divider else None
        coded = _coded(table, own, levels)
        samples.append(complete_sample(coded, own, own_runs, "they are not used"))
    new, seen = without_summary(new), {j: len(labels) for j, labels in levels.items()}
    own = same_columns(source, names, new, absent=response)
    roles = {name: role for name, role in new.roles.items() if role != "weight"}
    coded = _coded(replace(new, roles=roles), own, levels)  # each row is predicted once
    queries = complete_sample(coded, own, None, "their predictions are left empty")
    for j, labels in levels.items():
        if unseen := labels[seen[j] :]:
            new.notice(f"column {own[j]!r} holds {listing(unseen, 5)}, which the fit never saw")
    observed = _observed(source, response, new)

    units = "each divided by the source's spread" if method.scale else "unscaled"
    units = "in a learnt metric" if method.learns_metric else units
    note(f"columns used: {listing(names)} ({units}) to predict {response}")
    with progress_bar("tuning"):
        added = _estimate(samples, queries.values, list(levels), method)
    covered = np.empty(0)
    if observed is not None:
        values = observed[queries.rows]
        added["error"] = added["prediction"] - values
        covered = ((added["low"] <= values) & (values <= added["high"]))[~np.isnan(values)]
    return Predictions(added.set_axis(new.cells.index[queries.rows]), np.array(covered, float))


def _coded(table: Table, names: Sequence[str], levels: dict[int, list[str]]) -> Table:
    """The table with each category as its number in ``levels``, to which new ones are added."""
    cells = table.cells.copy(deep=False)
    for j, known in levels.items():
        labels = table.labels(names[j])
        known += labels.categories.difference(pd.Index(known)).tolist()
        codes = labels.set_categories(known).codes
        cells[names[j]] = np.where(codes < 0, np.nan, codes)
    coded = replace(table, cells=cells).declare({names[j]: "variable" for j in levels})
    return coded if levels else table


def _observed(source: Table, response: str, new: Table) -> Floats | None:
    if source.header and new.header:
        name = new.find(response)
    else:
        same_layout = len(new.columns) == len(source.columns)
        name = new.columns[source.columns.index(response)] if same_layout else None
    return new.numbers(name) if name and new.kind(name) != "empty" else None


def _estimate(
    samples: Sequence[CompleteRows], queries: Floats, categories: list[int], method: Method
) -> pd.DataFrame:
    """Fit on the samples, whose last column is y."""
    # A weighted row comes repeated, and the fit would take its copies for one draw of the noise.
    starts = [np.flatnonzero(np.diff(sample.rows, prepend=-1)) for sample in samples]
    pairs = list(zip(samples, starts, strict=True))
    weights = np.concatenate([np.diff(first, append=len(s.rows)) for s, first in pairs])
    samples = [replace(s, values=s.values[first], rows=s.rows[first]) for s, first in pairs]
    rows = np.vstack([sample.values for sample in samples])
    X, y, in_source = rows[:, :-1], rows[:, -1], np.arange(len(rows)) < len(samples[0].values)
    # Each file's runs are distinct from every other file's.
    groups = np.concatenate([s.runs * len(samples) + file for file, s in enumerate(samples)])
    fit, spread = _KINDS[method.kind](), np.ones(X.shape[1])
    if not method.learns_metric:
        fit.set_params(metric="euclidean")
        spread = source_spread(X[in_source], queries) if method.scale else spread
    train, Q = (
        pd.DataFrame(points / spread).astype(dict.fromkeys(categories, str))
        for points in (X, queries)
    )
    domain = np.where(in_source, 1, -1)
    with warnings.catch_warnings(action="ignore", category=Notice):  # it counts rows, not lines
        runs = groups if groups.any() else None
        fit.fit(train, y, sample_weight=weights, sample_domain=domain, groups=runs)
    _name_wild_rows(samples, fit, y)
    prediction, count, radius, std, low, high = fit.report(Q, method.level)
    sizes = {"neighbors": pd.array(count, dtype="Int64"), "radius": radius}
    return pd.DataFrame({"prediction": prediction, **sizes, "std": std, "low": low, "high": high})


def _name_wild_rows(samples: Sequence[CompleteRows], fit: BallRegressor, y: Floats) -> None:
    remote = np.flatnonzero(remote_responses(y[:, None]))
    if isinstance(fit, LocalPolynomialRegressor):
        _name_rows(samples, fit.wild_rows_, "left out but allowed for in std")
        _name_rows(samples, np.setdiff1d(remote, fit.wild_rows_), "kept as possibly real")
    else:
        _name_rows(samples, remote, "left out of the tuning only")


def _name_rows(samples: Sequence[CompleteRows], wild: Ints, fate: str) -> None:
    for sample in samples:
        own = np.unique(sample.rows[wild[(wild >= 0) & (wild < len(sample.rows))]])
        wild = wild - len(sample.rows)
        if len(own):
            sample.table.notice(
                f"{sample.names[-1]} is far beyond all its other values in "
                f"{counted(len(own), 'row')}, {fate}: {listing([*map(sample.table.place, own)], 8)}"
            )


def write_predictions(new: Table, found: Predictions, level: float, output: Path | None) -> None:
    """Write the table as it was read, with the columns added, and say how large the errors are."""
    added, covered = found
    taken = set(map(name_key, new.columns))
    suffix, copy = "", 1
    while any(name + suffix in taken for name in added):
        copy += 1
        suffix = f"_{copy}"
    if suffix:
        new.notice(f"it has a column named like one of ours, so ours end in {suffix!r}")
    cells = new.cells.set_axis(new.header or new.columns, axis=1)
    write_table(
        pd.concat([cells, added.add_suffix(suffix).reindex(cells.index)], axis=1),
        output,
        separator=new.separator if new.separator in ",;\t" else ";" if new.decimal == "," else ",",
        decimal=new.decimal or ".",
    )
    if "error" in added and (errors := added["error"].dropna().tolist()):
        rmse = math.hypot(*errors) / math.sqrt(len(errors))
        # Without a file, standard output holds the table and nothing else.
        report = note if output in (None, Path("-")) else say
        report(f"RMSE {rmse:.6g} over {len(errors):,} rows")
        report(f"The {100 * level:g}% intervals cover {covered.mean():.1%} of them")
        if _falls_short(covered, level):
            report(
                "That is too few for a shift of the covariates alone: y given x has probably "
                "changed, or these rows lie beyond what the training rows show"
            )


def _falls_short(covered: Floats, level: float) -> bool:
    """By more than the tolerance and two standard errors, which allow for dependent rows."""
    batches = [batch.mean() for batch in np.array_split(covered, min(_BATCHES, len(covered)))]
    variance = max(np.var(batches) / len(batches), level * (1 - level) / len(covered))
    return bool(covered.mean() < level - _TOLERANCE - 2 * math.sqrt(variance))
