"""Conditions that send outputs to their safe values."""

from edgectl.config.tables import InterlockSettings
from edgectl.core.wiring import Wiring


class Interlock:
    def __init__(self, settings: InterlockSettings, wiring: Wiring) -> None:
        self.name = wiring.name
        self.value = settings.value
        self.quality = wiring.table.quality
        self.condition = wiring.expression("when", settings.when)
        self.reason = f"interlock {self.name} ({settings.label or self.condition.text})"
        self.alarm = wiring.shared.alarms.declare(self.name, settings.priority)
        self.tripping = False
        self.troubled = False  # It is tripping, has no answer, or one of its signals is not good.

    def check(self) -> None:
        truth = self.condition.value()
        self.troubled = truth != 0
        self.tripping = self.troubled and truth == truth
        for index in self.condition.indices:
            if self.quality[index]:
                self.troubled = True

    def blind_signals(self) -> list[int]:
        return [index for index in self.condition.indices if self.quality[index]]

    def update_alarm(self) -> None:
        # A lost sensor does not show that the danger has passed.
        if self.tripping or not self.troubled:
            self.alarm.switch(self.reason if self.tripping else None)
