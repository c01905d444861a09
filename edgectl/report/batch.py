"""The figures of one batch of a sequence."""

from collections.abc import Sequence
from math import nan
from typing import Any

import numpy as np

from edgectl.journal.chunks import Floats
from edgectl.report.capability import Spec, specs_in
from edgectl.report.section import Figures
from edgectl.report.stretch import Stretch, spells
from edgectl.report.tallies import Moments

MOST_SIGNALS = 4
PROFILE_POINTS = 400


class BatchSeries:
    """What the batches of one sequence need from a stretch, taken once for them all."""

    def __init__(self, stretch: Stretch, sequence: dict[str, Any], given: Sequence[Spec]) -> None:
        self.stretch = stretch
        self.phase_names = ["idle", *sequence["phases"]]
        self.state_names = stretch.info(sequence["state"])["states"]
        self.number, self.phase, self.state, self.age_s = (
            stretch[sequence[role]] for role in ("batch", "phase", "state", "batch_time")
        )
        self.held = self.state == self.state_names.index("held")
        self.active = self.held | (self.state == self.state_names.index("running"))
        self.signals = {name: stretch[name] for name in _key_signals(stretch)}
        blocks = stretch.description["blocks"]
        self.amounts = {name: _added(stretch, name) for name in blocks if blocks[name]["kind"] == "totaliser"}
        self.samples = {spec: spec.samples(stretch) for spec in specs_in(stretch, given)}


def _key_signals(stretch: Stretch) -> list[str]:
    """Those on the controller's overview card, or else what its loops control."""
    names = stretch.description["display"]["overview"] or [
        loop["pv"] for _, loop in stretch.blocks_with("loop")
    ]
    known = [name for name in dict.fromkeys(names) if name in stretch.setup.places]
    return [name for name in known if not stretch.info(name)["states"]][:MOST_SIGNALS]


def _added(stretch: Stretch, totaliser: str) -> Floats:
    """What a total gained in each cycle, whenever it starts again."""
    total, before = stretch[totaliser], stretch.previous(totaliser)
    started_again = (stretch[f"{totaliser}.last"] == before) & (np.abs(total) < np.abs(before))
    return np.nan_to_num(np.where(started_again, total, total - before))


class Profile:
    """A signal against the batch's running time, thinned ever more as the batch goes on."""

    def __init__(self) -> None:
        self.points = np.empty((0, 2))
        self.stride = 1
        self.seen = 0

    def add(self, age_s: Floats, values: Floats) -> None:
        while (self.seen + len(values)) // self.stride > PROFILE_POINTS:
            self.points, self.stride = self.points[::2], 2 * self.stride
        taken = slice(-self.seen % self.stride, None, self.stride)
        self.points = np.vstack([self.points, np.column_stack([age_s[taken], values[taken]])])
        self.seen += len(values)


class Batch:
    def __init__(self, series: BatchSeries, first: int) -> None:
        self.number = int(series.number[first])
        self.start_s = float(series.stretch.wall_s[first])
        # Its start is in the report, and nothing since is missing.
        self.whole = bool(series.age_s[first] == 0)
        self.outcome = "unfinished"
        self.age_s = float(series.age_s[first])
        self.held_s = 0.0
        self.phase_s: dict[str, float] = {}
        self.phase_ends: dict[str, dict[str, float]] = {}  # The key signals as each phase ended.
        self.amounts: dict[str, float] = {}
        self.quality: dict[Spec, Moments] = {}
        self.profiles: dict[str, Profile] = {}

    def add(self, series: BatchSeries, rows: slice) -> None:
        step_s, held = series.stretch.step_s, series.held[rows]
        self.age_s = float(series.age_s[rows.stop - 1])
        self.held_s += series.stretch.seconds(held)
        running = rows.start + np.flatnonzero(~held)
        for spell in spells(series.phase[running]):
            last = running[spell.stop - 1]
            name = series.phase_names[int(series.phase[last])]
            self.phase_ends[name] = {signal: float(values[last]) for signal, values in series.signals.items()}
            self.phase_s[name] = self.phase_s.get(name, 0.0) + (spell.stop - spell.start) * step_s
        for name, values in series.signals.items():
            self.profiles.setdefault(name, Profile()).add(series.age_s[rows], values[rows])
        for name, added in series.amounts.items():
            self.amounts[name] = self.amounts.get(name, 0.0) + float(added[rows].sum())
        for spec, samples in series.samples.items():
            self.quality.setdefault(spec, Moments()).add(samples[rows])

    @property
    def comparable(self) -> bool:
        return self.whole and self.outcome == "complete"

    @property
    def duration_s(self) -> float:
        return sum(self.phase_s.values()) + self.held_s

    def figures(self) -> Figures:
        return {
            "batch": self.number,
            "start_s": self.start_s,
            "outcome": self.outcome,
            "whole": self.whole,
            "duration_s": self.duration_s if self.whole else nan,
            "held_s": self.held_s,
            "phases_s": self.phase_s,
            "totals": self.amounts,
            "phase_ends": self.phase_ends,
            "mean": {spec.name: moments.mean for spec, moments in self.quality.items()},
            "cpk": {spec.name: spec.cpk(moments.mean, moments.sd) for spec, moments in self.quality.items()},
        }
