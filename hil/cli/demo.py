"""`edgectl demo`."""

from contextlib import closing

import click

from hil.cli.options import check_speed, duration_option, interrupt_on_signals, seed_option


@click.command("demo")
@click.argument("plant_name", metavar="[PLANT]", default="sugar_pan")
@click.option(
    "--speed", type=float, callback=check_speed, help="Times real time.  [default: the plant's own]"
)
@duration_option
@click.option("--broker", metavar="URL", help="Publish to this broker, not to an embedded one.")
@seed_option
def command(
    plant_name: str, speed: float | None, duration_s: float, broker: str | None, seed: int | None
) -> None:
    """Watch the real daemon control a simulated plant, all on loopback.

    PLANT is sugar_pan (the default), drum_dryer, leaf_conditioning, aluminium_cell, lumber_kiln, or a file
    of your own.

    The controller is named demo-NAME, so that it never publishes over a real one. With --broker it takes no
    commands.
    """
    # Before the imports, because loading a plant already compiles.
    click.echo("Starting the demo. The very first start compiles, which can take a few minutes.", err=True)
    from edgectl.config.load import load_config
    from hil.catalog import find_plant, make_plant
    from hil.interactive.demo import show

    plant_type = find_plant(plant_name)
    config = load_config(plant_type.config_path(), {"mqtt": {"url": broker}} if broker else None)
    interrupt_on_signals()
    plant = make_plant(plant_type.for_config(config), 1 if seed is None else seed, plant_type.demo_options)
    with closing(plant):
        show(plant, config, speed or plant.demo_speed, duration_s, broker)
