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
        self.unanswered: list[Command] = []  # On their way to a controller in another process.
        self.refused: list[tuple[Command, str]] = []  # Every command that the controller refused, and why.
        self.lost: list[tuple[Command, str]] = []  # Those that it never got or never answered.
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
        """Take the commands for a controller in another process. Each is later answered or lost."""
        self.unanswered += self.pending
        return self.take_commands()

    def answered(self, command: Command, refusal: str | None) -> None:
        self.unanswered = [other for other in self.unanswered if other is not command]
        if refusal is not None:
            self.refused.append((command, refusal))

    def lose(self, command: Command, why: str) -> None:
        self.answered(command, None)
        self.lost.append((command, why))

    def lose_pending(self, why: str) -> None:
        self.lost += [(command, why) for command in self.take_commands()]

    def why_refused(self, commands: Iterable[Command]) -> str | None:
        return _first_reason(commands, self.refused)

    def why_lost(self, commands: Iterable[Command]) -> str | None:
        """Silence is neither a yes nor a no, so a command that still waits counts too."""
        waiting = [(command, "no answer came") for command in (*self.pending, *self.unanswered)]
        return _first_reason(commands, self.lost + waiting)


def _first_reason(commands: Iterable[Command], reasons: list[tuple[Command, str]]) -> str | None:
    # By identity, as the same command may be given twice.
    return next((why for command in commands for other, why in reasons if other is command), None)
