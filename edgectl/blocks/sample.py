"""A measurement that is entered by hand."""

from math import isnan, nan

from pydantic import Field

from edgectl.core.block import Block, BlockSettings, Tick
from edgectl.core.settable import Entry
from edgectl.core.wiring import Wiring
from firmware_io.quality import GOOD, STALE
from firmware_io.schema import Period, Range, format_duration


class SampleSettings(BlockSettings):
    """Holds what `set NAME` entered until it expires. `NAME.age` is its age, `NAME.count` counts entries."""

    expires_s: Period = Field(alias="expires")
    """How long after the sample was taken its value turns stale."""
    limits: Range | None = None
    """The values that can be entered, which catches a slipped decimal point."""


class Sample(Block):
    settings_type = SampleSettings
    state = ("value", "age_s", "count", "wall_s", "was_down")

    def __init__(self, settings: SampleSettings, wiring: Wiring) -> None:
        super().__init__(settings, wiring)
        self.expires_s = settings.expires_s
        self.output = wiring.writes(unit=settings.unit, limits=settings.limits)
        self.age_output = wiring.writes("age", unit="s")
        self.count_output = wiring.writes("count")
        wiring.accepts("", Entry(settings.limits, settings.unit, self._enter, self._objection))
        self.state_key = settings.unit
        self.value = self.age_s = self.wall_s = nan
        self.count = 0
        self.was_down = self.just_entered = False

    def _objection(self, value: float, age_s: float) -> str | None:
        if not 0 <= age_s < self.expires_s:
            return f"its sample must be from the last {format_duration(self.expires_s)}"
        return None

    def _enter(self, value: float, age_s: float) -> None:
        self.value, self.age_s, self.just_entered = value, age_s, True
        self.count += 1

    def step(self, tick: Tick) -> None:
        if not self.just_entered:
            # A sample goes on ageing while the controller is down, and only the calendar knows how long.
            down_s = tick.wall_s - self.wall_s if self.was_down and not isnan(self.wall_s) else 0.0
            self.age_s += max(tick.dt_s, down_s)
        self.wall_s, self.was_down, self.just_entered = tick.wall_s, False, False
        put = self.table.put
        put(self.output, self.value, GOOD if self.age_s <= self.expires_s else STALE)
        put(self.age_output, self.age_s, GOOD if self.count else STALE)
        put(self.count_output, self.count)

    def restarted(self) -> None:
        self.was_down = True


BLOCK = Sample
