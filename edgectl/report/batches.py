"""Batches compared with each other."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from math import nan
from typing import Any

import numpy as np

from edgectl.journal.times import show_time
from edgectl.pages import COLOURS, FAINT, INK, Page
from edgectl.report.batch import Batch, BatchSeries
from edgectl.report.capability import Spec, cpk_mark
from edgectl.report.section import MOST_CHARTS, Figures, Finding, Section, duration, flagged, legend, titled
from edgectl.report.stretch import Stretch, spells
from edgectl.report.tallies import Moments, TimeAxis

KEPT_BATCHES = 1000
LISTED_BATCHES = 40
OVERLAID_BATCHES = 20


class History:
    """The batches of one sequence: the latest in full, and running figures over all."""

    def __init__(self) -> None:
        self.latest: deque[Batch] = deque(maxlen=KEPT_BATCHES)
        self.open: Batch | None = None
        self.outcomes: Counter[str] = Counter()
        self.spreads: dict[str, Moments] = {}
        self.units: dict[str, str] = {}

    def add(self, series: BatchSeries) -> None:
        self.units |= {name: series.stretch.info(name)["unit"] for name in (*series.signals, *series.amounts)}
        if self.open and series.stretch.after_gap:
            self.open.whole = False
        # A sequence that has failed has no state, which says nothing about its batch.
        keys = np.where(np.isnan(series.state), -2, np.where(series.active, series.number, -1))
        for spell in spells(keys):
            first = spell.start
            if keys[first] == -1:
                self.close(series.state_names[int(series.state[first])])
            elif keys[first] >= 0:
                if self.open and (self.open.number != keys[first] or self.open.age_s > series.age_s[first]):
                    self.close("unfinished")
                self.open = self.open or Batch(series, first)
                self.open.add(series, spell)

    def close(self, outcome: str) -> None:
        batch, self.open = self.open, None
        if batch is None:
            return
        batch.outcome = outcome if outcome in ("complete", "aborted") else "unfinished"
        self.outcomes[batch.outcome] += 1
        self.latest.append(batch)
        if len(self.latest) > LISTED_BATCHES:
            self.latest[-LISTED_BATCHES - 1].profiles.clear()
        for name, value in self._measures(batch).items() if batch.comparable else ():
            self.spreads.setdefault(name, Moments()).add(np.array([value]))

    def _measures(self, batch: Batch) -> dict[str, float]:
        return {
            "Duration (min)": batch.duration_s / 60,
            **{f"Phase {name} (min)": seconds / 60 for name, seconds in batch.phase_s.items()},
            "Held (min)": batch.held_s / 60,
            **{titled(name, self.units[name]): total for name, total in batch.amounts.items()},
            **{titled(f"Final {name}", self.units[name]): value for name, value in batch.final.items()},
        }

    def figures(self) -> Figures:
        self.close("unfinished")
        return {
            **{outcome: self.outcomes[outcome] for outcome in ("complete", "aborted", "unfinished")},
            "spread": {
                name: {
                    "batches": one.count,
                    "mean": one.mean,
                    "sd": one.sd,
                    "least": one.low,
                    "most": one.high,
                }
                for name, one in self.spreads.items()
                if one.count
            },
            "latest": [batch.figures() for batch in self.latest],
        }


class Batches(Section):
    key, title = "batches", "Batches"

    def __init__(self, axis: TimeAxis, given: Sequence[Spec]) -> None:
        super().__init__(axis)
        self.given = given
        self.histories: dict[str, History] = {}

    def add(self, stretch: Stretch) -> None:
        for name, sequence in stretch.blocks_with("sequence"):
            self.histories.setdefault(name, History()).add(BatchSeries(stretch, sequence, self.given))

    def figures(self) -> Figures:
        figures = {name: history.figures() for name, history in self.histories.items()}
        return {name: sequence for name, sequence in figures.items() if sequence["latest"]}

    def findings(self, figures: Figures) -> Iterator[Finding]:
        for name, sequence in figures.items():
            if aborted := sequence["aborted"]:
                yield Finding(
                    "warn", f"{name}: {aborted:,} of {aborted + sequence['complete']:,} batches were aborted."
                )

    def draw(self, page: Page, figures: Figures) -> None:
        for place, (name, sequence) in enumerate(figures.items()):
            history = self.histories[name]
            batches = list(history.latest)[-LISTED_BATCHES:]
            page.subsection(name)
            page.facts(
                {outcome.capitalize(): sequence[outcome] for outcome in ("complete", "aborted", "unfinished")}
            )
            if sequence["spread"]:
                rows = [[measure, *spread.values()] for measure, spread in sequence["spread"].items()]
                caption = "Of the complete batches that were recorded from start to end."
                page.table(["Measure", "Batches", "Mean", "SD", "Least", "Most"], rows, caption)
            if place < MOST_CHARTS // 2:
                _draw_phases(page, batches)
                _draw_profiles(page, batches[-OVERLAID_BATCHES:], history.units)
            with page.folded(f"The last {len(batches)} batches", shown=len(batches) <= 12):
                _list_batches(page, batches, history.units)


def _draw_phases(page: Page, batches: list[Batch]) -> None:
    phases = list(
        dict.fromkeys(name for batch in reversed(batches) if batch.comparable for name in batch.phase_s)
    )
    phases += dict.fromkeys(name for batch in batches for name in batch.phase_s if name not in phases)
    layers = [(name, [batch.phase_s.get(name, 0.0) for batch in batches]) for name in phases]
    with page.figure("The time that each batch spent in each phase.", height_in=2.8) as figure:
        axes, below = figure.subplots(), np.zeros(len(batches))
        for place, (name, seconds) in enumerate([*layers, ("held", [batch.held_s for batch in batches])]):
            minutes = np.array(seconds) / 60
            style: dict[str, Any] = {
                "color": COLOURS[place % len(COLOURS)],
                "alpha": 0.85 if place < len(COLOURS) else 0.45,
            }
            if place == len(layers):
                style = {"color": "white", "edgecolor": INK, "hatch": "////", "linewidth": 0}
            if minutes.any():
                axes.bar(range(len(batches)), minutes, bottom=below, label=name, **style)
            below += minutes
        labelled = range(0, len(batches), 1 + len(batches) // 21)
        axes.set_xticks(labelled, [str(batches[place].number) for place in labelled])
        axes.set(xlabel="batch", ylabel="min", xlim=(-0.7, max(len(batches), 8) - 0.3))
        axes.grid(axis="x", visible=False)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, reverse=True)


def _draw_profiles(page: Page, batches: list[Batch], units: dict[str, str]) -> None:
    names = list(batches[-1].profiles)
    if not names:
        return
    rows = (len(names) + 1) // 2
    with page.figure(
        f"The last {len(batches)} batches, laid over each other.", height_in=2.3 * rows
    ) as figure:
        for place, name in enumerate(names):
            axes = figure.add_subplot(rows, min(2, len(names)), place + 1)
            for batch in (batch for batch in batches if name in batch.profiles):
                age_s, values = batch.profiles[name].points.T
                latest = {"color": COLOURS[0], "label": f"batch {batch.number}"}
                axes.plot(
                    age_s / 60,
                    values,
                    **latest if batch is batches[-1] else {"color": FAINT, "linewidth": 0.7},
                )
            axes.set(title=titled(name, units[name]), xlabel="min")
        legend(axes)


def _list_batches(page: Page, batches: list[Batch], units: dict[str, str]) -> None:
    last = batches[-1].figures()
    header = ["Batch", "Start (UTC)", "Outcome", "Duration", "Held"]
    header += [titled(name, units[name]) for name in last["totals"]]
    header += [titled(f"Final {name}", units[name]) for name in last["final"]]
    header += [f"Cpk of {spec.signal}" for spec in batches[-1].quality]
    rows = [
        [
            *(one["batch"], show_time(one["start_s"])[:-3]),
            flagged(one["outcome"] + ("" if one["whole"] else ", in part"), one["outcome"] == "aborted"),
            *(duration(one["duration_s"]), duration(one["held_s"])),
            *(one[group].get(name) for group in ("totals", "final") for name in last[group]),
            *(cpk_mark(one["cpk"].get(name, nan)) for name in last["cpk"]),
        ]
        for one in (batch.figures() for batch in reversed(batches))
    ]
    page.table(header, rows)
