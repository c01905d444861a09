"""Alarm load, against the guide values of ISA-18.2."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import ceil, nan

import numpy as np

from edgectl.journal.reader import StoredEvent
from edgectl.journal.times import datetimes
from edgectl.pages import COLOURS, FAIL, Page
from edgectl.report.section import Figures, Finding, Section, duration, flagged, listed, percent
from edgectl.report.stretch import Stretch
from edgectl.report.tallies import TREND_BINS, TimeAxis, ratio

PERIOD_S = 600.0
ACCEPTABLE_PER_PERIOD = 1.0
FLOOD_PER_PERIOD = 10
CHATTER_COUNT, CHATTER_WITHIN_S = 3, 60.0
STALE_S = 86400.0
LISTED_ALARMS = 15


@dataclass
class Record:
    """Of one alarm. Durations are in the controller's time, which a clock step does not touch."""

    priority: str
    message: str = ""
    count: int = 0
    chattering: int = 0
    shelved: int = 0
    standing_s: float = 0.0
    longest_s: float = 0.0
    answered: int = 0
    waited_s: float = 0.0
    since_s: float | None = None
    unanswered_since_s: float | None = None
    recent_s: deque[float] = field(default_factory=lambda: deque(maxlen=CHATTER_COUNT))

    def take(self, state: str, time_s: float) -> None:
        if state == "active":
            self.count += 1
            self.recent_s.append(time_s)
            self.chattering += (
                len(self.recent_s) == CHATTER_COUNT and 0 <= time_s - self.recent_s[0] <= CHATTER_WITHIN_S
            )
            self.since_s = time_s if self.since_s is None else self.since_s
            self.unanswered_since_s = time_s if self.unanswered_since_s is None else self.unanswered_since_s
        elif state == "acknowledged" and self.unanswered_since_s is not None:
            self.answered += 1
            self.waited_s += max(0.0, time_s - self.unanswered_since_s)
            self.unanswered_since_s = None
        elif state in ("cleared", "shelved", "suppressed"):
            self.shelved += state == "shelved"
            self.unanswered_since_s = self.unanswered_since_s if state == "cleared" else None
            self.end(time_s)

    def end(self, time_s: float) -> None:
        if self.since_s is not None:
            self.standing_s += max(0.0, time_s - self.since_s)
            self.longest_s = max(self.longest_s, time_s - self.since_s)
            self.since_s = None


