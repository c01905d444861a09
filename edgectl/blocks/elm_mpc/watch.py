"""What the block keeps an eye on between plans: its readings, and its own failures."""

from collections.abc import Callable, Sequence
from math import nan
from typing import Any

import numpy as np

from edgectl.blocks.elm_mpc.predictor import Floats
from edgectl.blocks.elm_mpc.valve import Valve
from edgectl.core.signals import SignalTable

# An error counts for at most twice its limit, and a fifth at a time. So it takes four bad predictions in a
# row to fail, and no single spike can.
ERROR_CEILING, ERROR_SHARE = 2.0, 0.2
MOST_FAILURES = 3


class Sampler:
    """Turns each period's readings into one row: their means if the model was trained on means."""

    def __init__(
        self, table: SignalTable, indices: list[int], own: dict[int, Valve], valves: range, averaged: bool
    ) -> None:
        self.table, self.indices, self.own, self.valves, self.averaged = table, indices, own, valves, averaged
        # A position is what was applied, however doubtful the readings that led to it.
        self.measured = [index for channel, index in enumerate(indices) if channel not in own]
        self.latest = [nan] * len(indices)
        self.missing_s = 0.0  # For how long some signal has been stale or bad.
        self._restart()

    def _restart(self) -> None:
        self.sums, self.counts = [0.0] * len(self.indices), [0] * len(self.indices)
        self.cycles = self.doubtful_cycles = 0

    def add(self, dt_s: float) -> str:
        """Take this cycle's readings. Returns the name of one that is stale or bad, if any is."""
        values, quality, sums, counts = self.table.values, self.table.quality, self.sums, self.counts
        readings = [values[index] for index in self.indices]
        for channel, valve in self.own.items():
            readings[channel] = valve.applied()
        missing = ""
        for channel, value in enumerate(readings):
            if value == value:
                sums[channel] += value
                counts[channel] += 1
                self.latest[channel] = value
            else:
                missing = self.table.infos[self.indices[channel]].name
        self.cycles += 1
        for index in self.measured:
            if quality[index]:
                self.doubtful_cycles += 1
                break
        self.missing_s = self.missing_s + dt_s if missing else 0.0
        return missing

    def take(self) -> tuple[Floats, bool, bool, str]:
        """The period's row; whether any of it was not good, and most of it; a signal that had no reading."""
        row = [
            nan if not count else total / count if self.averaged or channel in self.valves else latest
            for channel, (total, count, latest) in enumerate(
                zip(self.sums, self.counts, self.latest, strict=True)
            )
        ]
        absent = self.table.infos[self.indices[self.counts.index(0)]].name if 0 in self.counts else ""
        doubtful, mostly_doubtful = self.doubtful_cycles > 0, 2 * self.doubtful_cycles > self.cycles
        self._restart()
        return np.array(row), doubtful, mostly_doubtful, absent

    def positions(self) -> Floats:
        """Where the model's valves are now."""
        return np.array(self.latest[self.valves.start : self.valves.stop])

    def save(self) -> list[Any]:
        return [
            self.sums[:],
            self.counts[:],
            self.latest[:],
            self.cycles,
            self.doubtful_cycles,
            self.missing_s,
        ]

    def load(self, saved: list[Any]) -> None:
        self.sums, self.counts, self.latest = (list(numbers) for numbers in saved[:3])
        self.cycles, self.doubtful_cycles, self.missing_s = saved[3:]


class Watch:
    """Whether the predictions can be trusted, and when to try again after a failure."""

    def __init__(self, alarm: Callable[[str | None], None], retry_periods: int, variables: int) -> None:
        self.alarm, self.retry_periods = alarm, retry_periods
        self.errors = [0.0] * variables  # Smoothed, as a share of each one's limit.
        self.reason = ""
        self.failures = self.calm_periods = self.waited_periods = 0

    @property
    def worst(self) -> float:
        return max(self.errors)

    @property
    def latched(self) -> bool:
        return self.failures >= MOST_FAILURES

    def note(self, shares: Sequence[float]) -> None:
        self.errors = [
            smoothed + ERROR_SHARE * ((share if share < ERROR_CEILING else ERROR_CEILING) - smoothed)
            for smoothed, share in zip(self.errors, shares, strict=True)
        ]

    def failed(self, reason: str, *, counts: bool) -> None:
        self.failures += counts
        self.calm_periods = 0
        self.reason = self.reason or reason
        advice = f"; it has failed {self.failures} times, and waits for 'resume'" if self.latched else ""
        self.alarm(f"{self.reason}, so the conventional loops are in control{advice}")

    def may_retry(self) -> bool:
        """Call once in each period that shows no fault."""
        self.calm_periods += 1
        return not self.latched and self.calm_periods > self.retry_periods

    def waited_too_long(self, periods: int) -> bool:
        """Call once in each period in which a signal keeps it from starting."""
        self.waited_periods += 1
        return self.waited_periods > periods

    def recovered(self) -> None:
        if self.reason:
            self.reason = ""
            self.alarm(None)
        self.waited_periods = 0

    def forgive(self) -> None:
        self.failures, self.calm_periods = 0, self.retry_periods

    def clear(self) -> None:
        self.recovered()
        self.failures = 0
        self.errors = [0.0] * len(self.errors)

    def save(self) -> list[Any]:
        return [self.errors[:], self.reason, self.failures, self.calm_periods, self.waited_periods]

    def load(self, saved: list[Any]) -> None:
        self.errors = list(saved[0])
        self.reason, self.failures, self.calm_periods, self.waited_periods = saved[1:]
