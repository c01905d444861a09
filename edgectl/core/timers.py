"""Timing a fault that comes and goes."""

from collections.abc import Iterable
from math import inf

from edgectl.core.block import TIME_TOLERANCE_S
from edgectl.core.signals import SignalInfo
from edgectl.core.stored import Stored

LONGEST_GLITCH_S = 1.0


def glitch_time_s(infos: Iterable[SignalInfo]) -> float:
    """How long one wrong reading stands: a little over a poll, as an input is stale after three."""
    return max(
        (max(LONGEST_GLITCH_S, 0.4 * info.ready_after_s) for info in infos if info.clock >= 0), default=0.0
    )


class FaultTimer:
    """An up-down counter, so that one good sample among many bad ones does not start the delay anew.

    It runs out for a fault that stands for more than three quarters of the time.
    """

    COUNT_DOWN_RATE = 3.0
    state = Stored(counted_s="counted_s", counting="counting")

    def __init__(self, delay_s: float, cycle_s: float) -> None:
        self.delay_s = delay_s
        self.longest_step_s = 2 * cycle_s  # Nobody knows whether the fault stood during a stall.
        self.reset()

    def reset(self) -> None:
        self.counted_s = 0.0
        self.counting = False

    def run(self, is_faulty: bool, dt_s: float) -> bool:
        """Whether the fault stands and is overdue. The time since the last call counts as that call said."""
        dt_s = min(dt_s, self.longest_step_s)
        if self.counting:
            self.counted_s = min(self.counted_s + dt_s, self.delay_s)
        elif self.counted_s:
            self.counted_s = max(self.counted_s - self.COUNT_DOWN_RATE * dt_s, 0.0)
        self.counting = is_faulty
        return is_faulty and self.counted_s >= self.delay_s - TIME_TOLERANCE_S


class Chatter:
    """Tells when something brief keeps happening: four times, with no quiet time between them."""

    TIMES = 4
    LEAST_QUIET_S = 6.0
    state = Stored(count="count", until_s="until_s")

    def __init__(self, count: int = 0, until_s: float = -inf) -> None:
        self.count, self.until_s = count, until_s

    def note(self, time_s: float, quiet_s: float) -> None:
        self.count = self.count + 1 if time_s < self.until_s else 1
        self.until_s = time_s + max(quiet_s, self.LEAST_QUIET_S)

    def stands(self, time_s: float, *, is_happening: bool = False) -> bool:
        """`is_happening` counts a time that is under way, and has not yet been noted."""
        return self.count + is_happening >= self.TIMES and time_s < self.until_s
