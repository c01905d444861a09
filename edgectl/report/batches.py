"""Batches compared with each other."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence

import numpy as np

from edgectl.pages import Page
from edgectl.report import batch_views
from edgectl.report.batch import Batch, BatchSeries
from edgectl.report.capability import Spec
from edgectl.report.section import MOST_CHARTS, Figures, Finding, Section
from edgectl.report.stretch import Stretch, spells
from edgectl.report.tallies import Moments, TimeAxis

KEPT_BATCHES = 1000
LISTED_BATCHES = 40
OVERLAID_BATCHES = 20

Spreads = dict[str, Moments]


def _tally(spreads: Spreads, values: dict[str, float]) -> None:
    for name, value in values.items():
        spreads.setdefault(name, Moments()).add(np.array([value]))


def _spreads(spreads: Spreads) -> Figures:
    return {
        name: {"batches": one.count, "mean": one.mean, "sd": one.sd, "least": one.low, "most": one.high}
        for name, one in spreads.items()
        if one.count
    }


class History:
    """The batches of one sequence: the latest in full, and running figures over all."""

    def __init__(self) -> None:
        self.latest: deque[Batch] = deque(maxlen=KEPT_BATCHES)
        self.open: Batch | None = None
        self.outcomes: Counter[str] = Counter()
        self.spreads: Spreads = {}
        self.totals: Spreads = {}
        self.phase_s: Spreads = {}
        self.phase_ends: dict[str, Spreads] = {}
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
        if batch.comparable:
            self._compare(batch)

    def _compare(self, batch: Batch) -> None:
        _tally(self.spreads, {"duration_s": batch.duration_s, "held_s": batch.held_s})
        _tally(self.totals, batch.amounts)
        _tally(self.phase_s, batch.phase_s)
        for phase, values in batch.phase_ends.items():
            _tally(self.phase_ends.setdefault(phase, {}), values)

    def figures(self) -> Figures:
        self.close("unfinished")
        return {
            **{outcome: self.outcomes[outcome] for outcome in ("complete", "aborted", "unfinished")},
            **_spreads(self.spreads),
            "totals": _spreads(self.totals),
            "phases_s": _spreads(self.phase_s),
            "phase_ends": {phase: _spreads(values) for phase, values in self.phase_ends.items()},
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
            if "duration_s" in sequence:
                batch_views.list_spreads(page, sequence, history.units)
            if place < MOST_CHARTS // 2:
                batch_views.draw_phases(page, batches)
                batch_views.draw_profiles(page, batches[-OVERLAID_BATCHES:], history.units)
            with page.folded("The latest batches", shown=len(batches) <= 12):
                batch_views.list_batches(page, batches, history.units)
