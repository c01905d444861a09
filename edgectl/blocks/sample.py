"""A measurement that is entered by hand."""

from math import isnan, nan

from pydantic import Field

from edgectl.blocks._entered import EnteredBlock
from edgectl.core.block import BlockSettings, Tick
from edgectl.core.settable import ManualEntry
from edgectl.core.stored import Stored
from edgectl.core.wiring import Wiring
from firmware_io.schema import Period, Range, format_duration

CORRECTION_SHARE = 0.05


class SampleSettings(BlockSettings):
    """Holds what `set NAME` entered until it expires. `NAME.age` is its age, `NAME.count` counts entries."""

    expires_s: Period = Field(alias="expires")
    """How long after the sample was taken its value turns stale. Downtime counts too."""
    limits: Range | None = None
    """The values that can be entered, which catches a slipped decimal point."""
    smoothing: float | None = Field(None, gt=0, le=1)
    """Adds `NAME.smoothed`, a running mean in which each new entry has this weight. An entry whose sample is
    no more than a twentieth of `expires` younger than the last one's corrects it, and counts instead."""


class Sample(EnteredBlock):
    settings_type = SampleSettings
    state = Stored(EnteredBlock.state, mean="mean", earlier_mean="earlier_mean")

    def __init__(self, settings: SampleSettings, wiring: Wiring) -> None:
        super().__init__(settings, wiring, settings.limits, settings.expires_s)
        wiring.accepts("", ManualEntry(settings.limits, settings.unit, self.enter, self._objection))
        self.weight = settings.smoothing
        if self.weight:
            self.mean_output = wiring.writes("smoothed", unit=settings.unit, limits=settings.limits)
        self.mean = self.earlier_mean = nan

    def _objection(self, value: float, age_s: float) -> str | None:
        if not 0 <= age_s < self.expires_s:
            return f"its sample must be from the last {format_duration(self.expires_s)}"
        return None

    def enter(self, value: float, age_s: float) -> None:
        if not self.age_s - age_s <= CORRECTION_SHARE * self.expires_s:
            self.earlier_mean = self.mean
        super().enter(value, age_s)
        earlier = value if isnan(self.earlier_mean) else self.earlier_mean
        self.mean = earlier + (self.weight or 1.0) * (value - earlier)

    def step(self, tick: Tick) -> None:
        super().step(tick)
        if self.weight:
            self.table.put(self.mean_output, self.mean, self.table.quality[self.output])


BLOCK = Sample
