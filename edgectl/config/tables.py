"""The tables of a config, and how many of each it may have. Blocks and MQTT have modules of their own."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    Field,
    field_validator,
    model_validator,
)

from edgectl.config.display import DisplaySettings
from edgectl.config.modbus_server import ModbusServerSettings
from edgectl.config.mqtt import MqttSettings
from edgectl.config.sizes import Size
from firmware_io import settings as field_settings
from firmware_io.registry import SHIPPED, opcua_driver, with_keys_of
from firmware_io.schema import Duration, Period, Settings
from firmware_io.settings import DeviceSettings

Priority = Literal["low", "medium", "high"]

MOST_TABLES = {
    "devices": 500,
    "inputs": 50_000,
    "outputs": 2_000,
    "blocks": 5_000,
    "interlocks": 2_000,
    "alarms": 10_000,
}


class ControllerSettings(Settings):
    """The controller as a whole."""

    name: str
    """Its name in MQTT topics and logs: letters, digits, `_`, `-` and `.`. A name runs once per machine."""
    label: str = ""
    """Its name on the console, in any language."""
    cycle_s: Period = Field(alias="cycle")
    """The time between two steps, from 100us to 1h."""
    resume_within_s: Duration = Field(60.0, alias="resume_within")
    """After a restart, outputs in auto carry on only if the daemon was down for less than this. A wrong wall
    clock cannot shorten the downtime, which is measured on the kernel's boot clock."""
    priority: int | None = Field(None, ge=1, le=99)
    """Real-time (SCHED_FIFO) priority of the control thread. `status` shows whether it took."""
    cpus: tuple[Annotated[int, Field(ge=0, lt=4096)], ...] = ()
    """The processors that the control thread may run on."""
    lock_memory: bool = False
    """Keep the daemon's memory from being paged out."""

    @field_validator("name")
    @classmethod
    def _fits_a_topic(cls, name: str) -> str:
        if not re.fullmatch(r"\w[\w.-]*", name) or len(name.encode()) > 80:
            raise ValueError(
                "must be up to 80 letters, digits, '_', '-' or '.', as it is part of MQTT topics"
            )
        return name

    @field_validator("cycle_s")
    @classmethod
    def _within_reach(cls, cycle_s: float) -> float:
        if not 99.9e-6 <= cycle_s <= 3600:
            raise ValueError('must be from "100us" to "1h"')
        return cycle_s


class JournalSettings(Settings):
    """The record of every cycle."""

    max_size_bytes: Size = Field(2 * 10**9, alias="max_size")
    """The most that the journal may take on disk. The oldest cycles go first."""


class TagListSettings(Settings):
    """CSV files of up to 32 MiB, with one input or output a row, and a column per key.

    - Cells may be separated by commas, semicolons, tabs or `|`. Title rows and decimal commas are accepted.
      A number such as `1,500` is an error, unless other numbers show how to read it.
    - The text may be UTF-8, UTF-16, or a Western, Cyrillic, Chinese or Japanese Windows code page.
    - The headings `tag`, `description` and `units` mean `name`, `label` and `unit`. The columns `comment` and
      `notes` are ignored, as are columns and rows that begin with `#`. Any other unknown column is an error.
    """

    inputs: tuple[str, ...] = ()
    """Files of inputs."""
    outputs: tuple[str, ...] = ()
    """Files of outputs."""


class InputSettings(field_settings.InputPoint):
    """One reading."""

    quality_alarm: bool = True
    """Alarm while it is stale, bad or frozen, or has dropped out four times, under 6 s apart or for over a
    tenth of the time. A noisy input that the config uses, other than a `readback`, is frozen if it repeats
    one value for 5 s and for 15 times as long as usual. A value near zero, at 100 % or at an end of its range
    never counts as frozen, nor does a signal that changes less often than every 6 s and about ten polls. Turn
    this off for a gauge that has no reading between batches."""


class OutputSettings(field_settings.OutputPoint):
    """One valve, or anything else that is written."""

    source: str
    """The signal that it follows in auto."""
    max_rate: float | None = Field(None, gt=0)
    """The fastest move, in units per second. A move to `safe` ignores it."""
    safe: float | Literal["hold"]
    """Its value after a trip and at a stop. It may lie outside `limits`."""
    display: bool = False
    """The output only shows its source on a screen, clamped to `limits` and up to one cycle late. It never
    trips, shows `safe` while there is no value, and does not keep the heartbeat running."""
    fault_delay_s: Duration = Field(2.0, alias="fault_delay")
    """How long it holds its value during a fault, before it trips. Between faults the timer counts down three
    times as fast. After a start or a reload, each signal first gets its `stale_after` and any block's
    warm-up."""
    readback: str | None = None
    """A signal with the valve's measured position. It is compared with the written value, and gives the
    starting value if the register cannot be read. For that it must lie between the last written value and
    zero or `safe`, and a position outside `limits` counts as the nearest limit. While it shows that the valve
    follows, a wrong register does not hold the output back."""
    permit: str | None = None
    """A signal. While it is false, nothing is written. While it is stale or bad, it keeps its last state; if
    that was true, the output trips after `fault_delay`."""
    start: Literal["shadow", "manual", "auto", "safe"] = "shadow"
    """Its mode at the very first start. For a display the default is auto."""
    on_recovery: Literal["stay", "resume", "local"] = "stay"
    """What happens when the cause of a trip has gone. With "stay", it stays tripped. With "local", it returns
    to its earlier mode only while its `permit` is false, so the PLC's operator decides. With "resume", it
    returns after `recovery_delay`, in local or remote; after a long downtime, only in local."""
    recovery_delay_s: Duration = Field(5.0, alias="recovery_delay")
    """How long the cause must have been gone before it resumes."""
    follow_delay_s: Duration = Field(60.0, alias="follow_delay")
    """How long `readback` may be further off than `follow_within`."""
    no_raise_when: str | None = None
    """A condition under which it does not rise in auto, such as that a PLC's inner loop is saturated. If the
    PLC gives only its measurement, write `"steam_setpoint > steam_flow + 2"`. A condition with no value
    counts as false."""
    no_lower_when: str | None = None
    """A condition under which it does not fall in auto."""

    @model_validator(mode="before")
    @classmethod
    def _start_displays(cls, table: object) -> object:
        return {"start": "auto", **table} if isinstance(table, dict) and table.get("display") else table

    @property
    def has_readback(self) -> bool:
        return self.readback is not None or self.display

    @property
    def stated_values(self) -> tuple[float, ...]:
        return super().stated_values + (() if self.safe == "hold" else (self.safe,))

    @property
    def bounds(self) -> tuple[float, float]:
        return self.limits or (0.0, 1.0)