class Alarms(Section):
    key, title = "alarms", "Alarms"

    def __init__(self, axis: TimeAxis) -> None:
        super().__init__(axis)
        self.records: dict[str, Record] = {}
        self.periods: Counter[int] = Counter()
        self.recorded_s = self.end_s = 0.0

    def add(self, stretch: Stretch) -> None:
        self.recorded_s += stretch.duration_s
        self.end_s = float(stretch.chunks[-1].time_s[-1])

    def add_event(self, event: StoredEvent) -> None:
        if event.kind != "alarm":
            return
        if event.name not in self.records:
            self.records[event.name] = Record(event.priority)
        record = self.records[event.name]
        record.take(event.state, event.time_s)
        if event.state == "active":
            record.message, record.priority = event.message, event.priority
            self.periods[int(event.wall_s // PERIOD_S)] += 1

    def figures(self) -> Figures:
        records = sorted(self.records.items(), key=lambda item: -item[1].count)
        for _, record in records:
            record.end(self.end_s)
        total, periods = self.periods.total(), max(self.recorded_s / PERIOD_S, 1.0)
        floods = sum(count > FLOOD_PER_PERIOD for count in self.periods.values())
        return {
            "count": total,
            "per_10_min": total / periods,
            "most_in_10_min": max(self.periods.values(), default=0),
            "flooded": min(1.0, floods / periods),
            "priorities": {
                priority: ratio(sum(one.count for _, one in records if one.priority == priority), total)
                for priority in ("low", "medium", "high")
            },
            "by_name": {name: _figures_of(record) for name, record in records if record.count},
        }

    def findings(self, figures: Figures) -> Iterator[Finding]:
        mean, most = figures["per_10_min"], figures["most_in_10_min"]
        rate = f"{mean:.3g} in 10 minutes on average, and {most:,} at worst."
        if mean > ACCEPTABLE_PER_PERIOD or figures["flooded"] >= 0.01:
            yield Finding("warn", "There are more alarms than an operator can handle:", rate)
        alarms = figures["by_name"].items()
        if names := [name for name, alarm in alarms if alarm["chattering"]]:
            yield Finding(
                "warn", f"Alarms chatter: {listed(names)}.", "A deadband or a delay is the usual cure."
            )
        if names := [name for name, alarm in alarms if alarm["longest_s"] > STALE_S]:
            yield Finding("warn", f"Alarms stood for over a day: {listed(names)}.")

    def draw(self, page: Page, figures: Figures) -> None:
        if not figures["count"]:
            page.text("No alarm was raised.")
            return
        page.facts(
            {
                "Alarms": figures["count"],
                "Per 10 min (aim: 1)": flagged(
                    round(figures["per_10_min"], 3), figures["per_10_min"] > ACCEPTABLE_PER_PERIOD
                ),
                "Most in 10 min (aim: 10)": flagged(
                    figures["most_in_10_min"], figures["most_in_10_min"] > FLOOD_PER_PERIOD
                ),
                "Time in flood (aim: 1 %)": flagged(percent(figures["flooded"]), figures["flooded"] >= 0.01),
                "Low / medium / high (aim: 80 / 15 / 5 %)": " / ".join(
                    f"{100 * share:.0f}" for share in figures["priorities"].values()
                ),
            }
        )
        self._draw_load(page)
        rows = [
            [
                *(
                    name,
                    alarm["priority"],
                    alarm["count"],
                    flagged(alarm["chattering"], alarm["chattering"] > 0),
                ),
                *(duration(alarm[key]) for key in ("standing_s", "longest_s", "mean_time_to_acknowledge_s")),
                alarm["message"],
            ]
            for name, alarm in list(figures["by_name"].items())[:LISTED_ALARMS]
        ]
        header = [
            "Alarm",
            "Priority",
            "Count",
            "Chattering",
            "Stood for",
            "Longest",
            "To acknowledge",
            "Last message",
        ]
        page.table(
            header,
            rows,
            "The most frequent alarms. Chattering counts those that were the third within a minute.",
        )

    def _draw_load(self, page: Page) -> None:
        first = int(self.axis.from_s // PERIOD_S)
        count = ceil(self.axis.width_s * self.axis.count / PERIOD_S) + 1
        together = ceil(count / TREND_BINS * 2)
        peaks = np.zeros(ceil(count / together))
        places = np.clip((np.array(list(self.periods)) - first) // together, 0, len(peaks) - 1)
        np.maximum.at(peaks, places, list(self.periods.values()))
        edges = datetimes((first + together * np.arange(len(peaks) + 1, dtype=np.float64)) * PERIOD_S)
        caption = "Alarms in 10 minutes" + (
            f", at the worst of each {duration(together * PERIOD_S)}" if together > 1 else ""
        )
        with page.figure(f"{caption}. Above the line is a flood.", height_in=2.0) as figure:
            axes = figure.subplots()
            axes.stairs(peaks, edges, fill=True, color=COLOURS[0], alpha=0.75)
            axes.axhline(FLOOD_PER_PERIOD, color=FAIL, linewidth=1, linestyle="--")
            axes.set(xlim=(edges[0], edges[-1]), ylim=(0, 1.1 * max(FLOOD_PER_PERIOD, peaks.max())))


def _figures_of(record: Record) -> Figures:
    plain = ("priority", "count", "chattering", "shelved", "standing_s", "longest_s", "message")
    waited_s = record.waited_s / record.answered if record.answered else nan
    return {**{key: getattr(record, key) for key in plain}, "mean_time_to_acknowledge_s": waited_s}
