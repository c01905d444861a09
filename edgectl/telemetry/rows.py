"""Telemetry rows and events as JSON, the same whether they are live or come from the journal."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import orjson

from edgectl.core.frame import MODES, Event
from edgectl.journal.reader import Position, StoredEvent
from firmware_io.quality import QUALITY_NAMES

# Keeps a time that is a whole number of periods clear of the rounding at a period's edge.
NUDGE_S = 1.3e-5


class Row(NamedTuple):
    position: Position
    wall_s: float
    values: Iterable[float]
    quality: bytes | bytearray
    modes: bytes | bytearray


def is_due(cycle: Any, time_s: Any, step_s: Any, every_s: float) -> Any:
    """Whether a cycle is the first of its run or of a telemetry period. It takes numbers or arrays."""
    return (cycle == 1) | ((time_s + NUDGE_S) // every_s != (time_s - step_s + NUDGE_S) // every_s)


def dumps(document: object) -> bytes:
    return orjson.dumps(document, option=orjson.OPT_UTC_Z | orjson.OPT_SERIALIZE_NUMPY)


def moment(wall_s: float) -> datetime:
    return datetime.fromtimestamp(wall_s, UTC)


class RowEncoder:
    """Qualities and modes seldom change, so their JSON is kept."""

    def __init__(self, names: Sequence[str], outputs: Sequence[str]) -> None:
        self._names = list(names)
        self._outputs = list(outputs)
        self._values: dict[str, float] = {}
        self._quality = self._modes = b"unset"
        self._document: dict[str, Any] = dict.fromkeys(("time", "run", "cycle", "values", "quality", "modes"))
        self._document["values"] = self._values

    def __call__(self, row: Row) -> bytes:
        document = self._document
        document["time"] = moment(row.wall_s)
        document["run"], document["cycle"] = row.position
        self._values.update(zip(self._names, row.values, strict=True))
        if row.quality != self._quality:
            self._quality = bytes(row.quality)
            document["quality"] = _named(self._names, row.quality, QUALITY_NAMES)
        if row.modes != self._modes:
            self._modes = bytes(row.modes)
            document["modes"] = _named(self._outputs, row.modes, MODES)
        return dumps(document)


def _named(names: list[str], codes: Iterable[int], words: Sequence[str]) -> orjson.Fragment:
    return orjson.Fragment(orjson.dumps({name: words[code] for name, code in zip(names, codes, strict=True)}))


def encode_event(run: int, wall_s: float, event: Event | StoredEvent) -> bytes:
    document = {"time": moment(wall_s), "run": run, "seq": event.seq, "kind": event.kind, "name": event.name}
    document |= {"state": event.state, "message": event.message}
    return dumps(document | {"priority": event.priority} if event.priority else document)
