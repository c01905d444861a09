"""PI settings from a step response: a first-order fit with dead time, and Skogestad's SIMC rule."""

from dataclasses import dataclass

import numpy as np

from edgectl.learn.table import Floats


@dataclass(frozen=True)
class Tuning:
    """`process_gain` is in output units per valve unit, and `gain` the other way round, as `pid` wants it."""

    valve: str
    output: str
    process_gain: float
    dead_time_s: float
    lag_s: float
    gain: float
    integral_time_s: float
    action: str

    def as_toml(self) -> str:
        time = f"{float(f'{self.integral_time_s:.3g}'):g}s"
        return f'gain = {float(f"{self.gain:.3g}"):g}, integral_time = "{time}", action = "{self.action}"'


def tune(valve: str, output: str, response: Floats, period_s: float) -> Tuning:
    """A plant that integrates comes out as a very long lag, for which the rule still holds."""
    times = np.arange(1.0, len(response) + 1)
    dead_times = np.arange(0, len(response) * 0.75, 0.25)[:, None, None]
    lags = np.geomspace(0.2, 30 * len(response), 120)[None, :, None]
    curves = 1 - np.exp(-np.maximum(times - dead_times, 0) / lags)
    overlap, size = curves @ response, (curves**2).sum(axis=2)
    best = np.unravel_index(np.argmax(overlap**2 / size), size.shape)
    process_gain = float(overlap[best] / size[best])
    dead_time_s, lag_s = dead_times.item(best[0]) * period_s, lags.item(best[1]) * period_s
    # The closed loop is to be as fast as the dead time, but no faster than the data could show.
    settling_s = dead_time_s + max(dead_time_s, 2 * period_s)
    gain = lag_s / (abs(process_gain) * settling_s)
    action = "reverse" if process_gain > 0 else "direct"
    return Tuning(valve, output, process_gain, dead_time_s, lag_s, gain, min(lag_s, 4 * settling_s), action)
