"""Time proportioning: an analog demand as the share of time for which a relay is on."""

from math import isnan, nan
from typing import Self

from pydantic import Field, model_validator

from edgectl.blocks._relays import FULL, relay_state, writes_relay
from edgectl.blocks._single import SingleInputSettings
from edgectl.config.problems import SettingError
from edgectl.core.block import TIME_TOLERANCE_S, Block, Tick
from edgectl.core.signals import IN_CONTROL, LIMITED, TRACKING, UNCONNECTED
from edgectl.core.stored import Stored
from edgectl.core.wiring import Wiring
from firmware_io.schema import Duration, Period


class PulseSettings(SingleInputSettings):
    """Time proportioning for a heater or a solenoid valve: 1 for `input` % of each period, and then 0.

    Out of auto, its loop tracks the share of the last period for which the relay was on.
    """

    period_s: Period = Field(alias="period")
    """The time from the start of one pulse to the start of the next."""
    min_on_s: Duration = Field(0.0, alias="min_on")
    """The shortest pulse. Smaller demands are saved up until they make one. A trip or a manual command does
    not wait for it."""
    min_off_s: Duration = Field(0.0, alias="min_off")
    """The shortest pause. It also applies after a start, a trip and manual."""

    @model_validator(mode="after")
    def _fits_the_period(self) -> Self:
        if self.min_on_s + self.min_off_s > self.period_s:
            raise ValueError("min_on and min_off together must not be longer than the period")
        return self


class Pulse(Block):
    """On-time that a period could not give, or gave too much, is carried to the next, so the mean is true."""

    settings_type = PulseSettings
    state = Stored(
        phase_s="phase_s",
        owed_s="owed_s",
        has_pulsed="has_pulsed",
        wanted="wanted",
        relay="relay",
        unchanged_s="unchanged_s",
        duty="duty",
        seen_s="seen_s",
        seen_on_s="seen_on_s",
        last_duty="last_duty",
    )

    def __init__(self, settings: PulseSettings, wiring: Wiring) -> None:
        super().__init__(settings, wiring)
        if settings.period_s < 2 * wiring.cycle_s:
            raise SettingError("period", "must be at least two cycles")
        self.settings, self.half_cycle_s = settings, wiring.cycle_s / 2
        self.input = wiring.reads("input", settings.input)
        self.output = writes_relay(wiring)
        self.seen_s = self.seen_on_s = 0.0  # Of this period: how long the relay was known, and on.
        self.last_duty = nan  # The relay's own, in the last whole period.
        self.restarted()

    def restarted(self) -> None:
        self.phase_s = -2 * self.half_cycle_s
        self.owed_s = self.duty = self.unchanged_s = 0.0
        self.has_pulsed = self.wanted = self.relay = False

    def step(self, tick: Tick) -> None:
        table = self.table
        self._account(tick.dt_s)
        demand = table.values[self.input]
        if not isnan(demand):
            self.duty = min(max(demand / FULL, 0.0), 1.0)
            self.wanted = self._is_wanted()
        shortest_s = self.settings.min_on_s if self.relay else self.settings.min_off_s
        is_on = self.wanted if self.unchanged_s >= shortest_s - TIME_TOLERANCE_S else self.relay
        self.has_pulsed |= is_on
        table.put(self.output, is_on, table.quality[self.input])

    def _account(self, dt_s: float) -> None:
        period_s, relay = self.settings.period_s, relay_state(self.table, self.output)
        if relay == relay:
            self.seen_s, self.seen_on_s = self.seen_s + dt_s, self.seen_on_s + relay * dt_s
        if bool(relay > 0) != self.relay or isnan(relay):
            self.relay, self.unchanged_s = relay > 0, 0.0
        self.unchanged_s += dt_s
        # Nothing is owed for a time in which someone else had the relay.
        is_obeyed = self.table.feedback[self.output] != TRACKING and relay == relay
        given = relay if is_obeyed else self.table.values[self.output] > 0
        self.owed_s = min(max(self.owed_s + (self.duty - given) * dt_s, -period_s), period_s)
        self.phase_s += dt_s
        if self.phase_s >= period_s - TIME_TOLERANCE_S:
            self.phase_s = max(self.phase_s - period_s, 0.0) % period_s
            self.last_duty = self.seen_on_s / self.seen_s if self.seen_s else nan
            self.has_pulsed, self.seen_s, self.seen_on_s = False, 0.0, 0.0

    def _is_wanted(self) -> bool:
        if self.duty in (0.0, 1.0):
            self.owed_s = 0.0
            return bool(self.duty)
        due_s = self.owed_s + self.duty * (self.settings.period_s - self.phase_s)
        if self.table.values[self.output] > 0 or (self.relay and self.wanted):
            return due_s > self.half_cycle_s
        return not self.has_pulsed and due_s >= max(self.settings.min_on_s, self.half_cycle_s)

    def prepare(self, wiring: Wiring) -> None:
        self.feeds_back = wiring.info(self.input).back_calculated

    def feed_back(self) -> None:
        table = self.table
        feedback, demand = table.feedback[self.output], table.values[self.input]
        if feedback == TRACKING:
            so_far = self.seen_on_s / self.seen_s if self.seen_s else relay_state(table, self.output)
            table.report(self.input, TRACKING, FULL * (so_far if isnan(self.last_duty) else self.last_duty))
        elif feedback == LIMITED:
            table.report(self.input, LIMITED, nan)
        elif feedback != UNCONNECTED:
            table.report(self.input, IN_CONTROL if 0 <= demand <= FULL else LIMITED, FULL * self.duty)


BLOCK = Pulse
