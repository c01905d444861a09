"""Whether the cycle waits for a link, or goes on without it. No I/O."""

MOST_CYCLES_NOT_AWAITED = 255
# The share of its record of overruns that a link keeps after each round in good time.
STRIKES_KEPT = 0.9


class Pace:
    def __init__(self) -> None:
        self.cycles_not_awaited = 0
        self.is_behind = False  # Reads from an earlier cycle were still waiting when this one began.
        self._strikes = 0.0
        self._budget_s = 0.0
        self._began_at = 0.0  # Of a round that is not waited for.

    def overran(self, budget_s: float) -> None:
        """The cycle waited in vain. The more often that happens, the longer it goes on without."""
        self._strikes = min(2 * self._strikes + 1, MOST_CYCLES_NOT_AWAITED)
        self.cycles_not_awaited = int(self._strikes) - 1
        self._budget_s, self.is_behind = budget_s, True

    def not_awaited(self, now: float, *, has_reads: bool, is_busy: bool) -> None:
        """A cycle goes on without it."""
        if not (self.is_behind or is_busy):
            self.cycles_not_awaited -= 1
        self._began_at = now if has_reads and not self.is_behind else 0.0

    def round_ended(self, now: float, was_awaited: bool) -> None:
        if was_awaited:
            self._strikes *= STRIKES_KEPT
        elif now - self._began_at < self._budget_s:
            self.cycles_not_awaited >>= 1
            self._began_at = 0.0
