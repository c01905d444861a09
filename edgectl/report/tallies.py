"""Running figures of fixed size. NaN always means that there is no sample."""

from dataclasses import dataclass
from math import inf, nan, sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgectl.journal.chunks import Floats
from edgectl.journal.times import datetimes
from edgectl.report.stretch import Stretch

TREND_BINS = 500


def ratio(part: float, whole: float) -> float:
    return part / whole if whole else nan


@dataclass
class Moments:
    count: int = 0
    mean: float = nan
    squares: float = 0.0  # Of the deviations from the mean.
    total_size: float = 0.0
    low: float = inf
    high: float = -inf

    def add(self, values: Floats) -> None:
        if np.isnan(total := values.sum()):
            values = values[~np.isnan(values)]
            total = values.sum()
        if not len(values):
            return
        low, high = float(values.min()), float(values.max())
        # Rounding in the sum would give a frozen reading a spread, and so a huge Cpk.
        mean = low if low == high else float(total) / len(values)
        deviations = values - mean
        shift = mean - self.mean if self.count else 0.0
        share = len(values) / (self.count + len(values))
        self.squares += float(deviations @ deviations) + shift * shift * self.count * share
        self.mean = self.mean + shift * share if self.count else mean
        self.count += len(values)
        self.total_size += float(np.abs(values).sum())
        self.low, self.high = min(self.low, low), max(self.high, high)

    @property
    def sd(self) -> float:
        return sqrt(self.squares / (self.count - 1)) if self.count > 1 else nan

    @property
    def mean_size(self) -> float:
        return ratio(self.total_size, self.count)

    @property
    def rms(self) -> float:
        return sqrt(self.squares / self.count + self.mean * self.mean) if self.count else nan

    @property
    def largest_size(self) -> float:
        return max(-self.low, self.high) if self.count else nan


class Placement(NamedTuple):
    """Where a stretch falls in a trend: the first cycle of each spell in one bin, and that bin."""

    starts: NDArray[np.intp]
    bins: NDArray[np.intp]


class TimeAxis:
    """The report's span of wall time, in equal bins."""

    def __init__(self, from_s: float, to_s: float, cycle_s: float) -> None:
        self.from_s = from_s
        self.width_s = max((to_s - from_s) / TREND_BINS, 2 * cycle_s)
        self.count = int((to_s - from_s) / self.width_s) + 1
        self.times = datetimes(from_s + self.width_s * (np.arange(self.count) + 0.5))
        self._placed: tuple[Stretch, Placement] | None = None

    def place(self, stretch: Stretch) -> Placement:
        if self._placed is None or self._placed[0] is not stretch:
            bins = np.clip((stretch.wall_s - self.from_s) / self.width_s, 0, self.count - 1).astype(np.intp)
            starts = np.flatnonzero(np.diff(bins, prepend=-1))
            self._placed = (stretch, Placement(starts, bins[starts]))
        return self._placed[1]


class Trend:
    """A signal's lowest and highest value in each bin, so that no excursion is thinned away."""

    def __init__(self, axis: TimeAxis) -> None:
        self.axis = axis
        self.low, self.high = np.full((2, axis.count), nan)

    def add(self, stretch: Stretch, values: Floats) -> None:
        starts, bins = self.axis.place(stretch)
        np.fmin.at(self.low, bins, np.fmin.reduceat(values, starts))
        np.fmax.at(self.high, bins, np.fmax.reduceat(values, starts))

    def draw(self, axes: Any, colour: str, label: str, alpha: float = 0.75) -> None:
        axes.fill_between(
            self.axis.times, self.low, self.high, color=colour, alpha=alpha, linewidth=0.9, label=label
        )
        axes.set_xlim(self.axis.times[0] - 1, self.axis.times[-1] + 1)
