"""From a config file to a controller that is ready to run. `check`, `run` and `reload` all come this way."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from edgectl.config.load import Config, parse_leniently, read_source
from edgectl.core.controller import Controller
from edgectl.errors import needs_extra
from edgectl.runtime.state_file import describe_targets
from edgectl.telemetry.credentials import credential_problems


@dataclass
class Prepared:
    config: Config
    controller: Controller
    targets: dict[str, dict[str, Any]]
    devices: dict[str, dict[str, Any]]


def prepare(config_path: Path, overrides: Mapping[str, Any] | None = None) -> Prepared:
    """Touches no device. Raises ConfigError with everything that is wrong."""
    config = parse_leniently(read_source(config_path, overrides))
    if config.mqtt:
        config.problems.extend(credential_problems(config.mqtt, config_path.absolute().parent))
    if config.mqtt and config.mqtt.sparkplug:
        with needs_extra("sparkplug"):
            import_module("edgectl.telemetry.sparkplug.feed")
    controller = Controller(config)
    return Prepared(config, controller, *describe_targets(config))
