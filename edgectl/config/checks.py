"""Checks that span several tables of a config. The wiring of signals is checked by the controller."""

import re
import unicodedata
from collections.abc import Iterator
from typing import TYPE_CHECKING

from edgectl.config.problems import Problem, dotted, suggestion
from firmware_io import conflicts

if TYPE_CHECKING:
    from edgectl.config.load import Config

RESERVED_NAMES = ("time", "cycle")


def name_problem(section: str, name: str) -> str | None:
    if len(name) > 120:
        return "a name may have 120 characters"
    if section in ("devices", "interlocks", "alarms"):
        return None if re.fullmatch(r"[\w-]+", name) else "a name may have only letters, digits, '_' and '-'"
    # Formulas are parsed as Python, which folds look-alike letters together.
    if not name.isidentifier() or unicodedata.normalize("NFKC", name) != name:
        return "a signal's name may have only letters, digits and '_', and cannot start with a digit"
    return f"the name {name!r} is reserved" if name in RESERVED_NAMES else None


def cross_problems(config: "Config") -> Iterator[Problem]:
    def on_sound_device(device: str) -> bool:
        return dotted("devices", device) not in config.broken

    inputs = {name: point for name, point in config.inputs.items() if on_sound_device(point.device)}
    outputs = {name: point for name, point in config.outputs.items() if on_sound_device(point.device)}
    yield from conflicts.problems(config.devices, inputs, outputs, config.controller.cycle_s)
    yield from _shared_names(config)
    yield from _output_problems(config)
    yield from _interlock_problems(config)


def _shared_names(config: "Config") -> Iterator[Problem]:
    for name in config.blocks:
        if name in config.inputs or name in config.outputs:
            yield dotted("blocks", name), "an input or an output already has this name"
    for name in config.outputs.keys() & config.inputs.keys():
        yield dotted("outputs", name), "an input already has this name"
    for name in config.alarms.keys() & config.interlocks.keys():
        yield dotted("alarms", name), "an interlock, which raises its own alarm, already has this name"
    for section, tables in (("alarms", config.alarms), ("interlocks", config.interlocks)):
        for name in tables.keys() & {"trip", "overrun"}:
            yield dotted(section, name), "a built-in alarm has this name"


def _output_problems(config: "Config") -> Iterator[Problem]:
    for name, output in config.outputs.items():
        if output.limits is None and not output.is_bit:
            yield dotted("outputs", name, "limits"), "is required, as [low, high]"
        if output.is_bit and output.max_rate is not None:
            yield dotted("outputs", name, "max_rate"), "a coil is on or off, so it has no rate"
        if output.readback == name or output.source == name:
            yield dotted("outputs", name), "an output cannot be its own source or read-back"
        values = [("limits", limit) for limit in output.limits or ()]
        values += [] if output.safe == "hold" else [("safe", output.safe)]
        for key, value in values:
            if reason := output.range_problem(value):
                yield dotted("outputs", name, key), f"found {value:g}; {reason}"


def _interlock_problems(config: "Config") -> Iterator[Problem]:
    for name, interlock in config.interlocks.items():
        key = dotted("interlocks", name)
        absent = [output for output in interlock.outputs if output not in config.outputs]
        for output in absent:
            if not config.broken & {dotted("outputs", output), "tag_lists"}:
                yield f"{key}.outputs", f"no output is named {output!r}; {suggestion(output, config.outputs)}"
        holding = [
            one for one in interlock.outputs if one not in absent and config.outputs[one].safe == "hold"
        ]
        if interlock.value is None:
            if holding:
                yield f"{key}.value", f'is required, because {holding[0]} has safe = "hold"'
            continue
        if not holding and not absent:
            yield f"{key}.value", 'is only for outputs with safe = "hold"; these go to their own `safe`'
        for output in holding:
            if reason := config.outputs[output].range_problem(interlock.value):
                yield f"{key}.value", f"found {interlock.value:g}; for {output}, {reason}"
