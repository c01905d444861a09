"""`edgectl predict`: a model run over data files."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from edgectl.cli.data_options import DataCommand, data_argument, settings_from, split_names
from edgectl.cli.data_output import refuse_overwriting, show_notes, showing_progress
from edgectl.cli.options import DURATION, json_option, print_json
from edgectl.errors import InputError, needs_extra


@click.command("predict", cls=DataCommand)
@click.argument("model", type=click.Path(path_type=Path))
@data_argument
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="The CSV file, or - for standard output.",
)
@click.option(
    "--inputs",
    multiple=True,
    metavar="A,B",
    help="The columns, in the model's order. Default: those on its card.",
)
@click.option(
    "--hold", "hold_s", type=DURATION, help="How long an input keeps its value, for tags logged on change."
)
@json_option
def command(
    model: Path,
    data: tuple[Path, ...],
    output: Path,
    inputs: tuple[str, ...],
    hold_s: float | None,
    as_json: bool,
    **values: Any,
) -> None:
    """Run a model over data files, as the daemon would."""
    with needs_extra("train"):
        from edgectl.learn.prediction import predict
        from edgectl.learn.read_options import ReadOptions
        from edgectl.learn.reading import read_table
        from edgectl.learn.writing import write_csv
    from edgectl.models.store import read_model
    from edgectl.saving import replacing

    inputs = split_names(inputs)
    if as_json and str(output) == "-":
        raise InputError("--json and -o - would share standard output: give -o a file")
    refuse_overwriting(output, [model, *data])
    stored = read_model(model)
    # Classes named "quality" or "valid" would otherwise be taken to say which rows are good.
    variables = (*stored.card.inputs, *stored.card.targets) if stored.card else ()
    labels = [variable.name for variable in variables if variable.categories]
    needed = inputs or (stored.card.input_names if stored.card else ())
    with showing_progress() as progress:
        table = read_table(data, settings_from(ReadOptions, values), progress, labels, needed)
        results = predict(stored, table, inputs=inputs, hold_s=hold_s, progress=progress)
    with nullcontext(sys.stdout.buffer) if str(output) == "-" else replacing(output) as file:
        rows, with_result = write_csv(results, file)
    if as_json:
        print_json(
            {"rows": rows, "results": with_result, "columns": list(results.columns), "notes": results.notes}
        )
        return
    show_notes(results.notes)
    click.echo(f"Wrote {rows:,} rows to {output}, {with_result:,} of them with a result", err=True)
