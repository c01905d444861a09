"""Saving a controller's state and putting it back, by name, so that it also fits a changed config."""

from collections.abc import Iterable
from math import inf
from typing import TYPE_CHECKING, Any

import numpy as np

from edgectl.core.frame import Event
from edgectl.core.settable import Parameter

if TYPE_CHECKING:
    from edgectl.core.controller import Controller

PLAIN_TYPES = frozenset((float, int, bool, str, type(None)))


def durable(controller: "Controller") -> dict[str, Any]:
    """The part of a snapshot that safety needs on disk at once: modes, trips and settings."""
    outputs = {name: _saved(output, output.durable) for name, output in controller.outputs.items()}
    return {"outputs": outputs, "settings": _settings(controller)}


def snapshot(controller: "Controller", *, learned: bool) -> dict[str, Any]:
    return {
        "controller": _saved(controller, controller.state),
        "events": [
            [one.kind, one.name, one.state, one.message, one.priority]
            for one in controller.assembly.shared.events
        ],
        "signals": _signals(controller),
        "settings": _settings(controller),
        "outputs": {
            name: _saved(output, (*output.state, "fed_by")) for name, output in controller.outputs.items()
        },
        "blocks": {
            name: {
                "key": _block_key(controller, name),
                **_saved(block, block.state + block.learned * learned),
            }
            for name, block in controller.blocks.items()
        },
        "alarms": {
            name: {"priority": alarm.priority, **_saved(alarm, alarm.state)}
            for name, alarm in controller.alarms.noted.items()
        },
        "detectors": {name: _saved(part, part.state) for name, part in _detectors(controller).items()},
    }


def restore(controller: "Controller", saved: dict[str, Any]) -> None:
    _load(controller, saved.get("controller", {}), controller.state)
    controller.assembly.shared.events += [Event(*fields) for fields in saved.get("events", [])]
    kept_blocks = set()
    for name, state in saved.get("blocks", {}).items():
        block = controller.blocks.get(name)
        if block is not None and state["key"] == _block_key(controller, name):
            _load(block, state, block.state + block.learned)
            kept_blocks.add(name)
    if "signals" in saved:
        _restore_signals(controller, saved["signals"], kept_blocks)
    _restore_settings(controller, saved.get("settings", {}))
    _restore_outputs(controller, saved.get("outputs", {}), kept_blocks)
    detectors = _detectors(controller)
    for name, state in saved.get("detectors", {}).items():
        if name in detectors:
            _load(detectors[name], state, detectors[name].state)
    if "alarms" in saved:
        _restore_alarms(controller, saved["alarms"])


def _copied(value: Any) -> Any:
    if type(value) in PLAIN_TYPES:
        return value
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, (list, tuple)):
        return [item if type(item) in PLAIN_TYPES else _copied(item) for item in value]
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    return value.item() if isinstance(value, np.generic) else value


def _saved(part: object, names: Iterable[str]) -> dict[str, Any]:
    return {name: _copied(getattr(part, name)) for name in names}


def _load(part: object, saved: dict[str, Any], names: Iterable[str]) -> None:
    for name in names:
        if name not in saved:
            continue
        present, value = getattr(part, name, None), saved[name]
        # In place where possible, because kernels and bound buffers hold on to their arrays.
        if isinstance(present, np.ndarray) and isinstance(value, np.ndarray) and present.shape == value.shape:
            present[...] = value
        else:
            setattr(part, name, _copied(value))


def _block_key(controller: "Controller", name: str) -> str:
    return f"{controller.config.blocks[name].kind} {controller.blocks[name].state_key}"


def _detectors(controller: "Controller") -> dict[str, Any]:
    return {
        **{f"alarms.{name}": alarm for name, alarm in controller.assembly.alarms.items()},
        **{f"interlocks.{name}": one for name, one in controller.assembly.interlocks.items()},
        "quality": controller.quality_watch,
        "overrun": controller.overrun_watch,
        "schedule": controller.schedule,
    }


def _signals(controller: "Controller") -> dict[str, Any]:
    table = controller.table
    # Inputs come anew with each frame, so they matter only to `previous`.
    first = 0 if table.keeps_previous else len(controller.config.inputs)
    return {
        "names": [info.name for info in table.infos[first:]],
        "values": np.array(table.values[first:], np.float64),
        "quality": np.array(table.quality[first:], np.uint8),
        "feedback": np.array(table.feedback[first:], np.uint8),
        "feedback_values": np.array(table.feedback_values[first:], np.float64),
    }


def _restore_signals(controller: "Controller", saved: dict[str, Any], kept_blocks: set[str]) -> None:
    table = controller.table
    columns = (saved[key].tolist() for key in ("values", "quality", "feedback", "feedback_values"))
    for name, value, quality, feedback, feedback_value in zip(saved["names"], *columns, strict=True):
        index = table.indices.get(name)
        if index is None:
            continue
        table.feedback[index], table.feedback_values[index] = feedback, feedback_value
        writer = controller.assembly.writers.get(index)
        is_setting = isinstance(controller.settables.get(name), Parameter)
        if not is_setting and (writer is None or writer in kept_blocks):
            table.values[index], table.quality[index] = value, quality


def _restore_outputs(controller: "Controller", saved: dict[str, Any], kept_blocks: set[str]) -> None:
    for name, output in controller.outputs.items():
        state = saved.get(name, {})
        _load(output, state, output.state)
        if output.permit < 0 and not output.permitted:
            output.take_permit(True)
        # A controller that is new to this valve has not been told where it is, and would start from zero.
        blocks = output.fed_by[1:]
        if "fed_by" in state and (state["fed_by"] != output.fed_by or not kept_blocks.issuperset(blocks)):
            output.source_told = False


def _settings(controller: "Controller") -> dict[str, Any]:
    return {
        name: {"value": controller.table.values[settable.index], "file_value": settable.file_value}
        for name, settable in controller.settables.items()
        if isinstance(settable, Parameter)
    }


def _restore_settings(controller: "Controller", saved: dict[str, Any]) -> None:
    for name, setting in saved.items():
        parameter = controller.settables.get(name)
        if not isinstance(parameter, Parameter) or parameter.file_value != setting["file_value"]:
            continue
        low, high = controller.table.infos[parameter.index].limits or (-inf, inf)
        value = min(max(setting["value"], low), high)
        if value != setting["value"] and value != controller.table.values[parameter.index]:
            message = f"{name} was {setting['value']:g}, and is now {value:g} to fit its new limits"
            controller.assembly.shared.events.append(Event("system", name, "limited", message))
        parameter.apply(value, 0.0)


def _restore_alarms(controller: "Controller", saved: dict[str, Any]) -> None:
    watch, board = controller.quality_watch, controller.alarms
    watch.due_s = {name: due_s for name, due_s in watch.due_s.items() if name in controller.config.inputs}
    # An alarm from an older snapshot, restored just before this one, has since gone back to normal.
    for name in board.noted.keys() - saved.keys():
        board.noted.pop(name).forget()
    # These are declared only when they first come, and their owners will clear them.
    owned = {*watch.raised, *(f"{name}.error" for name in controller.schedule.failed)}
    for name, state in saved.items():
        has_owner = name in board.alarms or name in owned or name.startswith("system.")
        alarm = board.noted[name] = board.declare(name, state["priority"])
        _load(alarm, state, alarm.state)
        if not has_owner:
            alarm.reason = None
