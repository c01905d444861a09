import gc
import signal
from pathlib import Path

import click

from edgectl.cli.options import controller_arguments, state_folder


@click.command("run")
@controller_arguments
def command(config_path: Path, state_dir: Path | None) -> None:
    """Run the controller. SIGTERM or Ctrl-C writes the safe values and stops it; SIGHUP reloads."""
    # Until the daemon takes it over: a reload this early has nothing to do, and must not kill.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    gc.disable()  # Loading makes little garbage but many collections. The daemon turns it on again.
    from edgectl.runtime.daemon import Daemon
    from edgectl.runtime.logs import configure_logs

    configure_logs()
    Daemon(config_path, state_folder(config_path, state_dir)).run()
