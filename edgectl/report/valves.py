"""Outputs: their modes, trips, travel and time at a limit."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import starmap

import numpy as np

from edgectl.core.frame import AUTO, MODES, SAFE
from edgectl.pages import Page
from edgectl.report.section import Figures, Finding, Section, flagged, listed, percent
from edgectl.report.stretch import Stretch
from edgectl.report.tallies import TimeAxis, ratio


class Valve:
    def __init__(self) -> None:
        self.mode_s = np.zeros(len(MODES))
        self.low_s = self.high_s = self.strokes = 0.0
        self.reversals = self.times_safe = 0
        self.opening: bool | None = None  # The direction of its last move.
        self.last_mode = SAFE

    def add(self, stretch: Stretch, name: str) -> None:
        mode, demand = stretch.mode(name), stretch.demand(name)
        low, high = stretch.description["outputs"][name]["limits"]
        self.mode_s += [stretch.seconds(mode == number) for number in range(len(MODES))]
        in_auto, in_safe = mode == AUTO, mode == SAFE
        self.low_s += stretch.seconds(in_auto & (demand <= low))
        self.high_s += stretch.seconds(in_auto & (demand >= high))
        self.times_safe += int(np.count_nonzero(in_safe[1:] > in_safe[:-1]))
        self.times_safe += int(in_safe[0] and self.last_mode != SAFE)
        self.last_mode = mode[-1]

        # The signal, not the demand: a move too small for the register never reaches the valve.
        moves = stretch[name] - stretch.previous(name)
        sizes = np.abs(moves)
        moved = in_auto & (sizes > 0)
        self.strokes += float(sizes[moved].sum()) / (high - low)
        if len(opening := moves[moved] > 0):
            self.reversals += int(np.count_nonzero(opening[1:] != opening[:-1]))
            self.reversals += self.opening not in (None, bool(opening[0]))
            self.opening = bool(opening[-1])

    def figures(self) -> Figures:
        auto_s = float(self.mode_s[AUTO])
        return {
            **dict(zip(MODES, (self.mode_s / self.mode_s.sum()).tolist(), strict=True)),
            "times_safe": self.times_safe,
            "strokes": self.strokes,
            "strokes_per_hour": ratio(3600 * self.strokes, auto_s),
            "reversals_per_hour": ratio(3600 * self.reversals, auto_s),
            "at_low_limit": ratio(self.low_s, auto_s),
            "at_high_limit": ratio(self.high_s, auto_s),
        }


class Valves(Section):
    key, title = "valves", "Valves"

    def __init__(self, axis: TimeAxis) -> None:
        super().__init__(axis)
        self.valves: dict[str, Valve] = defaultdict(Valve)

    def add(self, stretch: Stretch) -> None:
        for name in stretch.setup.outputs:
            self.valves[name].add(stretch, name)

    def figures(self) -> Figures:
        return {name: valve.figures() for name, valve in self.valves.items()}

    def findings(self, figures: Figures) -> Iterator[Finding]:
        counts = sorted(((valve["times_safe"], name) for name, valve in figures.items()), reverse=True)
        if names := [f"{name} ({count:,}×)" for count, name in counts if count]:
            yield Finding("warn", "Outputs went to safe,", f"by a trip or a command: {listed(names)}.")

    def draw(self, page: Page, figures: Figures) -> None:
        page.records(
            starmap(_row, figures.items()),
            "Travel, reversals and limits are of the time in auto. A stroke is travel from limit to limit.",
        )


def _row(name: str, valve: Figures) -> Figures:
    return {
        "Output": name,
        **{mode.capitalize(): percent(valve[mode]) for mode in ("auto", "manual", "shadow", "safe")},
        "Went safe": flagged(valve["times_safe"], valve["times_safe"] > 0),
        "Strokes/h": valve["strokes_per_hour"],
        "Reversals/h": valve["reversals_per_hour"],
        "At low limit": percent(valve["at_low_limit"]),
        "At high limit": percent(valve["at_high_limit"]),
    }
