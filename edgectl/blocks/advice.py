"""A model's advice, which takes effect only once an operator accepts it."""

from typing import Any

from pydantic import Field

from edgectl.blocks._entered import EnteredBlock
from edgectl.core.block import BlockSettings, Tick
from edgectl.core.settable import Action, ManualEntry, number_refusal
from edgectl.core.wiring import Wiring
from firmware_io.quality import STALE
from firmware_io.schema import Period, Range

# How far advice may drift while the operator reads it, as a share of its limits' span.
ALLOWED_DRIFT = 0.002


class AdviceSettings(BlockSettings):
    """`set NAME.accept 2600` takes that number if it is still the advice, within 0.2 % of the span of
    `limits`. `set NAME.command accept` takes the input as it is now. `set NAME` gives the operator's own
    number.

    `NAME.age` is the age of the last decision, and `NAME.count` counts decisions. Each decision is an event
    that names the advice. When someone sets a value that the advice depends on, the models in between run at
    once, except those with lags.
    """

    input: str
    """The signal that is advised."""
    limits: Range
    """Neither advice nor an operator's number is taken outside these."""
    expires_s: Period | None = Field(None, alias="expires")
    """How long a decision is valid, including downtime. Default: until the next."""


class Advice(EnteredBlock):
    settings_type = AdviceSettings
    passes_readings = False
    gives_advice = True

    def __init__(self, settings: AdviceSettings, wiring: Wiring) -> None:
        super().__init__(settings, wiring, settings.limits, settings.expires_s)
        self.settings, self.announce = settings, wiring.announce
        self.input = wiring.reads("input", settings.input)
        wiring.accepts("command", Action(("accept",), self._accept, self._objection))
        wiring.accepts("", ManualEntry(settings.limits, settings.unit, self._overrule))
        wiring.accepts("accept", ManualEntry(settings.limits, settings.unit, self._take, self._objection_to))
        self.name = wiring.name
        self.outdated = False  # From a command until the step of the same cycle, so it is never saved.

    def step(self, tick: Tick) -> None:
        self.outdated = False
        super().step(tick)

    def refresh_advice(self) -> None:
        self.outdated = True

    def _objection_to(self, shown: float, age_s: float) -> str | None:
        advised, (low, high) = self.table.values[self.input], self.settings.limits
        changed = abs(shown - advised) > ALLOWED_DRIFT * (high - low)
        return self._objection("accept") or (f"the advice is now {advised:.6g}" if changed else None)

    def _objection(self, word: str) -> str | None:
        if self.outdated:
            return "a value that the advice rests on has just been changed; look at the new advice"
        if self.table.quality[self.input] >= STALE:
            return f"there is no advice now: {self.settings.input} has no value"
        return number_refusal(self.table.values[self.input], self.settings.limits)

    def _accept(self, word: str) -> None:
        self._take(self.table.values[self.input], 0.0)

    def _take(self, value: float, age_s: float) -> None:
        self.enter(value, 0.0)
        self.announce("advice", "accepted", f"{self.value:.6g} as advised")

    def _overrule(self, value: float, age_s: float) -> None:
        self.enter(value, 0.0)
        advised = self.table.values[self.input]
        instead = f"instead of {advised:.6g}" if self.table.quality[self.input] < STALE else "with no advice"
        self.announce("advice", "overruled", f"{value:.6g} {instead}")

    def describe(self) -> dict[str, Any]:
        names = {"order": self.name, "accept": f"{self.name}.accept", "age": f"{self.name}.age"}
        return {"advice": {"input": self.settings.input, **names}}


BLOCK = Advice
