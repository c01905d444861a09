"""Where a valve is: what a move may start from, and whether the valve follows what is written."""

from collections.abc import Iterable
from math import isnan, nan

from edgectl.config.tables import OutputSettings
from edgectl.core.stored import Stored
from edgectl.core.timers import FaultTimer
from edgectl.core.wiring import Wiring
from firmware_io.quality import ALTERED, BAD, GOOD, READ, STALE, WRITTEN

PLAUSIBLE_PERCENT = (-25.0, 125.0)
CALM_TO_CLEAR_S = 2.0
LEAD_S = 1.0
# Our own writes hide most of another master's, so many verifications in a row can miss it.
SUSPICION_S = 30.0


class PositionCheck:
    """Only the output's own register says what the valve was last told.

    A `readback` transmitter can fail to any value, so it stands in only for a register that cannot be read.
    """

    state = Stored(
        last_demand="last_demand",
        last_acknowledged="last_acknowledged",
        last_followed="last_followed",
        deviation="deviation",
        deviating="deviating",
        suspicion_s="suspicion_s",
    )

    def __init__(self, settings: OutputSettings, wiring: Wiring, trip_values: Iterable[float | None]) -> None:
        self.name, self.settings, self.table = wiring.name, settings, wiring.table
        self.index = wiring.table.indices[self.name]
        self.readback = -1 if settings.readback is None else wiring.reads("readback", settings.readback)
        unit = settings.unit or (self.readback >= 0 and wiring.info(self.readback).unit)
        is_valve = not unit or unit == "%" or settings.is_boolean
        self.is_setpoint = self.readback >= 0 and settings.permit is not None and not is_valve
        self.last_followed = nan  # Its last value that the PLC's loop kept up with, or that auto began at.
        self.alarm = wiring.shared.alarms.declare(f"{self.name}.not_following", "medium")
        self.low, self.high = settings.bounds
        self.tolerance = settings.follow_within or (self.high - self.low) / 10
        # Where a device may put the valve by itself, or we may have.
        self.rest_values = [0.0, *(one for one in (settings.safe, *trip_values) if isinstance(one, float))]
        self.plausible = self._plausible_range()
        self.erased = settings.erased_value
        self.register = nan, STALE  # This cycle's, where the signal table may show the read-back instead.
        self.doubt = ""  # Why what was last read is no starting point.
        self.deviation = FaultTimer(settings.follow_delay_s, wiring.cycle_s)
        self.forget()

    def forget(self) -> None:
        """Something else may have had the valve."""
        self.last_demand = self.last_acknowledged = nan
        self.deviating = False
        self.suspicion_s = 0.0  # For so much longer, the alarm stands for a register that was altered.
        self.deviation.reset()

    def _plausible_range(self) -> tuple[float, float]:
        low, high = min(self.low, *self.rest_values), max(self.high, *self.rest_values)
        if self.settings.unit == "%":
            return min(low, PLAUSIBLE_PERCENT[0]), max(high, PLAUSIBLE_PERCENT[1])
        return low - (high - low), high + (high - low)

    def take_register(self, show_readback: bool) -> None:
        """For an output with a `readback`. While nothing is written, its signal is the valve's position."""
        table = self.table
        self.register = table.values[self.index], table.quality[self.index]
        if show_readback:
            table.put(self.index, table.values[self.readback], table.quality[self.readback])

    def starting_point(self, status: int) -> float:
        """NaN if there is none: either nothing has been read, or `doubt` says what is wrong with it."""
        self.doubt = ""
        if status & (READ | WRITTEN):
            held = self.table.values[self.index] if self.readback < 0 else self.register[0]
            is_ours = status & (WRITTEN | ALTERED) == WRITTEN
            if is_ours or self._is_plausible(held):
                return held
            self.doubt = f"its register holds {held:g}, which is no position of this valve"
        elif self.readback >= 0 and self.register[1] == BAD and self.table.quality[self.readback] == GOOD:
            shown = self.table.values[self.readback]
            if self._is_plausible(shown) and self._fits_last_demand(shown):
                return min(max(shown, self.low), self.high)
            self.doubt = f"{self.settings.readback} shows {shown:g}, where the valve was not sent"
        return nan

    def has_moved_to(self, position: float) -> bool:
        """Whether a device that is back holds something else than it was sent since it last acknowledged."""
        sent, margin = (self.last_demand, self.last_acknowledged), (self.high - self.low) / 100
        return position < min(sent) - margin or position > max(sent) + margin

    def near_register(self, target: float, position: float) -> float:
        """A loop must not run away from a register that keeps nothing: the valve would jump there later.

        A move towards the safe value is never held back, since another master may have opened the valve.
        """
        values, settings = self.table.values, self.settings
        is_seen_to_follow = self.readback >= 0 and abs(values[self.readback] - position) <= self.tolerance
        if is_seen_to_follow or settings.is_bit:
            return target
        # It leads by enough to show whether the register has begun to follow.
        held, lead = values[self.index], max(2 * settings.tolerance, LEAD_S * (settings.max_rate or 0.0))
        allowed = (position if settings.safe == "hold" else settings.safe, held - lead, held + lead)
        return min(max(target, min(allowed)), max(allowed))

    def in_effect(self, setpoint: float) -> float:
        """How much of a setpoint the PLC's own loop has taken up. An integral must not run on past that.

        A failed transmitter looks like a saturated loop. So the result never goes back towards the
        reading, and nothing holds back a move to the safe value.
        """
        shown, safe = self.table.values[self.readback], self.settings.safe
        side = 1.0 if setpoint > shown else -1.0
        is_towards_safe = safe != "hold" and side * (safe - shown) > 0
        if is_towards_safe or not abs(setpoint - shown) > self.tolerance or isnan(self.last_followed):
            self.last_followed = setpoint
            return setpoint
        return side * min(side * setpoint, max(side * self.last_followed, side * shown + self.tolerance))

    def _is_plausible(self, value: float) -> bool:
        if self.low <= value <= self.high or value in self.rest_values:
            return True
        return self.plausible[0] <= value <= self.plausible[1] and value != self.erased

    def _fits_last_demand(self, shown: float) -> bool:
        """The valve is where it was last sent or acknowledged, or on its way from there to rest."""
        ends = (self.last_demand, self.last_acknowledged, *self.rest_values)
        return isnan(self.last_demand) or min(ends) - self.tolerance <= shown <= max(ends) + self.tolerance

    def review(self, live: bool, demand: float, status: int, dt_s: float) -> None:
        """Raise or clear the alarm. A lost device does not show that the valve follows again."""
        if not live:
            self.forget()
            self.alarm.switch(None)
            return
        if demand == demand:
            self.last_demand = demand
        if status & WRITTEN:
            self.last_acknowledged = self.table.values[self.index]
        if status & ALTERED:
            self.suspicion_s = SUSPICION_S
            self.alarm.switch(self._alteration())
        elif self.doubt:
            self.alarm.switch(f"{self.name} has no starting point: {self.doubt}")
        elif status & WRITTEN and (self.readback >= 0 or self.alarm.reason):
            self.suspicion_s -= dt_s
            deviation = self._deviation(dt_s) if self.readback >= 0 else None
            self.alarm.switch(deviation or (self._suspicion() if self.suspicion_s > 0 else None))

    def _suspicion(self) -> str:
        return f"{self.name}'s register has not always kept what was written"

    def _alteration(self) -> str:
        """It counts as altered until several reads in a row agree, so the last one may."""
        held = self.table.values[self.index]
        if abs(held - self.last_demand) <= self.settings.tolerance:
            return self._suspicion()
        return f"{self.name} was sent to {self.last_demand:.4g}, but its register holds {held:.4g}"

    def _deviation(self, dt_s: float) -> str | None:
        """A valve of unknown position is treated like one that is stuck: an alarm, but no trip."""
        written, shown, timer = (
            self.table.values[self.index],
            self.table.values[self.readback],
            self.deviation,
        )
        is_off = not abs(written - shown) <= self.tolerance
        if timer.run(is_off, dt_s):
            self.deviating = True
        elif timer.counted_s <= max(timer.delay_s - timer.COUNT_DOWN_RATE * CALM_TO_CLEAR_S, 0.0):
            self.deviating = False
        if not self.deviating:
            return None
        shows = "has no value" if isnan(shown) else f"shows {shown:.4g}"
        return f"{self.name} was sent to {written:.4g}, but {self.settings.readback} {shows}"
