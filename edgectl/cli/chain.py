"""`edgectl chain`: models in series as one model file."""

from pathlib import Path

import click

from edgectl.errors import needs_extra

FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("chain")
@click.argument("models", metavar="MODEL...", nargs=-1, required=True, type=FILE)
@click.option("-o", "--output", required=True, type=FILE, help="The .onnx file.")
def command(models: tuple[Path, ...], output: Path) -> None:
    """Join models into one, each feeding the later ones by name."""
    from edgectl.models.store import read_model
    from edgectl.saving import replacing

    with needs_extra("train"):
        from edgectl.learn.chain import chain_models, describe_model

    content = chain_models([(str(path), read_model(path)) for path in models])
    description = describe_model(content)
    with replacing(output) as file:
        file.write(content)
    click.echo(f"{output}: {description}")
