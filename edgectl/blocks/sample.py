"""A measurement that is entered by hand."""

from pydantic import Field

from edgectl.blocks._entered import EnteredBlock
from edgectl.core.block import BlockSettings
from edgectl.core.settable import Entry
from edgectl.core.wiring import Wiring
from firmware_io.schema import Period, Range, format_duration


class SampleSettings(BlockSettings):
    """Holds what `set NAME` entered until it expires. `NAME.age` is its age, `NAME.count` counts entries."""

    expires_s: Period = Field(alias="expires")
    """How long after the sample was taken its value turns stale."""
    limits: Range | None = None
    """The values that can be entered, which catches a slipped decimal point."""


class Sample(EnteredBlock):
    settings_type = SampleSettings

    def __init__(self, settings: SampleSettings, wiring: Wiring) -> None:
        super().__init__(settings, wiring, settings.limits, settings.expires_s)
        wiring.accepts("", Entry(settings.limits, settings.unit, self.enter, self._objection))

    def _objection(self, value: float, age_s: float) -> str | None:
        if not 0 <= age_s < self.expires_s:
            return f"its sample must be from the last {format_duration(self.expires_s)}"
        return None


BLOCK = Sample
