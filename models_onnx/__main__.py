"""`python -m models_onnx [PLANT…]` rebuilds shipped models from seeded simulations.

Each plant's folder has a recipe.py with `build(folder)`, which writes that plant's models into the folder.
"""

from importlib import import_module
from pathlib import Path

import click

from edgectl.errors import EdgectlError, needs_extra

HERE = Path(__file__).parent
PLANTS = sorted(path.parent.name for path in HERE.glob("*/recipe.py"))


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("plants", nargs=-1, type=click.Choice(PLANTS))
@click.option(
    "--into",
    type=click.Path(file_okay=False, path_type=Path),
    default=HERE,
    help="Write to a folder for each plant under this one, and not over the shipped models.",
)
def main(plants: tuple[str, ...], into: Path) -> None:
    """Rebuild the models of these plants, or of all."""
    for plant in plants or PLANTS:
        click.echo(f"Building the models of {plant} in {into / plant}", err=True)
        try:
            (into / plant).mkdir(parents=True, exist_ok=True)
            with needs_extra("train"):
                import_module(f"models_onnx.{plant}.recipe").build(into / plant)
        except (EdgectlError, OSError) as error:
            raise click.ClickException(f"{plant}: {error}") from error


if __name__ == "__main__":
    main(prog_name="python -m models_onnx")
