"""``markovshift run``."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from markovshift.cli.precompile import compiling_ahead
from markovshift.cli.terminal import note, print_table, progress_bar, say

FAILED_CELLS = 1
INTERRUPTED = 130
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
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Compute every cell, and reuse none that is stored.")
    ] = False,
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
    with compiling_ahead() if jobs != 1 and scheduler is None else nullcontext():
        _run(experiment, out, jobs, scheduler, fresh)


def _run(experiment: str, out: Path, jobs: int, scheduler: str | None, fresh: bool) -> None:
    from markovshift.experiments import runner
    from markovshift.experiments.results import open_result, result_path
    from markovshift.experiments.store import open_store
    from markovshift.experiments.summary import summary
    from markovshift.plots.result import plot_result, save_own_figure

    try:
        with (
            _client(scheduler) as client,
            runner.started(experiment, out, jobs, client) as finish,
            progress_bar(Path(experiment).stem) as update,
        ):
            result = finish(fresh, update)
    except KeyboardInterrupt:
        note("interrupted: the finished cells are kept, and the same command resumes")
        raise typer.Exit(INTERRUPTED) from None
    path = result_path(out, result.attrs["name"])
    # The figure is of the file, which another run may have replaced.
    with open_store(out) as store, store.locked():
        figure = save_own_figure(plot_result(open_result(path)), path)
    if figure != path.with_suffix(".png"):
        note(f"note: {path.with_suffix('.png')} is not this result's figure, and was left alone")
    table, notes = summary(result)
    if result.attrs["description"]:
        say(f"{result.attrs['description']}\n")
    print_table(list(table), table.itertuples(index=False))
    say("\n".join(["", *notes, ""] if notes else []))
    say(f"Wrote {path} and {figure}")
    say("`markovshift export` gives every number as CSV, or tables for a paper")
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
