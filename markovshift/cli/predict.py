"""``predict``: a self-tuned fit on one table, evaluated at the rows of another."""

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
    estimator: Annotated[
        str,
        typer.Option(
            "--estimator", metavar="KIND", help="local-polynomial, local-knn or nadaraya-watson."
        ),
    ] = "local-polynomial",
    level: Annotated[
        float, typer.Option("--level", help="The chance that a new y lies from low to high.")
    ] = 0.9,
    scale: options.Scale = True,
    output: options.Output = None,
    *,
    reading: "ReadOptions",
) -> None:
    """Predict a column at new rows, by a self-tuned local polynomial.

    Writes NEW's rows with prediction, neighbors, radius, std, low and high added, and error where
    NEW has y. Nothing in NEW reaches the fit. A text column named in --columns is a category.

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

    from markovshift.cli.prediction import Method, predict_table, write_predictions

    method = Method(estimator, level, scale)
    found = predict_table(known, unknown, y, options.column_names(columns), runs, method)
    write_predictions(unknown, found, level, output)
