"""``list`` and ``simulate``, and how every command finds the chain that a user names."""

import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from markovshift.cli.options import Output, Settings, reads_tables
from markovshift.cli.outputs import check_output
from markovshift.cli.terminal import note, print_table, say

if TYPE_CHECKING:
    import pandas as pd

    from markovshift.chains.base import Chain
    from markovshift.chains.finite import FiniteChain
    from markovshift.tables.options import ReadOptions
    from markovshift.tables.table import Table


def list_builtins() -> None:
    """List the built-in chains and experiments.

    \b
    Example:
      markovshift list
    """
    from markovshift.chains.catalogue import catalogue, descriptions

    print_table(["CHAIN", "for simulate, gap and shift"], catalogue().items())
    say()
    print_table(["EXPERIMENT", "for run"], descriptions("experiments").items())


@reads_tables
def simulate(
    chain: Annotated[
        str,
        typer.Argument(
            metavar="CHAIN", help="A built-in chain, a chain's TOML file or a transition matrix."
        ),
    ],
    steps: Annotated[
        float, typer.Option("-n", "--steps", metavar="N", help="The number of rows, such as 1e5.")
    ],
    seed: Annotated[
        int | None, typer.Option(min=0, metavar="S", help="The same seed gives the same rows.")
    ] = None,
    start: Annotated[
        str | None,
        typer.Option(metavar="STATE", help="The first state; by default a stationary draw."),
    ] = None,
    settings: Settings = None,
    output: Output = None,
    *,
    reading: "ReadOptions",
) -> None:
    """Write a trajectory of a chain as CSV.

    \b
    Example:
      markovshift simulate ar1-slow -n 10000 --seed 0 -o path.csv
    """
    import secrets

    from markovshift.tables.read import read_table
    from markovshift.tables.write import write_table

    check_output(output, [chain])
    if names_chain(chain):
        model = named_chain(chain, settings)
    else:
        refuse_settings(settings)
        model = matrix_chain(read_table(chain, reading))
    count = checked_steps(steps, model)
    used = secrets.randbelow(10**9) if seed is None else seed
    trajectory = _trajectory(model, count, start, used)
    if seed is None:
        note(f"--seed {used} repeats this trajectory")
    write_table(trajectory, output)


def names_chain(source: str) -> bool:
    """Whether the input is a TOML file or a built-in chain, rather than a table that exists."""
    path = Path(source)
    if path.suffix.lower() == ".toml":
        return True
    if source == "-" or (path.exists() and not path.is_dir()):
        return False
    from markovshift._checks import suggestion
    from markovshift.chains.catalogue import catalogue

    if source in (names := catalogue()):
        return True
    if path.is_dir():
        raise ValueError(f"{source} is a folder; name the files in it, as in {path / '*.csv'}")
    near = suggestion(source, [*names, *map(str, path.parent.glob(f"*{path.suffix}"))])
    raise ValueError(
        f"there is no file or built-in chain {source!r}"
        + (near or "; `markovshift list` shows the chains")
    )


def named_chain(source: str, settings: Sequence[str] | None = None) -> "Chain":
    """A built-in chain or a TOML file's, with the parameters of ``--set``."""
    from markovshift.chains.spec import load_chain

    return load_chain(source, **_overrides(settings or ()))


def matrix_chain(table: "Table") -> "Chain":
    """The chain whose transition matrix the table holds."""
    from markovshift.chains.finite import FiniteChain
    from markovshift.tables.matrix import read_matrix

    matrix = read_matrix(table)
    try:
        return FiniteChain(matrix)
    except ValueError as error:
        raise ValueError(f"{table.name}: {error}") from None


def refuse_settings(settings: Sequence[str] | None) -> None:
    """``--set`` must not pass unheeded."""
    if settings:
        raise ValueError("--set changes a built-in chain or a TOML file's, and a table was given")


def checked_steps(steps: float, chain: "Chain") -> int:
    """The length of a trajectory that fits in memory."""
    from markovshift._checks import check_count
    from markovshift.tables.options import MAX_CELLS

    count = check_count("-n", steps)
    if count * chain.dim > MAX_CELLS:
        raise ValueError(
            f"-n may be at most {MAX_CELLS // chain.dim:,} for this chain, got {steps:g}"
        )
    return count


def coordinate_names(chain: "Chain") -> list[str]:
    return ["x"] if chain.dim == 1 else [f"x{j + 1}" for j in range(chain.dim)]


def _overrides(settings: Sequence[str]) -> dict[str, Any]:
    """Each KEY=VALUE is a line of TOML, but a bare word needs no quotes, and .5 no zero."""
    lines = [
        re.sub(r"=\s*(?!true$|false$|inf$)([A-Za-z][\w:./-]*)$", r'="\1"', s) for s in settings
    ]
    lines = [re.sub(r"(?<=[=,\[ -])\.(?=\d)", "0.", line) for line in lines]
    try:
        return tomllib.loads("\n".join(lines))
    except tomllib.TOMLDecodeError:
        raise ValueError(
            f"--set takes KEY=VALUE, as in phi=0.99 or marginal.scale=2, each key once; "
            f"got {', '.join(map(repr, settings))}"
        ) from None


def _trajectory(chain: "Chain", count: int, start: str | None, seed: int) -> "pd.DataFrame":
    import pandas as pd

    first = _first_state(chain, start)
    points = chain.sample(count, start=first, rng=seed)
    frame = pd.DataFrame(points, columns=coordinate_names(chain))
    if not hasattr(chain, "sample_states"):
        return frame
    finite = cast("FiniteChain", chain)
    frame.insert(0, "state", finite.sample_states(count, start=first, rng=seed))
    places = finite.points.ravel().tolist()
    only_numbered = places in (list(range(finite.n_states)), list(finite.states))
    return frame[["state"]] if only_numbered else frame


def _first_state(chain: "Chain", text: str | None) -> Any:
    if text is None:
        return None
    if labels := {str(state): state for state in getattr(chain, "states", ())}:
        return labels.get(text, text)  # the chain explains a label that it lacks
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise ValueError(f"--start takes {chain.dim} number(s), got {text!r}") from None
