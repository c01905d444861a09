"""A block of your own: the highest value since the operator last reset it."""

from math import isnan, nan

from edgectl.core.block import Block, BlockSettings, Tick
from edgectl.core.settable import Action
from edgectl.core.wiring import Wiring


class PeakSettings(BlockSettings):
    input: str
    """The signal that it watches."""


class Peak(Block):
    settings_type = PeakSettings
    state = ("highest",)  # Kept across a reload or a restart, and in the journal for replay.

    def __init__(self, settings: PeakSettings, wiring: Wiring) -> None:
        super().__init__(settings, wiring)
        self.input = wiring.reads("input", settings.input)
        self.output = wiring.writes(unit=settings.unit)
        wiring.accepts("command", Action(("reset",), self.reset))
        self.highest = nan

    def reset(self, word: str) -> None:
        self.highest = nan

    def step(self, tick: Tick) -> None:
        value = self.table.values[self.input]  # NaN while it is stale or bad.
        if value > self.highest or isnan(self.highest):
            self.highest = value
        self.table.put(self.output, self.highest, self.table.quality[self.input])
