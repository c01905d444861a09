"""What a block remembers of a signal's past, so that neither a gap nor a glitch has a lasting effect."""

from collections.abc import Iterable
from itertools import pairwise
from math import inf, isnan, nan
from statistics import median_low

from edgectl.core.block import TIME_TOLERANCE_S
from edgectl.core.signals import SignalInfo, SignalTable
from edgectl.core.stored import Stored
from edgectl.core.timers import glitch_time_s
from edgectl.core.wiring import Wiring

LONGEST_PAUSE_S = 5.0


def minmod(first: float, second: float) -> float:
    """The smaller of two amounts, or zero if they disagree in sign. One wild reading cannot enlarge it."""
    if not first * second > 0:
        return 0.0
    return first if abs(first) < abs(second) else second


def longest_pause_s(infos: Iterable[SignalInfo], cycle_s: float) -> float:
    """A block rides through a gap of up to this length, and starts anew after a longer one."""
    return max(LONGEST_PAUSE_S, 3 * cycle_s, *(info.ready_after_s for info in infos))


class StartCheck:
    """Takes back a start from a wrong reading.

    A block that starts from a reading keeps that reading in its state. If the reading was an outlier among
    those of the last seconds, the start is on probation: for a short time it follows the signal on its way
    back to the others, and out again if it leaves about as abruptly. The very first readings have no past, so
    each replaces the one before.
    """

    KEPT = 11  # Past readings, one for each `interval_s`. Their median outvotes a glitch of five.
    PROBATION_INTERVALS = 10
    OUTLIER_DEVIATIONS = 6.0  # Median absolute deviations. A steady trend reaches about two.
    LEAST_NOISE_SHARE = 0.02  # Of a glitch. A signal that dithers between two counts has no spread.
    ABRUPT_SHARE = 0.1  # Of the largest step back.
    state = Stored(
        last="last",
        gap_s="gap_s",
        past="past",
        since_kept_s="since_kept_s",
        taken="taken",
        suspect="suspect",
        taken_back="taken_back",
        largest_return="largest_return",
        tail_s="tail_s",
        left="left",
        noise="noise",
        probation_s="probation_s",
    )

    def __init__(
        self, wiring: Wiring, signals: Iterable[int], *, doubts_first: bool = True, within_s: float = inf
    ) -> None:
        infos = [wiring.info(index) for index in signals]
        self.interval_s = glitch_time_s(info for info in infos if not info.back_calculated)
        self.is_measured = self.interval_s > 0
        self.longest_probation_s = min(self.PROBATION_INTERVALS * self.interval_s, within_s)
        self.doubts_first = doubts_first and wiring.leads_to_valve
        self.longest_pause_s = longest_pause_s(infos, wiring.cycle_s)
        self.last = self.taken = nan
        self.gap_s = 0.0  # For how long the signal has had no value.
        self.past: list[float] = []
        self.since_kept_s = inf
        self.suspect = 0.0  # How much of `taken` may have been a glitch.
        self.taken_back = 0.0  # How much of that has gone since.
        self.largest_return = 0.0  # In one cycle, since the signal last jumped out again.
        self.tail_s = 0.0  # For so much longer, a move out may be the tail of a spike behind a lag.
        self.left = 0.0  # How far the signal has moved out in that time, or else in this cycle.
        self.noise = 0.0  # A correction up to this size may be no more than that.
        self.probation_s = 0.0

    def observe(self, value: float, dt_s: float) -> float:
        """Call it in every cycle. It returns what the block should add to the value that it started from."""
        if not -inf < value < inf:
            self.gap_s += dt_s
            return 0.0
        jump, self.last = value - self.last, value
        self.since_kept_s += dt_s + self.gap_s
        self.gap_s = 0.0
        if self.since_kept_s > self.interval_s:
            self.past, self.since_kept_s = [*self.past[1 - self.KEPT :], value], 0.0
        if self.probation_s <= 0:
            return 0.0
        if self.doubts_first and len(self.past) == 1:
            self.started()
            return jump
        self.probation_s -= dt_s
        self._note_leaving(jump if self.suspect > 0 else -jump, dt_s)
        return self._follow(value, jump)

    def _note_leaving(self, outwards: float, dt_s: float) -> None:
        abrupt = self.ABRUPT_SHARE * self.largest_return
        self.left = max(self.left * (self.tail_s > 0) + outwards, 0.0)
        self.tail_s = self.interval_s if -outwards > abrupt else self.tail_s - dt_s
        if self.left >= abrupt:
            self.largest_return = 0.0

    def _follow(self, value: float, jump: float) -> float:
        back = minmod(value - self.taken, -self.suspect)
        if abs(back) < abs(self.suspect) / 4:
            back = 0.0
        correction = back - self.taken_back
        if correction * self.suspect < 0:
            self.largest_return = max(self.largest_return, min(abs(correction), abs(jump)))
        elif self.largest_return:
            return 0.0  # A gentle move is the plant's own, and the block must act on it.
        self.taken_back = back
        return correction

    @property
    def was_interrupted(self) -> bool:
        """Ask before `observe`."""
        return self.gap_s > self.longest_pause_s

    @property
    def has_a_past(self) -> bool:
        return len(self.past) > 1

    @property
    def is_doubting(self) -> bool:
        return self.probation_s > 0 and self.suspect != 0

    def started(self) -> None:
        """The block has just started from the value last observed."""
        if self.is_measured and self.past:
            # An odd number of them, so that the older ones win a tie.
            earlier = self.past[: (len(self.past) - 1) | 1]
            usual = median_low(earlier)
            spread = median_low([abs(value - usual) for value in earlier])
            if len(earlier) == self.KEPT:
                # A true step among them is no spread. For a steady trend, the two measures agree.
                spread = min(spread, 3 * median_low([abs(new - old) for old, new in pairwise(earlier)]))
            is_outlier = abs(self.last - usual) > self.OUTLIER_DEVIATIONS * spread
            is_outlier = is_outlier and (self.doubts_first or len(earlier) > 1)  # One reading has no spread.
            self.doubt(self.last, self.last - usual if is_outlier else 0.0)
            self.noise = max(self.OUTLIER_DEVIATIONS * spread, self.LEAST_NOISE_SHARE * abs(self.suspect))

    def doubt(self, taken: float, suspect: float) -> None:
        self.taken, self.suspect, self.taken_back, self.largest_return = taken, suspect, 0.0, 0.0
        self.probation_s = self.longest_probation_s

    def forget(self) -> None:
        """The block's state no longer comes from this signal, and its past says nothing of the next start."""
        self.probation_s, self.past, self.since_kept_s = 0.0, [], inf


class SampleClock:
    """Tells when a signal brings a new sample. One that is polled slowly only repeats itself in between."""

    state = Stored(value="value", sampled_s="sampled_s")

    def __init__(self, table: SignalTable, index: int) -> None:
        info = table.infos[index]
        self.table, self.index, self.clock, self.held_s = table, index, info.clock, info.held_s
        # What is worked out from a sample stands until the next, even if this one came early.
        self.shortest_s = max(info.held_s, table.infos[info.clock].poll_s if info.clock >= 0 else 0.0)
        self.value = self.sampled_s = nan

    def interval_s(self, time_s: float) -> float:
        """For a usable value: the time since the last sample, 0 for no new one, or NaN for the first."""
        table, value = self.table, self.table.values[self.index]
        sampled_s = time_s
        if value == self.value and self.clock >= 0 and not table.quality[self.clock]:
            sampled_s = table.sampled_s[self.clock]
        interval_s = sampled_s - self.sampled_s
        if value == self.value and interval_s < self.held_s + TIME_TOLERANCE_S:
            return 0.0
        self.value, self.sampled_s = value, time_s if isnan(sampled_s) else sampled_s
        return self.shortest_s if interval_s < self.shortest_s else interval_s
