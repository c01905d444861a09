"""Settings that are allowed but seldom meant. `check` warns of them."""

import re
from collections.abc import Iterator

from edgectl.config.load import Config

PLAIN_COMPARISON = re.compile(r"\s*(\w+)\s*[<>]=?\s*(-?\d+(?:\.\d*)?)\s*")


def doubts(config: Config) -> list[str]:
    """A limit that no good reading can cross is often in another unit, and it protects nothing."""
    valid = {name: point.valid for name, point in config.inputs.items() if point.valid}
    return [
        f"{key}: {signal} never crosses {limit:g}, which is outside its `valid` range"
        for key, signal, limit in _limits(config)
        if signal in valid and not valid[signal][0] <= limit <= valid[signal][1]
    ]


def _limits(config: Config) -> Iterator[tuple[str, str, float]]:
    for name, alarm in config.alarms.items():
        for end, limit in (("low", alarm.low), ("high", alarm.high)):
            if alarm.signal and limit is not None:
                yield f"alarms.{name}.{end}", alarm.signal, limit
    for name, interlock in config.interlocks.items():
        for part in re.split(r"\b(?:and|or)\b", interlock.when):
            if match := PLAIN_COMPARISON.fullmatch(part):
                yield f"interlocks.{name}.when", match[1], float(match[2])
