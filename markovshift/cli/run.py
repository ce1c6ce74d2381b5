"""``markovshift run``."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from markovshift.cli.terminal import note, print_table, progress_bar, say

FAILED_CELLS = 1
INTERRUPTED = 130
_MAX_ROWS = 24
_CONNECT_SECONDS = 10


def run(
    experiment: Annotated[
        str, typer.Argument(metavar="NAME_OR_TOML", help="A built-in experiment, or a spec's file.")
    ],
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="DIR", help="The folder for the results.")
    ] = Path("results"),
    jobs: Annotated[
        int, typer.Option("--jobs", "-j", metavar="N", help="Worker processes; -1 for all cores.")
    ] = -1,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Work on this dask scheduler's cluster.")
    ] = None,
) -> None:
    """Run an experiment, and write its dataset and its figure.

    Finished cells are kept in DIR, so the same command resumes an interrupted run, and a larger
    grid computes only what is new. An earlier result of other settings is moved aside. The exit
    status is 1 if any cell failed.

    \b
    Example:
      markovshift run quickstart
      markovshift run my-spec.toml -o results --jobs 4
    """
    from markovshift.experiments import runner
    from markovshift.experiments.results import folder_lock, open_result, result_path
    from markovshift.experiments.summary import FLAGGED, summary_table
    from markovshift.plots.result import plot_result
    from markovshift.plots.style import save_figure

    try:
        with _client(scheduler) as client, progress_bar(Path(experiment).stem) as update:
            result = runner.run(experiment, out=out, n_jobs=jobs, client=client, progress=update)
    except KeyboardInterrupt:
        note("interrupted: the finished cells are kept, and the same command resumes")
        raise typer.Exit(INTERRUPTED) from None
    path = result_path(out, result.attrs["name"])
    with folder_lock(out):  # the figure is of the file, which another run may have replaced
        save_figure(plot_result(open_result(path)), path.with_suffix(".png"))
    table = summary_table(result)
    if result.attrs["description"]:
        say(f"{result.attrs['description']}\n")
    print_table(list(table), table.head(_MAX_ROWS).itertuples(index=False))
    if len(table) > _MAX_ROWS:
        say(f"... and {len(table) - _MAX_ROWS:,} more rows")
    if any(str(cell).endswith(FLAGGED) for cell in table.head(_MAX_ROWS).values.flat):
        say(f"{FLAGGED} some of these estimates are flagged, as from too short a path")
    say(f"\nWrote {path} and {path.with_suffix('.png')}")
    say("`markovshift export` gives every number as CSV")
    if result.attrs["failed_cells"]:
        raise typer.Exit(FAILED_CELLS)


@contextmanager
def _client(address: str | None) -> Iterator[Any]:
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise ImportError("--scheduler needs dask: pip install 'markovshift[cluster]'") from None
    with Client(address, timeout=_CONNECT_SECONDS) as client:
        yield client
