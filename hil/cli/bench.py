"""`edgectl hil`."""

import click

from hil.campaign.command import command as campaign
from hil.cli import run


@click.group("hil", commands=[run.command, campaign])
def command() -> None:
    """The bench: simulated plants, faults, scenarios and campaigns."""
