"""A total from a device's own counter."""

from math import inf, isnan, nan

from pydantic import Field

from edgectl.blocks._periods import PeriodicBlock, PeriodicSettings
from edgectl.config.problems import SettingError
from edgectl.core.block import Tick
from edgectl.core.stored import Stored
from edgectl.core.wiring import Wiring
from firmware_io.quality import GOOD, STALE, SUBSTITUTED

RATE_MARGIN = 4.0  # Over the highest rate so far.
RESET_MARGIN = 16.0  # Over the largest step that this allows.
# However slowly it has counted, a step of up to this share of its range, and this many counts, can be a wrap.
WRAP_SHARE, WRAP_COUNTS = 1 / 16, 4096
NO_JUMP = [nan, nan, nan, nan]


class CounterSettings(PeriodicSettings):
    """Adds up the steps of a counter that wraps. `NAME.last` is the total of the last period.

    The total has no value during a gap, and the next reading brings in all the pulses since the last. A large
    rise counts only once the next reading agrees. The total is substituted until its period ends if the
    reading falls by more than a wrap explains (a reset of the meter), or if a gap was long enough to count
    through the whole range. A reset just before a wrap, or in a long gap, looks like a wrap; `max_rate` makes
    that test strict.
    """

    wraps_at: float | None = Field(None, gt=0)
    """The reading that would follow the highest, such as 10000 for four digits. The default comes from an
    input's integer type and scale. An OPC UA input has no default."""
    max_rate: float | None = Field(None, gt=0)
    """The fastest that it can count, in units per second. A larger step is never counted. By default the
    highest rate so far tells a wrap from a reset."""


class Counter(PeriodicBlock):
    """The total and the last reading are stored together, so even an old checkpoint loses no pulse."""

    settings_type = CounterSettings
    state = Stored(
        PeriodicBlock.state,
        total="total",
        reading="reading",
        read_s="read_s",
        highest_rate="highest_rate",
        unconfirmed="unconfirmed",
        before_jump="before_jump",
        incomplete="incomplete",
        last="last",
        last_quality="last_quality",
    )

    def __init__(self, settings: CounterSettings, wiring: Wiring) -> None:
        super().__init__(settings, wiring)
        self.max_rate, self.announce = settings.max_rate, wiring.announce
        source = wiring.table.indices.get(self.input.text)
        count, span = (source is not None and wiring.info(source).counts) or (1.0, inf)
        self.count = count
        self.span = settings.wraps_at or span
        if self.span <= 2 * count:
            raise SettingError("input", "is one bit; count its pulses in the device, and read that counter")
        self.least_wrap = min(WRAP_SHARE * self.span, WRAP_COUNTS * count)
        self.state_key += f" {count} {self.span}"
        self.output = wiring.writes(unit=settings.unit)
        self.last_output = wiring.writes("last", unit=settings.unit)
        self.total = self.unconfirmed = self.highest_rate = 0.0
        self.reading = self.read_s = self.last = nan
        # Of an unusual step: the reading before it, its time, what it added, and `incomplete` until then.
        self.before_jump = NO_JUMP
        self.incomplete, self.last_quality = False, STALE

    def prepare(self, wiring: Wiring) -> None:
        clocks = {wiring.info(index).clock for index in self.input.indices} - {-1}
        self.clock = min(clocks, default=None)

    def close_period(self) -> None:
        self.last, self.last_quality = self.total, SUBSTITUTED if self.incomplete else GOOD
        self.total, self.incomplete = 0.0, False

    def step(self, tick: Tick) -> None:
        self.turn_period(tick)
        reading = self.input.value()
        sampled_s = tick.time_s if self.clock is None else self.table.sampled_s[self.clock]
        if reading == reading and (reading != self.reading or sampled_s != self.read_s):
            step = 0.0 if isnan(self.reading) else self._step(reading, sampled_s)
            self.reading, self.read_s = reading, sampled_s
            counting = 1.0 if self.when is None else self.when.value()
            self.total += step if abs(counting) > 0 else 0.0
            self.incomplete |= bool(step) and isnan(counting)
        quality = max(self.input.quality(reading), SUBSTITUTED if self.incomplete else GOOD)
        self.table.put(self.output, self.total, quality)
        self.table.put(self.last_output, self.last, self.last_quality)

    def _distance(self, start: float, end: float) -> float:
        return end - start if end >= start else end - start + self.span

    def _most(self, duration_s: float) -> float:
        """How far it can have counted."""
        return (self.max_rate or RATE_MARGIN * self.highest_rate) * duration_s

    def _step(self, reading: float, sampled_s: float) -> float:
        """What a new reading adds to the total."""
        duration_s = max(sampled_s - self.read_s, 0.0)
        step, most = self._distance(self.reading, reading), self._most(duration_s)
        unconfirmed, self.unconfirmed = self.unconfirmed, 0.0
        earlier, earlier_s, counted, was_incomplete = self.before_jump
        resumed = self._distance(earlier, reading)
        if resumed < min(step, self.least_wrap + self._most(sampled_s - earlier_s)):
            self.before_jump = NO_JUMP  # The jump was a wrong reading.
            self.incomplete &= bool(was_incomplete)
            return resumed - counted
        if (self.max_rate or self.highest_rate) * duration_s >= self.span:
            self._fall_short("it may have wrapped more than once while it could not be read")
        # Two large rises in a row show that it now counts faster.
        is_faster = unconfirmed / RATE_MARGIN < step < unconfirmed * RATE_MARGIN
        if not (is_faster or self._is_believed(reading, step, most)):
            return unconfirmed + self._jump(reading, step, most)
        if step or unconfirmed:
            self.before_jump = (
                [self.reading, self.read_s, step, self.incomplete] if step > most > 0 else NO_JUMP
            )
        if duration_s:
            self.highest_rate = max(self.highest_rate, step / duration_s)
        return step + unconfirmed

    def _is_believed(self, reading: float, step: float, most: float) -> bool:
        has_fallen = reading < self.reading
        if self.max_rate:
            return step <= most + self.least_wrap / WRAP_COUNTS
        if has_fallen and not self.highest_rate:
            return step < self.span / 4
        if has_fallen and 0 <= reading <= most and step > RESET_MARGIN * max(most, self.count):
            return False  # A sudden rush would hardly end just past zero.
        return step <= max(most, self.least_wrap)

    def _jump(self, reading: float, step: float, most: float) -> float:
        """A rise counts once the next reading agrees. After a fall, it has started again from zero."""
        counted, was_incomplete = 0.0, self.incomplete
        if reading > self.reading and not self.max_rate:
            self.unconfirmed = step
        else:
            self._fall_short(f"it went from {self.reading:.10g} to {reading:.10g}, as after a reset")
            counted = reading if 0 <= reading <= min(most, self.reading) else 0.0
        self.before_jump = [self.reading, self.read_s, counted, was_incomplete]
        return counted

    def _fall_short(self, why: str) -> None:
        if not self.incomplete:
            self.announce("counter", "incomplete", why)
        self.incomplete = True


BLOCK = Counter
