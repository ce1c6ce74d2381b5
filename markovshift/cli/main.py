"""The ``markovshift`` command. Each subcommand imports what it needs only when it runs."""

import atexit
import gc
import io
import sys
from collections.abc import Callable
from typing import Annotated

import typer

import markovshift
from markovshift.cli.chains import list_builtins, simulate
from markovshift.cli.fit import fit
from markovshift.cli.gap import gap
from markovshift.cli.plot import export, plot
from markovshift.cli.predict import predict
from markovshift.cli.run import run
from markovshift.cli.shift import shift
from markovshift.cli.terminal import reporting, say

COMMANDS: dict[str, Callable[..., None]] = {
    "run": run,
    "list": list_builtins,
    "plot": plot,
    "export": export,
    "simulate": simulate,
    "gap": gap,
    "fit": fit,
    "shift": shift,
    "predict": predict,
}

app = typer.Typer(
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for name, command in COMMANDS.items():
    app.command(name)(reporting()(command))


def _show_version(asked: bool) -> None:
    if asked:
        say(f"markovshift {markovshift.__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Regression under covariate shift when the data come from Markov chains.

    \b
    Example:
      markovshift run quickstart
    """


def main() -> None:
    """Run the command line."""
    # Searching the imported libraries for garbage, above all at exit, is a quarter of a short run.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every console has Greek letters
    app(prog_name="markovshift")
