"""`edgectl hil`."""

import click

from hil.campaign.command import command as campaign
from hil.cli import inject, run, serve


@click.group("hil", commands=[run.command, serve.command, inject.command, campaign])
def command() -> None:
    """The bench: simulated plants, faults, scenarios and campaigns."""
