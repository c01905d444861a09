"""The restart rules: what a new run takes over from the last one."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgectl.core.controller import Controller
from edgectl.core.frame import SHADOW
from edgectl.errors import InputError
from edgectl.journal.writer import last_run
from edgectl.runtime.checkpoints import read_checkpoints
from edgectl.runtime.clock import Clock
from edgectl.runtime.state_file import (
    FILE_NAME,
    DamagedStateError,
    State,
    abandoned_outputs,
    read_state,
    set_aside,
)
from firmware_io.schema import format_duration

CRASHES_TO_TRIP = 3
STEADY_AFTER_S = 600.0  # A run that lasted this long ends a row of crashes.
UNKNOWN_DOWNTIME_S = 120.0  # Longer than between two checkpoints, so that the controller's time still rises.


@dataclass
class Recovery:
    state: State  # As the file has it, but for the counts of runs and crashes.
    time_s: float  # The controller's time in the first cycle.
    summary: str
    faults: list[str]


def recover(controller: Controller, targets: dict[str, Any], state_dir: Path, clock: Clock) -> Recovery:
    """Put the last run's state into a new controller, or raise InputError and change nothing."""
    settings = controller.config.controller
    checkpoints, faults = read_checkpoints(state_dir)
    state = _last_state(state_dir, targets, bool(checkpoints), faults)
    for checkpoint in checkpoints:
        controller.restore(checkpoint["snapshot"])
    latest: dict[str, Any] = checkpoints[-1] if checkpoints else {"run": 0, "running_s": 0.0}
    run = max(state.run if state else 0, latest["run"], last_run(state_dir)) + 1
    if state is None and not faults and not checkpoints:
        return Recovery(State(settings.name, run), 0.0, "the first start", faults)

    state = state or State(settings.name)
    _restore_modes(controller, state)
    # The last run may have died before it saved a checkpoint of its own; then it finished no cycle either.
    downtime_s = clock.seconds_since(latest["mark"]) if checkpoints else None
    steady = latest["run"] == state.run and latest["running_s"] >= STEADY_AFTER_S
    crashes = (1 if steady else state.crashes + 1) if state.running else 0
    elapsed_s = UNKNOWN_DOWNTIME_S if downtime_s is None else downtime_s
    time_s = round((controller.time_s or 0.0) + elapsed_s + settings.cycle_s, 3)
    controller.restarted(_why_not_auto(downtime_s, crashes, settings.resume_within_s), time_s)
    how_long = "for an unknown time" if downtime_s is None else f"for {downtime_s:.1f} s"
    summary = f"down {how_long} after a {'crash' if state.running else 'stop'}"
    return Recovery(replace(state, name=settings.name, run=run, crashes=crashes), time_s, summary, faults)


def _last_state(state_dir: Path, targets: dict[str, Any], has_run: bool, faults: list[str]) -> State | None:
    try:
        state = read_state(state_dir)
    except DamagedStateError as error:
        aside = set_aside(state_dir / FILE_NAME).name
        faults.append(f"{error} and is set aside as {aside}; every output starts in shadow")
        return None
    if state is None and has_run:
        faults.append(f"{FILE_NAME} is missing, so every output starts in shadow")
    if state and (reasons := abandoned_outputs(state, targets)):
        raise InputError(
            "; ".join(reasons) + ". Start with the earlier config, put it in shadow "
            "(edgectl mode CONFIG OUTPUT shadow), then make the change"
        )
    return state


def _restore_modes(controller: Controller, state: State) -> None:
    """Only the state file is believed about modes. `start` is for an output that it shows to be new."""
    shadow = {"mode": SHADOW, "trip": "", "trip_value": None, "resume_mode": None}
    unknown = {} if state.run else dict.fromkeys(controller.outputs, shadow)
    controller.restore({"outputs": unknown | state.outputs, "settings": state.settings})


def _why_not_auto(downtime_s: float | None, crashes: int, resume_within_s: float) -> str | None:
    if crashes >= CRASHES_TO_TRIP:
        return f"the daemon has crashed {crashes} times in a row"
    if downtime_s is None:
        return "the daemon was down for an unknown time, as after a reboot"
    if downtime_s >= resume_within_s:
        return (
            f"the daemon was down for {downtime_s:.0f} s; resume_within is {format_duration(resume_within_s)}"
        )
    return None
