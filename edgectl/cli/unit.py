import sys
import sysconfig
from pathlib import Path

import click

import edgectl
from edgectl.errors import EdgectlError, InputError

USUAL_COMMAND = "/opt/edgectl/bin/edgectl"
HIDDEN_FOLDERS = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")  # By ProtectHome= and PrivateTmp=.


@click.command("unit")
@click.option("--sysusers", is_flag=True, help="Print the file that makes the service's user instead.")
def command(sysusers: bool) -> None:
    """Print the systemd unit, with the path of this install.

    \b
    edgectl unit | sudo tee /etc/systemd/system/edgectl@.service
    edgectl unit --sysusers | sudo systemd-sysusers -
    """
    if sysusers:
        click.echo(_shipped("edgectl.sysusers"), nl=False)
        return
    program = Path(sysconfig.get_path("scripts")) / "edgectl"
    if set(str(program)) & set(" \t\n%$\"'\\"):
        raise InputError(f"systemd would misread the path {program}: install edgectl in /opt/edgectl")
    click.echo(_shipped("edgectl@.service").replace(USUAL_COMMAND, str(program)), nl=False)
    for path in (program, Path(edgectl.__file__), Path(sys.executable).resolve()):
        if any(path.is_relative_to(folder) for folder in HIDDEN_FOLDERS):
            advice = "install edgectl in /opt/edgectl, with the system's Python"
            click.echo(f"edgectl: the service will not start, as it may not see {path}: {advice}", err=True)
            break


def _shipped(name: str) -> str:
    for folder in (Path(edgectl.__file__).parents[1], Path(sysconfig.get_path("data")) / "share" / "edgectl"):
        if (file := folder / "systemd" / name).is_file():
            return file.read_text()
    raise EdgectlError(f"this install has no {file}: install edgectl in a virtual environment")
