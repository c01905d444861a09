"""The parts of a cycle that are not arrays: commands, notices and the caller's events, and the refusals."""

import json
from dataclasses import astuple
from typing import NamedTuple, Self

from edgectl.core.frame import Command, Event, Notice


class Messages(NamedTuple):
    commands: tuple[Command, ...] = ()
    notices: tuple[Notice, ...] = ()
    events: tuple[Event, ...] = ()
    refusals: tuple[str | None, ...] = ()

    def encode(self) -> str:
        # Not orjson: a refused command may hold NaN, and replay must be given the same.
        commands, events = ([astuple(item) for item in items] for items in (self.commands, self.events))
        return json.dumps([commands, self.notices, events, self.refusals])

    @classmethod
    def decode(cls, text: str) -> Self:
        commands, notices, events, refusals = json.loads(text)
        return cls(
            tuple(Command(*fields) for fields in commands),
            tuple(Notice(*fields) for fields in notices),
            tuple(Event(*fields) for fields in events),
            tuple(refusals),
        )
