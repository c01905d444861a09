"""`edgectl demo`."""

import click

command = click.Command("demo")
