"""The keys of a bench file, which is the only way for the bench to reach real hardware."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import AfterValidator, Field, ValidationInfo, WrapValidator

from edgectl.config.load import Config
from edgectl.config.mqtt import BrokerSettings
from edgectl.config.problems import Problem, suggestion
from firmware_io import registry
from firmware_io.schema import Settings
from firmware_io.settings import DeviceSettings, InputPoint, OutputPoint, Point
from hil.devices.addresses import endpoint_of
from hil.plant import Plant
from hil.sim.files import read_settings

Words = Annotated[tuple[str, ...], Field(min_length=1)]


def _checked_url(url: str) -> str:
    endpoint_of(url)
    return url


class SensorWire(OutputPoint):
    """The output channel that carries a sensor's signal to the controller."""

    dead: float | None = None
    """What it is given in a dropout and when the bench stops. The default is a raw zero, such as 0 mA."""
    # These keys of a valve mean nothing here.
    limits: ClassVar[None] = None  # type: ignore[misc]
    follow_within: ClassVar[None] = None  # type: ignore[misc]
    readable: ClassVar[bool] = False  # type: ignore[misc]

    @property
    def has_readback(self) -> bool:
        return True  # The controller under test reads it.


def _point(base: type[Point]) -> Any:
    """A table that is described with the keys of all shipped drivers, and parsed with those of its own."""

    def parse(table: Any, _: object, info: ValidationInfo) -> Point:
        return registry.parse_point(base, table, info.data.get("devices", {}))

    return Annotated[registry.with_keys_of(base, *registry.SHIPPED), WrapValidator(parse)]


if TYPE_CHECKING:
    Device = DeviceSettings
    Sensor = SensorWire
    Valve = InputPoint
else:
    _parse_device = WrapValidator(lambda table, _: registry.parse_device(table))
    Device = Annotated[registry.with_keys_of(DeviceSettings, *registry.SHIPPED), _parse_device]
    Sensor, Valve = _point(SensorWire), _point(InputPoint)


class ControllerAccess(Settings):
    """How the bench sees and stops the controller under test. What it cannot do, it skips."""

    state_dir: str | None = None
    """The state folder of an edgectl on this machine, for signals and commands."""
    mqtt: BrokerSettings | None = None
    """The broker of an edgectl elsewhere, for the same. Commands need `commands = true` in its config.
    Signals arrive up to a telemetry period late."""
    reset: Words | None = None
    """A program and its arguments, run before each scenario once the plant is there: it should leave the
    controller as at a first start. While it runs, each new connection finds the valves at their first
    positions. On a serial line, a quarter of a second of silence counts as a new connection."""
    kill: Words | None = None
    """What causes the fault `controller_kill`."""
    power_cut: Words | None = None
    """The same for `power_cut`."""
    start: Words | None = None
    """What starts the controller again after either."""


class BenchFile(Settings):
    """Paths are relative to the file."""

    serve: dict[str, Annotated[str, AfterValidator(_checked_url)]] = Field(default_factory=dict)
    """For a device of the config, the real serial port or the interface that the bench answers on. Only these
    devices, and those that share their links, are served. If any is a Modbus device, the bench sends no
    command until one is polled, and waits a minute for that."""
    devices: dict[str, Device] = Field(default_factory=dict)
    """The bench's own I/O modules, with the keys of a config's devices."""
    sensors: dict[str, Sensor] = Field(default_factory=dict)
    """For an input of the config, the channel that the bench writes its reading to."""
    valves: dict[str, Valve] = Field(default_factory=dict)
    """For a valve of the plant, the channel that the bench reads its demand from."""
    controller: ControllerAccess = ControllerAccess()


def read_bench_file(path: Path, config: Config, plant: Plant) -> BenchFile:
    return read_settings(BenchFile, path, lambda file: _problems(file, config, plant))


def _problems(file: BenchFile, config: Config, plant: Plant) -> Iterator[Problem]:
    if not (file.serve or file.sensors or file.valves):
        yield "", "it connects nothing: give it [serve], or [sensors.NAME] and [valves.NAME]"
    for table, known in (("serve", config.devices), ("sensors", config.inputs), ("valves", plant.valves)):
        for name in getattr(file, table):
            if name not in known:
                yield f"{table}.{name}", f"there is none of that name; {suggestion(name, known)}"
    yield from _serving_problems(file, config)
    for key, why in registry.problems(file.devices, file.valves, file.sensors, config.controller.cycle_s):
        table, dot, rest = key.partition(".")
        yield {"inputs": "valves", "outputs": "sensors"}.get(table, table) + dot + rest, why
    access = file.controller
    if access.state_dir and access.mqtt:
        yield "controller.mqtt", "give either this or `state_dir`"
    if (access.kill or access.power_cut) and not access.start:
        yield "controller.start", "is required with `kill` or `power_cut`"


def _serving_problems(file: BenchFile, config: Config) -> Iterator[Problem]:
    urls: dict[str, str] = {}
    for name, url in file.serve.items():
        if device := config.devices.get(name):
            if registry.driver_for(url) is not (driver := registry.driver_for(device.url)):
                yield f"serve.{name}", f"must be the URL of {driver.kind}, as in the config"
            if urls.setdefault(device.link, url) != url:
                yield f"serve.{name}", "shares its link with another device, so it must share the URL too"
