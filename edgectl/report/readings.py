"""The quality of the measurements: what the filters rejected, and which inputs were missing."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import starmap

import numpy as np

from edgectl.pages import Page
from edgectl.report.section import Figures, Finding, Section, duration, flagged, listed, percent
from edgectl.report.stretch import Mask, Stretch
from edgectl.report.tallies import Moments, TimeAxis, ratio
from firmware_io.quality import BAD, GOOD, STALE, SUBSTITUTED

NOTABLE_SHARE = 0.01
LISTED_INPUTS = 20


class Episodes:
    """The unbroken spells in which something is true."""

    def __init__(self) -> None:
        self.count = 0
        self.total_s = self.longest_s = 0.0
        self.open_s = 0.0  # The length of the one that the last stretch ended in.

    def add(self, stretch: Stretch, mask: Mask) -> None:
        starts, stops = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).T
        lengths_s = (stops - starts) * stretch.step_s
        self.total_s += float(lengths_s.sum())
        self.count += len(starts)
        if mask[0] and self.open_s and stretch.before is not None:
            lengths_s[0] += self.open_s
            self.count -= 1
        self.longest_s = float(lengths_s.max(initial=self.longest_s))
        self.open_s = float(lengths_s[-1]) if mask[-1] else 0.0


class Channel:
    def __init__(self) -> None:
        self.total_s = self.bridged_s = self.lost_s = 0.0
        self.rejections = Episodes()
        self.sizes = Moments()

    def add(self, stretch: Stretch, cleaned: str, raw: str) -> None:
        self.unit = stretch.info(raw)["unit"]
        quality, was_read = stretch.quality(cleaned), stretch.quality(raw) == GOOD
        substituted = quality == SUBSTITUTED
        rejected = substituted & was_read
        self.total_s += stretch.duration_s
        self.bridged_s += stretch.seconds(substituted & ~was_read)
        self.lost_s += stretch.seconds(quality >= STALE)
        self.rejections.add(stretch, rejected)
        self.sizes.add(stretch[raw][rejected] - stretch[cleaned][rejected])

    def figures(self) -> Figures:
        return {
            "unit": self.unit,
            "rejections": self.rejections.count,
            "rejected": ratio(self.rejections.total_s, self.total_s),
            "longest_s": self.rejections.longest_s,
            "mean_size": self.sizes.mean_size,
            "largest_size": self.sizes.largest_size,
            "bridged": ratio(self.bridged_s, self.total_s),
            "lost": ratio(self.lost_s, self.total_s),
        }


class Filters(Section):
    key, title = "filters", "Filters"

    def __init__(self, axis: TimeAxis) -> None:
        super().__init__(axis)
        self.channels: dict[str, Channel] = defaultdict(Channel)

    def add(self, stretch: Stretch) -> None:
        for _, pairs in stretch.blocks_with("filter"):
            for cleaned, raw in pairs.items():
                self.channels[cleaned].add(stretch, cleaned, raw)

    def figures(self) -> Figures:
        return {name: channel.figures() for name, channel in self.channels.items()}

    def findings(self, figures: Figures) -> Iterator[Finding]:
        if names := [name for name, channel in figures.items() if channel["rejected"] >= NOTABLE_SHARE]:
            detail = "Look at the sensor; if it is sound, train the filter on recent data."
            yield Finding(
                "warn",
                f"Over {percent(NOTABLE_SHARE)} of the readings were rejected for {listed(names)}.",
                detail,
            )

    def draw(self, page: Page, figures: Figures) -> None:
        page.records(
            starmap(_row, figures.items()),
            "Rejected: an estimate stood in for a reading that was not believed. Bridged: it stood in for a "
            "missing one. Lost: there was neither.",
        )


def _row(name: str, channel: Figures) -> Figures:
    return {
        "Signal": name,
        "Unit": channel["unit"],
        "Rejections": channel["rejections"],
        "Share of time": flagged(percent(channel["rejected"]), channel["rejected"] >= NOTABLE_SHARE),
        "Longest": duration(channel["longest_s"]),
        "Mean size": channel["mean_size"],
        "Largest": channel["largest_size"],
        "Bridged": percent(channel["bridged"]),
        "Lost": percent(channel["lost"]),
    }


class Inputs(Section):
    key, title = "inputs", "Missing readings"

    def __init__(self, axis: TimeAxis) -> None:
        super().__init__(axis)
        self.total_s: Counter[str] = Counter()
        self.missing_s: dict[int, Counter[str]] = {STALE: Counter(), BAD: Counter()}
        self.devices: dict[str, str] = {}

    def add(self, stretch: Stretch) -> None:
        inputs = stretch.description["inputs"]
        names = stretch.setup.names[: len(inputs)]
        self.total_s.update(dict.fromkeys(names, stretch.duration_s))
        for chunk in stretch.chunks:
            quality = chunk.quality[: len(inputs)]
            for row in np.flatnonzero(quality.max(axis=1, initial=GOOD)).tolist():
                self.devices[names[row]] = inputs[names[row]]["device"]
                for kind, seconds in self.missing_s.items():
                    seconds[names[row]] += stretch.seconds(quality[row] == kind)  # type: ignore[assignment]

    def figures(self) -> Figures:
        worst_first = (self.missing_s[STALE] + self.missing_s[BAD]).most_common()
        return {
            name: {
                "device": self.devices[name],
                "stale": self.missing_s[STALE][name] / self.total_s[name],
                "bad": self.missing_s[BAD][name] / self.total_s[name],
                "missing_s": seconds,
            }
            for name, seconds in worst_first
        }

    def draw(self, page: Page, figures: Figures) -> None:
        rows = [
            [name, one["device"], percent(one["stale"]), percent(one["bad"]), duration(one["missing_s"])]
            for name, one in list(figures.items())[:LISTED_INPUTS]
        ]
        caption = (
            f"The worst {LISTED_INPUTS} of {len(figures):,} inputs." if len(figures) > LISTED_INPUTS else ""
        )
        page.table(["Input", "Device", "Stale", "Bad", "In all"], rows, caption)
