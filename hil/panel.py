"""The controller as a person sees it: signals to look at, and commands to give."""

from collections.abc import Iterable, Sequence
from math import isnan, nan
from typing import TYPE_CHECKING, Any

from edgectl.core.frame import MODES, Command
from firmware_io.quality import STALE

if TYPE_CHECKING:
    from edgectl.core.controller import Controller


class Panel:
    """What a modelled operator or lab works with. Commands go into the next cycle."""

    def __init__(self, controller: "Controller") -> None:
        self.indices = controller.table.indices
        self.states = {info.name: info.states for info in controller.table.infos if info.states}
        self.output_indices = {name: index for index, name in enumerate(controller.outputs)}
        self.pending: list[Command] = []
        self.unanswered = 0  # Commands that are on their way to a controller in another process.
        self.refused: list[tuple[Command, str]] = []  # Every command that was refused so far, and why.
        self.go_dark()

    def go_dark(self) -> None:
        """The controller is not running, or cannot be seen."""
        self.live = False
        self.values: Sequence[float] = [nan] * len(self.indices)
        self.quality: Sequence[int] = [STALE] * len(self.indices)
        self.modes: Sequence[int] = ()
        self.alarms: set[str] = set()  # Those that stand and are neither shelved nor suppressed.

    def show(self, values: Sequence[float], quality: Sequence[int], modes: Sequence[int]) -> None:
        self.values, self.quality, self.modes, self.live = values, quality, modes, True

    def show_alarms(self, summary: Iterable[dict[str, Any]]) -> None:
        self.alarms = {alarm["name"] for alarm in summary if alarm["state"] in ("active", "acknowledged")}

    def __getitem__(self, signal: str) -> float:
        """A signal's value, NaN if it is stale or bad."""
        return self.values[self.indices[signal]]

    def __contains__(self, signal: object) -> bool:
        return signal in self.indices

    def state(self, signal: str) -> str:
        """The word for a signal that is a state, such as a phase; empty while it is not known."""
        value = self[signal]
        return "" if isnan(value) else self.states[signal][int(value)]

    def mode_of(self, output: str) -> str:
        return MODES[self.modes[self.output_indices[output]]] if self.live else ""

    def set(self, name: str, value: float | str, age_s: float = 0.0) -> None:
        """Change a setting, give a word such as "start", or enter a sample that was taken `age_s` ago."""
        self.pending.append(Command("set", {name: value}, "bench", age_s))

    def mode(self, output: str, mode: str) -> None:
        self.pending.append(Command("mode", {output: mode}, "bench"))

    def ack(self, *alarms: str) -> None:
        """Acknowledge these alarms, or all of them."""
        self.pending.append(Command("ack", dict.fromkeys(alarms), "bench"))

    def take_commands(self) -> tuple[Command, ...]:
        commands = tuple(self.pending)
        self.pending.clear()
        return commands

    def send_off(self) -> tuple[Command, ...]:
        """Take the commands for a controller in another process. Each must then be `answered`."""
        self.unanswered += len(self.pending)
        return self.take_commands()

    def answered(self, command: Command, refusal: str | None) -> None:
        self.unanswered -= 1
        if refusal is not None:
            self.refused.append((command, refusal))

    def refuse_pending(self, why: str) -> None:
        self.refused += [(command, why) for command in self.take_commands()]
