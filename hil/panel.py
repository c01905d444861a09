"""The controller as a person sees it: signals to look at, and commands to give."""

from collections.abc import Mapping, Sequence
from math import isnan

from edgectl.core.frame import MODES, Command


class Panel:
    """What a modelled operator or lab works with. Commands go into the next cycle."""

    def __init__(self) -> None:
        self.indices: Mapping[str, int] = {}
        self.values: Sequence[float] = ()
        self.states: Mapping[str, Sequence[str]] = {}
        self.output_indices: Mapping[str, int] = {}
        self.modes: Sequence[int] = ()
        self.pending: list[Command] = []
        self.refused: list[tuple[Command, str]] = []  # Every command that was refused so far, and why.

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
        return MODES[self.modes[self.output_indices[output]]]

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