class InterlockSettings(Settings):
    """A condition that sends outputs to their safe values."""

    when: str
    """The condition, on unfiltered signals. It also trips, after `fault_delay`, if one is not good."""
    outputs: tuple[str, ...] = Field(min_length=1)
    """The outputs that it trips."""
    value: float | None = None
    """Where it sends those of its outputs that have `safe = "hold"`. They also go there if its signal is lost
    for `fault_delay`."""
    label: str = ""
    """What the operator is told, in any language."""
    priority: Priority = "high"
    """The priority of its alarm, which clears when the condition has been false for 2 s and 10 cycles."""


class AlarmSettings(Settings):
    """A condition that needs the operator: `when`, or a `signal` with one or more tests."""

    signal: str | None = None
    """The signal that is watched."""
    high: float | None = None
    """Alarm above this."""
    low: float | None = None
    """Alarm below this."""
    setpoint: str | None = None
    """The signal that `deviation` is measured from."""
    deviation: float | None = Field(None, gt=0)
    """Alarm further than this from `setpoint`."""
    rate: float | None = Field(None, gt=0)
    """Alarm on a change, either way, of more than this many units per second."""
    rate_window_s: Period = Field(10.0, alias="rate_window")
    """The time over which the rate is taken."""
    bad: bool = False
    """Alarm while the signal is stale or bad. Otherwise the alarm keeps its state meanwhile."""
    when: str | None = None
    """Alarm while this condition is true."""
    deadband: float = Field(0.0, ge=0)
    """How far the signal must come back inside `high`, `low` or `deviation` before the alarm clears."""
    delay_s: Duration = Field(0.0, alias="delay")
    """How long the condition must last before the alarm comes. The time runs on while the signal is lost."""
    off_delay_s: Duration = Field(0.0, alias="off_delay")
    """How long it must have been gone before the alarm clears."""
    priority: Priority = "medium"
    """How urgent it is."""
    suppress_when: str | None = None
    """A condition, such as a phase, under which the alarm means nothing."""
    message: str = ""
    """What the operator is told, in any language."""

    @model_validator(mode="after")
    def _tests_something(self) -> Self:
        has_test = self.bad or any(
            test is not None for test in (self.high, self.low, self.deviation, self.rate)
        )
        if (self.when is None) == (self.signal is None) or has_test != (self.signal is not None):
            raise ValueError("needs either `when`, or `signal` with high, low, deviation, rate or bad")
        if (self.deviation is None) != (self.setpoint is None):
            raise ValueError("`deviation` and `setpoint` go together")
        if self.high is not None and self.low is not None and self.low + 2 * self.deadband >= self.high:
            raise ValueError("`low` must be below `high`, by more than twice the deadband")
        if self.deviation is not None and self.deadband >= self.deviation:
            raise ValueError("`deadband` must be less than `deviation`, or the alarm could never clear")
        return self


SINGLE: dict[str, type[BaseModel]] = {
    "controller": ControllerSettings,
    "journal": JournalSettings,
    "mqtt": MqttSettings,
    "modbus_server": ModbusServerSettings,
    "display": DisplaySettings,
    "tag_lists": TagListSettings,
}
# Blocks are named too, but each kind has its own settings.
NAMED: dict[str, type[BaseModel]] = {
    # These three show the keys of all shipped drivers. Each table is parsed with those of its own.
    "devices": with_keys_of(DeviceSettings, *SHIPPED),
    "inputs": with_keys_of(InputSettings, *SHIPPED),
    "outputs": with_keys_of(OutputSettings, *SHIPPED),
    "interlocks": InterlockSettings,
    "alarms": AlarmSettings,
}


def opcua_tables() -> dict[str, type[BaseModel]]:
    """They are apart from NAMED, so that a config without OPC UA never loads its driver."""
    bases: dict[str, type[BaseModel]] = {
        "devices": DeviceSettings,
        "inputs": InputSettings,
        "outputs": OutputSettings,
    }
    return {key: with_keys_of(base, opcua_driver()) for key, base in bases.items()}
