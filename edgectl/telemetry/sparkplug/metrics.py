"""A controller's signals, modes and commands as Sparkplug metrics."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from edgectl.core.frame import MODES
from edgectl.telemetry.rows import Row
from edgectl.telemetry.sparkplug.wire import BOOLEAN, DOUBLE, INT64, STRING, Payload, property_set
from firmware_io.quality import STALE

REBIRTH = "Node Control/Rebirth"
# Sparkplug has only good, stale and bad, so a second property tells a substituted value from a measured one.
QUALITIES = [
    property_set({"Quality": code, "Substituted": substituted})
    for code, substituted in ((192, False), (192, True), (500, False), (0, False))
]


def milliseconds(wall_s: float) -> int:
    return max(round(wall_s * 1e3), 0)


class Metrics:
    """One birth's worth of names and aliases."""

    def __init__(self, description: dict[str, Any], commands: bool) -> None:
        self._signals, settable = description["signals"], description["settable"]
        # What a write to a metric asks for, as (verb, target).
        self.writable = {f"{name}/mode": ("mode", name) for name in description["outputs"]}
        self._entries: dict[str, int] = {}
        for name, how in settable.items():
            if how["type"] in ("number", "manual"):
                self.writable[name] = ("set", name)
            else:
                self.writable[f"{name}/set"] = ("set", name)
                self._entries[f"{name}/set"] = STRING if how["type"] == "action" else DOUBLE
        self._commands = commands
        names = [*self._signals, *(f"{name}/mode" for name in description["outputs"]), *self._entries]
        self.aliases = {name: alias for alias, name in enumerate(names, 1)}
        self.names = {alias: name for name, alias in self.aliases.items()}

    def birth(self, data: bytes, wall_s: float, birth_number: int) -> bytes:
        """`data` has every signal and mode, as a new `ChangeEncoder` gives them."""
        payload = Payload.FromString(data)
        payload.timestamp = stamp = milliseconds(wall_s)
        for name, datatype in self._entries.items():
            payload.metrics.add(alias=self.aliases[name], timestamp=stamp, datatype=datatype, is_null=True)
        for metric in payload.metrics:
            metric.name = name = self.names[metric.alias]
            metric.datatype = metric.datatype or (DOUBLE if name in self._signals else STRING)
            metric.properties.MergeFrom(property_set(self._properties(name)))
        payload.metrics.add(name="bdSeq", timestamp=stamp, datatype=INT64, long_value=birth_number)
        payload.metrics.add(name=REBIRTH, timestamp=stamp, datatype=BOOLEAN, boolean_value=False)
        return bytes(payload.SerializeToString())

    def _properties(self, name: str) -> dict[str, Any]:
        signal = self._signals.get(name, {})
        properties = {"readOnly": not (self._commands and name in self.writable)}
        properties |= {
            key: signal[ours]
            for key, ours in (("engUnit", "unit"), ("documentation", "label"))
            if signal.get(ours)
        }
        return properties | dict(
            zip(("engLow", "engHigh"), map(float, signal.get("limits") or ()), strict=False)
        )


def death(wall_s: float, birth_number: int) -> bytes:
    payload = Payload(timestamp=milliseconds(wall_s))
    payload.metrics.add(name="bdSeq", timestamp=payload.timestamp, datatype=INT64, long_value=birth_number)
    return bytes(payload.SerializeToString())


class ChangeEncoder:
    """The metrics of a row that differ from the last. Results can be joined, as protobuf merges its input."""

    def __init__(
        self, metrics: Metrics, names: Sequence[str], outputs: Sequence[str], historical: bool
    ) -> None:
        # A signal of an earlier config has no alias now, and a host would refuse it.
        self._signal_aliases = [metrics.aliases.get(name) for name in names]
        self._mode_aliases = [metrics.aliases.get(f"{name}/mode") for name in outputs]
        self._marks = {"is_historical": True} if historical else {}
        self._last: dict[int, object] = {}
        # Parsing metrics and filling them in is twice as fast as building each one.
        self._blank = cache(partial(_blank_metric, self._marks))

    def __call__(self, row: Row) -> bytes:
        last, stamp = self._last, milliseconds(row.wall_s)
        blanks, values = [], []
        for alias, value, quality in zip(self._signal_aliases, row.values, row.quality, strict=True):
            reading = (value if quality < STALE else None, quality)
            if alias and last.get(alias) != reading:
                last[alias] = reading
                blanks.append(self._blank(alias, quality))
                values.append(reading[0])
        payload = Payload.FromString(b"".join(blanks))
        for metric, number in zip(payload.metrics, values, strict=True):
            metric.timestamp = stamp
            if number is not None:
                metric.double_value = number
        for alias, mode in zip(self._mode_aliases, row.modes, strict=True):
            if alias and last.get(alias) != mode:
                last[alias] = mode
                payload.metrics.add(alias=alias, string_value=MODES[mode], timestamp=stamp, **self._marks)
        return bytes(payload.SerializeToString())


def _blank_metric(marks: dict[str, bool], alias: int, quality: int) -> bytes:
    """A payload of one metric, which lacks only its time and its value."""
    payload, null = Payload(), {"is_null": True} if quality >= STALE else {}
    payload.metrics.add(alias=alias, properties=QUALITIES[quality], **null, **marks)
    return bytes(payload.SerializeToString())
