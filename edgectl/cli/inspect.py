"""`edgectl inspect`: what the reader makes of data files, or what a model takes and gives."""

from pathlib import Path
from typing import Any

import click

from edgectl.cli.data_options import DataCommand, data_argument, settings_from
from edgectl.cli.data_output import show, show_notes, showing_progress
from edgectl.cli.options import json_option, print_json
from edgectl.errors import needs_extra
from edgectl.learn.wording import counted, listed, text_table


@click.command("inspect", cls=DataCommand)
@data_argument
@json_option
def command(data: tuple[Path, ...], as_json: bool, **values: Any) -> None:
    """Show how data files are read, or a model's card."""
    if len(data) == 1 and data[0].suffix.lower() in (".onnx", ".npz"):
        _show_model(data[0], as_json)
        return
    with needs_extra("train"):
        from edgectl.learn.description import describe
        from edgectl.learn.read_options import ReadOptions
        from edgectl.learn.reading import read_table

    with showing_progress() as progress:
        facts = describe(read_table(data, settings_from(ReadOptions, values), progress))
    if as_json:
        print_json(facts)
        return
    click.echo(_overview(facts) + "\n")
    keys = ["unit", "count", "missing", "mean", "std", "min", "max"]
    rows = ([name, *map(column.get, keys), _labels(column)] for name, column in facts["columns"].items())
    show(*text_table(["column", *keys, ""], rows))
    show_notes(facts["notes"])


def _overview(facts: dict[str, Any]) -> str:
    from firmware_io.schema import format_duration

    parts = [counted(facts["rows"], "row")]
    if facts["start"]:
        parts.append(f"from {facts['start']} to {facts['end']}")
    parts.append(
        f"one every {format_duration(facts['period_s'])}" if facts["period_s"] else "taken as evenly spaced"
    )
    parts += [
        counted(facts[key], noun) for key, noun in (("gaps", "gap"), ("batches", "batch")) if facts[key]
    ]
    return ", ".join(parts)


def _labels(column: dict[str, Any]) -> str:
    if column["kind"] != "category":
        return ""
    shown = ", ".join(label[:12] for label in list(column["categories"])[:3])
    return f"{column['distinct']:,} labels: {shown}{' ...' * (column['distinct'] > 3)}"


def _show_model(path: Path, as_json: bool) -> None:
    from edgectl.models.card import Card
    from edgectl.models.predictor import Predictor
    from edgectl.models.store import read_model
    from firmware_io.schema import format_duration

    stored = read_model(path)
    if (card := stored.card) is None:
        predictor = Predictor(stored.content)
        card = Card(method="another tool", inputs=predictor.inputs, outputs=predictor.outputs)
    if as_json:
        print_json(card.model_dump())
        return
    pace = f"every {format_duration(card.sample_period_s)}" if card.sample_period_s else "in every cycle"
    show(f"Made by {card.method}, with {counted(card.lags, 'lag')}. It samples {pace}.", "")
    rows = (
        [each.name, role, each.unit, each.low, each.high, listed(each.categories, 6)]
        for role, variables in (("input", card.inputs), ("output", card.outputs))
        for each in variables
    )
    show(*text_table(["name", "", "unit", "low", "high", ""], rows))
