"""``predict``: a self-tuned local k-NN fit on one table, evaluated at the rows of another."""

from typing import TYPE_CHECKING, Annotated

import typer

from markovshift.cli import options, outputs

if TYPE_CHECKING:
    from markovshift.tables.options import ReadOptions


@options.reads_tables
def predict(
    train: Annotated[
        str, typer.Argument(metavar="TRAIN", help="The source's rows, in time order, with y.")
    ],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The rows to predict.")],
    y: Annotated[str, typer.Option("--y", metavar="COLUMN", help="The column to predict.")],
    columns: options.Columns = None,
    labelled: Annotated[
        str | None,
        typer.Option("--labelled", metavar="FILE", help="Rows of the target whose y is known."),
    ] = None,
    runs: options.Runs = None,
    scale: options.Scale = True,
    output: options.Output = None,
    *,
    reading: "ReadOptions",
) -> None:
    """Predict a column at new rows, by self-tuned local k-NN.

    Writes NEW's rows with prediction, neighbors and radius added, and error where NEW has y.
    NEW's covariates guide the tuning; its y never does.

    \b
    Example:
      markovshift predict summer.csv winter.csv --y count --columns hour,temp -o out.csv
    """
    from markovshift.tables.read import read_table

    inputs = [train, new, *filter(None, [labelled])]
    outputs.check_output(output, inputs)
    outputs.check_one_stream(inputs)
    outputs.check_distinct([train, *filter(None, [labelled])])
    known = [read_table(path, reading) for path in filter(None, [train, labelled])]
    unknown = read_table(new, reading, verbatim=True)

    from markovshift.cli.prediction import predict_table, write_predictions

    added = predict_table(known, unknown, y, options.column_names(columns), runs, scale)
    write_predictions(unknown, added, output)
