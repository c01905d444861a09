"""`edgectl train METHOD`. A method's command is made from its settings, and only when it is asked for."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgectl.cli.data_options import (
    GroupedCommand,
    data_argument,
    options_of,
    printable,
    refuse_overwriting,
    settings_from,
    show_notes,
    show_table,
    showing_progress,
    split_names,
)
from edgectl.cli.options import print_json
from edgectl.errors import InputError, needs_extra
from edgectl.learn import METHODS
from edgectl.learn.read_options import ReadOptions

if TYPE_CHECKING:
    from edgectl.learn.method import Method
    from edgectl.learn.training import Trained

FILE = click.Path(dir_okay=False, path_type=Path)
SCORE_NAMES = {"rmse": "RMSE", "mae": "MAE", "r2": "R²", "in_band": "in band", "accuracy": "accuracy"}


class Methods(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(METHODS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Methods"):
            formatter.write_dl(list(METHODS.items()))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        with needs_extra("train"):
            from edgectl.learn.method import find_method
            from edgectl.learn.preparation import Preparation

            method = find_method(cmd_name)
        parameters = [
            data_argument(),
            *_job_options(method),
            *options_of(method, "Method"),
            *options_of(Preparation, "Preparation"),
            *options_of(ReadOptions, "Reading"),
        ]
        return GroupedCommand(
            cmd_name, params=parameters, callback=partial(_train, method), help=method.__doc__
        )


@click.group("train", cls=Methods, subcommand_metavar="METHOD DATA... -o MODEL")
def command() -> None:
    """Fit a model to data files, score it and save it."""


def _job_options(method: "type[Method]") -> list[click.Option]:
    from edgectl.learn.method import PredictorMethod

    predicts = issubclass(method, PredictorMethod)
    option = click.Option
    offered = [
        (True, option(["-o", "--output"], required=True, type=FILE, help="The model file to write.")),
        (method.max_targets, option(["--target"], multiple=True, metavar="Y", help="The column to predict.")),
        (True, option(["--inputs"], multiple=True, metavar="A,B", help="Default: all other usable columns.")),
        (
            method.max_targets,
            option(["--lags"], type=int, metavar="N", help="It may use up to N earlier rows of the inputs."),
        ),
        (
            True,
            option(
                ["--test-share"],
                default=0.2,
                show_default=True,
                help="The later share of the rows, kept for scoring.",
            ),
        ),
        (
            predicts,
            option(
                ["--refit/--no-refit"],
                default=True,
                help="Once scored, fit again on all rows. On by default.",
            ),
        ),
        (
            predicts,
            option(
                ["--band"],
                type=float,
                help="The error that counts as in band. Default: half a standard deviation.",
            ),
        ),
        (
            method.updates,
            option(
                ["--update"], type=FILE, metavar="MODEL", help="Carry on from this model, with new rows only."
            ),
        ),
        (
            True,
            option(
                ["--seed"],
                type=click.IntRange(0, 2**31 - 1),
                default=0,
                metavar="N",
                help="The same seed gives the same model.",
            ),
        ),
        (
            True,
            option(
                ["--report/--no-report"],
                default=True,
                help="Write an HTML report beside the model. On by default.",
            ),
        ),
        (True, option(["--json", "as_json"], is_flag=True, help="Print one JSON object.")),
    ]
    return [each for wanted, each in offered if wanted]


def _train(
    method_type: "type[Method]", data: tuple[Path, ...], output: Path, as_json: bool, **values: Any
) -> None:
    with needs_extra("train"):
        from edgectl.learn.method import PredictorMethod
        from edgectl.learn.preparation import Preparation
        from edgectl.learn.reading import read_table
        from edgectl.learn.training import train

    method, preparation = settings_from(method_type, values), settings_from(Preparation, values)
    reading, targets = settings_from(ReadOptions, values), split_names(values.get("target", ()))
    if getattr(method, "classifies", False):
        reading = reading.model_copy(update={"categories": reading.categories + targets})
    if output.suffix.lower() in (".csv", ".tsv", ".txt", ".xlsx", ".html", ".toml"):
        raise InputError(f"-o {output}: a model is an .onnx or .npz file")
    suffix, other = (".onnx", ".npz") if isinstance(method, PredictorMethod) else (".npz", ".onnx")
    if output.suffix.lower() == other:
        raise InputError(f"-o {output}: 'train {method.name}' writes an {suffix} file")
    refuse_overwriting(output, data)
    report = (
        output.with_suffix(".html")
        if values["report"] and (output.is_file() or not output.exists())
        else None
    )
    passed_on = {
        key: values[key] for key in ("lags", "test_share", "refit", "band", "update", "seed") if key in values
    }
    with showing_progress() as progress:
        table = read_table(data, reading, progress)
        inputs = split_names(values["inputs"])
        trained = train(
            method,
            table,
            target=targets,
            inputs=inputs,
            preparation=preparation,
            progress=progress,
            **passed_on,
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
    for line in trained.outcome.lines():
        click.echo(printable(line))
    for evaluation in trained.evaluations:
        scores = {trained.card.method: evaluation.scores, **evaluation.baselines}
        band = "" if evaluation.target.categories else f"; the band is ±{evaluation.band:g}"
        click.echo(
            printable(
                f"\n{evaluation.target.name}, on {len(evaluation.rows):,} later rows that the fit never "
                f"saw{band}:"
            )
        )
        rows = ([name.replace("_", " "), *each.values()] for name, each in scores.items())
        show_table(["", *map(SCORE_NAMES.__getitem__, evaluation.scores)], rows)
        if (verdict := evaluation.verdict()).level == "pass":
            click.echo(printable(verdict.text))
    for warning in trained.warnings():
        click.secho(printable(f"Warning: {warning}"), fg="yellow", bold=True)
