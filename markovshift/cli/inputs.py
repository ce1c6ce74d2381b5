"""From the files that a command names to tables, and from tables to the runs of one chain."""

from collections.abc import Sequence

import numpy as np

from markovshift.cli.terminal import note, progress_bar
from markovshift.diagnostics.runs import Runs, runs_of
from markovshift.tables.dates import MOSTLY
from markovshift.tables.matrix import looks_like_matrix
from markovshift.tables.options import ReadOptions
from markovshift.tables.read import read_table
from markovshift.tables.samples import chain_steps
from markovshift.tables.table import Table, counted, listing


def read_tables(inputs: Sequence[str], reading: ReadOptions) -> list[Table]:
    """Read each file, under a progress bar."""
    with progress_bar("reading") as update:
        tables = []
        for source in inputs:
            tables.append(read_table(source, reading))
            update(len(tables), len(inputs))
    return tables


def trajectories(
    tables: Sequence[Table], columns: list[str], runs: str | None, labels: bool
) -> Runs:
    """The runs that the tables hold. A note says which columns were taken as the state."""
    for table in tables:
        if not table.no_chain and (not columns or table.matrix is not None):
            _refuse_other_shapes(table)
    steps = chain_steps(tables, columns, runs, labels)
    size = f"{counted(len(steps.runs), 'row')} in {counted(steps.runs[-1] + 1, 'run')}"
    found = runs_of(steps)
    note(f"columns used: {listing(found.names)} ({size})")
    return found


def _refuse_other_shapes(table: Table) -> None:
    if looks_like_matrix(table):
        raise ValueError(f"{table.name} looks like a transition matrix; pass --matrix")
    if table.header is not None:
        return
    if len(table.columns) > len(table):
        raise ValueError(
            f"{table.name} has {counted(len(table), 'row')} and {len(table.columns):,} "
            "columns; transpose it, so that each row is a step"
        )
    if len(table.columns) == 2 and not table.roles and table.kind(table.columns[0]) == "number":
        counter = table.numbers_so_far(table.columns[0])[0]
        if (np.abs(counter) < 2**53).all() and not (counter % 1).any():
            steps = np.diff(counter)
            usual = np.median(steps)
            if usual > 0 and np.mean(steps == usual) >= MOSTLY and (steps < 0).any():
                raise ValueError(
                    f"{table.name}, {table.place(int(np.argmax(steps < 0)) + 1)}: the counter in "
                    "column 1 restarts, as where JAGS or BUGS write one parameter below another; "
                    "put their index file, such as CODAindex.txt, beside it; if these are runs of "
                    "one variable, pass --columns 2"
                )
