"""``fit``: a finite chain from files of states, with its errors and the tests of its model."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from markovshift.cli import options, outputs
from markovshift.cli.terminal import note, print_json, print_table, progress_bar, say
from markovshift.errors import AccuracyError

if TYPE_CHECKING:
    from markovshift.chains.finite import FiniteChain
    from markovshift.chains.inference import ChainTest
    from markovshift.tables.options import ReadOptions

_TIMESCALES = 3
_MOST_REDRAWN = 200  # states, up to which the time scales' intervals take a second or two


def _states_option(help: str) -> Any:
    return typer.Option(metavar="STATE", help=f"{help} May be repeated.", show_default=False)


@options.reads_tables
def fit(
    inputs: Annotated[
        list[str],
        typer.Argument(metavar="FILE", help="Runs of states, a file each. - is standard input."),
    ],
    columns: options.Columns = None,
    runs: options.Runs = None,
    counts: Annotated[
        bool, typer.Option("--counts", help="The file is a table of transition counts.")
    ] = False,
    lag: Annotated[int, typer.Option(min=1, metavar="N", help="Count pairs N steps apart.")] = 1,
    reversible: Annotated[
        bool, typer.Option("--reversible", help="Fit among the reversible chains.")
    ] = False,
    absorbing: Annotated[list[str] | None, _states_option("A state that ends a history.")] = None,
    unassigned: Annotated[list[str] | None, _states_option("Marks a step with no state.")] = None,
    trim: Annotated[
        bool, typer.Option("--trim", help="Keep only the largest communicating class.")
    ] = False,
    discard: Annotated[
        int, typer.Option(min=0, metavar="N", help="Drop the first N steps of each run.")
    ] = 0,
    labels: Annotated[
        bool, typer.Option("--labels", help="Take every cell as text, so that 01 is not 1.")
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="FILE", help="Write the matrix here, as CSV."),
    ] = None,
    json: options.Json = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the time scales against the lag.")
    ] = None,
    *,
    reading: "ReadOptions",
) -> None:
    """Fit a transition matrix to sequences of states, and test the model.

    \b
    Examples:
      markovshift fit weather.csv --columns sky -o matrix.csv
      markovshift fit ratings.csv --runs firm --absorbing D
      markovshift fit counts.csv --counts --json
    """
    outputs.check_output(output, inputs)
    outputs.check_output(plot, inputs, outputs.FIGURE_SUFFIXES)
    outputs.check_distinct(inputs)
    if counts and (len(inputs) > 1 or columns or runs or unassigned or discard or labels or plot):
        raise ValueError(
            "a table of counts is given alone: several files, --columns, --runs, --unassigned, "
            "--discard, --labels and --plot are for sequences of states"
        )
    from markovshift.chains.counting import read_paths, refuse_a_counter
    from markovshift.chains.finite import FiniteChain
    from markovshift.cli.inputs import read_tables, trajectories
    from markovshift.tables.matrix import looks_like_matrix, read_matrix

    tables = read_tables(inputs, reading)
    model: dict[str, Any] = {"reversible": reversible, "trim": trim}
    tests = {}
    if counts:
        table = read_matrix(tables[0])
        stops = _named(absorbing, list(table.index))
        chain = FiniteChain.from_counts(table, lag=lag, absorbing=stops, **model)
    else:
        if looks_like_matrix(tables[0]):
            raise ValueError(
                f"{tables[0].name} looks like a matrix; if it holds counts, pass --counts"
            )
        found = trajectories(tables, options.column_names(columns), runs, labels)
        if not columns:
            refuse_a_counter(found, "--columns, and name it with --clock")
        paths = read_paths(found, unassigned=(), discard=discard)
        paths = read_paths(paths, _named(unassigned, paths.states))
        model |= {"absorbing": _named(absorbing, paths.states), "unassigned": ()}
        chain = FiniteChain.fit(paths, lag=lag, **model)
        with progress_bar("testing"):
            tests = _tests(paths, lag)
        if plot is not None:
            from markovshift.plots.style import save_figure
            from markovshift.plots.timescales import plot_timescales

            save_figure(plot_timescales(paths, **model), plot)
    if output is not None:
        _write(chain, output)
    if output != Path("-"):
        (_print_json if json else _print)(chain, tests)


def _name(state: Hashable) -> str:
    return "|".join(map(str, state)) if isinstance(state, tuple) else str(state)


def _named(texts: list[str] | None, states: Sequence[Hashable]) -> list[Any] | None:
    """The states that these words name. Any other is left for the fit to judge."""
    from markovshift.tables.cells import read_number

    known = {_name(state): state for state in states}
    if texts is None or isinstance(states[0], str | tuple):
        return texts and [known.get(text, text) for text in texts]
    numbers = [read_number(text, ".") for text in texts]
    return [text if number is None else number for text, number in zip(texts, numbers, strict=True)]


def _tests(paths: Any, lag: int) -> dict[str, "ChainTest"]:
    from markovshift.chains.inference import markov_order_test, reversibility_test

    tests = {}
    for name, test in ("order_test", markov_order_test), ("reversibility_test", reversibility_test):
        try:
            tests[name] = test(paths, lag=lag, unassigned=())
        except ValueError as error:
            note(f"note: no {name.replace('_', ' ')}: {error}")
    return tests


def _answers(chain: "FiniteChain") -> dict[str, Any]:
    """Whichever of these the chain has."""
    names = "stationary", "timescales", "timescale_intervals", "steps_to_absorption"
    found: dict[str, Any] = dict.fromkeys(names)
    closed = [members.states for members in chain.classes if members.closed]
    if len(closed) == 1:
        found["stationary"] = chain.stationary.probabilities
    if chain.transient_states and all(len(states) == 1 for states in closed):
        ends = [states[0] for states in closed]
        found["steps_to_absorption"] = chain.lag * chain.hitting_times(ends)
    with suppress(AccuracyError):
        found["timescales"] = chain.timescales(_TIMESCALES)
        if chain.n_states <= _MOST_REDRAWN:
            found["timescale_intervals"] = chain.timescale_intervals(_TIMESCALES)
    return found


def _print(chain: "FiniteChain", tests: dict[str, "ChainTest"]) -> None:
    from markovshift.chains.finite_display import MOST_SHOWN, matrix_cells

    answers, names = _answers(chain), [_name(state) for state in chain.states]
    counts: Any = chain.counts
    totals = counts.sum(axis=1)
    say(f"{len(names):,} states, {totals.sum():,.0f} transitions at lag {chain.lag:,}")
    columns = {"transitions": totals, "invariant law": answers["stationary"]}
    columns["steps to absorption"] = answers["steps_to_absorption"]
    shown = sorted((-totals).argsort(kind="stable")[:MOST_SHOWN])
    if len(shown) == len(names):
        say("\ntransition matrix ± standard errors")
        cells = matrix_cells(chain.transition_matrix, chain.standard_errors)
        print_table(["from \\ to", *names], [[names[i], *cells[i]] for i in shown])
    else:
        say("the matrix is too large to print; use -o or --json. The commonest states:")
    say()
    columns = {title: values.tolist() for title, values in columns.items() if values is not None}
    print_table(["state", *columns], [[names[i], *(c[i] for c in columns.values())] for i in shown])
    unit = f"taking {chain.lag:,} steps as one: " * (chain.lag > 1)
    say(f"\n{unit}{chain.pseudo_spectral_gap()}")
    if answers["timescales"] is not None and len(answers["timescales"]):
        say(f"longest time scales: {', '.join(f'{t:.4g}' for t in answers['timescales'])} steps")
        if (ends := answers["timescale_intervals"]) is not None:
            say(f"their 95% intervals: {', '.join(f'{a:.3g} to {b:.3g}' for a, b in ends)}")
    for test in tests.values():
        say(f"test of {test}")


def _print_json(chain: "FiniteChain", tests: dict[str, "ChainTest"]) -> None:
    from dataclasses import asdict

    result = {"states": chain.states, "lag": chain.lag}
    for name in "counts", "transition_matrix", "standard_errors":
        result[name] = _dense(getattr(chain, name))
    result |= _answers(chain) | {"gap": chain.pseudo_spectral_gap().to_dict()}
    for name in "order_test", "reversibility_test":
        result[name] = asdict(tests[name]) if name in tests else None
    print_json(result)


def _write(chain: "FiniteChain", path: Path) -> None:
    import pandas as pd

    from markovshift.tables.write import write_table

    names = [_name(state) for state in chain.states]
    frame = pd.DataFrame(_dense(chain.transition_matrix), columns=names)
    frame.insert(0, "from" if "from" not in names else "", names)
    write_table(frame, path)


def _dense(matrix: Any) -> Any:
    from markovshift.matrices.powers import MAX_DENSE_STATES
    from markovshift.matrices.structure import as_dense

    if matrix.shape[0] > MAX_DENSE_STATES:
        raise ValueError(
            f"a matrix of {matrix.shape[0]:,} states is too large to write out, the limit being "
            f"{MAX_DENSE_STATES:,}; FiniteChain.fit keeps it sparse in Python"
        )
    return as_dense(matrix)
