"""From the files that a command names to tables, and from tables to the runs of one chain."""

from collections.abc import Sequence

import pandas as pd

from markovshift.cli.terminal import note, progress_bar
from markovshift.tables.matrix import looks_like_matrix
from markovshift.tables.options import ReadOptions
from markovshift.tables.read import read_table
from markovshift.tables.samples import chain_runs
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
) -> list[pd.DataFrame]:
    """The runs that the tables hold. A note says which columns were taken as the state."""
    for table in tables:
        if looks_like_matrix(table):
            raise ValueError(f"{table.name} looks like a transition matrix; pass --matrix")
        if table.header is None and len(table.columns) > len(table) and not columns:
            raise ValueError(
                f"{table.name} has {counted(len(table), 'row')} and {len(table.columns):,} "
                "columns; transpose it, so that each row is a step"
            )
    frames = chain_runs(tables, columns, runs, labels)
    size = f"{counted(sum(map(len, tables)), 'row')} in {counted(len(frames), 'run')}"
    note(f"columns used: {listing(list(frames[0]))} ({size})")
    return frames
