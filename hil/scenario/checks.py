"""Judging one expectation on what was recorded. What is unknown never counts as a pass."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hil.scenario.format import Expectation

Numbers = NDArray[np.floating]


def clock(time_s: float) -> str:
    """Plant time, as 1:02:03."""
    minutes, seconds = divmod(round(time_s, 3), 60)
    return f"{int(minutes // 60)}:{int(minutes % 60):02}:{seconds:06.3f}".rstrip("0").rstrip(".")


class Finding(NamedTuple):
    passed: bool
    detail: str
    row: int | None = None  # Where in the window it failed.


@dataclass
class Verdict:
    title: str
    result: Literal["pass", "fail", "skip"]
    detail: str
    failed_s: float | None = None
    criterion: str = ""
    names: list[str] = field(default_factory=list)  # What it looked at.
    around: list[list[str]] = field(default_factory=list)  # For a failure: a heading, and the rows near it.


def judge(expectation: Expectation, time_s: Numbers, values: Numbers, opened_s: float) -> Finding:
    """`values` are the expectation's formula within its window; for `settles`, less its target."""
    elapsed_s = time_s - opened_s
    match expectation.kinds[0]:
        case "always" | "never" as kind:
            return _throughout(values, kind == "always")
        case "eventually":
            return _eventually(values, elapsed_s, expectation.within_s)
        case "at_end":
            held = bool(abs(values[-1]) > 0)
            return Finding(
                held, "" if held else _why_not(values[-1], True), None if held else len(values) - 1
            )
        case "settles":
            return _settles(values, elapsed_s, expectation.band, expectation.within_s or 0.0)
    return _travel(values, expectation.at_most)


def _why_not(value: float, wanted: bool) -> str:
    return "it could not be told" if np.isnan(value) else f"it was {'false' if wanted else 'true'}"


def _throughout(values: Numbers, wanted: bool) -> Finding:
    wrong = np.flatnonzero(np.isnan(values) | ((values != 0) != wanted))
    if not len(wrong):
        return Finding(True, "")
    return Finding(
        False, f"{_why_not(values[wrong[0]], wanted)} ({len(wrong):,} cycles in all)", int(wrong[0])
    )


def _eventually(values: Numbers, elapsed_s: Numbers, within_s: float | None) -> Finding:
    true = np.flatnonzero(np.abs(values) > 0)
    deadline = len(values) if within_s is None else int(np.searchsorted(elapsed_s, within_s + 1e-6))
    if len(true) and true[0] < deadline:
        return Finding(True, f"after {elapsed_s[true[0]]:g} s")
    late = f"it came true only after {elapsed_s[true[0]]:g} s" if len(true) else "it never came true"
    return Finding(False, late, max(0, deadline - 1))


def _settles(errors: Numbers, elapsed_s: Numbers, band: float, within_s: float) -> Finding:
    deadline = int(np.searchsorted(elapsed_s, within_s - 1e-6))
    if deadline == len(errors):
        return Finding(False, "the window closed before `within` was over", deadline - 1)
    outside = np.flatnonzero(~(np.abs(errors) <= band))
    late = outside[outside >= deadline]
    if not len(late):
        return Finding(True, f"after {elapsed_s[outside[-1] + 1] if len(outside) else 0:g} s")
    error = errors[late[0]]
    off = "it could not be told" if np.isnan(error) else f"it was {error:+.4g} from its target"
    return Finding(False, f"{off}, with a band of {band:g}", int(late[0]))


def _travel(values: Numbers, at_most: float) -> Finding:
    if np.isnan(values).any():
        return Finding(False, "it could not be told", int(np.isnan(values).argmax()))
    so_far = np.cumsum(np.abs(np.diff(values, prepend=values[0])))
    detail = f"it travelled {so_far[-1]:.5g}"
    if so_far[-1] <= at_most:
        return Finding(True, detail)
    return Finding(False, f"{detail}, more than {at_most:g}", int(np.argmax(so_far > at_most)))
