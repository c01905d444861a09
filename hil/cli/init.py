"""`edgectl init`."""

import click

command = click.Command("init")
