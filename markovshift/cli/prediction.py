"""The work of ``predict``, apart from its options so that ``--help`` need not import it."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from markovshift._checks import Floats
from markovshift.cli.terminal import note, progress_bar, say
from markovshift.regression.base import Prediction
from markovshift.regression.local_knn import LocalKNeighborsRegressor
from markovshift.samples.scaling import source_spread
from markovshift.tables.columns import choose_columns, run_column, same_columns
from markovshift.tables.read import without_summary
from markovshift.tables.samples import CompleteRows, complete_sample
from markovshift.tables.table import Table, listing, name_key
from markovshift.tables.write import write_table


def predict_table(
    known: Sequence[Table], new: Table, y: str, asked: Sequence[str], runs: str | None, scale: bool
) -> pd.DataFrame:
    """The columns to add to ``new``. ``known`` is the source, and then any labelled target."""
    source = known[0]
    response = source.column(y)
    divider = run_column(source, runs, [*asked, response])
    names = choose_columns(source, asked, states=False, runs=divider, response=response)
    if response in names:
        raise ValueError(f"{response!r} is the column to predict; leave it out of --columns")
    samples = []
    for table in known:
        own = same_columns(source, [*names, response], table)
        own_runs = table.find(divider) if divider else None
        samples.append(complete_sample(table, own, own_runs, "they are not used"))
    new = without_summary(new)
    own = same_columns(source, names, new, absent=response)
    queries = complete_sample(new, own, None, "their predictions are left empty")
    observed = _observed(source, response, new)

    units = "each divided by the source's spread" if scale else "unscaled"
    note(f"columns used: {listing(names)} ({units}) to predict {response}")
    with progress_bar("tuning"):
        found = _estimate(samples, queries.values, scale)
    added = {
        "prediction": found.prediction,
        "neighbors": pd.array(found.count, dtype="Int64"),
        "radius": found.radius,
    }
    if observed is not None:
        added["error"] = found.prediction - observed[queries.rows]
    return pd.DataFrame(added, index=new.cells.index[queries.rows])


def _observed(source: Table, response: str, new: Table) -> Floats | None:
    if source.header and new.header:
        name = new.find(response)
    else:
        same_layout = len(new.columns) == len(source.columns)
        name = new.columns[source.columns.index(response)] if same_layout else None
    return new.numbers(name) if name and new.kind(name) != "empty" else None


def _estimate(samples: Sequence[CompleteRows], queries: Floats, scale: bool) -> Prediction:
    """Fit on the samples, whose last column is y, with the queries as unlabelled target rows."""
    unlabelled = np.column_stack([queries, np.full(len(queries), np.nan)])
    rows = np.vstack([*(sample.values for sample in samples), unlabelled])
    in_source = np.arange(len(rows)) < len(samples[0].values)
    # Each file's runs are distinct from every other file's.
    runs = [*(sample.runs for sample in samples), np.zeros(len(queries), np.int64)]
    groups = np.concatenate([own * len(runs) + file for file, own in enumerate(runs)])
    X, y = rows[:, :-1], rows[:, -1]
    if scale:
        X = X / source_spread(X[in_source], X[~in_source])
    fit = LocalKNeighborsRegressor().fit(
        X, y, sample_domain=np.where(in_source, 1, -1), groups=groups
    )
    return fit.estimate(X[-len(queries) :])


def write_predictions(new: Table, added: pd.DataFrame, output: Path | None) -> None:
    """Write the table as it was read, with the columns added, and say how large the errors are."""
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
        (note if output in (None, Path("-")) else say)(f"RMSE {rmse:.6g} over {len(errors):,} rows")
