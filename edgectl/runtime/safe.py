"""Writing safe values with no daemon, from the state file alone."""

from array import array
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic

from edgectl.config.toml import read_toml
from edgectl.core.frame import SHADOW
from edgectl.errors import InputError
from edgectl.runtime.lock import holding_folder, holding_name
from edgectl.runtime.state_file import State, read_state
from firmware_io.scanner import Scanner
from firmware_io.settings import DeviceSettings

LONGEST_WRITE_S = 20.0  # The unit's TimeoutStopSec is longer.


@dataclass
class SafeReport:
    written: dict[str, float] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)


def write_within_s(devices: Iterable[DeviceSettings]) -> float:
    """Long enough for every device to use up its tries, as if they all shared one bus."""
    turns_s = (one.connect_delay_s + (one.retries + 2) * (2 * one.timeout_s + one.pause_s) for one in devices)
    return min(1.0 + sum(turns_s), LONGEST_WRITE_S)


def write_safe(state_dir: Path) -> SafeReport | None:
    """None if the controller has never run."""
    if not state_dir.exists():
        return None
    with holding_folder(state_dir):
        state = read_state(state_dir)
        if state is None:
            return None
        with holding_name(state.name):
            return _write(state)


def refuse_if_running(config_path: Path) -> None:
    """With no state to name the controller, it may still be running from another state folder."""
    with suppress(InputError, KeyError, TypeError, OSError):
        name = read_toml(config_path)["controller"]["name"]
        with holding_name(name):
            pass


def _write(state: State) -> SafeReport:
    report = SafeReport(skipped={name: why for name in state.outputs if (why := _why_skipped(state, name))})
    points = {name: state.point(name) for name in state.outputs if name not in report.skipped}
    devices = {point.device: state.device(point.device) for point in points.values()}
    demands = array("d", [state.targets[name]["safe"] for name in points])
    scanner = Scanner(devices, {}, points, 1.0)
    try:
        errors = scanner.flush(demands, monotonic() + write_within_s(devices.values()))
    finally:
        scanner.close()
    for name, value, error in zip(points, demands, errors, strict=True):
        if error is None:
            report.written[name] = value
        else:
            report.failed[name] = error
    return report


def _why_skipped(state: State, name: str) -> str | None:
    if state.outputs[name]["mode"] == SHADOW:
        return "it is in shadow"
    if not state.outputs[name]["permitted"]:
        return "it had no permit"
    return 'its safe value is "hold"' if state.targets[name]["safe"] == "hold" else None
