"""Soft sensors against the lab results that were entered for them."""

from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import starmap

import numpy as np

from edgectl.journal.times import datetimes
from edgectl.pages import COLOURS, FAINT, INK, Page
from edgectl.report.section import MOST_CHARTS, Figures, Finding, Section, amount, legend, titled
from edgectl.report.stretch import Stretch
from edgectl.report.tallies import Moments, TimeAxis, Trend

DRAWN_RESULTS = 1000
ENOUGH_RESULTS = 5


class SoftSensor:
    def __init__(self, axis: TimeAxis) -> None:
        self.errors, self.steps = Moments(), Moments()
        self.trend = Trend(axis)
        self.results: deque[tuple[float, float, float]] = deque(maxlen=DRAWN_RESULTS)  # Time, lab, estimate.
        self.last: tuple[float, float] | None = None

    def add(self, stretch: Stretch, signals: dict[str, str]) -> None:
        self.unit = stretch.info(signals["signal"])["unit"]
        self.trend.add(stretch, stretch[signals["signal"]])
        lab, estimate = stretch[signals["lab"]], stretch[signals["lab_estimate"]]
        self.bias = float(stretch[signals["bias"]][-1])
        # The signals hold the last result, so one that stands when the report begins was entered before it.
        if self.last is None:
            self.last = (lab[0], estimate[0])
        known = np.flatnonzero(~np.isnan(lab + estimate))
        labs, estimates = np.append(self.last[0], lab[known]), np.append(self.last[1], estimate[known])
        new = np.flatnonzero((labs[1:] != labs[:-1]) | (estimates[1:] != estimates[:-1]))
        self.last = (labs[-1], estimates[-1])
        self.errors.add(estimates[new + 1] - labs[new + 1])
        self.steps.add(labs[new + 1] - labs[new])
        self.results += zip(stretch.wall_s[known[new]], labs[new + 1], estimates[new + 1], strict=True)

    def figures(self) -> Figures:
        return {
            "unit": self.unit,
            "results": self.errors.count,
            "mean_error": self.errors.mean,
            "rms_error": self.errors.rms,
            "largest_error": self.errors.largest_size,
            "rms_error_of_last_result": self.steps.rms,
            "bias": self.bias,
        }

    def draw(self, page: Page) -> None:
        wall_s, lab, estimate = np.array(self.results).T
        with page.figure("A lab result is drawn at the time when it was entered.", height_in=2.8) as figure:
            trend, parity = figure.subplots(1, 2, width_ratios=(2.8, 1))
            self.trend.draw(trend, COLOURS[0], "soft sensor", alpha=0.5)
            trend.plot(datetimes(wall_s), lab, "o", color=INK, markersize=3, label="lab")
            trend.set_ylabel(self.unit)
            legend(trend)
            parity.axline((lab[0], lab[0]), slope=1, color=FAINT, linewidth=1)
            parity.plot(lab, estimate, "o", alpha=0.7, markersize=3)
            parity.set(xlabel=titled("lab", self.unit), ylabel="soft sensor")


class SoftSensors(Section):
    key, title = "soft_sensors", "Soft sensors"

    def __init__(self, axis: TimeAxis) -> None:
        super().__init__(axis)
        self.sensors: dict[str, SoftSensor] = defaultdict(lambda: SoftSensor(axis))

    def add(self, stretch: Stretch) -> None:
        for name, prediction in stretch.blocks_with("prediction"):
            if "lab" in prediction:
                self.sensors[name].add(stretch, prediction)

    def figures(self) -> Figures:
        return {name: sensor.figures() for name, sensor in self.sensors.items()}

    def findings(self, figures: Figures) -> Iterator[Finding]:
        for name, sensor in figures.items():
            if sensor["results"] >= ENOUGH_RESULTS:
                ours, plain = sensor["rms_error"], sensor["rms_error_of_last_result"]
                yield Finding(
                    "pass" if ours < plain else "warn",
                    f"{name} {'beats' if ours < plain else 'does not beat'} the last lab result.",
                    f"Its RMS error is {amount(ours, sensor['unit'])} against "
                    f"{amount(plain, sensor['unit'])}, over {sensor['results']:,} results.",
                )

    def draw(self, page: Page, figures: Figures) -> None:
        page.records(
            starmap(_row, figures.items()),
            "Error is what the soft sensor showed when the sample was taken, minus the lab's result. "
            "The rival is to go by the lab result before. Results refused as implausible are not counted.",
        )
        drawn = [name for name, sensor in figures.items() if sensor["results"]]
        for place, name in enumerate(drawn[:MOST_CHARTS]):
            with page.folded(name, shown=place < 1):
                self.sensors[name].draw(page)


def _row(name: str, sensor: Figures) -> Figures:
    return {
        "Soft sensor": name,
        "Unit": sensor["unit"],
        "Lab results": sensor["results"],
        "Mean error": sensor["mean_error"],
        "RMS": sensor["rms_error"],
        "Largest": sensor["largest_error"],
        "RMS of the last result": sensor["rms_error_of_last_result"],
        "Bias now": sensor["bias"],
    }
