"""`edgectl formula`: a published or hand-made formula as a model file."""

from pathlib import Path

import click

from edgectl.cli.data_output import save_onnx
from edgectl.cli.options import DURATION, FILE
from edgectl.errors import InputError, needs_extra


@click.command("formula")
@click.argument("formulas", metavar="FORMULA...", nargs=-1, required=True)
@click.option("-o", "--output", required=True, type=FILE, help="The .onnx file.")
@click.option(
    "--category", "categories", multiple=True, metavar="NAME=A,B", help="An input's labels. Repeatable."
)
@click.option("--period", "period_s", type=DURATION, help="The time between the samples that x[-1] counts.")
def command(
    formulas: tuple[str, ...], output: Path, categories: tuple[str, ...], period_s: float | None
) -> None:
    """Make a model of a formula, such as "y = 25.7 - 0.18 * x".

    Later formulas may use the results of earlier ones.
    """
    from edgectl.models.store import parse_onnx

    with needs_extra("train"):
        from edgectl.learn.chain import chain_models
        from edgectl.learn.formula import formula_model

    labels = dict(map(_labels, categories))
    links = [
        (repr(text[:40]), parse_onnx(formula_model(text, labels, period_s or None))) for text in formulas
    ]
    save_onnx(chain_models(links) if len(links) > 1 else links[0][1].content, output, "formula")


def _labels(text: str) -> tuple[str, list[str]]:
    name, _, listed = text.partition("=")
    labels = [label.strip() for label in listed.split(",")]
    if not all(labels) or len(set(labels)) < len(labels):
        raise InputError(f"--category {text!r}: write NAME=LABEL,LABEL with each label once")
    return name.strip(), labels
