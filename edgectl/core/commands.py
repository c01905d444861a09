"""Carrying out what operators and programs ask for."""

from itertools import chain
from typing import Any

from edgectl.config.problems import suggestion
from edgectl.core.alarms import LONGEST_SHELVING_S
from edgectl.core.block import Block
from edgectl.core.frame import MANUAL, MODES, Command, Event
from edgectl.core.outputs import Output
from edgectl.core.settable import Settable, number_refusal
from edgectl.core.wiring import Shared


class ManualValue(Settable):
    """An output's value in manual."""

    def __init__(self, output: Output) -> None:
        self.output = output

    def refusal(self, value: float | str, age_s: float) -> str | None:
        if self.output.mode != MANUAL:
            return f"it is in {MODES[self.output.mode]}; put it in manual first"
        return self.refusal_in_manual(value)

    def refusal_in_manual(self, value: float | str) -> str | None:
        output = self.output
        if not output.permitted:
            return f"its permit, {output.settings.permit}, is not true"
        if output.settings.is_bit and value not in (0, 1):
            return "a coil takes 0 or 1"
        return number_refusal(value, output.settings.bounds)

    def apply(self, value: float, age_s: float) -> None:
        self.output.set_by_hand(value)

    def describe(self) -> dict[str, Any]:
        return {"type": "manual", "limits": self.output.settings.bounds, "unit": self.output.settings.unit}


class CommandHandler:
    def __init__(self, shared: Shared, outputs: dict[str, Output], advisers: dict[str, list[Block]]) -> None:
        self.advisers = advisers
        self.shared = shared
        self.outputs = outputs
        self.indices = {name: index for index, name in enumerate(outputs)}
        shared.settables.update({name: ManualValue(output) for name, output in outputs.items()})

    def concerns_outputs(self, command: Command) -> bool:
        """Such a command waits until this cycle's signals and interlocks are known."""
        return command.verb in ("mode", "set") and any(name in self.outputs for name in command.targets)

    def carry_out(self, command: Command, output_status: bytearray) -> str | None:
        """Do all of it and return None, or none of it and return why. Either way it is recorded."""
        refusals = (self._refusal(command, *target, output_status) for target in command.targets.items())
        of_values = (self._set_refusal(command, *value) for value in command.values.items())
        refusal = next(filter(None, chain(refusals, of_values)), None)
        if not command.targets and command.verb != "ack":
            refusal = f"{command.verb} names nothing"
        self.shared.events.append(_record(command, refusal))
        if refusal is None:
            for name, value in command.targets.items():
                self._apply(command, name, value, output_status)
            for name, value in command.values.items():
                self._set(name, value, command.age_s)
            if not command.targets:
                for alarm in self.shared.alarms.noted.values():
                    alarm.acknowledge()
        return refusal

    def _refusal(self, command: Command, name: str, value: Any, output_status: bytearray) -> str | None:
        if command.verb == "set":
            return self._set_refusal(command, name, value)
        if command.verb == "mode":
            if name not in self.outputs:
                return f"no output is named {name!r}; {suggestion(name, self.outputs)}"
            if value not in MODES:
                return f"{value!r} is not a mode; {suggestion(str(value), MODES)}"
            return self.outputs[name].mode_refusal(MODES.index(value), output_status[self.indices[name]])
        if command.verb == "shelve" and (value is None or number_refusal(value, (0, LONGEST_SHELVING_S))):
            return "an alarm can be shelved for up to 24 hours"
        return self.shared.alarms.unknown(name)

    def _set_refusal(self, command: Command, name: str, value: float | str | None) -> str | None:
        if name not in self.shared.settables:
            return (
                f"{name!r} cannot be set; {suggestion(name, self.shared.settables)} "
                "(To change any other setting, edit the config and reload.)"
            )
        settable = self.shared.settables[name]
        if value is None:
            reason: str | None = "it needs a value"
        elif command.verb == "mode" and name in command.targets and isinstance(settable, ManualValue):
            is_manual = command.targets[name] == MODES[MANUAL]
            reason = settable.refusal_in_manual(value) if is_manual else "it takes a value only in manual"
        else:
            reason = settable.refusal(value, command.age_s)
        return f"{name}: {reason}" if reason else None

    def _set(self, name: str, value: Any, age_s: float) -> None:
        self.shared.settables[name].apply(value if isinstance(value, str) else float(value), age_s)
        for block in self.advisers.get(name.partition(".")[0], ()):
            block.refresh_advice()

    def _apply(self, command: Command, name: str, value: Any, output_status: bytearray) -> None:
        if command.verb == "set":
            self._set(name, value, command.age_s)
        elif command.verb == "mode":
            status = output_status[self.indices[name]]
            self.outputs[name].command(MODES.index(value), status, f"commanded by {command.origin}")
        elif command.verb == "shelve":
            self.shared.alarms.alarms[name].shelve(float(value))
        else:
            self.shared.alarms.alarms[name].acknowledge()


def _listed(targets: dict[str, float | str | None]) -> str:
    return ", ".join(
        name if value is None else f"{name} = {value if isinstance(value, str) else format(value, '.10g')}"
        for name, value in targets.items()
    )


def _record(command: Command, refusal: str | None) -> Event:
    also = f" and set {_listed(command.values)}" if command.values else ""
    message = f"{command.verb} {_listed(command.targets) or 'all'}{also}, from {command.origin}"
    name = next(iter(command.targets), command.verb)
    if refusal is None:
        return Event("command", name, "done", message)
    return Event("command", name, "refused", f"{message}: {refusal}")
