"""`edgectl solve`: a model worked out for one set of inputs, forwards or backwards."""

from collections.abc import Sequence
from math import isfinite, isnan
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edgectl.cli.data_output import printable, show
from edgectl.cli.options import FILE, json_option, print_json
from edgectl.errors import EdgectlError, InputError

if TYPE_CHECKING:
    from edgectl.models.card import Variable
    from edgectl.models.predictor import Predictor

Results = dict[str, float | str]


@click.command("solve")
@click.argument("model", type=FILE)
@click.argument("values", metavar="NAME=VALUE...", nargs=-1)
@click.option(
    "--for", "unknown", metavar="INPUT", help="Find this input. Give an output's target as NAME=VALUE."
)
@click.option("--within", type=(float, float), metavar="LOW HIGH", help="Default: its training range.")
@json_option
def command(
    model: Path,
    values: tuple[str, ...],
    unknown: str | None,
    within: tuple[float, float] | None,
    as_json: bool,
) -> None:
    """Work out a model for given inputs, or the input that gives a target.

    Exits with 1, after printing the closest value, if nothing within the bounds meets the target.
    """
    from edgectl.models.predictor import Predictor
    from edgectl.models.store import read_model

    predictor = Predictor(read_model(model).content)
    given = {name.strip(): text.strip() for name, _, text in (value.partition("=") for value in values)}
    if len(given) < len(values):
        raise InputError("a name is given twice")
    if unknown is None:
        results, reached = _forwards(predictor, _sample(predictor.inputs, given)), True
    else:
        results, reached = _backwards(predictor, given, unknown, within)
    if as_json:
        print_json({"values": results, "reached": reached})
    else:
        for name, result in results.items():
            show(f"{name} = {result if isinstance(result, str) else format(result, '.6g')}")
    if not reached:
        raise EdgectlError(f"no {unknown} within its bounds meets the target; this one comes closest")


def _forwards(predictor: "Predictor", sample: list[float]) -> Results:
    from edgectl.models.inverse import steady_results

    for variable, value in zip(predictor.inputs, sample, strict=True):
        if variable.is_outside(value):
            warning = f"warning: {variable.name} is outside its training range, {variable.training_range}"
            click.echo(printable(warning), err=True)
    results = steady_results(predictor, sample)
    if not isfinite(results[0]):
        raise EdgectlError(f"the model gives no number for {predictor.outputs[0].name} at these values")
    return {
        output.name: output.categories[int(result)] if output.categories else result
        for output, result in zip(predictor.outputs, results, strict=True)
    }


def _backwards(
    predictor: "Predictor", given: dict[str, str], unknown: str, within: tuple[float, float] | None
) -> tuple[Results, bool]:
    from edgectl.models.inverse import Answer, Inverse

    aims = [output for output in predictor.outputs if output.name in given]
    if len(aims) != 1:
        raise InputError(f"--for needs a target for one output, as in {predictor.outputs[0].name}=VALUE")
    target = _number(aims[0], given.pop(aims[0].name))
    inverse = Inverse(predictor, unknown, aims[0].name)
    low, high = within or (inverse.unknown.low, inverse.unknown.high)
    if low is None or high is None or not (low < high and isfinite(high - low)):
        raise InputError(f"give the bounds of {unknown} as --within LOW HIGH")
    sample = _sample(inverse.known, given)
    answer = inverse.solve(sample, target, (low, high), Answer())
    if isnan(answer.value):
        raise EdgectlError(f"{aims[0].name} does not respond to {unknown} between {low:g} and {high:g}")
    sample.insert(inverse.place, answer.value)
    return {unknown: answer.value, **_forwards(predictor, sample)}, answer.reached


def _sample(inputs: Sequence["Variable"], given: dict[str, str]) -> list[float]:
    names = [variable.name for variable in inputs]
    problems = [f"{name!r} is not wanted" for name in given if name not in names]
    problems += [f"{name!r} is missing" for name in names if name not in given]
    if problems:
        raise InputError(f"give NAME=VALUE for each of {', '.join(names)}: {', '.join(problems)}")
    return [_number(variable, given[variable.name]) for variable in inputs]


def _number(variable: "Variable", text: str) -> float:
    try:
        value = float(variable.categories.index(text) if variable.categories else text)
        if isfinite(value):
            return value
    except ValueError:
        pass
    wanted = f"one of {', '.join(variable.categories)}" if variable.categories else "a number"
    raise InputError(f"{variable.name} must be {wanted}, not {text!r}")
