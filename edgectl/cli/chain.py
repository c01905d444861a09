"""`edgectl chain`: models in series as one model file."""

from pathlib import Path

import click

from edgectl.cli.data_output import refuse_overwriting, save_onnx
from edgectl.cli.options import FILE
from edgectl.errors import needs_extra


@click.command("chain")
@click.argument("models", metavar="MODEL...", nargs=-1, required=True, type=FILE)
@click.option("-o", "--output", required=True, type=FILE, help="The .onnx file.")
def command(models: tuple[Path, ...], output: Path) -> None:
    """Join models into one, each feeding the later ones by name."""
    from edgectl.models.store import read_model

    with needs_extra("train"):
        from edgectl.learn.chain import chain_models

    refuse_overwriting(output, models)
    save_onnx(chain_models([(str(path), read_model(path)) for path in models]), output, "chain")
