"""`edgectl train METHOD`. A method's command is made from its settings, and only when it is asked for."""

import gc
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgectl.cli.data_options import (
    DataCommand,
    check_model_path,
    data_argument,
    options_of,
    printable,
    refuse_overwriting,
    settings_from,
    show,
    show_notes,
    showing_progress,
    split_names,
)
from edgectl.cli.options import FILE, json_option, print_json
from edgectl.errors import needs_extra
from edgectl.learn.methods import METHODS, find_method
from edgectl.wording import text_table

if TYPE_CHECKING:
    from edgectl.learn.method import Method
    from edgectl.learn.pipeline.training import Trained


class Methods(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(METHODS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Methods"):
            formatter.write_dl([(name, text) for name, (_, text) in METHODS.items()])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        # Loading the libraries makes little garbage but many collections, and once frozen they cost no more.
        gc.disable()
        try:
            with needs_extra("train"):
                return _command_for(find_method(cmd_name))
        finally:
            gc.freeze()
            gc.enable()


@click.group("train", cls=Methods, subcommand_metavar="METHOD DATA... -o MODEL")
def train_command() -> None:
    """Fit a model to data files, score it and save it."""


@click.command()
@data_argument
@click.option("-o", "--output", required=True, type=FILE, help="The model file to write.")
@click.option("--target", multiple=True, metavar="Y", help="The column to predict.")
@click.option("--inputs", multiple=True, metavar="A,B", help="Default: all other usable columns.")
@click.option("--lags", type=int, metavar="N", help="It may use up to N earlier rows of the inputs.")
@click.option(
    "--test-share", default=0.2, show_default=True, help="The later share of the rows, kept for scoring."
)
@click.option("--refit/--no-refit", default=True, help="Once scored, fit again on all rows. On by default.")
@click.option(
    "--band", type=float, help="The error that counts as in band. Default: half a standard deviation."
)
@click.option("--update", type=FILE, metavar="MODEL", help="Carry on from this model, with new rows only.")
@click.option(
    "--seed",
    type=click.IntRange(0, 2**31 - 1),
    default=0,
    metavar="N",
    help="The same seed gives the same model.",
)
@click.option(
    "--report/--no-report", default=True, help="Write an HTML report beside the model. On by default."
)
@json_option
def _every_option() -> None:
    """Each method takes those of these that apply to it."""


def _command_for(method: "type[Method]") -> click.Command:
    from edgectl.learn.method import PredictorMethod
    from edgectl.learn.pipeline.preparation import Preparation

    predicts = issubclass(method, PredictorMethod)
    applies = {"target": method.max_targets, "lags": method.max_targets, "update": method.updates}
    applies |= {"refit": predicts, "band": predicts}
    parameters = [each for each in _every_option.params if applies.get(str(each.name), True)]
    parameters += [*options_of(method, "Method"), *options_of(Preparation, "Preparation")]
    return DataCommand(method.name, params=parameters, callback=partial(_train, method), help=method.__doc__)


def _train(
    method_type: "type[Method]", data: tuple[Path, ...], output: Path, as_json: bool, **values: Any
) -> None:
    with needs_extra("train"):
        from edgectl.data.options import ReadOptions
        from edgectl.data.reading import read_table
        from edgectl.learn.method import PredictorMethod
        from edgectl.learn.pipeline.preparation import Preparation
        from edgectl.learn.pipeline.training import train

    method, preparation = settings_from(method_type, values), settings_from(Preparation, values)
    reading = settings_from(ReadOptions, values)
    targets, inputs = split_names(values.get("target", ())), split_names(values["inputs"])
    if getattr(method, "classifies", False):
        reading = reading.model_copy(update={"categories": reading.categories + targets})
    check_model_path(
        output, ".onnx" if isinstance(method, PredictorMethod) else ".npz", f"train {method.name}"
    )
    refuse_overwriting(output, data)
    is_stream = output.exists() and not output.is_file()
    report = output.with_suffix(".html") if values["report"] and not is_stream else None
    job = {
        key: values[key] for key in ("lags", "test_share", "refit", "band", "update", "seed") if key in values
    }
    with showing_progress() as progress:
        table = read_table(data, reading, progress, needed=targets + inputs)
        trained = train(
            method, table, target=targets, inputs=inputs, preparation=preparation, progress=progress, **job
        )
        if report:
            progress("Drawing the report", 0.0)
            trained.save_report(report, ", ".join(path.name for path in data))
        trained.save(output)
    if as_json:
        print_json({"model": str(output), "report": report and str(report), **trained.summary()})
        return
    _show(trained)
    click.echo(f"Wrote {output}" + (f" and {report}" if report else ""))


def _show(trained: "Trained") -> None:
    show_notes(trained.table.notes)
    show(*trained.outcome.lines())
    for evaluation in trained.evaluations:
        band = "" if evaluation.target.categories else f"; the band is ±{evaluation.band:g}"
        show(
            "",
            f"{evaluation.target.name}, on {len(evaluation.rows):,} later rows that the fit never saw{band}:",
        )
        show(*text_table(*evaluation.table()))
        if (verdict := evaluation.verdict()).level == "pass":
            show(verdict.text)
    for warning in trained.warnings():
        click.secho(printable(f"Warning: {warning}"), fg="yellow", bold=True)
