from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edgectl.errors import InputError, needs_extra

if TYPE_CHECKING:
    from edgectl.telemetry.settings import BrokerSettings

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
SHORTEST_PASSWORD = 8


@click.command("console")
@click.option("--broker", "url", required=True, metavar="URL", help="mqtt://host:1883, or mqtts:// for TLS.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8080, show_default=True, help="0 takes a free one."
)
@click.option(
    "--allow-host", "host_names", multiple=True, metavar="NAME", help="A name that browsers may use."
)
@click.option(
    "--https", "certificate", type=FILE, help="Serve TLS, from a PEM file with a certificate and key."
)
@click.option("--operator-password-file", type=FILE, help="Let those who know this password operate.")
@click.option("--operate-once", is_flag=True, help="Print a link that logs one operator in.")
@click.option("--username", help="For the broker.")
@click.option("--password-file", metavar="FILE", help="For the broker.")
@click.option("--ca-file", metavar="FILE", help="The authority that signed the broker's certificate.")
@click.option("--certificate-file", metavar="FILE", help="A client certificate for the broker.")
@click.option("--key-file", metavar="FILE", help="Its key.")
def command(
    host: str,
    port: int,
    host_names: tuple[str, ...],
    certificate: Path | None,
    operator_password_file: Path | None,
    operate_once: bool,
    **broker: str | None,
) -> None:
    """Serve the operator's web page for every controller on a broker. It is read-only by default."""
    with needs_extra("console"):
        from edgectl.console.access import Access
        from edgectl.console.server import serve

    password = _operator_password(operator_password_file) if operator_password_file else None
    with suppress(KeyboardInterrupt):
        serve(
            _broker(broker), (host, port), Access(password, operate_once, host_names), certificate, click.echo
        )


def _broker(options: dict[str, str | None]) -> "BrokerSettings":
    from edgectl.config.problems import ConfigError, validate
    from edgectl.telemetry.credentials import credential_problems
    from edgectl.telemetry.settings import BrokerSettings

    settings = validate(BrokerSettings, options, "broker")
    if problems := credential_problems(settings, Path()):
        raise ConfigError(("--" + key.removeprefix("mqtt.").replace("_", "-"), why) for key, why in problems)
    return settings


def _operator_password(path: Path) -> str:
    from edgectl.telemetry.credentials import read_password

    try:
        password = read_password(path)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path} as text: {type(error).__name__}") from None
    if len(password) < SHORTEST_PASSWORD:
        raise InputError(
            f"the first line of {path} must be a password of at least {SHORTEST_PASSWORD} characters"
        )
    return password
