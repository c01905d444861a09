"""What a subscriber needs to know about a controller: the body of `meta`."""

from typing import TYPE_CHECKING, Any

from edgectl.core.signals import SignalInfo

if TYPE_CHECKING:
    from edgectl.core.controller import Controller


def describe(controller: "Controller") -> dict[str, Any]:
    config = controller.config
    return {
        "name": config.controller.name,
        "label": config.controller.label,
        "cycle_s": config.controller.cycle_s,
        "signals": {info.name: _signal(info) for info in controller.table.infos},
        "settable": {name: settable.describe() for name, settable in controller.settables.items()},
        "inputs": {name: {"device": point.device} for name, point in config.inputs.items()},
        "blocks": {name: _block(controller, name) for name in controller.blocks},
        "outputs": {
            name: {
                **output.model_dump(include={"device", "source", "max_rate", "safe", "readback", "permit"}),
                "limits": output.bounds,
            }
            for name, output in config.outputs.items()
        },
        "interlocks": {
            name: {"when": interlock.when, "outputs": interlock.outputs}
            for name, interlock in config.interlocks.items()
        },
        "alarms": {
            name: alarm.model_dump(include={"signal", "high", "low", "priority", "message"})
            for name, alarm in config.alarms.items()
        },
        "display": config.display.model_dump(mode="json"),
    }


def _block(controller: "Controller", name: str) -> dict[str, Any]:
    settings, needed = controller.config.blocks[name], controller.assembly.wiring_of(name).needed
    reads = list(dict.fromkeys(controller.table.infos[index].name for index in needed))
    return {
        "kind": settings.kind,
        "label": settings.label,
        "reads": reads,
        **controller.blocks[name].describe(),
    }


def _signal(info: SignalInfo) -> dict[str, Any]:
    return {
        "unit": info.unit,
        "label": info.label,
        "limits": info.limits,
        "states": info.states,
        "writer": info.writer,
    }
