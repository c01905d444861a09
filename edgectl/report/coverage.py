"""What the report rests on: the runs and configs, and the time that is missing."""

from collections import deque
from collections.abc import Iterator
from math import inf

from edgectl.journal.times import show_time
from edgectl.pages import Page
from edgectl.report.section import Figures, Finding, Section, duration, percent
from edgectl.report.stretch import Stretch
from edgectl.report.tallies import TimeAxis

LISTED_CONFIGS = 30


class Coverage(Section):
    key, title = "coverage", "Runs"

    def __init__(self, axis: TimeAxis) -> None:
        super().__init__(axis)
        self.cycles = self.missed_cycles = self.gaps = self.runs = self.reloads = 0
        self.recorded_s = 0.0
        self.from_s, self.to_s = inf, -inf
        self.configs: deque[Figures] = deque(maxlen=LISTED_CONFIGS)
        self.setup_id: int | None = None

    def add(self, stretch: Stretch) -> None:
        setup = stretch.setup
        self.name, self.label = stretch.description["name"], stretch.description["label"]
        self.gaps += stretch.after_gap and self.cycles > 0
        self.cycles += len(stretch)
        self.missed_cycles += stretch.missed_cycles
        self.recorded_s += stretch.duration_s
        self.from_s = min(self.from_s, float(stretch.wall_s.min()))
        self.to_s = max(self.to_s, float(stretch.wall_s.max()))
        if setup.id != self.setup_id:
            self.setup_id = setup.id
            same_run = bool(self.configs) and self.configs[-1]["run"] == setup.run
            self.runs += not same_run
            self.reloads += same_run
            first = {"run": setup.run, "reason": setup.reason, "from_s": float(stretch.wall_s[0])}
            self.configs.append({**first, "cycle_s": setup.cycle_s, "cycles": 0, "missed_cycles": 0})
        self.configs[-1]["cycles"] += len(stretch)
        self.configs[-1]["missed_cycles"] += stretch.missed_cycles

    def figures(self) -> Figures:
        keys = ["name", "label", "from_s", "to_s", "recorded_s"]
        keys += ["cycles", "missed_cycles", "runs", "reloads", "gaps"]
        return {**{key: getattr(self, key) for key in keys}, "latest_configs": list(self.configs)}

    def findings(self, figures: Figures) -> Iterator[Finding]:
        missed = self.missed_cycles / (self.cycles + self.missed_cycles)
        if missed >= 0.01:
            yield Finding(
                "warn",
                f"Overruns cost {percent(missed)} of the cycles.",
                "Lengthen the cycle or lighten the load.",
            )
        if self.gaps:
            yield Finding(
                "info", f"The journal has gaps ({self.gaps:,}).", "The figures cover what was recorded."
            )

    def draw(self, page: Page, figures: Figures) -> None:
        page.records(map(_row, reversed(self.configs)), "The latest starts and reloads.")


def _row(config: Figures) -> Figures:
    return {
        "From (UTC)": show_time(config["from_s"]),
        "Run": config["run"],
        "Began with": config["reason"],
        "Cycle": duration(config["cycle_s"]),
        "Cycles": config["cycles"],
        "Missed": config["missed_cycles"],
    }
