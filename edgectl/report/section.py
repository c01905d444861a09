"""What every topic of the report has in common."""

from collections.abc import Iterator
from math import isnan
from typing import Any, ClassVar, NamedTuple

from edgectl.pages import Mark, Page, format_number
from edgectl.pages.page import Level
from edgectl.report.stretch import Stretch
from edgectl.report.tallies import TimeAxis

Figures = dict[str, Any]
MOST_CHARTS = 8  # In one section. Each takes a quarter of a second, and nobody looks at a hundred.


class Finding(NamedTuple):
    level: Level
    headline: str
    detail: str = ""


class Section:
    key: ClassVar[str]  # In the JSON.
    title: ClassVar[str]

    def __init__(self, axis: TimeAxis) -> None:
        self.axis = axis

    def add(self, stretch: Stretch) -> None:
        raise NotImplementedError

    def figures(self) -> Figures:
        """Everything that it found, as plain data. Empty if the controller has nothing of the kind."""
        raise NotImplementedError

    def findings(self, figures: Figures) -> Iterator[Finding]:
        """What belongs at the top of the page."""
        return iter(())

    def draw(self, page: Page, figures: Figures) -> None:
        raise NotImplementedError


def percent(share: float) -> str:
    """Only none shows as 0 %, and only all as 100 %."""
    if isnan(share):
        return "–"
    if 0 < share < 0.001 or 0.999 < share < 1 - 1e-9:
        return "< 0.1 %" if share < 0.5 else "> 99.9 %"
    return f"{100 * share:.1f} %".replace(".0 ", " ")


def duration(seconds: float) -> str:
    for unit, size_s, least in (("d", 86400, 3), ("h", 3600, 2), ("min", 60, 2)):
        if seconds >= least * size_s:
            return f"{format_number(seconds / size_s, 3)} {unit}"
    return "–" if isnan(seconds) else f"{seconds:.3g} s"


def amount(value: float, unit: str) -> str:
    return f"{format_number(value, 3)} {unit}".strip()


def titled(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit else name


def flagged(value: object, is_bad: bool) -> object:
    return Mark("warn", value) if is_bad else value


def listed(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def legend(axes: Any) -> None:
    """Above the plot, where it hides nothing."""
    axes.legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=6, borderaxespad=0, frameon=False)
